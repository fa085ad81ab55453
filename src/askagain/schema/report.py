"""The report: all figures of a run, as a pure function of its run file and some options.

An arm is one condition of sending, and a level is what was compared, such as the text. A variant is
one distinct answer to a prompt.
"""

from collections.abc import Callable
from typing import ClassVar, Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from askagain.schema.base import Json, Level, Model
from askagain.schema.batches import Setup
from askagain.schema.checks import HealthCheck
from askagain.schema.comparisons import Comparison, PromptHistory
from askagain.schema.findings import Against, Finding, Reproduction, Symptom, TuningReport
from askagain.schema.pages import Branch, Detail
from askagain.schema.rates import ArmReport, Contrast, Interval, LevelReport, Providers, Rate, Unit
from askagain.schema.readings import RereadAnswer
from askagain.schema.run import Change, Kind, OutcomeFunction, Status
from askagain.schema.scores import Score, Totals
from askagain.schema.sizes import Retrieval, Size
from askagain.schema.traces import TraceReport

Reading = Literal["near_tie", "wide_margin", "sampling", "drift_only", "unknown"]
"""How a divergence point is interpreted."""
Blocked = Literal["gates", "outcome_gates"]


class Headline(Model):
    """The arm and level whose rate is the report's main figure."""

    arm: str
    level: Level


class RunWarning(Model):
    """Something about a run that limits what its figures mean, and what to do about it."""

    code: str
    message: str = Field(description="The evidence, then the remedy.")
    evidence: str
    remedy: str
    summary: str = Field("", description="The evidence in plain words, for the first screen.")
    arms: list[str] = []
    blocks: Blocked | None = Field(
        None, description="The gates that cannot pass while this warning holds."
    )
    doubt: str | None = Field(
        None, description="The clause that the headline adds because of this warning."
    )

    @property
    def coded(self) -> str:
        """Return the message with the warning's code in front."""
        return f"{self.code}: {self.message}"


class Variant(Model):
    """One distinct answer to a prompt, and the number of responses that gave it."""

    count: int
    text: str = Field(description="An excerpt that starts at the divergence point.")
    token: str | None = Field(
        None, description="The token at the divergence point. Empty if the answer ended there."
    )


class Fork(Model):
    """The point at which the answers to one prompt diverge."""

    arm: str
    prompt_id: str
    prompt: str
    level: Level
    responses: int
    distinct: int
    variants: list[Variant]
    shared_prefix: str = Field(
        description="The text before the divergence point, or only its end if it is long."
    )
    position: int = Field(
        description="The position of the divergence point in `unit`, counted from 1."
    )
    unit: Unit
    margin: float | None = Field(
        None, description="The logprob margin between the top two tokens, in nats."
    )
    drift: float | None = Field(
        None, description="The largest logprob change before the divergence point."
    )
    reading: Reading
    curl: str | None = None


class Distribution(Model):
    """The distribution of a similarity score over pairs of answers."""

    pairs: int
    mean: float
    ci: Interval
    quantiles: dict[str, float]
    histogram: list[tuple[float, float]] = Field(description="Each bin's left edge and share.")
    ecdf: list[tuple[float, float]]


class Similarity(Model):
    """How similar answers to the same prompt are, against answers to different prompts."""

    arm: str
    basis: str = Field(
        description="What was compared: words, character n-grams, or a named model's embeddings."
    )
    revision: str | None = None
    same_prompt: Distribution
    different_prompts: Distribution | None = None
    ks: float | None = None
    welch_t: float | None = None
    probability_same_higher: float | None = None
    p_value: float | None = None
    notes: list[str] = []


class ReportOptions(Model):
    """The options that a report was built with."""

    model_label: str | None = None
    compare_model_label: str | None = None
    compare_arm: str | None = Field(
        None, description="When three or more runs are compared, the arm chosen for all but run A."
    )
    rescored: bool = False
    similarity: bool = False


class Report(Model):
    """All figures and findings of a run."""

    format: Literal["askagain-report"] = "askagain-report"
    method_version: int
    tool_version: str = Field("", description="The version of askagain that wrote the report.")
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
    symptom: Symptom | None = Field(None, description="The symptom that a diagnosis saw.")
    checks: list[HealthCheck] = Field(
        [],
        description="Whether the server works at all. A diagnosis lists every check. Any other run"
        " sends no request for them, and lists those that its responses fail.",
    )
    findings: list[Finding] = []
    not_tried: list[str] = Field([], description="What a diagnosis left out, and how to try it.")
    against: Against | None = None
    tuning: TuningReport | None = None
    reread: list[RereadAnswer] = Field([], description="Answers read again, the most severe first.")
    size: Size | None = Field(None, description="In an audit, how far the logprobs moved.")
    providers: Providers | None = Field(
        None, description="A router's providers, if several answered."
    )
    retrieval: Retrieval | None = Field(
        None, description="For embeddings or rerank, the effect of the differences on a search."
    )
    trace: TraceReport | None = None
    score: Score | None = Field(None, description="The score of the headline arm, if it is graded.")
    scores: dict[str, Score] = Field({}, description="The score of each arm, if there are several.")
    totals: Totals | None = Field(None, description="The totals over several graded conditions.")
    within_conditions: Rate | None = Field(
        None,
        description=(
            "For an import with several conditions, the mean rate over each one's own pairs."
        ),
    )
    forks: list[Fork] = []
    similarity: dict[str, Similarity] = {}
    comparison: Comparison | None = None
    comparisons: list[Comparison] = Field(
        [], description="When three or more runs are compared, each of the others against run A."
    )
    history: list[PromptHistory] = Field(
        [], description="When three or more runs are compared, which answers changed in which run."
    )
    notes: list[str] = []
    details: SkipJsonSchema[list[Detail]] = Field([], exclude=True)
    has_rows: SkipJsonSchema[bool] = Field(False, exclude=True)
    """Whether some response holds several items."""
    step_trees: SkipJsonSchema[list[Branch]] = Field([], exclude=True)
    setups: SkipJsonSchema[dict[str, Setup]] = Field({}, exclude=True)
    file_names: SkipJsonSchema[list[str | None]] = Field([], exclude=True)
    """Each run's file name, fit for sharing, or None for a run that came from no file."""
    reproduction: SkipJsonSchema[Reproduction | None] = Field(None, exclude=True)
    server_settings: SkipJsonSchema[dict[str, str]] = Field({}, exclude=True)
    errors: SkipJsonSchema[list[tuple[str, int]]] = Field([], exclude=True)
    """In a diagnosis, each error message of the server and how often it came."""
    recheck_options: SkipJsonSchema[list[str] | None] = Field(None, exclude=True)
    """The options that repeat this diagnosis, quoted for a shell.

    None if `--against` cannot take this run.
    """

    as_html: ClassVar["Callable[[Report], str] | None"] = None
    """The function that renders a report. The API sets it, since a schema knows no renderer."""

    def _repr_html_(self) -> str | None:
        """Return the HTML that a notebook shows for the report."""
        return Report.as_html(self) if Report.as_html else None

    @property
    def lead(self) -> LevelReport:
        """Return the figures of the headline arm and level."""
        return self.arms[self.headline.arm].levels[self.headline.level]

    @property
    def is_grid(self) -> bool:
        """Tell whether the run is a grid of conditions, with an arm for each."""
        return any(arm.role == "condition" for arm in self.arms.values())
