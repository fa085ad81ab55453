"""A pinned baseline, and the result of checking a run."""

from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from askagain.schema.base import Json, Level, Model, sparse
from askagain.schema.comparisons import ChangedAnswer, Distance
from askagain.schema.report import RunWarning
from askagain.schema.run import OutcomeFunction, Run
from askagain.schema.sizes import Reach
from askagain.schema.upgrades import BASELINE_FORMAT, upgraded

GateStatus = Literal["pass", "fail", "inconclusive", "unusable"]
_EXIT_CODES: dict[GateStatus, int] = {"unusable": 3, "fail": 1, "inconclusive": 4, "pass": 0}


class HiddenSpan(Model):
    """Where a text has a placeholder. It lets the secret be found in a run that did not hide it."""

    variable: str
    offset: NonNegativeInt = Field(description="In characters.")
    before: str = Field(description="A digest of the text before it.")
    after: str = Field(description="A digest of the few characters after it.")
    after_length: NonNegativeInt
    checksum: str | None = Field(description="One byte of the secret's digest, if that is known.")


class PinnedPrompt(Model):
    id: str
    key: str = Field(description="A digest of the neutral content. Runs are matched on it.")
    sent_key: str | None = Field(None, description="Of the content as sent, where that differs.")
    variants: dict[Level, dict[str, PositiveInt]] = Field(description="Counts by digest.")
    texts: dict[str, PositiveInt] = sparse({}, "Counts by text. Only a pytest pin has them.")
    hidden: list[HiddenSpan] = sparse([], "Where its answers held a secret.")


class Baseline(Model):
    format: Literal["askagain-baseline"] = "askagain-baseline"
    version: Literal[4] = 4
    simulated: bool = False
    outcome: OutcomeFunction | None = None
    conditions: Json
    prompts: list[PinnedPrompt] = Field(min_length=1)
    cached: bool = sparse(False, "The engine's prompt cache was in use.")
    runs: list[Run] = sparse([], "Of a pinned endpoint: its fingerprints, text and all.")

    @model_validator(mode="before")
    @classmethod
    def _of_any_version(cls, given: Any) -> Any:
        return upgraded(given, BASELINE_FORMAT) if isinstance(given, dict) else given


class Gate(Model):
    name: str
    status: GateStatus
    message: str
    prompts: list[str] = []
    p_value: float | None = None


class Spent(Model):
    requests: int
    other_requests: int = Field(description="Unscored ones, which made the load.")
    tokens: int | None = Field(description="By the server's count. Null if it gave none.")
    seconds: float | None


class PinSummary(Model):
    """What a check of a pinned endpoint will be able to tell."""

    simulated: bool
    conditions: Json
    pins: int
    prompts: int
    dropped: list[str] = Field(description="Prompts that never repeated.")
    varied: int = Field(description="Prompts that got more than one text.")
    is_cache_bypassed: bool
    is_sampled: bool
    has_logprobs: bool
    text_allowance: int | None
    outcome_allowance: int | None
    spent: Spent
    reach: Reach


class CheckResult(Model):
    run_sha256: str
    simulated: bool
    arm: str
    level: Level
    gates: list[Gate]
    notes: list[str] = []
    distance: Distance | None = Field(None, description="From a pinned endpoint.")
    changes: list[ChangedAnswer] = Field([], description="Prompts with no pinned answer now.")
    spent: Spent | None = None
    reach: Reach | None = None
    warnings: list[RunWarning] = Field(
        [], description="Those that block nothing. Each is a note too."
    )

    def add_warning(self, warning: RunWarning) -> None:
        self.warnings.append(warning)
        self.notes.append(warning.coded)

    @property
    def status(self) -> GateStatus:
        """The most severe of the gates' statuses."""
        seen = {gate.status for gate in self.gates}
        return next(status for status in _EXIT_CODES if status in seen)

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.status]


class Verification(Model):
    checked: list[str] = []
    problems: list[str] = []
    unchecked: list[str] = Field([], description="What was asked for and could not be checked.")
    notes: list[str] = []

    @property
    def ok(self) -> bool:
        return not (self.problems or self.unchecked)

    @property
    def exit_code(self) -> int:
        status: GateStatus = "inconclusive" if self.unchecked else "pass"
        return _EXIT_CODES["fail" if self.problems else status]
