"""The run file: the only thing that passes from measuring to analysis."""

from typing import Any, Literal, Self

from pydantic import Field, ModelWrapValidatorHandler, PrivateAttr, field_validator, model_validator

from askagain.schema.base import Json, Level, Model, sparse
from askagain.schema.findings import Conclusions, Earlier
from askagain.schema.plan import Arm, Prompt, Spec, Step, StepTaken
from askagain.schema.readings import Reading
from askagain.schema.response import Count, Exchange, Response
from askagain.schema.sealing import Sealed, digest, watch
from askagain.schema.shared_turns import unpacked
from askagain.schema.traces import Trace
from askagain.schema.upgrades import RUN_FORMAT, is_outdated, upgraded

Kind = Literal["audit", "diagnosis", "fingerprint", "import", "trace", "function", "reread"]
Status = Literal["complete", "interrupted", "stopped", "failed"]
Ending = Literal["planned", "decided", "budget"]


class Address(Model):
    scheme: str
    host_hash: str
    path_hash: str | None = Field(None, description="Tells deployments on one host apart.")
    base_url: str | None = Field(None, description="Only with --record-base-url.")
    is_loopback: bool = sparse(False, "In a diagnosis: the server is on this machine.")


class Server(Model):
    """Allowlisted metadata, and what the preflight learned."""

    engine: str | None = None
    version: str | None = None
    slots: Count | None = None
    context: int | None = None
    quantisation: str | None = None
    weights: str | None = Field(None, description="The server's digest or size of the weights.")
    model: str | None = Field(None, description="The name in the preflight's response.")
    model_listed: bool | None = None
    cache_switch: str | None = Field(None, description="The field that bypasses the prompt cache.")
    logprobs: bool = False
    repeat_penalty: float | None = sparse(None, "The server's own, where it tells of one.")
    refuses: list[str] = Field([], description="Fields that askagain tried, and could not send.")
    max_items: Count | None = sparse(None, "The most inputs that it takes in one request.")
    min_cap: Count | None = sparse(None, "A token cap that it takes, where it refuses a cap of 1.")
    unsteady: list[str] = sparse([], "The facts that it gave otherwise when asked again.")
    rendered: tuple[str, str] | None = sparse(
        None, "A prompt's id, and its text as the model gets it."
    )
    trial_answer: str | None = sparse(None, "How its answer to the preflight's own prompt began.")


class Change(Model):
    """A change that the preflight made because the server would not take the request."""

    shape: str
    field: str
    action: Literal["dropped", "renamed", "added"]
    to: str | None = None
    reason: str = ""


class OutcomeFunction(Model):
    name: str
    source: Literal["builtin", "grader", "imported", "trace"] = "builtin"
    sha256: str | None = Field(None, description="Of a grader's file.")


class Break(Model):
    """The run was resumed here."""

    resumed_at: str
    responses: int
    torn_line: bool = False


class Figure(Model):
    arm: str
    level: Level
    rate: float | None
    ci: tuple[float, float] | None
    ci_fixed: tuple[float, float] | None
    prompts: int
    prompts_disagreeing: int | None


class Figures(Model):
    """The headline figures as first computed."""

    method_version: int
    rates: list[Figure]


class Start(Model):
    """One more start of a tuned server."""

    settings: list[str] = Field(description="Empty: the command as given.")
    command: list[str] = Field(description="Less its keys and folders. It is never run.")
    failure: str | None = Field(None, description="Why it did not start, or did not last.")
    run: "Run | None" = None
    diagnosis: "Run | None" = Field(None, description="A whole one, of settings that had held.")


class Tuning(Model):
    command: list[str] = Field(description="As given, less its keys and folders.")
    starts: list[Start] = Field([], description="After the one that was diagnosed.")
    is_finished: bool = False


class Run(Sealed):
    format: Literal["askagain-run"] = "askagain-run"
    version: Literal[4] = 4
    tool_version: str
    kind: Kind
    status: Status = "interrupted"
    status_detail: str = ""
    ending: Ending | None = Field(None, description="Why the experiment sent no more.")
    simulated: bool = False
    redacted: bool = False
    started_at: str | None = None
    ended_at: str | None = None
    api: str | None = None
    model: str | None = None
    endpoint: Address | None = None
    server: Server = Field(default_factory=Server)
    spec: Spec | None = None
    set_name: str
    notes: list[str] = []
    shuffle_seed: int | None = None
    default_max_tokens: int | None = None
    outcome: OutcomeFunction | None = None
    headline_arm: str
    preflight: list[Change] = []
    breaks: list[Break] = []
    figures: Figures | None = None
    earlier: Earlier | None = sparse(None, "The diagnosis that this one repeats.")
    conclusions: Conclusions | None = sparse(None, "Of a redacted diagnosis, which lacks its text.")
    trace: Trace | None = sparse(None, "The calls of a traced program.")
    tuning: Tuning | None = sparse(None, "The settings that were tried after this diagnosis.")
    secret_checksums: dict[str, str] = sparse(
        {}, "By variable, one byte of the digest of each secret that is hidden in a text."
    )
    steps: list[StepTaken] = []
    arms: list[Arm]
    prompts: list[Prompt]
    responses: list[Response] = []
    resent: list[Response] = Field(
        [], description="Tries that an outage took, or that were told to wait. They are no results."
    )
    readings: list[Reading] = sparse([], "Answers that the server read again.")
    filler: list[Exchange] = Field([], description="Unscored requests, health probes included.")
    whole_floats: list[list[str | int]] = Field(
        [], description="In a file: where a request holds a number such as 1.0, which jq respells."
    )
    sha256: str = Field("", description="Catches accidents and edits, not a forger.")

    _is_from_journal: bool = PrivateAttr(False)
    _unpack = field_validator("prompts", mode="before")(unpacked)

    @property
    def is_from_journal(self) -> bool:
        """A journal has no digest, so this run's was taken as it was read."""
        return self._is_from_journal

    def arm(self, name: str) -> Arm:
        return next(arm for arm in self.arms if arm.name == name)

    def prompts_of(self, arm: Arm) -> list[Prompt]:
        if arm.prompts is None:
            return self.prompts
        wanted = set(arm.prompts)
        return [prompt for prompt in self.prompts if prompt.id in wanted]

    def rows(self) -> list[Json]:
        """A plain row for each response, as `pandas.DataFrame` and `import_responses` take them."""
        prompts = {prompt.id: prompt for prompt in self.prompts}
        return [
            {
                "arm": each.arm,
                "prompt_id": each.prompt_id,
                "family": prompts[each.prompt_id].family,
                "prompt": prompts[each.prompt_id].text,
                "repeat": each.repeat,
                "response": None if each.error else each.text,
                "reasoning": each.reasoning,
                "outcome": each.outcome if each.outcome_class == "answered" else each.outcome_class,
                "grade": each.grade,
                "error": each.error and (each.error.described or each.error.reason),
                "finish_reason": each.finish_reason,
                "prompt_tokens": each.prompt_tokens,
                "completion_tokens": each.completion_tokens,
                "seconds": each.seconds,
            }
            for each in self.responses
        ]

    @property
    def has_imported_conditions(self) -> bool:
        """No one of them is the headline by design, as an audit's is."""
        return self.kind == "import" and len(self.arms) > 1

    @property
    def is_in_batches(self) -> bool:
        return bool(self.steps and self.steps[0].volleys)

    @property
    def is_search(self) -> bool:
        """A diagnosis that chose each step from the last, as one stored by release 0.1 did not."""
        return self.kind == "diagnosis" and self.is_in_batches

    @property
    def planned_requests(self) -> int:
        if self.is_in_batches:
            return sum(len(batch.requests) for step in self.steps for batch in step.volleys)
        return sum(arm.n * len(self.prompts_of(arm)) for arm in self.arms)

    def add_step(self, step: Step) -> None:
        if step.prompts:
            earlier = [prompt.id for prompt in self.prompts]
            for arm in self.arms:
                arm.prompts = earlier if arm.prompts is None else arm.prompts
        for name, repeats in step.more.items():
            self.arm(name).n += repeats
        self.prompts = self.prompts + step.prompts
        self.arms = self.arms + step.arms
        self.headline_arm = step.headline_arm or self.headline_arm
        for batch in step.volleys:
            arm = self.arm(batch.arm)
            ids, numbers = zip(*batch.requests, strict=True)
            arm.prompts = list(dict.fromkeys([*(arm.prompts or ()), *ids]))
            arm.n = max(arm.n, 1 + max(numbers))
        sent = [] if step.is_in_batches else [*map(self.arm, step.more), *step.arms]
        taken = StepTaken(
            repeats={arm.name: arm.n for arm in sent},
            turn=step.turn,
            volleys=step.volleys,
            probe=step.probe,
            rereads=step.rereads,
        )
        self.steps = [*self.steps, taken]

    def _check_batches(self, prompts: set[str]) -> None:
        arms = {arm.name for arm in self.arms if arm.setup}
        for step in self.steps:
            named = [
                *(each.arm for each in step.volleys),
                *(step.probe.anchors if step.probe else ()),
            ]
            asked = (prompt_id for each in step.volleys for prompt_id, _ in each.requests)
            if not (arms.issuperset(named) and prompts.issuperset(asked)):
                raise ValueError("a batch names an arm or prompt that is not in the run")

    @model_validator(mode="after")
    def _linked(self) -> Self:
        arms, prompts = {arm.name for arm in self.arms}, {prompt.id for prompt in self.prompts}
        if len(arms) < len(self.arms) or len(prompts) < len(self.prompts):
            raise ValueError("two arms or two prompts have the same name")
        if not arms >= {self.headline_arm, *(arm.reference or arm.name for arm in self.arms)}:
            raise ValueError("the headline or a reference names an arm that is not in the run")
        if not all(arms >= step.repeats.keys() for step in self.steps):
            raise ValueError("a step names an arm that is not in the run")
        if any(each.arm not in arms or each.prompt_id not in prompts for each in self.resent):
            raise ValueError("a resent request names an arm or prompt that is not in the run")
        self._check_batches(prompts)
        steps = (step for each in (self.trace.runs if self.trace else ()) for step in each.steps)
        if not prompts.issuperset(step.response.prompt_id for step in steps):
            raise ValueError("a traced call names a request that is not in the run")
        self.whole_floats = []
        for index, response in enumerate(self.responses):
            if response.arm not in arms or response.prompt_id not in prompts:
                raise ValueError(f"response {index} names an arm or prompt that is not in the run")
            if response.tokens_as is not None:
                if not 0 <= response.tokens_as < index:
                    raise ValueError(f"response {index} takes its tokens from no earlier response")
                response.tokens = self.responses[response.tokens_as].tokens
                response.tokens_as = None
            if response.vectors_as is not None:
                if not 0 <= response.vectors_as < index:
                    raise ValueError(f"response {index} takes its vectors from no earlier response")
                response.vectors = self.responses[response.vectors_as].vectors
                response.vectors_as = None
        return self

    @model_validator(mode="wrap")
    @classmethod
    def _of_any_version(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(given, dict) or not is_outdated(given, RUN_FORMAT):
            return validate(given)
        run = validate(upgraded(given, RUN_FORMAT))
        if run.sha256:
            watch(run, digest(given))
        return run
