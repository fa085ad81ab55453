"""How far one response is from another: the kind of difference, and its size within that kind."""

import math
from enum import IntEnum
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, PlainSerializer, PlainValidator

from askagain.schema.base import Model


class Severity(IntEnum):
    """The kinds of difference between two responses, from the slightest to the worst."""

    NONE = 0
    LOGPROBS = 1
    """The text is the same, and some logprob moved."""
    TEXT = 2
    PARSER = 3
    """The same tokens were generated, and the message is another."""
    BEYOND_ROUNDING = 4
    """A stretch of logprobs moved much further than rounding takes them."""
    DEGENERATE = 5
    """The answer collapsed into repetition."""
    LEAK = 6
    """The answer holds words of another request."""


class Divergence(NamedTuple):
    """A severity, and a size within it. Divergences compare by severity first.

    A divergence also serves as a threshold: a response counts if its own divergence is greater.
    Scaling a threshold changes only `nats`, so it can never cross into another severity.
    """

    severity: Severity = Severity.NONE
    nats: float = 0.0
    """How far a logprob moved or, for other text, the margin between the two tokens."""

    def __bool__(self) -> bool:
        return self.severity is not Severity.NONE

    @property
    def is_by_size(self) -> bool:
        """Tell whether, as a threshold, its size is the limit of a stretch of logprobs."""
        return self.severity is Severity.BEYOND_ROUNDING and 0 < self.nats < math.inf

    @classmethod
    def any_of(cls, severity: Severity) -> "Divergence":
        """Return the threshold that only something worse than this severity passes."""
        return cls(severity, math.inf)


NO_DIVERGENCE = Divergence()
ONLY_TEXT = Divergence.any_of(Severity.LOGPROBS)
"""The threshold that other text passes, and a change in logprobs alone does not."""
ONLY_DEGENERATE = Divergence.any_of(Severity.BEYOND_ROUNDING)
"""The threshold that only a collapse or a leak passes."""


class Threshold(Model):
    """A divergence up to which a response does not count, as a file holds it."""

    severity: Literal["none", "logprobs", "text", "parser", "beyond_rounding", "degenerate", "leak"]
    nats: float | None = Field(ge=0, description="Null: a difference of any size.")


def _from_a_file(given: Any) -> Divergence:
    if isinstance(given, Divergence):
        return given
    stored = Threshold.model_validate(given)
    nats = math.inf if stored.nats is None else stored.nats
    return Divergence(Severity[stored.severity.upper()], nats)


def _for_a_file(divergence: Divergence) -> Threshold:
    nats = None if math.isinf(divergence.nats) else divergence.nats
    return Threshold.model_validate({"severity": divergence.severity.name.lower(), "nats": nats})


StoredDivergence = Annotated[
    Divergence,
    PlainValidator(_from_a_file, json_schema_input_type=Threshold),
    PlainSerializer(_for_a_file, return_type=Threshold),
]
