"""The many ways in which servers spell errors, refusals, usage and reasoning."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Literal, NamedTuple

from askagain.schema.base import Json
from askagain.schema.response import Failure, Response

_REPLAY_HEADER = "x-litellm-cache-key"
# A header that names these speaks of the prompt cache, behind which the model still answers.
_PROMPT_CACHE_WORDS = ("prompt", "prefix", "kv", "radix")

DEPLOYMENT_HEADER = "x-litellm-model-id"
"""The header in which LiteLLM names the backend. It rewrites `model` to the requested alias."""

CLOSING_SERVERS = ("llama.cpp",)
"""The Server headers of servers that offer keep-alive and then close after a stream."""

FAILED_FINISH_REASONS = frozenset(
    {"abort", "aborted", "error", "server_interrupted", "insufficient_system_resource"}
)

OPAQUE_CALL_FIELD = "extra_content"
"""The field of a tool call that holds Gemini's thought signature."""

DEPLOYMENT = "deployment"
"""Begins the name that stands for that header's value, as a response's provider."""


def is_routed(response: Response) -> bool:
    """Tell whether a router named its provider, which a request can then ask for."""
    return response.provider is not None and not response.provider.startswith(DEPLOYMENT)


def is_replayed(headers: Mapping[str, str]) -> bool:
    """Tell whether the headers say that a response cache answered in place of the model.

    Each gateway has its own name for the header, such as x-cache or helicone-cache.
    """
    return _REPLAY_HEADER in headers or any(
        "cache" in name
        and "hit" in value.lower()
        and not any(w in name for w in _PROMPT_CACHE_WORDS)
        for name, value in headers.items()
    )


def usage_in(payload: Json) -> Json:
    """Return a chat completion's token counts, under their names in a `Response`."""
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
    """Return a choice's finish reason, preferring the provider's own if that is a failure.

    LiteLLM and OpenRouter may call an aborted response stopped, and keep the truth beside it.
    """
    beside = choice.get("provider_specific_fields") or choice
    native = str(beside.get("native_finish_reason")).lower()
    return native if native in FAILED_FINISH_REASONS else choice.get("finish_reason")


def retry_after_seconds(headers: Mapping[str, str]) -> float | None:
    """Return the seconds of waiting that OpenAI's header or HTTP's asks for, or None."""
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
    """Return the cached tokens in llama.cpp's timings, which come even if no usage is asked for."""
    return (payload.get("timings") or {}).get("cache_n")


def token_ids_in(choice: Json) -> Any:
    """Return a choice's token ids, under vLLM's name for them or else SGLang's."""
    return choice.get("token_ids") or choice.get("response_token_ids")


def reasoning_in(message: Json) -> list[Any]:
    """Return the parts of a message's reasoning text.

    Some servers send the same text under two names, so only one is read.
    """
    text = message.get("reasoning_content") or message.get("reasoning") or message.get("thinking")
    if text:
        return [text]
    details = message.get("reasoning_details") or ()
    return [detail.get("text") or detail.get("summary") or "" for detail in details]


def error_in(payload: Any) -> str | None:
    """Return the error that a JSON payload reports, if any. Status 200 does not rule one out."""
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
    """Return the cause given in a body that came with an error status, or that is not JSON."""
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
    """Return an error value's message, with the provider's cause and the parameter, if given."""
    if not isinstance(error, dict):
        return error if isinstance(error, str) else json.dumps(error, ensure_ascii=False)
    fields: Json = error
    message = fields.get("message") or fields.get("detail") or fields.get("error")
    text = _described(message) if message else json.dumps(fields, ensure_ascii=False)
    # OpenRouter's own message is only "Provider returned error".
    if isinstance(metadata := fields.get("metadata"), dict):
        raw = metadata.get("raw") or metadata.get("reasons")
        cause = error_text(raw.encode(errors="replace")) if isinstance(raw, str) else raw
        details = [str(detail) for detail in (metadata.get("provider_name"), cause) if detail]
        text = ": ".join([text, *details])
    parameter = fields.get("param")
    return f"{text} ({parameter})" if isinstance(parameter, str) and parameter not in text else text


class Remedy(NamedTuple):
    """A change to one request field that may make the server accept the request."""

    field: str
    action: Literal["dropped", "renamed", "added"]
    to: str | None = None


def is_refusal(failure: Failure) -> bool:
    """Tell whether the server objected to the request itself. llama.cpp does that with a 500."""
    return failure.status in (400, 422, 500, 501) or failure.reason == "server_error"


def may_name_a_field(failure: Failure) -> bool:
    """Tell whether the failure's message may name a request field that the server refuses.

    Besides ordinary refusals, OpenAI's reasoning models refuse logprobs with a 403.
    """
    return is_refusal(failure) or (failure.status == 403 and "logprobs" in failure.message)


def was_accepted(failure: Failure) -> bool:
    """Tell whether the server accepted the request despite the failure.

    Groq answers with an error when the model's tool call is malformed.
    """
    return bool(re.search("tool_use_failed|failed_generation", failure.message))


_LIMIT = re.compile(
    r"(?:rate|concurren\w+).?limit|too many (?:\w+ )?requests|quota|overloaded|server (?:is )?busy"
    r"|queue is full|max(?:imum)? pending|(?:at|over) capacity",
    re.IGNORECASE,
)


def is_rate_limit(failure: Failure) -> bool:
    """Tell whether the server turned a request away on purpose, for its rate, queue or quota."""
    if is_out_of_memory(failure):
        return False
    is_named = failure.status is not None and _LIMIT.search(failure.message)
    # A proxy in front of a server turns requests away with a bare 503.
    return (
        failure.status in (402, 429, 503, 529) or failure.retry_after is not None or bool(is_named)
    )


def is_out_of_memory(failure: Failure) -> bool:
    """Tell whether the server says that it ran out of memory, or that its engine died."""
    return bool(re.search(r"out of memory|\boom\b|engine.?dead|crash", failure.message, re.I))


def is_about_the_context(failure: Failure) -> bool:
    """Tell whether the server says that the tokens did not fit its context or its KV cache."""
    words = (
        r"context[ _](?:size|length|window|shift)|kv.?cache|too long|max(?:imum)?[ _]model[ _]len"
    )
    return bool(re.search(words, failure.message, re.I))


def names_field(message: str, field: str) -> bool:
    """Tell whether an error message names the field, however it joins the field's words."""
    pattern = field.replace("_", "[_ ]?") + "(?:ing)?"
    return bool(re.search(rf"(?<![a-z_]){pattern}(?![a-z_])", message, re.I))


def is_about_tools(message: str) -> bool:
    """Tell whether an error message is about tool calling."""
    return bool(re.search(r"\btool|function.call|jinja", message, re.I))


def respelling(message: str, fields: Json) -> Remedy | None:
    """Return the change for a server that wants the same request in other words, or None.

    That covers OpenAI's name for the token cap, and Mistral's rules for the seed and `top_p`.
    """
    if "max_tokens" in fields and "max_completion_tokens" in message and "too large" not in message:
        return Remedy("max_tokens", "renamed", "max_completion_tokens")
    if "max_completion_tokens" in fields and names_field(message, "max_completion_tokens"):
        return Remedy("max_completion_tokens", "renamed", "max_tokens")
    is_seed_unknown = "extra_forbidden" in message or "random_seed" in message
    if "seed" in fields and names_field(message, "seed") and is_seed_unknown:
        return Remedy("seed", "renamed", "random_seed")
    if "top_p" not in fields and "top_p must be 1" in message:
        return Remedy("top_p", "added", "1")
    return None
