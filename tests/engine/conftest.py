"""Model files, converted once."""

import subprocess
import sys

import pytest

from tests.engine.servers import HERE, program


def converted(tmp_path_factory, name, script, *arguments):
    for module in ("gguf", "huggingface_hub", "ml_dtypes", "safetensors"):
        pytest.importorskip(module, reason="converting the model needs the extra `dev`")
    path = tmp_path_factory.mktemp("engine") / name
    subprocess.run([sys.executable, HERE / script, *arguments, path], check=True)
    return path


@pytest.fixture(scope="session")
def gguf(tmp_path_factory):
    return converted(tmp_path_factory, "smol.gguf", "to_gguf.py")


@pytest.fixture(scope="session")
def coarse_gguf(gguf):
    path = gguf.with_name("coarse.gguf")
    command = [program("llama-quantize"), "--allow-requantize", gguf, path, "Q4_0"]
    subprocess.run(command, check=True, capture_output=True)
    return path


@pytest.fixture(scope="session")
def embedder(tmp_path_factory):
    return converted(tmp_path_factory, "embed.gguf", "encoder_to_gguf.py", "embed")


@pytest.fixture(scope="session")
def reranker(tmp_path_factory):
    return converted(tmp_path_factory, "rerank.gguf", "encoder_to_gguf.py", "rerank")
