"""From the bytes of a body to a response: framing, then the dialect's decoding."""

import json
from typing import Any

import pydantic_core

from askagain import limits
from askagain.dialects.dialect import Dialect
from askagain.dialects.reply import Reply
from askagain.endpoint.framing import Framer
from askagain.engines.replies import error_in, error_text
from askagain.schema.base import Json
from askagain.schema.response import Failure, Response
from askagain.schema.vectors import NotFiniteError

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
