"""What a run sends: its prompts, arms and steps.

An arm is one condition of sending: N repeats of each prompt, K requests at a time. A step is what
an experiment decides to send next. A prompt's neutral body is its content as a chat request, which
is the same for every API.
"""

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
    "check",
    SamplingRole,
]
Role = Literal[AuditRole, DiagnosisRole]
EXTRA_ARMS = {("fingerprint", "load"), ("reread", "load"), ("reread", "warm")}
"""By kind of run and role, the arms that only measure the server's rounding. They may fail, or be
cut short, and leave the run whole."""

# The common names of the token cap and of the seed. Servers differ in which they take.
CAP_FIELDS = ("max_tokens", "max_completion_tokens")
SEED_FIELDS = ("seed", "random_seed")
# Stored in place of a cache salt, the one value that changes with every request.
FRESH_SALT = "<fresh for each request>"


class Written(Model):
    """A request as its author wrote it, with the API that its route or its fields indicate."""

    api: str
    body: Json | None = None
    """The original body, or null if the prompt's neutral body holds all of it."""
    is_certain: bool = True


LONG_PROMPT, LONG_ANSWER = "askagain/long-prompt", "askagain/long-answer"
"""The families of the prompts by which a diagnosis reaches further than the user's own."""


SHOWN_TAG = "[random tag]"
"""What a report shows in place of the tag that keeps a prompt from being found in a cache."""


class Prompt(Model):
    """The content of one request, which a run sends repeatedly."""

    id: str
    family: str
    body: Json = Field(
        description="The user's request, as the run's API takes it. Empty if unknown."
    )
    whole: bool = Field(
        False, description="Whether this is a user's whole request body, and not just messages."
    )
    neutral: Json | None = Field(
        None, description="The prompt as a chat request, where `body` differs from that."
    )
    own: bool = Field(
        False, description="Whether askagain added the prompt, for a test of its own."
    )
    verbatim: bool = sparse(
        False, "Whether the prompt came from a curl line, or from a body that names its model."
    )
    source: str | None = sparse(None, "The user's prompt that a diagnosis made this one from.")
    tag: str | None = sparse(
        None, "The text that was put into the prompt so that no cache has seen it."
    )
    primer: Json | None = sparse(
        None, "The content of a request that asks something else after the same opening."
    )
    siblings: list[str] = sparse(
        [], "In a diagnosis, all the items of the request that this prompt came from."
    )
    rows: Rows | None = sparse(
        None, "How the request that this prompt came from asked for its several items."
    )
    expected: list[str] = sparse(
        [], "For a question of askagain's own, the words that a right answer holds."
    )
    written: SkipJsonSchema[Written | None] = Field(None, exclude=True)
    """The original request. It is kept only until the run's API is known, so no file holds it."""

    @property
    def is_long_input(self) -> bool:
        """Tell whether it is a diagnosis's own long prompt, or its request for a long answer."""
        return self.own and self.family in (LONG_PROMPT, LONG_ANSWER)

    @property
    def neutral_body(self) -> Json:
        """Return the body in a form that is the same whichever API it was sent to."""
        return self.body if self.neutral is None else self.neutral

    @property
    def shown_text(self) -> str:
        """Return `text`, with words that say what it is in place of a tag that defeats caches."""
        return self.text.replace(f"Case {self.tag}.", SHOWN_TAG) if self.tag else self.text

    @property
    def text(self) -> str:
        """Return the text of the last message."""
        messages = self.neutral_body.get("messages")
        last = messages[-1] if isinstance(messages, list) and messages else None
        content = last.get("content") if isinstance(last, dict) else None
        if isinstance(content, list):
            parts = [part for part in content if isinstance(part, dict)]
            return " ".join(str(part.get("text", f"[{part.get('type')}]")) for part in parts)
        return content if isinstance(content, str) else ""


class PromptSet(Model):
    """A named list of prompts, with the defaults that go with them."""

    name: str
    prompts: list[Prompt]
    builtin: bool = False
    outcome: str | None = None
    max_tokens: int | None = None
    notes: list[str] = []
    origin: Json | None = Field(None, description="The options that would load this set again.")
    is_default: bool = Field(
        False, description="Whether the user chose no prompts, so that others may be added."
    )
    suspects: list[Prompt] = Field(
        [], description="For a set loaded from a run file, the prompts whose answers diverged."
    )


class RequestGroup(Model):
    """The exact parameters that some prompts were sent with."""

    prompts: list[str] | None = Field(
        None, description="The ids of the prompts, or null for all of the arm's prompts."
    )
    parameters: Json = Field(description="The request body without its content and tools.")
    added: list[str] = Field([], description="Fields that neither a body nor an option gave.")
    cap: int | None = Field(None, description="The token cap, however the API spells it.")
    nested_in: str | None = Field(None, description="The parameter that holds sampling values.")

    def flat(self) -> Json:
        """Return the parameters with any nested sampling values moved to the top level."""
        nested = self.parameters.get(self.nested_in or "")
        if not isinstance(nested, dict):
            return self.parameters
        return {k: v for k, v in self.parameters.items() if k != self.nested_in} | nested


class Arm(Model):
    """One condition of sending: N repeats of each prompt, K requests at a time.

    A null field is unknown, as in an import, or is left to the prompts' bodies.
    """

    name: str
    n: int = Field(ge=1, le=limits.N)
    k: int | None = Field(None, ge=1, le=limits.K)
    mode: Mode | None = None
    cache: CachePolicy | None = None
    filler: bool = False
    stream: bool | None = None
    logprobs: bool | None = None
    overrides: Json = Field({}, description="Fields set by options. Null omits the field.")
    vary_seed: bool = Field(False, description="Whether repeat r is sent with the seed plus r.")
    prompts: list[str] | None = Field(
        None, description="The ids of the arm's prompts, or null for all of the run's prompts."
    )
    reference: str | None = Field(None, description="The arm that this one is contrasted with.")
    role: Role | None = Field(None, description="What the arm is for.")
    series: str | None = Field(None, description="A label shared by arms that differ only in K.")
    stage: int = Field(
        1, description="The stage of a staged diagnosis: 2 for the larger second attempt."
    )
    one_token: bool = Field(
        False,
        description="In a diagnosis, whether answers are one token long, to probe prefill only.",
    )
    setup: Setup | None = sparse(
        None,
        "How the arm is sent, if it is sent in batches. Its N is then the highest of any prompt.",
    )
    requests: list[RequestGroup] = []

    def group_of(self, prompt_id: str) -> RequestGroup | None:
        """Return the group whose parameters a prompt was sent with, or None if it has none."""
        matching = (
            group for group in self.requests if group.prompts is None or prompt_id in group.prompts
        )
        return next(matching, None)

    @property
    def cap(self) -> int | str | None:
        """Return the token cap, or "varies" if prompts differ in it."""
        caps = {group.cap for group in self.requests}
        return "varies" if len(caps) > 1 else next(iter(caps), None)

    def parameters(self) -> Json:
        """Return each request parameter's value, or "varies" for one in which prompts differ."""
        groups = [group.flat() for group in self.requests]
        merged: dict[str, Any] = {}
        for key in dict.fromkeys(key for group in groups for key in group):
            first = groups[0].get(key)
            merged[key] = first if all(group.get(key) == first for group in groups) else "varies"
        return merged


class Step(Model):
    """What an experiment sends next."""

    prompts: list[Prompt] = Field(
        [], description="Prompts that are new to the run. Earlier arms do not take them."
    )
    arms: list[Arm] = Field([], description="Arms that are new to the run, in running order.")
    more: dict[str, PositiveInt] = Field(
        {}, description="The number of further repeats for earlier arms, by arm name."
    )
    turn: PositiveInt | None = Field(
        None,
        description=(
            "The number of repeats in each turn, if the arms take turns. If null, each arm runs to"
            " its end."
        ),
    )
    headline_arm: str | None = Field(
        None, description="The arm that the headline is about. Null leaves it unchanged."
    )
    volleys: list[Batch] = Field(
        [], description="The batches to send, in order. If there are any, nothing else is sent."
    )
    probe: Probe | None = None
    rereads: list[Reread] = Field(
        [], description="Earlier responses for the server to read again, in place of batches."
    )

    @property
    def is_in_batches(self) -> bool:
        """Tell whether the step consists of batches or rereads.

        Its prompts are then in their final form, and need no trial request.
        """
        return bool(self.volleys or self.rereads)


class StepTaken(Model):
    """The record that a step leaves in the run, besides its prompts and arms."""

    repeats: dict[str, PositiveInt] = Field(
        description="Each arm's N after this step, by arm name, in running order."
    )
    turn: PositiveInt | None = None
    volleys: list[Batch] = sparse([], "The batches, in the order in which they were sent.")
    probe: Probe | None = sparse(None, "What the batches are for.")
    rereads: list[Reread] = sparse(
        [], "Earlier responses for the server to read again, in place of batches."
    )


class Spec(Model):
    """The options that were given, under their Python names, so that the run can be repeated."""

    settings: Json = Field(
        {}, description="The settings that were given. A text that is null was redacted."
    )
    prompts: Json | None = Field(
        None,
        description=(
            "The options that load the prompts. Empty for the default prompts, and null if unknown."
        ),
    )
    connection: Json = Field({}, description="The endpoint's options, where not the default.")
    header_names: list[str] = []
    out: str | None = sparse(
        None, "Where a diagnosis was written, for the command that repeats it."
    )
    nonce: str | None = sparse(
        None, "A value that makes one diagnosis's fresh prompts differ from another's."
    )
