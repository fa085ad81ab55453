"""What a diagnosis sends: batches of requests, each under a setup, in service of some probe.

Stored keys keep their first spelling: a batch is in `volleys`, its background load is `company`,
and the treatment's side of a test is `tried`.
"""

from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt

from askagain import limits
from askagain.options import CachePolicy
from askagain.schema.base import Model, sparse
from askagain.schema.divergence import NO_DIVERGENCE, StoredDivergence

BackgroundKind = Literal[
    "alike", "sampling", "unseeded", "schema", "long", "cancelled", "own", "twin", "holding"
]
Before = Literal["itself", "other", "opening", "twin"]
Purpose = Literal[
    "screen", "confirm", "show", "size", "shrink", "rehearse", "recheck", "watch", "rebase", "cost"
]
Rows = Literal["list", "choices"]
BatchRole = Literal["tried", "control", "anchor", "follow"]


class Setup(Model):
    """How a request is sent. Null leaves a field as the request or the options have it."""

    model_config = ConfigDict(frozen=True)

    cap: PositiveInt | None = None
    cache: CachePolicy = "asis"
    stream: bool | None = None
    logprobs: bool | None = None
    sampling: tuple[tuple[str, int | float | None], ...] = ()
    vary_seed: bool = False
    k: int = Field(1, ge=1, le=limits.K)
    company: tuple[BackgroundKind, ...] = Field(
        (), description="The kinds of background request, which take turns to fill the K slots."
    )
    in_turn: bool = Field(False, description="The background requests go first, one at a time.")
    long_words: int = Field(
        0, ge=0, le=limits.WORDS, description="The words in each long background request."
    )
    before: tuple[Before, ...] = Field(("itself",), description="What is served just before.")

    fresh: bool = Field(False, description="The prompt gets a tag that no cache has seen.")
    openings: tuple[PositiveInt, ...] = Field((), description="Words put before the prompt.")
    kept: PositiveInt | None = Field(None, description="The prompt is cut to so many characters.")
    twin: str | None = sparse(None, "Which near twin of the request is served before it.")
    rows: Rows | None = sparse(None, "The batch's requests go as the items of one request.")

    def but(self, **changes: Any) -> Self:
        """Return a copy with these fields changed."""
        return self.model_copy(update=changes)

    @property
    def at_once(self) -> int:
        """Return how many requests are in flight together."""
        return 1 if self.in_turn else self.k


class Batch(Model):
    """Measured requests that go out together with their background load, or in turn at K=1."""

    arm: str
    side: BatchRole = Field(
        description="`tried` is the treatment. An `anchor` gives reference answers, and a `follow`"
        " gives them for the batch just before it."
    )
    requests: list[tuple[str, NonNegativeInt]] = Field(
        min_length=1, description="Each request's prompt and repeat."
    )
    is_led_in: bool = sparse(True, "False: a request needs no copy of itself before it.")


class Probe(Model):
    """What a step's batches are for. The steps with one number belong together."""

    number: int
    factor: str
    purpose: Purpose
    anchors: list[str] = Field(
        description="The arms with the reference answer. Empty: each response's own repeat is."
    )
    floor: StoredDivergence = Field(
        NO_DIVERGENCE, description="A divergence up to this threshold does not count."
    )
    alpha: float | None = Field(None, gt=0, lt=1, description="Its share of false findings.")
    only_with: list[str] = []
    steadies: bool = Field(False, description="The control is to replace a reference that varies.")
    covers: list[str] = sparse([], "Other factors that were at work in the same screen.")
