"""How far apart two servers are."""

from typing import Any, Literal

from pydantic import Field

from askagain.schema.base import Json, Level, Model
from askagain.schema.rates import Difference, Interval
from askagain.schema.scores import ScoreDifference
from askagain.schema.sizes import Reach, Retrieval, Size
from askagain.schema.traces import TraceReport

Sameness = Literal["identical", "rounding", "different", "undecided"]
ForkReading = Literal["near_tie", "not_rounding", "unknown"]


class ChangedAnswer(Model):
    """A prompt on which no answer of one side recurs on the other."""

    prompt_id: str
    prompt: str
    a: str | None = Field(description="The usual answer. Null: a baseline with only its digest.")
    b: str
    reading: ForkReading = "unknown"
    outcomes: tuple[str, str] | None = Field(None, description="Where they changed too.")


class Distance(Model):
    """The figures are null without logprobs."""

    verdict: Sameness
    basis: Literal["logprobs", "vectors", "text"]
    why: str = Field("", description="What decided it, or why nothing could.")
    answered: int = Field(description="Prompts with an answer on both sides.")
    gap: float | None = Field(None, description="The typical change of a logprob, in nats.")
    gap_ci: Interval | None = None
    floor: float | None = Field(None, description="The gap of rounding alone: at least 0.07.")
    floor_a: float | None = Field(None, description="The gap of A from itself, as measured.")
    floor_b: float | None = None
    ratio_ci: Interval | None = Field(None, description="Of the gap to the floor.")
    size: Size | None = Field(None, description="The gap again, as a diagnosis gives it.")
    retrieval: Retrieval | None = Field(None, description="Of embeddings or rerank.")
    top1_agreement: float | None = None
    first_token_agreement: float | None = None
    kl: float | None = Field(None, description="On the listed tokens, so a lower bound.")
    positions: int = 0
    shared_tokens: float | None = Field(None, description="That both list, at a position.")
    kernel_p: float | None = None
    is_sampled: bool = False
    changed: int = Field(0, description="Prompts on which no answer recurs on the other side.")
    not_rounding: int = Field(0, description="Those whose fork rounding does not explain.")
    changes: list[ChangedAnswer] = Field([], description="The most severe first; at most 200.")


class ConditionDifference(Model):
    name: str
    a: Any
    b: Any


class Comparison(Distance):
    run_sha256: str = Field(description="Of run B.")
    side: str = Field("B", description="What B is called, among three or more.")
    arm_a: str
    arm_b: str
    level: Level
    prompts: int
    only_in_a: int
    only_in_b: int
    conditions: Json = Field(description="Of run B.")
    cap_b: int | str | None = Field(description="As an arm's `cap`.")
    differences: list[ConditionDifference]
    confounds: list[ConditionDifference] = Field(
        [], description="The differences that could change an answer, fingerprints included."
    )
    latency: Difference | None
    tokens_per_second: Difference | None = Field(description="Per request.")
    throughput: tuple[float, float] | None = Field(None, description="Of A and B, in tokens/s.")
    rates: tuple[float | None, float | None] = Field((None, None), description="Within A, and B.")
    rendered: tuple[str, str] | None = Field(None, description="One prompt, where theirs differ.")
    score: ScoreDifference | None = None
    scores: dict[str, ScoreDifference] = Field(
        {}, description="By condition, where imports have several. `score` is then over them all."
    )
    unscored_conditions: list[str] = Field([], description="Those without a score on both sides.")
    reach: Reach | None = Field(None, description="Of the answers that were compared.")
    trace: TraceReport | None = Field(None, description="Of run B.")


class PromptHistory(Model):
    prompt_id: str
    prompt: str
    changed_in: list[str] = Field(description="The runs with no answer of the run before.")
