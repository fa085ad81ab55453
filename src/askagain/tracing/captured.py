"""A model call as the relay captured it, and the errors that the relay itself replies with."""

import json
import re
from dataclasses import dataclass, field

from askagain.schema.response import Failure
from askagain.schema.traces import RawReply


@dataclass
class CapturedCall:
    """A model call as raw bytes. It is parsed later, so that parsing delays no token."""

    api: str
    request: bytes
    start: float
    end: float = 0
    status: int | None = None
    chunks: list[bytes] = field(default_factory=list)
    size: int = 0
    failure: Failure | None = None
    content_type: str = ""
    should_retry: bool | None = None

    def raw_reply(self) -> RawReply | None:
        """Return what the program was sent, secrets and all. Return None if that was not kept."""
        if self.status is None or (self.failure and self.failure.reason == "too_large"):
            return None
        return RawReply(
            status=self.status,
            content_type=re.sub("[^ -~]", "", self.content_type),
            body=b"".join(self.chunks).decode(errors="replace"),
            should_retry=self.should_retry,
            is_cut=self.failure is not None,
        )


def error_reply(status: int, message: str) -> RawReply:
    """Make an error that the clients of every API can read."""
    error = {"type": "error", "error": {"type": "api_error", "message": message}}
    return RawReply(status=status, content_type="application/json", body=json.dumps(error))
