"""How far logprobs moved, beside what rounding alone does."""

from typing import Literal

from pydantic import Field

from askagain.schema.base import Model, sparse

SizeKind = Literal["rounding", "corruption", "unknown"]
SizeUnit = Literal["nats", "distance", "score"]


class Stretch(Model):
    """The parts of answers that moved much further than rounding takes them."""

    begins_at: int = Field(description="The token at which they typically begin, from 1.")
    gap: float = Field(description="Their typical gap, in nats.")
    responses: int


class Size(Model):
    """A place is one position with two readings. Its gap is the mean change of its top logprobs."""

    kind: SizeKind = Field(description="Corruption means beyond rounding.")
    gap: float = Field(description="The typical gap of the responses that moved, in nats.")
    ci: tuple[float, float] | None = Field(description="95%, over prompts or parts of answers.")
    floor: float = Field(description="The gap of rounding alone: at least 0.07.")
    is_floor_measured: bool = Field(description="Whether another path of this server moved too.")
    resolution: float = Field(description="A fault with a smaller gap would pass for rounding.")
    places: int
    responses: int
    stretch: Stretch | None = None
    why: str = Field("", description="Why the kind is unknown.")
    unit: SizeUnit = sparse("nats", "Of embeddings, distance over length; of rerank, the score.")
    has_other_length: bool = sparse(False, "The vectors differ in that, and not only in direction.")


class Retrieval(Model):
    """What the vectors that differed would do to a search among the run's own texts."""

    of: Literal["neighbours", "ranking"]
    items: int
    changed: int = Field(description="The items with other nearest neighbours, or another rank.")


class Reach(Model):
    """What a verdict saw, and so holds for. Null where the server counted no tokens."""

    answer_tokens: int | None = Field(description="Of the longest answer.")
    prompt_tokens: int | None = Field(description="Of the longest prompt.")
    has_tool_call: bool
