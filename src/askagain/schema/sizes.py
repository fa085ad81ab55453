"""The size of a difference: how far logprobs moved, beside what rounding alone does.

Where a token position has two readings, its gap is the mean change of its top logprobs. The floor
is the gap that rounding alone causes. This file also holds what a difference does to a search, and
the lengths that a verdict holds for.
"""

from typing import Literal

from pydantic import Field

from askagain.schema.base import Model, sparse

SizeKind = Literal["rounding", "corruption", "unknown"]
SizeUnit = Literal["nats", "distance", "score"]


class Stretch(Model):
    """The parts of answers that moved much further than rounding takes them."""

    begins_at: int = Field(
        description="The token at which these parts typically begin, counted from 1."
    )
    gap: float = Field(description="The typical gap within these parts, in nats.")
    responses: int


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
    floor: float = Field(description="The gap of rounding alone: at least 0.07.")
    is_floor_measured: bool = Field(
        description="Whether another path of this server moved too, and so gave the floor."
    )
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
