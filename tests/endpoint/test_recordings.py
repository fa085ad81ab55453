"""Replies recorded from real engines."""

import json
import random

import pytest

from askagain.dialects import dialect_named
from askagain.endpoint.assembly import Assembly
from askagain.engines.replies import error_text
from tests.support.commands import ROOT

WIRE = ROOT / "tests" / "wire"
PARIS = 'get_weather({\n    "city": "Paris"\n  })'
RAMBLE = (
    '[\n    {\n        "name": "Paris",\n        "description": "Paris is a city in northern '
    'France.",\n        "temperature": 25.6,\n        "wind'
)
# Text, finish reason, tokens with logprobs, and completion tokens; or part of the error.
EXPECTED = {
    "llama.cpp/chat": ("Bonjour, merci for", "length", 6, 6),
    "llama.cpp/chat-stream": ("Bonjour, merci for", "length", 6, 6),
    "llama.cpp/chat-stream-multibyte": ("你好世界🌍", "stop", 5, 13),
    "llama.cpp/completions-stream": (" Paris. Paris is", "length", 4, 4),
    "llama.cpp/too-long": "exceeds the available context size",
    "llama.cpp/tools": (PARIS, "tool_calls", 0, 40),
    "llama.cpp/tools-stream": (PARIS, "tool_calls", 0, 40),
    "llama.cpp/tools-stream-logprobs": "logprobs is not supported with tools + stream",
    "llama.cpp/unknown-model": ("Bonjour, merci for", "length", 0, 6),
    "ollama/bad-field": "top_logprobs must be between 0 and 20",
    "ollama/chat": ("Bonjour, merci for", "length", 6, 6),
    "ollama/chat-stream": ("Bonjour, merci for", "length", 6, 6),
    "ollama/chat-stream-multibyte": (
        "I'm so glad you asked for a response. I've been working",
        "length",
        14,
        14,
    ),
    "ollama/completions-stream": ("Paris, the capital", "length", 0, 4),
    "ollama/too-long": ("", "stop", 0, 1),
    "ollama/tools": "does not support tools",
    "ollama/tools-stream": "does not support tools",
    "ollama/tools-stream-logprobs": "does not support tools",
    "ollama/unknown-model": "model 'nope' not found",
    "vllm/bad-field": "greater than max allowed: 20",
    "vllm/chat": ("Bonjour, merci pour", "length", 6, 6),
    "vllm/chat-stream": ("Bonjour, merci pour", "length", 6, 6),
    "vllm/chat-stream-multibyte": (
        "You are a helpful AI assistant named SmolLM, trained by H",
        "length",
        14,
        14,
    ),
    "vllm/completions-stream": (" Paris. Paris is", "length", 4, 4),
    "vllm/too-long": "maximum context length is 1024 tokens",
    "vllm/tools": ('<tool_call>\n{"name": "get_weather", "arguments": ' + RAMBLE, "length", 0, 60),
    "vllm/tools-stream": (f"get_weather({RAMBLE})", "length", 0, 60),
    "vllm/tools-stream-logprobs": ("get_weather()", "length", 24, 24),
    "vllm/unknown-model": "The model `nope` does not exist",
}


def assembled(pieces):
    assembly = Assembly(dialect_named("chat"))
    for piece in pieces:
        assembly.feed(piece)
    return assembly.finish()


def recording(name):
    return json.loads((WIRE / f"{name}.json").read_bytes())


@pytest.mark.parametrize("name", sorted(f"{p.parent.name}/{p.stem}" for p in WIRE.glob("*/*.json")))
def test_a_recording_parses_however_its_bytes_are_split(name):
    body, expected = recording(name)["body"].encode(), EXPECTED[name]
    whole = assembled([body])
    if isinstance(expected, str):
        assert recording(name)["status"] >= 400
        assert expected in error_text(body) and expected in whole.error.message
    else:
        described = len(whole.tokens.text) if whole.tokens else 0
        assert whole.error is None
        assert (whole.text, whole.finish_reason, described, whole.completion_tokens) == expected
    chance = random.Random(0)
    splits = [range(len(body))] + [
        [0, *sorted(chance.sample(range(len(body)), 9))] for _ in range(20)
    ]
    for starts in splits:
        assert (
            assembled(body[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)) == whole
        )
    assert assembled(bytes([byte]) for byte in body.replace(b"\n", b"\r\n")) == whole


def test_ids_margins_fingerprints_and_cached_counts_are_kept():
    vllm, llama = (
        assembled([recording(n)["body"].encode()])
        for n in ("vllm/chat-stream", "llama.cpp/unknown-model")
    )
    assert (len(vllm.tokens.ids), vllm.tokens.ids[-1]) == (6, 18244)
    assert vllm.tokens.top[-1] == [(" pour", -1.062456727027893), (" for", -1.3386026620864868)]
    assert vllm.fingerprint == "vllm-0.32.0-d90875f5"
    assert (llama.cached_tokens, llama.model) == (13, "smol-q8.gguf")
