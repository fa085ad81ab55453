"""What a run sends: prompts and arms."""

from typing import Any, Literal

from pydantic import Field

from askagain import limits
from askagain.schema.base import Json, Model

Api = Literal["chat", "completions", "ollama"]
API_PATHS: dict[Api, str] = {
    "chat": "/chat/completions",
    "completions": "/completions",
    "ollama": "/api/chat",
}
Mode = Literal["sweep", "burst"]
CachePolicy = Literal["asis", "bypass"]
Role = Literal[
    "reference", "load", "ladder", "warm", "first", "stream", "greedy", "one_seed", "many_seeds"
]

CONTENT_FIELDS = ("messages", "prompt", "tools")
CAP_FIELDS = ("max_tokens", "max_completion_tokens", "num_predict")
SEED_FIELDS = ("seed", "random_seed")
# Stored in place of a cache salt, the one value that changes with every request.
FRESH_SALT = "<fresh for each request>"


class Prompt(Model):
    id: str
    family: str
    body: Json = Field(description="The request as the user gave it. Empty when unknown.")
    whole: bool = Field(False, description="A user's whole request body, not just messages.")

    def request(self, parameters: Json) -> Json:
        """The body that is sent for this prompt."""
        return parameters | {key: self.body[key] for key in CONTENT_FIELDS if key in self.body}

    @property
    def text(self) -> str:
        """The last turn, for display."""
        messages = self.body.get("messages")
        last = messages[-1] if isinstance(messages, list) and messages else None
        content = last.get("content") if isinstance(last, dict) else self.body.get("prompt")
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


class RequestGroup(Model):
    """The exact parameters that some prompts were sent with."""

    prompts: list[str] | None = Field(None, description="Null: all the arm's prompts.")
    parameters: Json = Field(description="The body less its messages, prompt and tools.")
    added: list[str] = Field([], description="Fields that neither a body nor an option gave.")

    def flat(self) -> Json:
        """The parameters, with Ollama's `options` lifted to the top."""
        options = self.parameters.get("options")
        if not isinstance(options, dict):
            return self.parameters
        return {key: value for key, value in self.parameters.items() if key != "options"} | options

    @property
    def cap(self) -> int | None:
        flat = self.flat()
        caps = [flat.get(key) for key in CAP_FIELDS]
        return max((cap for cap in caps if isinstance(cap, int) and cap > 0), default=None)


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
    role: Role | None = Field(None, description="In a diagnosis: what the arm tests.")
    stage: int = Field(1, description="In a diagnosis: 2 for the larger second try.")
    one_token: bool = Field(False, description="In a diagnosis: a probe of prefill only.")
    requests: list[RequestGroup] = []

    def group_of(self, prompt_id: str) -> RequestGroup | None:
        matching = (g for g in self.requests if g.prompts is None or prompt_id in g.prompts)
        return next(matching, None)

    def parameters(self) -> Json:
        """Each parameter's value, or "varies" where prompts differ in it."""
        groups = [group.flat() for group in self.requests]
        merged: dict[str, Any] = {}
        for key in dict.fromkeys(key for group in groups for key in group):
            first = groups[0].get(key)
            merged[key] = first if all(group.get(key) == first for group in groups) else "varies"
        return merged
