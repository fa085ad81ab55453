"""The size of a difference: how far logprobs moved, beside what rounding alone does.

Where a token position has two readings, its gap is the mean change of its top logprobs. The floor
is the gap that rounding alone causes. This file also holds what a difference does to a search, and
the lengths that a verdict holds for.
"""

from typing import Literal

from pydantic import ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

from askagain.schema.base import Model, sparse

SizeKind = Literal["rounding", "corruption", "unknown"]
SizeUnit = Literal["nats", "distance", "score"]

REPEAT, RESTART, CACHE, LOAD, GENERATION = "repeat", "restart", "cache", "load", "generation"
"""The names of the paths. The last sets an answer against the server's own rereading of it."""
LIMIT_FLOORS = 2
"""Up to so many floors is rounding. Harmless changes on GPUs gave 0.6 to 1.3, and faults 2.2 on."""
NARROW_SHARE = 0.6
"""The gap of the top two logprobs over that of the top five, on dense models and on mixtures."""


class Stretch(Model):
    """The parts of answers that moved much further than rounding takes them."""

    begins_at: int = Field(
        description="The token at which these parts typically begin, counted from 1."
    )
    gap: float = Field(description="The typical gap within these parts, in nats.")
    responses: int


class PathGap(Model):
    """How far logprobs or vectors move on one path, which is another way to the same answer."""

    model_config = ConfigDict(frozen=True)

    name: str = Field(
        description="What differs: `load`, `cache`, `generation` (against a rereading), `restart`,"
        " or nothing in a `repeat`."
    )
    gap: float = Field(gt=0, description="The typical gap of the responses that moved.")
    ci: tuple[float, float]
    places: int = Field(gt=0)
    outlier: float = Field(description="The largest gap of a stretch of tokens, or of one item.")
    unit: SizeUnit = "nats"
    is_narrow: bool = Field(False, description="Whether at most three logprobs were listed.")
    is_occasional: bool = Field(False, description="Whether most responses did not move at all.")
    uses_the_cache: bool = Field(
        False, description="Whether it is a rereading by steps, which builds on the prompt cache."
    )


class Size(Model):
    """How far logprobs moved, and whether rounding can explain it.

    The gap at a token position with two readings is the mean change of its top logprobs.
    """

    kind: SizeKind = Field(
        description="The verdict on the gap. `corruption` means that it is beyond rounding."
    )
    gap: float = Field(description="The typical gap of the responses that moved, in nats.")
    ci: tuple[float, float] | None = Field(
        description="The gap's 95% interval, over prompts or parts of answers."
    )
    floor: float | None = Field(
        description="The gap of this server's own rounding, or null if no other path showed it."
    )
    is_floor_measured: bool = Field(
        description="Whether there is a floor. Where this is false, an older file holds a default."
    )
    is_floor_firm: bool = sparse(False, "Whether two paths agree on the floor.")
    paths: list[PathGap] = sparse([], "The paths on which the floor was measured.")
    ratio: float | None = sparse(None, "The gap divided by the floor.")
    ratio_ci: tuple[float, float] | None = sparse(
        None, "The ratio's 95% interval, which includes the floor's own error."
    )
    kl: float | None = sparse(None, "The mean KL divergence over the listed tokens: a lower bound.")
    limit: float | None = sparse(None, "A larger typical gap is beyond rounding.")
    resolution: float = Field(description="A fault with a smaller gap would pass for rounding.")
    places: int
    """The number of token positions at which two readings were compared."""
    responses: int
    stretch: Stretch | None = None
    why: str = Field("", description="Why the kind is unknown.")
    unit: SizeUnit = sparse(
        "nats", "The gap's unit: `distance` over length for embeddings, and `score` for rerank."
    )
    has_other_length: bool = sparse(
        False, "Whether the vectors differ in length, and not only in direction."
    )
    by_position: SkipJsonSchema[list[tuple[float, float]]] = Field([], exclude=True)
    """The typical gap around each token position, for the page's plot."""

    @property
    def leading_stretch(self) -> Stretch | None:
        """Return the stretch, if it moved so much further that the typical gap would hide it."""
        return self.stretch if self.stretch and self.gap < self.stretch.gap / 2 else None

    @property
    def measured_floor(self) -> float | None:
        """Return the floor, unless it is the default that an older file may hold."""
        return self.floor if self.is_floor_measured else None


class Retrieval(Model):
    """What the vectors that differed would do to a search among the run's own texts."""

    of: Literal["neighbours", "ranking"]
    items: int
    changed: int = Field(
        description="The number of items with other nearest neighbours, or another rank."
    )


class Reach(Model):
    """The maximum lengths that a verdict saw, and so holds for.

    A length is null where the server counted no tokens.
    """

    answer_tokens: int | None = Field(description="The length of the longest answer.")
    prompt_tokens: int | None = Field(description="The length of the longest prompt.")
    has_tool_call: bool
