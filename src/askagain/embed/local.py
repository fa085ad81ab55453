"""Embedding texts on this machine with a sentence-transformer that was exported to ONNX.

A model's window is the maximum number of tokens that it reads at once.
"""

import hashlib
import json
import os
import sys
from pathlib import Path

import numpy as np

from askagain.embed import mean_of_chunks
from askagain.errors import InputError
from askagain.option_names import option

# Only these are used: with a quantised export, a text's vector depends on its batch.
_FLOAT32_FILES = ("onnx/model.onnx", "model.onnx")
_DEFAULT_WINDOW = 128
_CONFIG = "sentence_bert_config.json"
# This model's ONNX export lacks the config file, and its tokenizer says 128.
_KNOWN_WINDOWS = {"all-MiniLM-L6-v2": 256}


class LocalEmbedder:
    """An ONNX sentence encoder on the CPU, loaded from a folder or by its Hugging Face name."""

    def __init__(self, name: str) -> None:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        if not sys.stderr.isatty():
            os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        try:
            import onnxruntime
            from tokenizers import Tokenizer

            folder = Path(name) if Path(name).is_dir() else _download(name)
        except ImportError:
            raise InputError(
                "A local embedder needs the extra `semantic`. In a clone of askagain, run: "
                'pip install ".[semantic]"'
            ) from None
        path = next((folder / file for file in _FLOAT32_FILES if (folder / file).is_file()), None)
        if path is None or not (folder / "tokenizer.json").is_file():
            raise InputError(
                f"{name} needs tokenizer.json and onnx/model.onnx. Choose an ONNX export."
            )
        is_local = Path(name).is_dir()
        self.model = folder.resolve().name if is_local else name
        self.revision = hashlib.sha256(path.read_bytes()).hexdigest() if is_local else folder.name
        onnxruntime.disable_telemetry_events()
        try:
            self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
            self._session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        except Exception as error:  # Both libraries raise plain exceptions.
            raise InputError(
                f"Cannot load the embedder {name}: {error}. Download it again."
            ) from None
        self._window = (
            _configured_window(folder)
            or _KNOWN_WINDOWS.get(Path(self.model).name)
            or (self._tokenizer.truncation or {}).get("max_length", _DEFAULT_WINDOW)
        )
        # Left on, truncation would silently drop all past the window.
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()

    def embed(self, text: str) -> list[float]:
        """Return the text's vector. A text longer than the window is embedded in chunks."""
        encoding = self._tokenizer.encode(text)
        content = [
            index for index, special in enumerate(encoding.special_tokens_mask) if not special
        ]
        start, end = (content[0], content[-1] + 1) if content else (0, 0)
        before, ids, after = encoding.ids[:start], encoding.ids[start:end], encoding.ids[end:]
        room = self._window - len(before) - len(after)
        chunks = [ids[offset : offset + room] for offset in range(0, len(ids), room)] or [[]]
        vectors = [self._pooled(before + chunk + after) for chunk in chunks]
        return mean_of_chunks(vectors, [max(len(chunk), 1) for chunk in chunks])

    def _pooled(self, ids: list[int]) -> list[float]:
        """Run the model on one sequence, and average over tokens unless it pools them itself."""
        row = np.array([ids], np.int64)
        inputs = {
            "input_ids": row,
            "attention_mask": np.ones_like(row),
            "token_type_ids": np.zeros_like(row),
        }
        wanted = {model_input.name for model_input in self._session.get_inputs()}
        if not wanted <= inputs.keys():
            raise InputError(
                f"{self.model} is not a sentence encoder. Choose another {option('embedder')}."
            )
        output = self._session.run(None, {name: inputs[name] for name in wanted})[0][0]
        return list(output.mean(axis=0) if output.ndim == 2 else output)


def _configured_window(folder: Path) -> int | None:
    """Return the window from the model's sentence-transformers config, or None if it has none."""
    try:
        return int(json.loads((folder / _CONFIG).read_bytes())["max_seq_length"])
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _download(name: str) -> Path:
    """Download a model's tokenizer, config and float32 weights, and return their folder."""
    from huggingface_hub import snapshot_download

    try:
        return Path(
            snapshot_download(name, allow_patterns=["tokenizer.json", _CONFIG, *_FLOAT32_FILES])
        )
    except Exception as error:  # The hub's errors share no base class across its versions.
        raise InputError(
            f"{name} is not a folder and could not be downloaded from huggingface.co "
            f"({type(error).__name__}). Check the name and the network, or give a folder."
        ) from None
