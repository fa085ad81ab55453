#!/usr/bin/env python3
"""Write a BERT embedding model or reranker as a GGUF file for llama-server and Ollama.

Usage: encoder_to_gguf.py embed|rerank OUT.gguf
Needs: gguf, huggingface_hub, numpy, safetensors (no torch).
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

MODELS = {
    "embed": ("sentence-transformers/all-MiniLM-L6-v2", gguf.PoolingType.MEAN),
    "rerank": ("cross-encoder/ms-marco-MiniLM-L6-v2", gguf.PoolingType.RANK),
}
HEAD = {"pooler.dense": "cls", "classifier": "cls.output"}
Q8 = gguf.GGMLQuantizationType.Q8_0


def add_shape(writer, config, pooling):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(pooling)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)


def add_tokenizer(writer, folder):
    words = (folder / "vocab.txt").read_text(encoding="utf-8").split("\n")[:-1]

    def spelled(word):
        """llama.cpp marks the start of a word, where WordPiece marks its rest."""
        if word.startswith("[") and word.endswith("]"):
            return word
        return word[2:] if word.startswith("##") else f"\u2581{word}"

    writer.add_tokenizer_model("bert")
    writer.add_token_list(list(map(spelled, words)))
    writer.add_token_type_count(2)
    writer.add_bos_token_id(words.index("[CLS]"))
    writer.add_sep_token_id(words.index("[SEP]"))
    writer.add_eos_token_id(words.index("[SEP]"))
    writer.add_unk_token_id(words.index("[UNK]"))
    writer.add_pad_token_id(words.index("[PAD]"))


def add_weights(writer, config, folder, has_head):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for stored, weight in load_file(folder / "model.safetensors").items():
        part, _, suffix = stored.removeprefix("bert.").rpartition(".")
        if suffix == "position_ids" or (part in HEAD and not has_head):
            continue
        name = f"{HEAD.get(part) or names.get_name(part)}.{suffix}"
        if name.startswith("blk.") and weight.ndim == 2:
            writer.add_tensor(name, gguf.quantize(weight.astype(np.float32), Q8), raw_dtype=Q8)
        else:
            writer.add_tensor(name, weight.astype(np.float32))


def main(kind, out):
    model, pooling = MODELS[kind]
    wanted = ["config.json", "vocab.txt", "model.safetensors"]
    folder = Path(snapshot_download(model, allow_patterns=wanted))
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(out, "bert")
    add_shape(writer, config, pooling)
    add_tokenizer(writer, folder)
    add_weights(writer, config, folder, has_head=kind == "rerank")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in MODELS:
        sys.exit(__doc__)
    main(*sys.argv[1:])
