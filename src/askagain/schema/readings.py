"""Rereading: having an idle server score the tokens of an answer that was given earlier.

A `Reread` asks for that, a `Reading` holds the logprobs that came back, and a `RereadAnswer` is the
verdict.
"""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from askagain.schema.base import Model, sparse
from askagain.schema.sizes import Size, SizeKind
from askagain.schema.tokens import Tokens

Way = Literal["prompt_logprobs", "token_steps", "raw_steps", "text_steps"]
"""The method by which the server was made to score an answer's tokens."""
UNLISTED = -9999.0
"""The stand-in for the logprob of a token that the server did not list."""


class Reread(Model):
    """Which response the server is to read again, and how much of it."""

    arm: str
    prompt_id: str
    repeat: NonNegativeInt
    stride: PositiveInt = Field(
        1, description="The step between the positions that are read, where each costs a request."
    )
    batch: NonNegativeInt = Field(
        0, description="The number of tokens that the request for one position reads afresh."
    )
    most: PositiveInt = Field(description="The maximum number of tokens to read.")

    @property
    def key(self) -> tuple[str, str, int]:
        """Return the arm, prompt id and repeat that identify the response."""
        return self.arm, self.prompt_id, self.repeat


class Continuation(Model):
    """What the server generates, greedily, after the last token of an answer."""

    text: str = ""
    has_ended: bool | None = Field(
        None,
        description="Whether generation ended within a few tokens. Null if the request failed.",
    )
    top: list[tuple[str, float]] = Field([], description="The likeliest tokens after the answer.")


class Reading(Reread):
    """The logprobs that the server gave to an answer's tokens when it read them again."""

    way: Way | None = Field(
        None, description="The method of reading. Null if the answer could not be read."
    )
    why_not: str = ""
    positions: list[NonNegativeInt] = Field(
        [], description="The positions that were read, in tokens from 0."
    )
    offsets: list[NonNegativeInt] = Field(
        [], description="The positions that were read, in characters."
    )
    tokens: Tokens = Field(
        default_factory=Tokens,
        description="The answer's token and the top tokens, at each position that was read.",
    )
    prompt_tokens: NonNegativeInt | None = Field(
        None, description="The prompt's length in tokens, by this server's count."
    )
    continuation: Continuation | None = sparse(
        None, "What the server generates next, for an answer that was supplied and read whole."
    )
    requests: NonNegativeInt = 0
    tokens_spent: NonNegativeInt = 0
    end: NonNegativeFloat | None = sparse(None, "When it ended, in seconds on the run's own clock.")

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        if not len(self.positions) == len(self.offsets) == len(self.tokens.text):
            raise ValueError("positions, offsets and tokens must have one entry per place")
        return self


class RereadAnswer(Model):
    """The verdict on whether a server would have given an answer."""

    prompt_id: str
    prompt: str
    repeat: int
    kind: SizeKind = Field(
        description="Rounding if the server would have given the answer, and corruption if not."
    )
    basis: Literal["logprobs", "ranks", "before_fork"] | None
    evidence: str
    size: Size | None = None
    wrong_from: int | None = Field(
        None, description="The token at which the answer goes wrong, counted from 1."
    )
    near_tie: float | None = sparse(None, "How far a token may lag by this server's rounding.")
    shown: list[tuple[str, float | None]] = Field(
        [],
        description=(
            "The answer in pieces, each with its logprob gap, or with how far it lags behind the"
            " top token."
        ),
    )
