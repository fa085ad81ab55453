"""An answer that the server has read again, calm."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from askagain.schema.base import Model, sparse
from askagain.schema.sizes import Size, SizeKind
from askagain.schema.tokens import Tokens

Way = Literal["prompt_logprobs", "token_steps", "raw_steps", "text_steps"]
UNLISTED = -9999.0
"""Stands for the logprob of a token that the server did not list."""


class Reread(Model):
    """Which response to read again."""

    arm: str
    prompt_id: str
    repeat: NonNegativeInt
    stride: PositiveInt = Field(1, description="Where each place costs a request: every so many.")
    batch: NonNegativeInt = Field(0, description="The tokens that such a request reads afresh.")
    most: PositiveInt = Field(description="The most tokens to read.")

    @property
    def key(self) -> tuple[str, str, int]:
        return self.arm, self.prompt_id, self.repeat


class Continuation(Model):
    """What the server generates, greedily, after the last token of an answer."""

    text: str = ""
    has_ended: bool | None = Field(
        None, description="Within a few tokens. Null: the request failed."
    )
    top: list[tuple[str, float]] = Field([], description="The likeliest tokens after the answer.")


class Reading(Reread):
    way: Way | None = Field(None, description="Null: it could not be read.")
    why_not: str = ""
    positions: list[NonNegativeInt] = Field([], description="Of each place, in tokens from 0.")
    offsets: list[NonNegativeInt] = Field([], description="The same, in characters.")
    tokens: Tokens = Field(
        default_factory=Tokens, description="At each place: the answer's token, and the top ones."
    )
    prompt_tokens: NonNegativeInt | None = Field(None, description="By this server's count.")
    continuation: Continuation | None = sparse(None, "Of an answer that was given and read whole.")
    requests: NonNegativeInt = 0
    tokens_spent: NonNegativeInt = 0

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        if not len(self.positions) == len(self.offsets) == len(self.tokens.text):
            raise ValueError("positions, offsets and tokens must have one entry per place")
        return self


class RereadAnswer(Model):
    """Whether a server would have given an answer."""

    prompt_id: str
    prompt: str
    repeat: int
    kind: SizeKind = Field(description="Rounding: it would have. Corruption: it would not.")
    basis: Literal["logprobs", "ranks", "before_fork"] | None
    evidence: str
    size: Size | None = None
    wrong_from: int | None = Field(None, description="The token, from 1.")
    shown: list[tuple[str, float | None]] = Field(
        [], description="The answer in pieces, each with its gap, or its lag behind the top token."
    )
