"""The report: a pure function of a run file and some options."""

from collections.abc import Callable
from typing import ClassVar, Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from askagain.schema.base import Json, Level, Model
from askagain.schema.batches import Setup
from askagain.schema.comparisons import Comparison, PromptHistory
from askagain.schema.findings import Against, Finding, Reproduction, Symptom, TuningReport
from askagain.schema.pages import Branch, Detail
from askagain.schema.rates import ArmReport, Contrast, Interval, LevelReport, Rate, Unit
from askagain.schema.readings import RereadAnswer
from askagain.schema.run import Change, Kind, OutcomeFunction, Status
from askagain.schema.scores import Score, Totals
from askagain.schema.sizes import Retrieval, Size
from askagain.schema.traces import TraceReport

Reading = Literal["near_tie", "wide_margin", "sampling", "drift_only", "unknown"]
Blocked = Literal["gates", "outcome_gates"]


class Headline(Model):
    arm: str
    level: Level


class RunWarning(Model):
    code: str
    message: str = Field(description="The evidence, then the remedy.")
    evidence: str
    remedy: str
    summary: str = Field("", description="The evidence in plain words, for the first screen.")
    arms: list[str] = []
    blocks: Blocked | None = Field(None, description="What cannot pass while this holds.")
    doubt: str | None = Field(None, description="What the headline adds because of it.")

    @property
    def coded(self) -> str:
        return f"{self.code}: {self.message}"


class Variant(Model):
    count: int
    text: str = Field(description="An excerpt that starts at the fork.")
    token: str | None = Field(None, description="Its token at the fork; empty where it ended.")


class Fork(Model):
    arm: str
    prompt_id: str
    prompt: str
    level: Level
    responses: int
    distinct: int
    variants: list[Variant]
    shared_prefix: str = Field(description="Its end, where it is long.")
    position: int = Field(description="Counted from 1.")
    unit: Unit
    margin: float | None = Field(None, description="Between the top two tokens, in nats.")
    drift: float | None = Field(None, description="The largest logprob change before the fork.")
    reading: Reading
    curl: str | None = None


class Distribution(Model):
    pairs: int
    mean: float
    ci: Interval
    quantiles: dict[str, float]
    histogram: list[tuple[float, float]] = Field(description="Each bin's left edge and share.")
    ecdf: list[tuple[float, float]]


class Similarity(Model):
    arm: str
    basis: str = Field(description="Words, character n-grams, or the embedding model.")
    revision: str | None = None
    same_prompt: Distribution
    different_prompts: Distribution | None = None
    ks: float | None = None
    welch_t: float | None = None
    probability_same_higher: float | None = None
    p_value: float | None = None
    notes: list[str] = []


class ReportOptions(Model):
    model_label: str | None = None
    compare_model_label: str | None = None
    compare_arm: str | None = Field(None, description="Of three or more: chosen for all but A.")
    rescored: bool = False
    similarity: bool = False


class Report(Model):
    format: Literal["askagain-report"] = "askagain-report"
    method_version: int
    tool_version: str = Field("", description="Of the askagain that wrote the report.")
    run_sha256: str
    kind: Kind
    status: Status
    simulated: bool
    redacted: bool
    options: ReportOptions
    outcome: OutcomeFunction | None
    conditions: Json
    preflight: list[Change]
    headline: Headline
    arms: dict[str, ArmReport]
    contrasts: list[Contrast]
    warnings: list[RunWarning]
    symptom: Symptom | None = Field(None, description="Of a diagnosis.")
    findings: list[Finding] = []
    not_tried: list[str] = Field([], description="What a diagnosis left out, and how to try it.")
    against: Against | None = None
    tuning: TuningReport | None = None
    reread: list[RereadAnswer] = Field([], description="Answers read again, the most severe first.")
    size: Size | None = Field(None, description="Of an audit: how far its logprobs moved.")
    retrieval: Retrieval | None = Field(None, description="Of embeddings or rerank.")
    trace: TraceReport | None = None
    score: Score | None = Field(None, description="Of the headline arm, where it is graded.")
    scores: dict[str, Score] = Field({}, description="By arm, where there are several.")
    totals: Totals | None = Field(None, description="Of several graded conditions.")
    within_conditions: Rate | None = Field(
        None, description="Of an import with several: the mean over each one's own pairs."
    )
    forks: list[Fork] = []
    similarity: dict[str, Similarity] = {}
    comparison: Comparison | None = None
    comparisons: list[Comparison] = Field([], description="Of three or more, each against A.")
    history: list[PromptHistory] = Field([], description="Of three or more: what changed when.")
    notes: list[str] = []
    details: SkipJsonSchema[list[Detail]] = Field([], exclude=True)
    has_rows: SkipJsonSchema[bool] = Field(False, exclude=True)
    """Some response holds several items."""
    step_trees: SkipJsonSchema[list[Branch]] = Field([], exclude=True)
    setups: SkipJsonSchema[dict[str, Setup]] = Field({}, exclude=True)
    file_names: SkipJsonSchema[list[str | None]] = Field([], exclude=True)
    """Of each run, fit for sharing. None for one that came from no file."""
    reproduction: SkipJsonSchema[Reproduction | None] = Field(None, exclude=True)
    recheck_options: SkipJsonSchema[list[str] | None] = Field(None, exclude=True)
    """Quoted for a shell. None where `--against` cannot take this run."""

    as_html: ClassVar["Callable[[Report], str] | None"] = None
    """The API sets it, since a schema knows no renderer."""

    def _repr_html_(self) -> str | None:
        """What a notebook shows."""
        return Report.as_html(self) if Report.as_html else None

    @property
    def lead(self) -> LevelReport:
        """The figures of the headline arm and level."""
        return self.arms[self.headline.arm].levels[self.headline.level]

    @property
    def is_grid(self) -> bool:
        return any(arm.role == "condition" for arm in self.arms.values())
