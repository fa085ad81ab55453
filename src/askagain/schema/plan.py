"""What a run sends: prompts and arms."""

from typing import Any, Literal

from pydantic import Field, PositiveInt
from pydantic.json_schema import SkipJsonSchema

from askagain import limits
from askagain.options import CachePolicy, Mode
from askagain.schema.base import Json, Model, sparse
from askagain.schema.batches import Batch, Probe, Rows, Setup
from askagain.schema.readings import Reread

AuditRole = Literal["main", "control", "condition"]
SamplingRole = Literal["greedy", "one_seed", "many_seeds"]
DiagnosisRole = Literal[
    "written",
    "reference",
    "load",
    "warm",
    "stream",
    "probe",
    "ladder",
    "first",
    "given",
    SamplingRole,
]
Role = Literal[AuditRole, DiagnosisRole]

# The common names of the token cap and of the seed. Servers differ in which they take.
CAP_FIELDS = ("max_tokens", "max_completion_tokens")
SEED_FIELDS = ("seed", "random_seed")
# Stored in place of a cache salt, the one value that changes with every request.
FRESH_SALT = "<fresh for each request>"


class Written(Model):
    """A request as its author wrote it, for an API that its route or its fields show."""

    api: str
    body: Json | None = None
    """Null: the neutral body says it all."""
    is_certain: bool = True


class Prompt(Model):
    id: str
    family: str
    body: Json = Field(
        description="The user's request, as the run's API takes it. Empty if unknown."
    )
    whole: bool = Field(False, description="A user's whole request body, not just messages.")
    neutral: Json | None = Field(None, description="As a chat request, where `body` differs.")
    own: bool = Field(False, description="askagain added it, for a test of its own.")
    verbatim: bool = sparse(False, "A curl line, or a body that names its model.")
    source: str | None = sparse(None, "The user's prompt that a diagnosis made this one from.")
    tag: str | None = sparse(None, "What was put into it so that no cache has seen it.")
    primer: Json | None = sparse(None, "The content of another question after the same opening.")
    siblings: list[str] = sparse([], "In a diagnosis: all the items of the request it is from.")
    rows: Rows | None = sparse(None, "How that request asked for them.")
    written: SkipJsonSchema[Written | None] = Field(None, exclude=True)
    """Only until the run's API is known, so no file holds it."""

    @property
    def neutral_body(self) -> Json:
        """The same whichever API it was sent to."""
        return self.body if self.neutral is None else self.neutral

    @property
    def text(self) -> str:
        """The last turn, for display."""
        messages = self.neutral_body.get("messages")
        last = messages[-1] if isinstance(messages, list) and messages else None
        content = last.get("content") if isinstance(last, dict) else None
        if isinstance(content, list):
            parts = [part for part in content if isinstance(part, dict)]
            return " ".join(str(part.get("text", f"[{part.get('type')}]")) for part in parts)
        return content if isinstance(content, str) else ""


class PromptSet(Model):
    name: str
    prompts: list[Prompt]
    builtin: bool = False
    outcome: str | None = None
    max_tokens: int | None = None
    notes: list[str] = []
    origin: Json | None = Field(None, description="The options that would load it again.")
    is_default: bool = Field(False, description="The user chose none, so others may be added.")
    suspects: list[Prompt] = Field([], description="From a run file: where its answers parted.")


class RequestGroup(Model):
    """The exact parameters that some prompts were sent with."""

    prompts: list[str] | None = Field(None, description="Null: all the arm's prompts.")
    parameters: Json = Field(description="The body less its content and tools.")
    added: list[str] = Field([], description="Fields that neither a body nor an option gave.")
    cap: int | None = Field(None, description="The token cap, however the API spells it.")
    nested_in: str | None = Field(None, description="The parameter that holds sampling values.")

    def flat(self) -> Json:
        """The parameters, with the sampling values at the top."""
        nested = self.parameters.get(self.nested_in or "")
        if not isinstance(nested, dict):
            return self.parameters
        return {k: v for k, v in self.parameters.items() if k != self.nested_in} | nested


class Arm(Model):
    """One condition. Null means unknown, as in an import, or left to the prompts' bodies."""

    name: str
    n: int = Field(ge=1, le=limits.N)
    k: int | None = Field(None, ge=1, le=limits.K)
    mode: Mode | None = None
    cache: CachePolicy | None = None
    filler: bool = False
    stream: bool | None = None
    logprobs: bool | None = None
    overrides: Json = Field({}, description="Fields set by options. Null omits the field.")
    vary_seed: bool = Field(False, description="Repeat r is sent with the seed plus r.")
    prompts: list[str] | None = Field(None, description="Null: all the run's prompts.")
    reference: str | None = Field(None, description="The arm that this one is contrasted with.")
    role: Role | None = Field(None, description="What the arm is for.")
    series: str | None = Field(None, description="Arms of one series differ only in K.")
    stage: int = Field(1, description="In a staged diagnosis: 2 for the larger second try.")
    one_token: bool = Field(False, description="In a diagnosis: a probe of prefill only.")
    setup: Setup | None = sparse(None, "Of an arm that is sent in volleys. Its N is the highest.")
    requests: list[RequestGroup] = []

    def group_of(self, prompt_id: str) -> RequestGroup | None:
        matching = (g for g in self.requests if g.prompts is None or prompt_id in g.prompts)
        return next(matching, None)

    @property
    def cap(self) -> int | str | None:
        """The token cap, or "varies" where prompts differ in it."""
        caps = {group.cap for group in self.requests}
        return "varies" if len(caps) > 1 else next(iter(caps), None)

    def parameters(self) -> Json:
        """Each parameter's value, or "varies" where prompts differ in it."""
        groups = [group.flat() for group in self.requests]
        merged: dict[str, Any] = {}
        for key in dict.fromkeys(key for group in groups for key in group):
            first = groups[0].get(key)
            merged[key] = first if all(group.get(key) == first for group in groups) else "varies"
        return merged


class Step(Model):
    """What an experiment sends next."""

    prompts: list[Prompt] = Field([], description="New to the run. Earlier arms do not take them.")
    arms: list[Arm] = Field([], description="New to the run, in running order.")
    more: dict[str, PositiveInt] = Field({}, description="By name, more repeats of earlier arms.")
    turn: PositiveInt | None = Field(
        None, description="The arms take turns of so many repeats. Null: each runs to its end."
    )
    headline_arm: str | None = Field(None, description="Null: as before.")
    volleys: list[Batch] = Field([], description="In order. They are then all that is sent.")
    probe: Probe | None = None
    rereads: list[Reread] = Field([], description="Of earlier responses, in place of volleys.")

    @property
    def is_in_batches(self) -> bool:
        """Its prompts are in their final form, and need no trial request."""
        return bool(self.volleys or self.rereads)


class StepTaken(Model):
    """What a step leaves in the run, beside its prompts and arms."""

    repeats: dict[str, PositiveInt] = Field(description="By arm, in order: its N after this step.")
    turn: PositiveInt | None = None
    volleys: list[Batch] = sparse([], "In the order in which they were sent.")
    probe: Probe | None = sparse(None, "What the volleys are for.")
    rereads: list[Reread] = sparse([], "Of earlier responses, in place of volleys.")


class Spec(Model):
    """What was asked for, under its Python names, so that the run can be repeated."""

    settings: Json = Field({}, description="Those that were given. Null text was redacted.")
    prompts: Json | None = Field(None, description="Empty: the default ones. Null: not known.")
    connection: Json = Field({}, description="The endpoint's options, where not the default.")
    header_names: list[str] = []
    out: str | None = sparse(
        None, "Where a diagnosis was written, for the command that repeats it."
    )
    nonce: str | None = sparse(None, "It keeps a diagnosis's fresh prompts unlike another's.")
