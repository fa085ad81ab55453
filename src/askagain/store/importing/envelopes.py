"""An API's whole reply, saved in place of the answer. Its ids and times differ by design."""

import json
import re
from typing import Any

from askagain.dialects import dialect_named
from askagain.dialects.neutral import objects_in
from askagain.dialects.reply import Reply
from askagain.engines.replies import error_in
from askagain.schema.base import Json
from askagain.schema.response import Failure, Response

_PRINTED = re.compile(
    r"\s*(?:(?:ChatCompletion|Completion|ModelResponse|Response|Message)\(id="
    r"|\{'id': '.*'(?:choices|usage)': )",
    re.DOTALL,
)


def is_printed_envelope(value: Any) -> bool:
    """As Python prints one, which is no JSON."""
    return isinstance(value, str) and bool(_PRINTED.match(value))


def unwrapped(value: Any) -> Response | None:
    """None for anything that is not an envelope."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return None
        # A model may write a message as its answer.
        if not {"id", "body", "choices", "done"} & value.keys():
            return None
    if not isinstance(value, dict):
        return None
    if isinstance(status := value.get("status_code"), int) and "body" in value:
        if status < 300:
            return unwrapped(value["body"]) or _malformed()
        said = error_in(value["body"]) or ""
        return Response(error=Failure(reason="http_error", status=status, message=said[:300]))
    if value.get("role") == "assistant" and "type" not in value:
        value = {"choices": [{"message": value}]}
    return _decoded(api, value) if (api := _api_of(value)) else None


def _api_of(value: Json) -> str | None:
    choice = next(iter(objects_in(value.get("choices"))), {})
    if isinstance(choice.get("message"), dict) or {"text", "finish_reason"} <= choice.keys():
        return "chat"
    if value.get("object") == "response":
        return "responses"
    if (value.get("type"), value.get("role")) == ("message", "assistant") and "id" in value:
        return "messages"
    if {"done", "model", "created_at"} <= value.keys():
        return "ollama" if "message" in value else "ollama-generate"
    return None


def _decoded(api: str, payload: Json) -> Response:
    reply = Reply()
    try:
        dialect_named(api).decode(payload, reply)
    except (AttributeError, TypeError, ValueError, LookupError):
        return _malformed()
    return reply.response()


def _malformed() -> Response:
    return Response(error=Failure(reason="malformed", message="not a completion"))
