"""The many shapes in which servers report an error."""

import json
import re
from typing import Any

from askagain.schema.base import Json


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
    parameter = fields.get("param")
    return f"{text} ({parameter})" if isinstance(parameter, str) and parameter not in text else text
