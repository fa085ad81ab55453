"""Baselines, and the results of pinning, checking and verifying.

A baseline holds pinned answers, which a later run is checked against. A gate is one test in such a
check.
"""

from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from askagain.schema.base import Json, Level, Model, sparse
from askagain.schema.comparisons import ChangedAnswer, Distance
from askagain.schema.report import RunWarning
from askagain.schema.run import OutcomeFunction, Run
from askagain.schema.scores import ScoreDifference
from askagain.schema.sizes import PathGap, Reach
from askagain.schema.upgrades import BASELINE_FORMAT, upgraded

GateStatus = Literal["pass", "fail", "inconclusive", "unusable"]
# In order of severity, on which `CheckResult.status` relies.
_EXIT_CODES: dict[GateStatus, int] = {"unusable": 3, "fail": 1, "inconclusive": 4, "pass": 0}


class HiddenSpan(Model):
    """The position of a placeholder that hides a secret in a text.

    It lets the secret be found in a run that did not hide it.
    """

    variable: str
    offset: NonNegativeInt = Field(
        description="The placeholder's offset in the text, in characters."
    )
    before: str = Field(description="A digest of the text before the placeholder.")
    after: str = Field(description="A digest of the few characters after the placeholder.")
    after_length: NonNegativeInt
    checksum: str | None = Field(description="One byte of the secret's digest, if that is known.")


class PinnedPrompt(Model):
    """The answers that were pinned for one prompt."""

    id: str
    key: str = Field(
        description="A digest of the prompt's API-neutral content. Runs are matched on it."
    )
    sent_key: str | None = Field(
        None, description="A digest of the content as it was sent, where that differs from `key`."
    )
    variants: dict[Level, dict[str, PositiveInt]] = Field(
        description="For each level, the count of each distinct answer, keyed by its digest."
    )
    texts: dict[str, PositiveInt] = sparse(
        {}, "The count of each distinct text. Only a pytest pin has them."
    )
    grades: dict[int, float] = sparse({}, "The grade of each repeat, if the run was graded.")
    hidden: list[HiddenSpan] = sparse([], "Where the prompt's answers held a secret.")


class Baseline(Model):
    """Pinned answers, which a later run is checked against."""

    format: Literal["askagain-baseline"] = "askagain-baseline"
    version: Literal[4] = 4
    simulated: bool = False
    outcome: OutcomeFunction | None = None
    conditions: Json
    prompts: list[PinnedPrompt] = Field(min_length=1)
    cached: bool = sparse(False, "Whether the engine's prompt cache was in use.")
    models: list[str] = sparse([], "The names that the model had in the pinned replies.")
    runs: list[Run] = sparse([], "The fingerprint runs of a pinned endpoint, with their full text.")

    @model_validator(mode="before")
    @classmethod
    def _of_any_version(cls, given: Any) -> Any:
        """Upgrade a document of an earlier format version before it is validated."""
        return upgraded(given, BASELINE_FORMAT) if isinstance(given, dict) else given


class Gate(Model):
    """The result of one test in a check."""

    name: str
    status: GateStatus
    message: str
    prompts: list[str] = []
    p_value: float | None = None


class Spent(Model):
    """The requests, tokens and time that a run used."""

    requests: int
    other_requests: int = Field(description="The number of unscored requests, which made the load.")
    tokens: int | None = Field(
        description="The tokens used, by the server's count. Null if it gave none."
    )
    seconds: float | None
    dollars: float | None = Field(None, description="What they cost. Null if no price is known.")


class PinSummary(Model):
    """What a check of a pinned endpoint will be able to tell."""

    simulated: bool
    conditions: Json
    pins: int
    prompts: int
    dropped: list[str] = Field(description="The prompts whose answer never repeated.")
    varied: int = Field(description="The number of prompts that got more than one text.")
    is_cache_bypassed: bool
    is_sampled: bool
    providers: list[str] = Field([], description="The providers that answered, behind a router.")
    has_logprobs: bool
    floor: float | None = Field(description="The server's own rounding, if any path showed it.")
    paths: list[PathGap]
    is_floor_firm: bool = Field(description="Whether two paths agree on the floor.")
    failed_under_load: int = Field(
        description="How many requests failed in the closing light load."
    )
    text_allowance: int | None
    outcome_allowance: int | None
    spent: Spent
    reach: Reach


class CheckResult(Model):
    """The result of checking a run: the status of each gate, and the evidence."""

    run_sha256: str
    simulated: bool
    arm: str
    level: Level
    gates: list[Gate]
    notes: list[str] = []
    distance: Distance | None = Field(
        None, description="How far the run is from a pinned endpoint."
    )
    changes: list[ChangedAnswer] = Field(
        [], description="The prompts that got none of their pinned answers."
    )
    renamed: tuple[str, str] | None = Field(
        None, description="The model's name in the pinned replies and now, if those differ."
    )
    score: ScoreDifference | None = Field(
        None, description="The run's score against the pinned one, if both were graded."
    )
    spent: Spent | None = None
    reach: Reach | None = None
    warnings: list[RunWarning] = Field(
        [], description="The warnings that block no gate. Each is also in `notes`."
    )

    def add_warning(self, warning: RunWarning) -> None:
        """Record a warning, both in `warnings` and as a note."""
        self.warnings.append(warning)
        self.notes.append(warning.coded)

    @property
    def status(self) -> GateStatus:
        """Return the most severe of the gates' statuses."""
        seen = {gate.status for gate in self.gates}
        return next(status for status in _EXIT_CODES if status in seen)

    @property
    def exit_code(self) -> int:
        """Return 0 for a pass, 1 for a failure, 3 if unusable, or 4 if inconclusive."""
        return _EXIT_CODES[self.status]


class Verification(Model):
    """What was found by recomputing figures and digests from a run file."""

    checked: list[str] = []
    problems: list[str] = []
    unchecked: list[str] = Field([], description="What was asked for and could not be checked.")
    notes: list[str] = []

    @property
    def ok(self) -> bool:
        """Tell whether everything could be checked, and no problem was found."""
        return not (self.problems or self.unchecked)

    @property
    def exit_code(self) -> int:
        """Return 1 if there is a problem, 4 if something could not be checked, or else 0."""
        status: GateStatus = "inconclusive" if self.unchecked else "pass"
        return _EXIT_CODES["fail" if self.problems else status]
