"""The many ways in which servers spell errors, refusals, usage and reasoning."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Literal, NamedTuple

from askagain.schema.base import Json
from askagain.schema.response import Failure

_REPLAY_HEADER = "x-litellm-cache-key"
# A header that names these speaks of the prompt cache, behind which the model still answers.
_OF_PROMPTS = ("prompt", "prefix", "kv", "radix")

DEPLOYMENT_HEADER = "x-litellm-model-id"
"""LiteLLM rewrites `model` to the alias that was asked for, and names the backend here."""

CLOSING_SERVERS = ("llama.cpp",)
"""By their Server header, those that offer keep-alive and then close after a stream."""

FAILED_FINISH_REASONS = frozenset(
    {"abort", "aborted", "error", "server_interrupted", "insufficient_system_resource"}
)

OPAQUE_CALL_FIELD = "extra_content"
"""Gemini's thought signature, on a tool call."""


def is_replayed(headers: Mapping[str, str]) -> bool:
    """Gateways each have a name of their own, such as x-cache or helicone-cache."""
    return _REPLAY_HEADER in headers or any(
        "cache" in name and "hit" in value.lower() and not any(w in name for w in _OF_PROMPTS)
        for name, value in headers.items()
    )


def usage_in(payload: Json) -> Json:
    """A chat completion's token counts, by their names in a Response."""
    usage = payload.get("usage") or (payload.get("x_groq") or {}).get("usage")
    if not usage:
        return {}
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    read, written, total = (usage.get(f"{n}_tokens") for n in ("prompt", "completion", "total"))
    reasoning = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
    if isinstance(total, int) and isinstance(read, int) and total - read > (written or 0):
        # Gemini counts its thinking in the total alone.
        written, reasoning = total - read, reasoning or total - read - (written or 0)
    return {
        "prompt_tokens": read,
        "completion_tokens": written,
        # DeepSeek has a name of its own for them.
        "cached_tokens": usage.get("prompt_cache_hit_tokens") if cached is None else cached,
        "reasoning_tokens": reasoning,
    }


def finish_reason_in(choice: Json) -> Any:
    """LiteLLM and OpenRouter may call an aborted response stopped, and keep the truth beside it."""
    beside = choice.get("provider_specific_fields") or choice
    native = str(beside.get("native_finish_reason")).lower()
    return native if native in FAILED_FINISH_REASONS else choice.get("finish_reason")


def wait_in(headers: Mapping[str, str]) -> float | None:
    """The seconds that a refusal asks for, in OpenAI's header or in HTTP's."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]{1,11}(\.[0-9]+)?", headers.get(name, "").strip()):
            return float(headers[name]) * unit
    try:
        due = parsedate_to_datetime(headers["retry-after"])
        # The server's own clock, since the two machines' may differ.
        now = parsedate_to_datetime(headers["date"]) if "date" in headers else datetime.now(UTC)
        return max((due - now).total_seconds(), 0)
    except (KeyError, ValueError, TypeError):
        return None


def cached_tokens_in_timings(payload: Json) -> Any:
    """llama.cpp gives them here even when no usage is asked for."""
    return (payload.get("timings") or {}).get("cache_n")


def token_ids_in(choice: Json) -> Any:
    """vLLM's spelling, then SGLang's."""
    return choice.get("token_ids") or choice.get("response_token_ids")


def reasoning_in(message: Json) -> list[Any]:
    """Some servers send the same text under two of these names, so only one is read."""
    text = message.get("reasoning_content") or message.get("reasoning") or message.get("thinking")
    if text:
        return [text]
    details = message.get("reasoning_details") or ()
    return [detail.get("text") or detail.get("summary") or "" for detail in details]


def error_in(payload: Any) -> str | None:
    """The error that a JSON payload reports, if it is one. Status 200 does not rule that out."""
    if isinstance(payload, list) and payload:
        payload = payload[0]
    if not isinstance(payload, dict):
        return None
    if error := payload.get("error"):
        return _described(error)
    if payload.get("object") == "error" or payload.get("type") == "error":
        return _described(payload)
    groq = payload.get("x_groq")
    return _described(groq["error"]) if isinstance(groq, dict) and groq.get("error") else None


def error_text(body: bytes) -> str:
    """The cause in a body that came with an error status, or that is no JSON at all."""
    text = body.decode("utf-8", "replace").strip()
    try:
        payload = json.loads(text)
        return error_in(payload) or _described(payload)
    except (ValueError, RecursionError):
        pass
    if text.startswith("<"):
        title = re.search(r"<title[^<>]{0,99}>([^<]*)", text, re.IGNORECASE)
        return f"an HTML page{f' ({title[1].strip()})' if title else ''}"
    return text or "an empty body"


def _described(error: Any) -> str:
    if not isinstance(error, dict):
        return error if isinstance(error, str) else json.dumps(error, ensure_ascii=False)
    fields: Json = error
    message = fields.get("message") or fields.get("detail") or fields.get("error")
    text = _described(message) if message else json.dumps(fields, ensure_ascii=False)
    # OpenRouter's own message is only "Provider returned error".
    if isinstance(metadata := fields.get("metadata"), dict):
        raw = metadata.get("raw") or metadata.get("reasons")
        cause = error_text(raw.encode(errors="replace")) if isinstance(raw, str) else raw
        said = [str(each) for each in (metadata.get("provider_name"), cause) if each]
        text = ": ".join([text, *said])
    parameter = fields.get("param")
    return f"{text} ({parameter})" if isinstance(parameter, str) and parameter not in text else text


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
