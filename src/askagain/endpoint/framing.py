"""Cutting a body into JSON payloads, however its bytes arrive.

Lines are cut as bytes: only CR and LF end one, so U+2028 inside a string and a character split
between two reads are both safe.
"""

import re
from typing import Literal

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
