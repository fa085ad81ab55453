"""The parts of a report that say how far apart two servers, A and B, are.

The gap is the typical change of a logprob between them. The floor is the gap that rounding alone
would give.
"""

from typing import Any, Literal

from pydantic import Field

from askagain.schema.base import Json, Level, Model, sparse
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
    a: str | None = Field(
        description="Side A's most common answer. Null if A is a baseline with only its digest."
    )
    b: str
    reading: ForkReading = "unknown"
    outcomes: tuple[str, str] | None = Field(
        None, description="The outcomes of A and B, if they changed too."
    )


class Distance(Model):
    """How far two sides' answers are apart. The figures are null without logprobs."""

    verdict: Sameness
    basis: Literal["logprobs", "vectors", "text"]
    why: str = Field("", description="What decided the verdict, or why nothing could.")
    answered: int = Field(description="The number of prompts with an answer on both sides.")
    gap: float | None = Field(None, description="The typical change of a logprob, in nats.")
    gap_ci: Interval | None = None
    floor: float | None = Field(
        None, description="The gap of rounding alone. Null if no path showed it."
    )
    floor_a: float | None = Field(None, description="The gap of A from itself, as measured.")
    floor_b: float | None = None
    ratio_ci: Interval | None = Field(
        None, description="The interval of the gap divided by the floor."
    )
    size: Size | None = Field(None, description="The gap again, as a diagnosis gives it.")
    retrieval: Retrieval | None = Field(
        None, description="For embeddings or rerank, the effect of the differences on a search."
    )
    top1_agreement: float | None = None
    first_token_agreement: float | None = None
    kl: float | None = Field(
        None, description="The KL divergence over the listed top tokens only, so a lower bound."
    )
    positions: int = 0
    shared_tokens: float | None = Field(
        None, description="The mean number of top tokens that both sides list at a position."
    )
    kernel_p: float | None = None
    is_sampled: bool = False
    changed: int = Field(
        0, description="The number of prompts on which no answer recurs on the other side."
    )
    not_rounding: int = Field(
        0, description="The number of changed prompts whose divergence rounding does not explain."
    )
    changes: list[ChangedAnswer] = Field(
        [], description="The changed answers, the most severe first; at most 200."
    )


class ConditionDifference(Model):
    """A condition, such as the engine's version, that differs between runs A and B."""

    name: str
    a: Any
    b: Any


class Comparison(Distance):
    """The comparison of run B with run A, which is the run that the report is about."""

    run_sha256: str = Field(description="The digest of run B.")
    side: str = Field(
        "B", description="What run B is called, when three or more runs are compared."
    )
    arm_a: str
    arm_b: str
    level: Level
    prompts: int
    stopped_when_sure: bool = sparse(False, "Whether a side is a check that stopped early.")
    only_in_a: int
    only_in_b: int
    conditions: Json = Field(description="The conditions of run B.")
    cap_b: int | str | None = Field(
        description="Run B's token cap, or `varies` if its prompts differ in it."
    )
    differences: list[ConditionDifference]
    confounds: list[ConditionDifference] = Field(
        [], description="The differences that could change an answer, fingerprints included."
    )
    latency: Difference | None
    tokens_per_second: Difference | None = Field(
        description="The difference in tokens a second for each request."
    )
    throughput: tuple[float, float] | None = Field(
        None, description="The throughput of A and of B, in tokens a second."
    )
    rates: tuple[float | None, float | None] = Field(
        (None, None),
        description="The share of pairs of answers that differ within A, and within B.",
    )
    rendered: tuple[str, str] | None = Field(
        None, description="One prompt as each server renders it for the model, if the two differ."
    )
    score: ScoreDifference | None = None
    scores: dict[str, ScoreDifference] = Field(
        {},
        description=(
            "The score difference in each condition, where imports have several. `score` is then"
            " over them all."
        ),
    )
    unscored_conditions: list[str] = Field(
        [], description="The conditions that do not have a score on both sides."
    )
    reach: Reach | None = Field(
        None, description="The maximum lengths of the prompts and answers that were compared."
    )
    trace: TraceReport | None = Field(None, description="The trace report of run B.")


class PromptHistory(Model):
    """When one prompt's answer changed, over a sequence of runs."""

    prompt_id: str
    prompt: str
    changed_in: list[str] = Field(
        description="The runs that share no answer with the run before them."
    )
