"""Building and editing request bodies in the neutral form, which is that of chat completions.

Outside the dialects (the classes that translate for each API), every request has this form. A body
has `messages`, `tools`, and parameters under their common names, such as `max_tokens`.
"""

from typing import Any

from askagain.schema.base import Json

SYSTEM_ROLES = ("system", "developer")


def conversation(text: Any, system: Any = None) -> list[Json]:
    """Return the messages for one user turn, after a system message if one is given."""
    before = [{"role": "system", "content": system}] if system else []
    return [*before, {"role": "user", "content": text}]


def with_system_message(messages: list[Json], system: str) -> list[Json]:
    """Return the messages with this system message first, in place of any that they had."""
    return [{"role": "system", "content": system}, *without_system(messages)]


def without_system(messages: list[Json]) -> list[Json]:
    """Return the messages without those in the system or developer role."""
    return [message for message in messages if message.get("role") not in SYSTEM_ROLES]


def content_from(parts: list[Json]) -> Any:
    """Return a message's content for a list of parts: a string if they are one plain text.

    Both forms mean the same content. No parts give None.
    """
    is_one_text = len(parts) == 1 and parts[0].keys() == {"type", "text"}
    return parts[0]["text"] if is_one_text else parts or None


def parts_of(content: Any) -> list[Json]:
    """Return a message's content as a list of parts, even if it is a string or is empty."""
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def image_part(url: str, **more: Any) -> Json:
    """Build the content part for an image URL."""
    return {"type": "image_url", "image_url": {"url": url, **more}}


def function_tool(**function: Any) -> Json:
    """Build a function tool from the given fields, leaving out those that are None."""
    return {
        "type": "function",
        "function": {key: value for key, value in function.items() if value is not None},
    }


def tool_call(call_id: Any, name: str, arguments: str) -> Json:
    """Build one entry of an assistant message's `tool_calls`."""
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def objects_in(value: Any) -> list[Json]:
    """Return the objects in a list, or an empty list if the value is not a list.

    Use it to look into a body whose shape has not been checked.
    """
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def less(fields: Json, *keys: str) -> Json:
    """Return a copy of the fields without the given keys."""
    return {key: value for key, value in fields.items() if key not in keys}


def take(fields: Json, outer: str, inner: str) -> Any:
    """Remove and return `fields[outer][inner]`, or return None if it is absent.

    `outer` is removed too if that leaves it empty. The nested object is replaced, not mutated.
    """
    holder = fields.get(outer)
    if not isinstance(holder, dict) or inner not in holder:
        return None
    fields[outer] = less(holder, inner)
    if not fields[outer]:
        del fields[outer]
    return holder[inner]


def put(fields: Json, outer: str, inner: str, value: Any) -> None:
    """Set `fields[outer][inner]`. The nested object is replaced, not mutated."""
    holder = fields.get(outer)
    fields[outer] = (holder if isinstance(holder, dict) else {}) | {inner: value}
