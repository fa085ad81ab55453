"""What a diagnosis sends: volleys of requests, each under a setup, for some probe."""

from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt

from askagain import limits
from askagain.options import CachePolicy
from askagain.schema.base import Model, sparse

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
        (), description="They take turns to fill the K slots."
    )
    in_turn: bool = Field(False, description="The company goes first, one request at a time.")
    long_words: int = Field(0, ge=0, le=limits.WORDS, description="Of each long neighbour.")
    before: tuple[Before, ...] = Field(("itself",), description="What is served just before.")

    fresh: bool = Field(False, description="The prompt gets a tag that no cache has seen.")
    openings: tuple[PositiveInt, ...] = Field((), description="Words put before the prompt.")
    kept: PositiveInt | None = Field(None, description="The prompt is cut to so many characters.")
    twin: str | None = sparse(None, "Which near twin of the request is served before it.")
    rows: Rows | None = sparse(None, "A batch's requests go as the items of one.")

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    @property
    def at_once(self) -> int:
        return 1 if self.in_turn else self.k


class Batch(Model):
    """Measured requests that go out together with their company, or in turn at K=1."""

    arm: str
    side: BatchRole = Field(description="A follow is the anchor of the batch just before it.")
    requests: list[tuple[str, NonNegativeInt]] = Field(
        min_length=1, description="Each one's prompt and repeat."
    )
    is_led_in: bool = sparse(True, "False: it needs no copy of itself before it.")


class Probe(Model):
    """What a step's volleys are for. The steps with one number belong together."""

    number: int
    factor: str
    purpose: Purpose
    anchors: list[str] = Field(description="The arms with the usual answer. Empty: its own.")
    floor: float = Field(0, ge=0, description="A distance up to this does not count.")
    alpha: float | None = Field(None, gt=0, lt=1, description="Its share of false findings.")
    only_with: list[str] = []
    steadies: bool = Field(False, description="The control is to replace a reference that varies.")
    covers: list[str] = sparse([], "Other factors that were at work in the same screen.")
