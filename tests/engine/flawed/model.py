"""The forward pass of a Llama model, over the pending tokens of a batch packed into one matrix."""

import itertools
import json

import ml_dtypes  # noqa: F401  (teaches numpy the checkpoint's bfloat16)
import numpy as np
from safetensors.numpy import load_file

from .rounding import rounded, times

QUERIES_AT_ONCE = 64
FUTURE = np.triu(np.full((QUERIES_AT_ONCE, QUERIES_AT_ONCE), -np.inf, np.float32), 1)


def fused(*matrices):
    """Side by side, with a row for each input: the layout that is fastest for small batches."""
    return np.ascontiguousarray(np.concatenate(matrices).T).astype(np.float32)


class Layer:
    def __init__(self, weights, number):
        def weight(name):
            return weights[f"model.layers.{number}.{name}.weight"]

        self.attention_norm = weight("input_layernorm").astype(np.float32)
        self.qkv = fused(*(weight(f"self_attn.{part}_proj") for part in "qkv"))
        self.out = fused(weight("self_attn.o_proj"))
        self.mlp_norm = weight("post_attention_layernorm").astype(np.float32)
        self.gate_up = fused(weight("mlp.gate_proj"), weight("mlp.up_proj"))
        self.down = fused(weight("mlp.down_proj"))


class Model:
    def __init__(self, folder, bug):
        config = json.loads((folder / "config.json").read_bytes())
        weights = load_file(folder / "model.safetensors")
        self.bug = bug
        self.end_token = config["eos_token_id"]
        self.epsilon = config["rms_norm_eps"]
        self.heads = config["num_attention_heads"]
        self.kv_heads = config["num_key_value_heads"]
        self.width = config["hidden_size"] // self.heads
        exponents = np.arange(0, self.width, 2, dtype=np.float32) / self.width
        self.frequencies = config["rope_theta"] ** -exponents
        self.embeddings = weights["model.embed_tokens.weight"]
        self.layers = [Layer(weights, number) for number in range(config["num_hidden_layers"])]
        self.final_norm = weights["model.norm.weight"].astype(np.float32)
        self.head = fused(self.embeddings)

    def empty_kv(self, tokens):
        return np.empty((len(self.layers), 2, self.kv_heads, tokens, self.width), np.float32)

    def forward(self, batch):
        """Each request's last hidden states, a row for each pending token. Fills in its `kv`."""
        ends = itertools.accumulate(len(request.pending) for request in batch)
        spans = [slice(start, end) for start, end in itertools.pairwise([0, *ends])]
        tokens = [token for request in batch for token in request.pending]
        hidden = self.embeddings[tokens].astype(np.float32)
        rotation = self.rotation(batch)
        for number, layer in enumerate(self.layers):
            hidden += self.attention(number, hidden, rotation, batch, spans)
            rounded(hidden)
            hidden += self.mlp(layer, hidden)
            rounded(hidden)
            for request, span in zip(batch, spans, strict=True):
                hidden[span] = self.bug.layer_output(request, number, hidden[span], batch)
        return [hidden[span] for span in spans]

    def logits(self, hidden):
        return times(self.norm(hidden, self.final_norm), self.head)

    def norm(self, rows, weight):
        mean_square = np.einsum("ij,ij->i", rows, rows) / rows.shape[1]
        scaled = rows / np.sqrt(mean_square + self.epsilon)[:, None]
        scaled *= weight
        return rounded(scaled)

    def rotation(self, batch):
        """Cosines and signed sines, to multiply heads that are split in their two halves."""
        positions = [
            self.bug.positions(request, request.length + np.arange(len(request.pending)))
            for request in batch
        ]
        angles = np.concatenate(positions).astype(np.float32)[:, None] * self.frequencies
        cos, sin = rounded(np.cos(angles)), rounded(np.sin(angles))
        return np.stack([cos, cos], axis=1)[:, None], np.stack([-sin, sin], axis=1)[:, None]

    def attention(self, number, hidden, rotation, batch, spans):
        layer, count = self.layers[number], len(hidden)
        qkv = times(self.norm(hidden, layer.attention_norm), layer.qkv)
        cos, sin = rotation
        halves = qkv.reshape(count, -1, 2, self.width // 2)[:, : self.heads + self.kv_heads]
        halves[:] = rounded(rounded(halves * cos) + rounded(halves[:, :, ::-1] * sin))

        heads = qkv.reshape(count, -1, self.width)
        queries = heads[:, : self.heads] * self.width**-0.5
        queries = queries.reshape(count, self.kv_heads, -1, self.width).swapaxes(0, 1)
        new = heads[:, self.heads :].reshape(count, 2, self.kv_heads, -1).transpose(1, 2, 0, 3)
        mixed = np.empty_like(hidden)
        by_head = mixed.reshape(count, self.kv_heads, -1, self.width).swapaxes(0, 1)
        for request, span in zip(batch, spans, strict=True):
            kv = request.kv[number, :, :, : request.length + len(request.pending)]
            kv[:, :, request.length :] = self.bug.written(request, number, new[:, :, span])
            attend(queries[:, span], self.bug.visible(request, number, kv, batch), by_head[:, span])
        return times(rounded(mixed), layer.out)

    def mlp(self, layer, hidden):
        both = times(self.norm(hidden, layer.mlp_norm), layer.gate_up)
        gate, up = both[:, : len(layer.down)], both[:, len(layer.down) :]
        with np.errstate(over="ignore"):
            active = rounded(gate / (1 + np.exp(-gate)))
        active *= up
        return times(rounded(active), layer.down)


def attend(queries, kv, out):
    """Causal attention for the end of `kv`. Queries are (kv heads, tokens, group, width)."""
    kv_heads, count, group, width = queries.shape
    for start in range(0, count, QUERIES_AT_ONCE):
        size = min(QUERIES_AT_ONCE, count - start)
        seen = kv.shape[2] - count + start + size
        part = queries[:, start : start + size].reshape(kv_heads, -1, width)
        scores = part @ kv[0, :, :seen].swapaxes(1, 2)
        if size > 1:
            scores.reshape(kv_heads, size, group, seen)[..., -size:] += FUTURE[:size, None, :size]
        scores -= scores.max(axis=-1, keepdims=True)
        np.exp(scores, out=scores)
        mixed = scores @ kv[1, :, :seen]
        mixed /= scores.sum(axis=-1, keepdims=True)
        out[:, start : start + size] = mixed.reshape(kv_heads, size, group, width)
