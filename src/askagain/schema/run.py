"""The run file: the only thing that passes from measuring to analysis.

A run holds prompts, arms and responses. An arm is one condition of sending. The preflight is the
trial requests, sent before measuring, that learn what the server accepts.
"""

from typing import Any, Literal, Self

from pydantic import Field, ModelWrapValidatorHandler, PrivateAttr, field_validator, model_validator

from askagain.schema.base import Json, Level, Model, sparse
from askagain.schema.findings import Conclusions, Earlier
from askagain.schema.plan import Arm, Prompt, Spec, Step, StepTaken
from askagain.schema.readings import Reading
from askagain.schema.response import Count, Exchange, Response
from askagain.schema.sealing import Sealed, digest, remember_digest
from askagain.schema.shared_turns import unpacked
from askagain.schema.traces import Trace
from askagain.schema.upgrades import RUN_FORMAT, is_outdated, upgraded

Kind = Literal["audit", "diagnosis", "fingerprint", "import", "trace", "function", "reread"]
Status = Literal["complete", "interrupted", "stopped", "failed"]
Ending = Literal["planned", "decided", "budget"]


class Address(Model):
    """Where the endpoint is, as hashes unless the user asked to record its URL."""

    scheme: str
    host_hash: str
    path_hash: str | None = Field(
        None, description="A hash of the URL's path, which tells deployments on one host apart."
    )
    base_url: str | None = Field(
        None, description="The URL itself, stored only with --record-base-url."
    )
    is_loopback: bool = sparse(False, "In a diagnosis, whether the server is on this machine.")
    is_private: bool = sparse(False, "In a diagnosis, whether its address is a private network's.")


class Server(Model):
    """The server's allowlisted metadata, and what the preflight learned about it."""

    engine: str | None = None
    version: str | None = None
    slots: Count | None = None
    context: int | None = None
    is_context_the_models: bool = sparse(
        False, "Whether the model's own file sets the context, so that no launch setting does."
    )
    speculates: bool | None = sparse(None, "Whether speculative decoding is on, if it says.")
    quantisation: str | None = None
    weights: str | None = Field(None, description="The server's digest or size of the weights.")
    model: str | None = Field(
        None, description="The model's name in the response to the preflight."
    )
    model_listed: bool | None = None
    cache_switch: str | None = Field(None, description="The field that bypasses the prompt cache.")
    logprobs: bool = False
    repeat_penalty: float | None = sparse(
        None, "The server's own repeat penalty, if it reports one."
    )
    refuses: list[str] = Field([], description="Fields that askagain tried, and could not send.")
    max_items: Count | None = sparse(
        None, "The maximum number of inputs that the server takes in one request."
    )
    min_cap: Count | None = sparse(
        None, "A token cap that the server takes, if it refuses a cap of 1."
    )
    unsteady: list[str] = sparse(
        [], "The facts that the server reported differently when asked again."
    )
    rendered: tuple[str, str] | None = sparse(
        None, "A prompt's id, and its text as the model gets it."
    )
    trial_answer: str | None = sparse(
        None, "The start of the server's answer to the preflight's own prompt."
    )
    trial_requests: Count = sparse(0, "The number of requests that the preflight sent.")
    trial_tokens: Count = sparse(0, "The tokens that they used, by the server's count.")
    trial_cost: float = sparse(0, "What they cost, in dollars.")
    reuses_ids: bool = sparse(False, "Whether replies to different trial prompts had one id.")
    is_hosted: bool = sparse(False, "Whether it seems to be an API that its user does not run.")
    providers: list[str] = sparse([], "The providers that a router sent the trial requests to.")
    reasoning_tokens: Count = sparse(0, "About how long the model reasoned on a trial request.")
    reasoning_room: Count = sparse(
        0, "The tokens that are added, for reasoning, to each cap that askagain chose."
    )


class Price(Model):
    """What tokens cost, in dollars for a million."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached_input: float | None = Field(None, ge=0)
    source: Literal["given", "server", "list", "replies"] = Field(
        description="--price, the server's list of models, the price list that comes with"
        " genai-prices, or the cost of a trial request."
    )

    def of(self, inputs: float, outputs: float, cached: int = 0) -> float:
        """Return the dollars for so many tokens, where `cached` are among the inputs."""
        saved = 0 if self.cached_input is None else cached * (self.input - self.cached_input)
        return (inputs * self.input + outputs * self.output - saved) / 1e6

    def charged_for(self, exchange: Exchange) -> float | None:
        """Return the reply's own cost or else that of its tokens, or None if it counted none."""
        if exchange.cost is not None or not (exchange.prompt_tokens or exchange.completion_tokens):
            return exchange.cost
        inputs = exchange.prompt_tokens or 0
        cached = exchange.cached_tokens if isinstance(exchange, Response) else None
        return self.of(inputs, exchange.completion_tokens or 0, min(cached or 0, inputs))


class Change(Model):
    """A change that the preflight made because the server would not take the request."""

    shape: str
    field: str
    action: Literal["dropped", "renamed", "added"]
    to: str | None = None
    reason: str = ""


class OutcomeFunction(Model):
    """The function that reduces each answer to an outcome, such as its final number."""

    name: str
    source: Literal["builtin", "grader", "imported", "trace"] = "builtin"
    sha256: str | None = Field(None, description="The digest of a grader's file.")


class Break(Model):
    """A point at which the run was resumed."""

    resumed_at: str
    responses: int
    torn_line: bool = False


class Figure(Model):
    """The rate of one arm at one level of comparison, with its intervals."""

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
    """One further start of a server that is being tuned."""

    settings: list[str] = Field(
        description="The settings of this start. Empty for the command as it was given."
    )
    command: list[str] = Field(
        description="The server's command, without its keys and folders. It is never run."
    )
    failure: str | None = Field(
        None, description="Why the server did not start, or did not stay up."
    )
    run: "Run | None" = None
    diagnosis: "Run | None" = Field(
        None, description="A full diagnosis of this start, made if its settings had held."
    )


class Tuning(Model):
    """The record of restarting a server with other settings, to make it repeatable."""

    command: list[str] = Field(
        description="The server's command as given, without its keys and folders."
    )
    starts: list[Start] = Field(
        [], description="The server's starts after the one that was diagnosed."
    )
    is_finished: bool = False


class Run(Sealed):
    """The prompts, arms and responses of one measurement."""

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
    provider: str | None = sparse(None, "The one provider that a router was told to use.")
    price: Price | None = sparse(None, "What tokens cost when the run began, if that is known.")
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
    conclusions: Conclusions | None = sparse(
        None, "The conclusions of a redacted diagnosis, which lacks the text to derive them from."
    )
    trace: Trace | None = sparse(None, "The calls of a traced program.")
    tuning: Tuning | None = sparse(None, "The settings that were tried after this diagnosis.")
    secret_checksums: dict[str, str] = sparse(
        {}, "One byte of the digest of each secret that is hidden in a text, by variable name."
    )
    steps: list[StepTaken] = []
    arms: list[Arm]
    prompts: list[Prompt]
    responses: list[Response] = []
    resent: list[Response] = Field(
        [],
        description=(
            "Attempts that were lost to an outage, or were told to wait. They are not results."
        ),
    )
    readings: list[Reading] = sparse([], "Answers that the server read again.")
    filler: list[Exchange] = Field([], description="Unscored requests, health probes included.")
    whole_floats: list[list[str | int]] = Field(
        [],
        description=(
            "In a file, the paths at which a request holds a number such as 1.0, which jq rewrites"
            " as 1."
        ),
    )
    sha256: str = Field(
        "", description="The run's digest. It catches accidents and edits, not a forger."
    )

    _is_from_journal: bool = PrivateAttr(False)
    _unpack = field_validator("prompts", mode="before")(unpacked)

    @property
    def is_from_journal(self) -> bool:
        """Tell whether the run was read from a journal.

        A journal has no digest, so this run's digest was computed as it was read.
        """
        return self._is_from_journal

    def arm(self, name: str) -> Arm:
        """Return the arm with this name."""
        return next(arm for arm in self.arms if arm.name == name)

    def prompts_of(self, arm: Arm) -> list[Prompt]:
        """Return the prompts that an arm sends, in the run's order."""
        if arm.prompts is None:
            return self.prompts
        wanted = set(arm.prompts)
        return [prompt for prompt in self.prompts if prompt.id in wanted]

    def rows(self) -> list[Json]:
        """Return a dict for each response, as `pandas.DataFrame` and `import_responses` take."""
        prompts = {prompt.id: prompt for prompt in self.prompts}
        return [
            {
                "arm": response.arm,
                "prompt_id": response.prompt_id,
                "family": prompts[response.prompt_id].family,
                "prompt": prompts[response.prompt_id].text,
                "repeat": response.repeat,
                "response": None if response.error else response.text,
                "reasoning": response.reasoning,
                "outcome": response.outcome
                if response.outcome_class == "answered"
                else response.outcome_class,
                "grade": response.grade,
                "error": response.error and (response.error.described or response.error.reason),
                "finish_reason": response.finish_reason,
                "prompt_tokens": response.prompt_tokens,
                "completion_tokens": response.completion_tokens,
                "seconds": response.seconds,
            }
            for response in self.responses
        ]

    @property
    def has_imported_conditions(self) -> bool:
        """Tell whether the run is an import with several conditions.

        None of them is then the headline by design, as one arm of an audit is.
        """
        return self.kind == "import" and len(self.arms) > 1

    @property
    def is_in_batches(self) -> bool:
        """Tell whether the run's steps list batches of requests, rather than repeats of arms."""
        return bool(self.steps and self.steps[0].volleys)

    @property
    def is_search(self) -> bool:
        """Tell whether the run is a diagnosis that chose each step from the results so far.

        A diagnosis that was stored by release 0.1 did not.
        """
        return self.kind == "diagnosis" and self.is_in_batches

    @property
    def must_sample(self) -> bool:
        """Tell whether the model takes no temperature, so that it always samples."""
        if any(change.field == "temperature" for change in self.preflight):
            return True
        # An API of vectors has no temperature either, and samples nothing.
        is_refused = "temperature" in self.server.refuses
        return is_refused and not any(response.vectors for response in self.responses)

    @property
    def can_stream(self) -> bool:
        """Tell whether the server took `stream` in every trial request."""
        return all(change.field != "stream" for change in self.preflight)

    @property
    def planned_requests(self) -> int:
        """Return the number of measured requests that have been planned so far."""
        if self.is_in_batches:
            return sum(len(batch.requests) for step in self.steps for batch in step.volleys)
        return sum(arm.n * len(self.prompts_of(arm)) for arm in self.arms)

    def add_step(self, step: Step) -> None:
        """Add a step's prompts, arms and repeats to the run, and record the step."""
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
        """Raise ValueError if a batch or probe names an arm or prompt that is not in the run."""
        arms = {arm.name for arm in self.arms if arm.setup}
        for step in self.steps:
            named = [
                *(batch.arm for batch in step.volleys),
                *(step.probe.anchors if step.probe else ()),
            ]
            asked = (prompt_id for batch in step.volleys for prompt_id, _ in batch.requests)
            if not (arms.issuperset(named) and prompts.issuperset(asked)):
                raise ValueError("a batch names an arm or prompt that is not in the run")

    @model_validator(mode="after")
    def _check_and_link(self) -> Self:
        """Check that all references resolve, and fill in shared tokens and vectors."""
        arms, prompts = {arm.name for arm in self.arms}, {prompt.id for prompt in self.prompts}
        if len(arms) < len(self.arms) or len(prompts) < len(self.prompts):
            raise ValueError("two arms or two prompts have the same name")
        if not arms >= {self.headline_arm, *(arm.reference or arm.name for arm in self.arms)}:
            raise ValueError("the headline or a reference names an arm that is not in the run")
        if not all(arms >= step.repeats.keys() for step in self.steps):
            raise ValueError("a step names an arm that is not in the run")
        if any(
            attempt.arm not in arms or attempt.prompt_id not in prompts for attempt in self.resent
        ):
            raise ValueError("a resent request names an arm or prompt that is not in the run")
        self._check_batches(prompts)
        steps = (
            step
            for program_run in (self.trace.runs if self.trace else ())
            for step in program_run.steps
        )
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
        """Validate a run of any known version. One that is upgraded keeps its original digest."""
        if not isinstance(given, dict) or not is_outdated(given, RUN_FORMAT):
            return validate(given)
        run = validate(upgraded(given, RUN_FORMAT))
        if run.sha256:
            remember_digest(run, digest(given))
        return run
