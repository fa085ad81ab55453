"""The one form that requests have outside the dialects, which is that of chat completions.

A body has `messages`, `tools`, and parameters under their common names, such as `max_tokens`.
"""

from typing import Any

from askagain.schema.base import Json

SYSTEM_ROLES = ("system", "developer")


def conversation(text: Any, system: Any = None) -> list[Json]:
    before = [{"role": "system", "content": system}] if system else []
    return [*before, {"role": "user", "content": text}]


def with_system_message(messages: list[Json], system: str) -> list[Json]:
    return [{"role": "system", "content": system}, *without_system(messages)]


def without_system(messages: list[Json]) -> list[Json]:
    return [message for message in messages if message.get("role") not in SYSTEM_ROLES]


def content_from(parts: list[Json]) -> Any:
    """One plain text is the same content as a list that holds only it."""
    is_one_text = len(parts) == 1 and parts[0].keys() == {"type", "text"}
    return parts[0]["text"] if is_one_text else parts or None


def parts_of(content: Any) -> list[Json]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def image_part(url: str, **more: Any) -> Json:
    return {"type": "image_url", "image_url": {"url": url, **more}}


def function_tool(**function: Any) -> Json:
    return {"type": "function", "function": {k: v for k, v in function.items() if v is not None}}


def tool_call(call_id: Any, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def objects_in(value: Any) -> list[Json]:
    """For looking into a body whose shape has not been checked."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def less(fields: Json, *keys: str) -> Json:
    return {key: value for key, value in fields.items() if key not in keys}


def take(fields: Json, outer: str, inner: str) -> Any:
    """Remove a nested value, and its holder if that leaves it empty. The holder is not changed."""
    holder = fields.get(outer)
    if not isinstance(holder, dict) or inner not in holder:
        return None
    fields[outer] = less(holder, inner)
    if not fields[outer]:
        del fields[outer]
    return holder[inner]


def put(fields: Json, outer: str, inner: str, value: Any) -> None:
    holder = fields.get(outer)
    fields[outer] = (holder if isinstance(holder, dict) else {}) | {inner: value}
