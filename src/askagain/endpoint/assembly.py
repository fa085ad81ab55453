"""From the bytes of a body to a response: framing, then the dialect's decoding."""

import json
import re
from typing import Any, Literal

import pydantic_core

from askagain import limits
from askagain.dialects.dialect import Dialect
from askagain.dialects.reply import Reply
from askagain.engines.replies import error_in, error_text
from askagain.schema.base import Json
from askagain.schema.response import Failure, NotFiniteError, Response

# Cutting a body into JSON payloads, however its bytes arrive.
#
# Lines are cut as bytes: only CR and LF end one, so U+2028 inside a string and a character split
# between two reads are both safe.

_BOM = b"\xef\xbb\xbf"
_EVENT_FIELD = re.compile(rb"(data|event|id|retry)?:")

Framing = Literal["events", "lines", "document"]


class Framer:
    """Reads server-sent events, JSON lines or one document, telling which from the first bytes.

    Proxies mislabel content types, and some servers ignore `stream`.
    """

    def __init__(self, json_lines: bool) -> None:
        self.framing: Framing | None = None
        self._json_lines = json_lines
        self._pending: list[bytes] = []
        self._after_cr = False
        self._data: list[bytes] = []
        self._is_error = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if self.framing is None:
            chunk = (b"".join(self._pending) + chunk).removeprefix(_BOM).lstrip()
            self._pending = []
            if len(chunk) < len(b"retry:"):
                self._pending = [chunk]
                return []
            is_events = _EVENT_FIELD.match(chunk)
            is_lines = self._json_lines and chunk.startswith(b'{"')
            self.framing = "events" if is_events else "lines" if is_lines else "document"
        if self.framing == "document":
            self._pending.append(chunk)
            return []
        lines = self._lines(chunk)
        if self.framing == "lines":
            return [line for line in lines if line.strip()]
        return self._events(lines)

    def finish(self) -> list[bytes]:
        """What the end of the body completes. An unfinished event may still carry an error."""
        rest, self._pending = b"".join(self._pending), []
        if self.framing == "events":
            return self._events([rest, b""])
        return [rest] if rest.strip() else []

    def _lines(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        rest = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else b""
        if lines and self._pending:
            lines[0] = b"".join([*self._pending, lines[0]])
            self._pending = []
        if rest:
            self._pending.append(rest)
        return lines

    def _events(self, lines: list[bytes]) -> list[bytes]:
        payloads = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:])
            elif not line:
                payload = b"\n".join(self._data).strip()
                if self._is_error:
                    payload = b'{"error":%s}' % (payload if payload.startswith(b"{") else b"true")
                if payload:
                    payloads.append(payload)
                self._data, self._is_error = [], False
            elif line.startswith(b"event:"):
                self._is_error = line[6:].strip() == b"error"
            elif line.startswith(b"error:"):
                # Older llama.cpp builds name the field so.
                self._data, self._is_error = [line[6:]], True
        return payloads


_LONGEST_QUOTED = 20_000


class Assembly:
    """Feed it the body of a 200 reply. It raises nothing: a fault becomes the response's error."""

    def __init__(self, dialect: Dialect, request: Json | None = None) -> None:
        request = request or {}
        self.reply = Reply(request, _alternatives(dialect, request), dialect.item_count(request))
        self._dialect = dialect
        self._framer = Framer(json_lines=dialect.streams_lines)

    def feed(self, chunk: bytes) -> None:
        for payload in self._framer.feed(chunk):
            self._take(payload)

    def finish(self) -> Response:
        for payload in self._framer.finish():
            self._take(payload)
        return self.reply.response()

    def _take(self, payload: bytes) -> None:
        reply = self.reply
        if payload == b"[DONE]":
            reply.done = True
            return
        try:
            parsed = _parse(payload)
        except (ValueError, RecursionError):
            reply.fail(
                "malformed", f"expected JSON and got {error_text(payload[:_LONGEST_QUOTED])}"
            )
            return
        reply.is_streamed = self._framer.framing != "document"
        try:
            if (error := error_in(parsed)) is not None:
                reply.fail("server_error", error)
            else:
                self._dialect.decode(parsed, reply)
        except NotFiniteError:
            said = "NaN in place of a number, which is a bug in the server"
            reply.failure = Failure(reason="malformed", message=said, is_not_finite=True)
        except (AttributeError, TypeError, ValueError, LookupError, OverflowError, RecursionError):
            quoted = payload[:_LONGEST_QUOTED].decode("utf-8", "replace")
            reply.fail("malformed", f"not a completion: {quoted}")


def _alternatives(dialect: Dialect, request: Json) -> int:
    fields = dialect.common_form(dialect.parameters_of(request))
    # Legacy completions give the count in `logprobs`.
    asked = fields.get("top_logprobs", fields.get("logprobs"))
    return min(max(asked, 2), limits.ALTERNATIVES) if isinstance(asked, int) else 2


def _parse(payload: bytes) -> Any:
    try:
        return pydantic_core.from_json(payload)
    except ValueError:
        # Slower, but it takes lone surrogates, and a token cut inside a character.
        return json.loads(payload.decode("utf-8", "replace"))
