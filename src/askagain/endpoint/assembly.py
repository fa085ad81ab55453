"""Turning the bytes of an HTTP body into a response.

`Framer` cuts the body into JSON payloads, however its bytes arrive. `Assembly` gives each payload
to the dialect, the wire format of one API, to decode.
"""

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

_BOM = b"\xef\xbb\xbf"
_EVENT_FIELD = re.compile(rb"(data|event|id|retry)?:")

Framing = Literal["events", "lines", "document"]
_MAX_QUOTED_BYTES = 20_000


class Framer:
    """Cuts server-sent events, JSON lines or one document into payloads.

    It tells which from the first bytes, since proxies mislabel content types and some servers
    ignore `stream`.

    Lines are cut as bytes: only CR and LF end one, so U+2028 inside a string and a character split
    between two reads are both safe.
    """

    def __init__(self, json_lines: bool) -> None:
        self.framing: Framing | None = None
        self._json_lines = json_lines
        self._pending: list[bytes] = []
        self._after_cr = False
        self._data: list[bytes] = []
        self._is_error = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """Take the next bytes of the body, and return the payloads that they complete."""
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
        """Return the payloads that the body's end completes.

        An unfinished event is among them, since it may still carry an error.
        """
        rest, self._pending = b"".join(self._pending), []
        if self.framing == "events":
            return self._events([rest, b""])
        return [rest] if rest.strip() else []

    def _lines(self, chunk: bytes) -> list[bytes]:
        """Return the lines that this chunk completes, and keep any unfinished one."""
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
        """Return the data of each event that these lines complete, with errors wrapped as JSON."""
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


class Assembly:
    """Builds a response from the body of a 200 reply.

    It raises nothing: a fault becomes the response's error.
    """

    def __init__(self, dialect: Dialect, request: Json | None = None) -> None:
        request = request or {}
        self.reply = Reply(request, _alternatives(dialect, request), dialect.item_count(request))
        self._dialect = dialect
        self._framer = Framer(json_lines=dialect.streams_lines)

    def feed(self, chunk: bytes) -> None:
        """Take the next bytes of the body."""
        for payload in self._framer.feed(chunk):
            self._take(payload)

    def finish(self) -> Response:
        """Decode what is left of the body, and return the response."""
        for payload in self._framer.finish():
            self._take(payload)
        return self.reply.response()

    def _take(self, payload: bytes) -> None:
        """Decode one payload into the reply, or record why it could not be."""
        reply = self.reply
        if payload == b"[DONE]":
            reply.done = True
            return
        try:
            parsed = _parse(payload)
        except (ValueError, RecursionError):
            reply.fail(
                "malformed", f"expected JSON and got {error_text(payload[:_MAX_QUOTED_BYTES])}"
            )
            return
        reply.is_streamed = self._framer.framing != "document"
        try:
            if (error := error_in(parsed)) is not None:
                reply.fail("server_error", error)
            else:
                self._dialect.decode(parsed, reply)
        except NotFiniteError:
            message = "NaN in place of a number, which is a bug in the server"
            reply.failure = Failure(reason="malformed", message=message, is_not_finite=True)
        except (AttributeError, TypeError, ValueError, LookupError, OverflowError, RecursionError):
            quoted = payload[:_MAX_QUOTED_BYTES].decode("utf-8", "replace")
            reply.fail("malformed", f"not a completion: {quoted}")


def _alternatives(dialect: Dialect, request: Json) -> int:
    """Return how many top logprobs to keep for each token, given what the request asks for."""
    fields = dialect.common_form(dialect.parameters_of(request))
    # Legacy completions give the count in `logprobs`.
    asked = fields.get("top_logprobs", fields.get("logprobs"))
    return min(max(asked, 2), limits.TOP_LOGPROBS) if isinstance(asked, int) else 2


def _parse(payload: bytes) -> Any:
    try:
        return pydantic_core.from_json(payload)
    except ValueError:
        # Slower, but it takes lone surrogates, and a token cut inside a character.
        return json.loads(payload.decode("utf-8", "replace"))
