"""Reading a server's refusal of a request for what to change."""

import re
from typing import Literal, NamedTuple

from askagain.schema.base import Json
from askagain.schema.response import Failure

TOOLS_ADVICE = (
    "llama-server --jinja; vLLM --enable-auto-tool-choice with a --tool-call-parser; for Ollama, a"
    " model that supports tools"
)


class Remedy(NamedTuple):
    field: str
    action: Literal["dropped", "renamed", "added"]
    to: str | None = None


def is_refusal(failure: Failure) -> bool:
    """Whether the server objected to the request itself. llama.cpp does that with a 500."""
    return failure.status in (400, 422, 500, 501) or failure.reason == "server_error"


def may_name_a_field(failure: Failure) -> bool:
    """OpenAI's reasoning models refuse logprobs with a 403."""
    return is_refusal(failure) or (failure.status == 403 and "logprobs" in failure.message)


def was_accepted(failure: Failure) -> bool:
    """Groq answers with an error when the model's tool call is malformed."""
    return bool(re.search("tool_use_failed|failed_generation", failure.message))


def names_field(said: str, field: str) -> bool:
    pattern = field.replace("_", "[_ ]?") + "(?:ing)?"
    return bool(re.search(rf"(?<![a-z_]){pattern}(?![a-z_])", said, re.I))


def is_about_tools(said: str) -> bool:
    return bool(re.search(r"\btool|function.call|jinja", said, re.I))


def respelling(said: str, fields: Json) -> Remedy | None:
    """For a server that wants the same request in other words: OpenAI's cap, or Mistral's ways."""
    if "max_tokens" in fields and "max_completion_tokens" in said and "too large" not in said:
        return Remedy("max_tokens", "renamed", "max_completion_tokens")
    if "max_completion_tokens" in fields and names_field(said, "max_completion_tokens"):
        return Remedy("max_completion_tokens", "renamed", "max_tokens")
    is_seed_unknown = "extra_forbidden" in said or "random_seed" in said
    if "seed" in fields and names_field(said, "seed") and is_seed_unknown:
        return Remedy("seed", "renamed", "random_seed")
    if "top_p" not in fields and "top_p must be 1" in said:
        return Remedy("top_p", "added", "1")
    return None
