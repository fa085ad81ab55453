"""Extracting the answer from an API's whole reply that was saved in place of it.

Such a reply is called an envelope here. Its ids and times differ by design, so only the answer
inside it may be compared.
"""

import json
import re
from typing import Any

from askagain.dialects import dialect_named
from askagain.dialects.neutral import objects_in
from askagain.dialects.reply import Reply
from askagain.engines.replies import error_in
from askagain.evaluations.importing.rows import label
from askagain.schema.base import Json
from askagain.schema.response import Failure, Response

_MESSAGE_KEYS = frozenset(
    "role content tool_calls function_call refusal reasoning reasoning_content annotations audio"
    " parsed".split()
)
_STATUS = re.compile(r"[0-9]{1,3}")
_PRINTED = re.compile(
    r"\s*(?:(?:ChatCompletion|Completion|ModelResponse|Response|Message)\(id="
    r"|\{'id': '.*'(?:choices|usage)': )",
    re.DOTALL,
)


def is_printed_envelope(value: Any) -> bool:
    """Tell whether a value is an API reply as Python prints it, which is not JSON."""
    return isinstance(value, str) and bool(_PRINTED.match(value))


def unwrapped(value: Any) -> Response | None:
    """Decode an API reply, as an object or as JSON text, or return None if the value is not one."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return None
        # A model may write a message as its answer.
        if not {"id", "body", "choices", "done", "candidates"} & value.keys():
            return None
    value = _as_chat(value)
    if not isinstance(value, dict):
        return None
    if "body" in value and _STATUS.fullmatch(code := label(value.get("status_code"))):
        if (status := int(code)) < 300:
            return unwrapped(value["body"]) or _malformed()
        message = error_in(value["body"]) or ""
        return Response(error=Failure(reason="http_error", status=status, message=message[:300]))
    return _decoded(api, value) if (api := _api_of(value)) else None


def _as_chat(value: Any) -> Any:
    """Convert part of a reply, or LangChain's or Gemini's form of one, to a chat completion.

    Anything else is returned as it is.
    """
    if isinstance(value, list) and value and all(map(_is_call, value)):
        return {"choices": [{"message": {"tool_calls": value}}]}
    if not isinstance(value, dict):
        return value
    if value.get("role") == "assistant" and value.keys() <= _MESSAGE_KEYS:
        return {"choices": [{"message": value}]}
    if value.get("type") == "ai" and "response_metadata" in value:
        # LangChain's.
        calls = [_call(call) for call in objects_in(value.get("tool_calls"))]
        return {"choices": [{"message": {"content": value.get("content"), "tool_calls": calls}}]}
    content = next(iter(objects_in(value.get("candidates"))), {}).get("content")
    if isinstance(content, dict) and content.get("role") == "model":
        # Gemini's.
        parts = [part for part in objects_in(content.get("parts")) if not part.get("thought")]
        text = "".join(str(part.get("text") or "") for part in parts)
        called = objects_in(
            [part.get("functionCall") or part.get("function_call") for part in parts]
        )
        return {"choices": [{"message": {"content": text, "tool_calls": list(map(_call, called))}}]}
    return value


def _is_call(item: Any) -> bool:
    """Tell whether a value has the shape of a chat completion's tool call."""
    is_shaped = isinstance(item, dict) and item.keys() <= {"id", "type", "index", "function"}
    return is_shaped and isinstance(item.get("function"), dict)


def _call(call: Json) -> Json:
    """Convert a call with `name` and `args` to a chat completion's tool call."""
    return {"function": {"name": call.get("name"), "arguments": call.get("args")}}


def _api_of(value: Json) -> str | None:
    """Return the API whose replies have this shape, or None if there is none."""
    choice = next(iter(objects_in(value.get("choices"))), {})
    if isinstance(choice.get("message"), dict) or {"text", "finish_reason"} <= choice.keys():
        return "chat"
    if "embedding" in next(iter(objects_in(value.get("data"))), {}):
        return "embeddings"
    if "model" in value and isinstance(value.get("embeddings"), list):
        return "ollama-embed"
    if value.get("object") == "response":
        return "responses"
    if (value.get("type"), value.get("role")) == ("message", "assistant") and "id" in value:
        return "messages"
    if {"done", "model", "created_at"} <= value.keys():
        return "ollama" if "message" in value else "ollama-generate"
    return None


def _decoded(api: str, payload: Json) -> Response:
    """Decode a reply with its API's dialect, giving a malformed response if that fails."""
    try:
        # The request is not known, so it is taken to have asked for what came.
        texts = [""] * len(payload.get("embeddings") or objects_in(payload.get("data")))
        reply = Reply({"input": texts}, rows=len(objects_in(payload.get("choices"))))
        dialect_named(api).decode(payload, reply)
    except (AttributeError, TypeError, ValueError, LookupError):
        return _malformed()
    return reply.response()


def _malformed() -> Response:
    return Response(error=Failure(reason="malformed", message="not a completion"))
