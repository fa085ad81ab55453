"""What came back for one request: its answer or failure, its timings and its cost.

Embeddings and rerank scores are held as vectors, packed into bytes.
"""

import base64
import math
import struct
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, PlainSerializer, PlainValidator

from askagain.schema.base import Model, sparse
from askagain.schema.batches import BackgroundKind
from askagain.schema.tokens import Tokens

Reason = Literal[
    "connect",
    "timeout",
    "connection_lost",
    "http_error",
    "server_error",
    "malformed",
    "no_finish_reason",
    "too_large",
    "missing",
    "crashed",
    "no_call",
]
OutcomeClass = Literal["answered", "no_answer", "no_call", "unparsable", "grader_error"]

Seconds = Annotated[float, Field(gt=-1e12, lt=1e12)]
Count = Annotated[int, Field(ge=0, lt=2**62)]

# The finish reasons which mean that an answer ran out of tokens.
_CAPPED = frozenset({"length", "max_tokens", "model_length"})


class NotFiniteError(ValueError):
    """A vector holds NaN or infinity, which JSON may also spell as null."""


def packed(values: Sequence[float | None]) -> bytes:
    """Pack numbers as little-endian 32-bit floats. Raise ValueError unless all are finite."""
    if None in values:
        raise NotFiniteError("a vector holds finite 32-bit floats")
    try:
        return _checked(struct.pack(f"<{len(values)}f", *values))
    except struct.error:
        raise ValueError("not numbers") from None


def unpacked(vector: bytes) -> tuple[float, ...]:
    """Return the numbers in a packed vector."""
    return struct.unpack(f"<{len(vector) // 4}f", vector)


def from_base64(text: Any) -> bytes:
    """Return a packed vector from base64 text or raw bytes. Raise ValueError if it is invalid."""
    if not isinstance(text, str | bytes):
        raise ValueError("a vector is text in base64")
    return _checked(text if isinstance(text, bytes) else base64.b64decode(text, validate=True))


def _checked(vector: bytes) -> bytes:
    """Return the bytes if they are finite 32-bit floats, or else raise ValueError."""
    if len(vector) % 4:
        raise ValueError("a vector holds 32-bit floats")
    if not all(map(math.isfinite, unpacked(vector))):
        raise NotFiniteError("a vector holds finite 32-bit floats")
    return vector


Vector = Annotated[
    bytes,
    PlainValidator(from_base64, json_schema_input_type=str),
    PlainSerializer(lambda vector: base64.b64encode(vector).decode(), return_type=str),
]


class Failure(Model):
    """Why a response cannot be scored."""

    reason: Reason
    message: str = ""
    status: int | None = None
    retry_after: Seconds | None = Field(None, description="The wait that the server asked for.")
    is_not_finite: bool = sparse(False, "Whether a vector or a score held NaN or infinity.")

    @property
    def rejects_request(self) -> bool:
        """Tell whether the server objects to the request itself, such as one over its context."""
        return self.status in (400, 413, 422)

    @property
    def may_be_caused_by_prompt(self) -> bool:
        """Tell whether the prompt may be the cause, unlike with a key, a quota or a dead server."""
        return self.reason != "connect" and self.status not in (401, 402, 403, 429)

    @property
    def label(self) -> str:
        """Return a short name for the failure: its HTTP status, or else its reason."""
        return f"HTTP {self.status}" if self.status else self.reason

    @property
    def described(self) -> str:
        """Return the message without a final full stop, after the HTTP status if there is one."""
        return (f"HTTP {self.status}: " if self.status else "") + self.message.rstrip(".")


class ToolCall(Model):
    """A call that the model made to a tool."""

    name: str
    arguments: str = Field(description="The arguments, exactly as the server sent them.")


class Exchange(Model):
    """The timings and cost of a request. Times are seconds on the run's own clock."""

    arm: str = ""
    part: Count = Field(0, description="How many times the run had been resumed.")
    turn: Count = Field(
        0, description="How many turns the request's arm had already had, in this part of the run."
    )
    start: Seconds | None = None
    first_token: Seconds | None = None
    end: Seconds | None = None
    lag: Seconds = Field(0, description="The client's event-loop lag at the start plus the end.")
    pause: Seconds = Field(
        0, description="The time after this request during which nothing was measured."
    )
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    cost: float | None = Field(None, ge=0, description="In dollars, if the reply gave its own.")
    error: Failure | None = None
    company: BackgroundKind | None = Field(
        None,
        description=(
            "The kind of background load that this request was, if it was sent beside a batch."
        ),
    )

    @property
    def seconds(self) -> float | None:
        """Return the request's duration, or None if its start or end is unknown."""
        return None if self.start is None or self.end is None else self.end - self.start


class Response(Exchange):
    """The answer to one request, or the failure that came instead."""

    prompt_id: str = ""
    repeat: int = Field(0, ge=0)
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    call_ids: tuple[str, ...] = Field(
        (), description="The ids of the tool calls. They are never compared."
    )
    opaque: tuple[str, ...] = Field(
        (), description="JSON that the provider wants back in a later turn. Never compared."
    )
    reasoning: str = ""
    finish_reason: str | None = None
    tokens: Tokens | None = None
    tokens_as: int | None = Field(
        None, description="In a file, the index of an earlier response with the same tokens."
    )
    rows: tuple["Response", ...] = Field(
        (), description="The response's choices, if it has several."
    )
    vectors: tuple[Vector, ...] = Field(
        (), description="Each item's embedding or score: little-endian 32-bit floats, in base64."
    )
    vectors_as: int | None = Field(
        None, description="In a file, the index of an earlier response with the same vectors."
    )
    headers: dict[str, str] = Field(
        {},
        description=(
            "In a diagnosis, a digest of each header by name, which tells only which values are"
            " equal."
        ),
    )
    preemptions: Count | None = Field(
        None, description="The preemptions that the server counted during this response's batch."
    )
    cached_tokens: Count | None = None
    reasoning_tokens: Count | None = None
    id: str | None = None
    created: int | None = None
    model: str | None = None
    fingerprint: str | None = None
    provider: str | None = None
    cache_hit: bool = Field(
        False, description="Whether a header said that the response came from a response cache."
    )
    outcome: str | None = None
    outcome_class: OutcomeClass | None = None
    grade: float | None = Field(
        None,
        ge=0,
        le=1,
        description="The grade from 0 to 1, as imported, or from a grader's true or false.",
    )

    @property
    def key(self) -> tuple[str, str, int]:
        """Return the arm, prompt id and repeat, which identify the response within its run."""
        return self.arm, self.prompt_id, self.repeat

    @property
    def capped(self) -> bool:
        """Tell whether the answer stopped because it ran out of tokens."""
        return self.finish_reason in _CAPPED

    @property
    def is_not_finite(self) -> bool:
        """Tell whether the response failed because a vector or score held NaN or infinity."""
        return self.error is not None and self.error.is_not_finite

    @property
    def filtered(self) -> bool:
        """Tell whether a content filter stopped the answer."""
        return self.finish_reason is not None and self.finish_reason.startswith("content_filter")

    @property
    def text(self) -> str:
        """Return all that is visible: the content, then a line for each tool call."""
        if not self.tool_calls:
            return self.content
        calls = [f"{call.name}({call.arguments})" for call in self.tool_calls]
        return "\n".join([self.content, *calls] if self.content else calls)

    @property
    def empty(self) -> bool:
        """Tell whether the response has no tool calls, and no content other than whitespace."""
        return not self.tool_calls and (not self.content or self.content.isspace())
