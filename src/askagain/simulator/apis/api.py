"""What the simulator needs of an API."""

import json
import math
from abc import ABC, abstractmethod
from typing import Any

from askagain.simulator.model import Answer

Json = dict[str, Any]


class Api(ABC):
    path: str
    stream_type = "text/event-stream"

    @abstractmethod
    def as_chat(self, body: Json) -> Json:
        """So that one prompt gets one answer on every API. A bad body may raise anything."""

    @abstractmethod
    def document(self, answer: Answer) -> Json: ...

    def items(self, body: Json) -> list[Json]:
        """A chat request for each answer that the body asks for."""
        return [self.as_chat(body)]

    def joint_document(self, answers: list[Answer]) -> Json:
        return self.document(answers[0])

    def opening(self, answer: Answer) -> bytes:
        return b""

    @abstractmethod
    def piece(self, answer: Answer, start: int, end: int) -> bytes: ...

    @abstractmethod
    def ending(self, answer: Answer) -> bytes: ...

    def error(self, message: str) -> Json:
        return {"error": {"message": message}}

    def error_in_stream(self, message: str) -> bytes:
        return event(self.error(message)) + b"data: [DONE]\n\n"

    def events(self, answer: Answer, chunks: int) -> list[bytes]:
        """The content in at most `chunks` writes, then one that ends the stream."""
        size = math.ceil(len(answer.pieces) / chunks)
        first, *rest = (
            self.piece(answer, at, at + size) for at in range(0, len(answer.pieces), size)
        )
        return [self.opening(answer) + first, *rest, self.ending(answer)]


def event(payload: Json) -> bytes:
    return b"data: %s\n\n" % json.dumps(payload).encode()


def named_event(kind: str, **fields: Any) -> bytes:
    return b"event: %s\n" % kind.encode() + event({"type": kind, **fields})


def chat_messages(system: Any, turns: Any) -> list[Json]:
    """`turns` is a text or a list."""
    listed = [{"role": "user", "content": turns}] if isinstance(turns, str) else turns
    before = [{"role": "system", "content": system}] if system else []
    return [_plain(turn) for turn in before + listed]


def chat_tool(tool: Json, schema_key: str) -> Json:
    function = {key: tool[key] for key in ("name", "description") if key in tool}
    return {"type": "function", "function": function | {"parameters": tool[schema_key]}}


def _plain(turn: Json) -> Json:
    content = turn.get("content")
    if isinstance(content, list) and len(content) == 1 and "text" in content[0]:
        content = content[0]["text"]
    return {"role": turn["role"], "content": content} if "role" in turn else turn
