"""A simulated answer as chat-completion JSON."""

import json
import math
from typing import Any

from askagain.simulator.model import Answer


def event(payload: dict[str, Any]) -> bytes:
    return b"data: %s\n\n" % json.dumps(payload).encode()


def document(answer: Answer) -> dict[str, Any]:
    choice = _choice(answer, 0, len(answer.pieces), "message") | {
        "finish_reason": answer.finish_reason
    }
    return answer.identity | {
        "object": "chat.completion",
        "choices": [choice],
        "usage": answer.usage,
    }


def events(answer: Answer, chunks: int) -> list[bytes]:
    """The content in at most `chunks` events, then one item that ends the stream."""
    head, size = (
        answer.identity | {"object": "chat.completion.chunk"},
        math.ceil(len(answer.pieces) / chunks),
    )
    content = [
        event(head | {"choices": [_choice(answer, at, at + size, "delta")]})
        for at in range(0, len(answer.pieces), size)
    ]
    finish = event(
        head | {"choices": [{"index": 0, "delta": {}, "finish_reason": answer.finish_reason}]}
    )
    return [
        *content,
        finish + event(head | {"choices": [], "usage": answer.usage}) + b"data: [DONE]\n\n",
    ]


def _choice(answer: Answer, start: int, end: int, key: str) -> dict[str, Any]:
    text = "".join(answer.pieces[start:end])
    message: dict[str, Any] = {"reasoning" if answer.is_reasoning else "content": text}
    if answer.tool:
        opening = {} if start else {"id": f"call-{answer.identity['id']}", "type": "function"}
        function = {"arguments": text} | ({} if start else {"name": answer.tool})
        message = {"tool_calls": [{"index": 0, "function": function} | opening]}
    logprobs = {"content": answer.logprobs[start:end]} if answer.logprobs else None
    return {"index": 0, key: message, "logprobs": logprobs, "finish_reason": None}
