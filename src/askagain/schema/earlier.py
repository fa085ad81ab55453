"""What the check of a fix keeps of the diagnosis that it repeats."""

from pydantic import Field, NonNegativeInt

from askagain.schema.base import Json, Model, sparse
from askagain.schema.response import Response


class Claim(Model):
    """A finding of an earlier diagnosis, which this one repeats."""

    code: str
    hits: NonNegativeInt = 0
    tries: NonNegativeInt = 0
    varied_alone: bool = False
    begins_at: int | None = sparse(None, "Where it showed only in a rereading: from which token.")
    gap: float | None = sparse(None, "Where it was its size that put it beyond rounding.")
    at_once: int = sparse(1, "The fewest requests that were in flight when it showed.")
    needs_logprobs: bool = sparse(False, "It showed only in them.")
    is_in_state: bool = sparse(False, "Any restart clears it, and its trigger is unknown.")
    is_shared_answer: bool = sparse(False, "A twin that asked otherwise got the same answer.")
    sound_answer: str | None = sparse(None, "Of `lasting`: a digest of the answer before it.")


class Speed(Model):
    """Of the user's own requests, with the prompt cache as they would meet it."""

    tokens_per_second: float | None = Field(description="In all, with several at once.")
    first_token_seconds: float | None = Field(description="The median, with several at once.")
    request_seconds: float | None = Field(description="Of the first request, repeated alone.")


class Earlier(Model):
    run_sha256: str
    claims: list[Claim]
    tokens_per_second: float | None = Field(None, description="As in `speed`.")
    advised: list[str] | None = sparse(None, "Each finding's setting, or else its advice.")
    conditions: Json | None = sparse(None, "What its server said of itself, and its sampling.")
    file: str | None = sparse(None, "Its file's name.")
    speed: Speed | None = sparse(None, "What a fix's cost is measured against.")
    unsure: list[str] = sparse([], "The codes that it could neither confirm nor clear.")
    answers: list[Response] = sparse([], "A few usual ones, to know the same model by.")
