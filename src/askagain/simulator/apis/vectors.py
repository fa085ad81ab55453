"""Embeddings and rerank, in the shapes of OpenAI, Ollama and TEI."""

import base64
import math
import random
import struct
from typing import Any

from askagain.simulator.apis.api import Json
from askagain.simulator.plants import Effects

_WIDTH = 32
_ROUNDING, _FAULT = 0.002, 0.6


def embedding(text: str, weights: str, effects: Effects) -> list[float]:
    """Texts that share words are near each other."""
    values = [0.0] * _WIDTH
    for word in [*text.split(), text]:
        values = _moved(values, f"{effects.weights or weights}/{word}", 1)
    values = _unit(values)
    if effects.nudges or effects.is_corrupt:
        size = _FAULT if effects.is_corrupt else _ROUNDING
        values = _unit(_moved(values, f"{text}/{effects.nudges}", size))
    return values


def texts_of(path: str, body: Json) -> list[str]:
    """A body that lacks them raises KeyError."""
    if "rerank" in path:
        return [f"{body['query']} {each}" for each in body.get("documents") or body["texts"]]
    given = body[{"/embed": "inputs", "/api/embeddings": "prompt"}.get(path, "input")]
    return [given] if isinstance(given, str) else list(map(str, given))


def reply_to(path: str, body: Json, vectors: list[list[float]], tokens: int) -> Any:
    if "rerank" in path:
        ranked = sorted(enumerate(8 * each[0] - 9 for each in vectors), key=lambda each: -each[1])
        if "texts" in body:
            return [{"index": index, "score": score} for index, score in ranked]
        results = [{"index": index, "relevance_score": score} for index, score in ranked]
        return {"results": results[: body.get("top_n")], "usage": {"prompt_tokens": tokens}}
    in_base64 = body.get("encoding_format") == "base64"
    data = [
        {"object": "embedding", "index": index, "embedding": _encoded(each) if in_base64 else each}
        for index, each in enumerate(vectors)
    ]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {
        "/embed": vectors,
        "/api/embed": {"embeddings": vectors, "prompt_eval_count": tokens},
        "/api/embeddings": {"embedding": vectors[0]},
        "/v1/embeddings": {
            "object": "list",
            "data": data,
            "model": body.get("model"),
            "usage": usage,
        },
    }[path]


PATHS = ("/v1/embeddings", "/api/embed", "/api/embeddings", "/embed", "/v1/rerank", "/rerank")


def _moved(values: list[float], seed: str, length: float) -> list[float]:
    chance = random.Random(seed)
    step = _unit([chance.gauss() for _ in values])
    return [value + length * each for value, each in zip(values, step, strict=True)]


def _unit(values: list[float]) -> list[float]:
    length = math.hypot(*values)
    return [value / length for value in values]


def _encoded(values: list[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(values)}f", *values)).decode()
