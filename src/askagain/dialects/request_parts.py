"""Finding the parts of a request body in any API: its texts, its ids and its tool results."""

import json
import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from askagain.dialects.neutral import objects_in
from askagain.schema.base import Json

# The keys that may hold text, in the order in which a model reads them.
_TEXT_KEYS = "system instructions messages input inputs query prompt content text".split()

TextLocation = tuple[Json, str]
"""An object, and its key that holds a text."""

_UNREAD_BY_THE_MODEL = (
    "user",
    "metadata",
    "safety_identifier",
    "prompt_cache_key",
    "previous_response_id",
    "conversation",
)
_TURN_KEYS = ("messages", "input")
_PART_KEYS = ("content", "tool_calls")
_ID_KEYS = ("id", "call_id", "tool_call_id", "tool_use_id")
_OPAQUE_KEYS = ("signature", "encrypted_content", "extra_content", "reasoning_details")
# A shorter id could be a word of the text by chance.
_MIN_ID_LENGTH_IN_TEXT = 8


def text_locations(value: Any) -> Iterator[TextLocation]:
    """Yield the object and key of each text in a body, in the order that a model reads them."""
    for holder in objects_in(value if isinstance(value, list) else [value]):
        for key in (key for key in _TEXT_KEYS if key in holder):
            if isinstance(holder[key], str):
                yield holder, key
            else:
                yield from text_locations(holder[key])


def texts_of(body: Json) -> list[str]:
    """Return the texts of a body, in the order in which a model reads them."""
    return [holder[key] for holder, key in text_locations(body)]


def text_length(body: Json) -> int:
    """Return the total number of characters in a body's texts."""
    return sum(map(len, texts_of(body)))


def mark(body: Json, tag: str) -> None:
    """Prefix the first and the last text of a body with a tag, in place, to defeat caches.

    The tag at the start defeats a prefix cache, and the one in the question defeats any other
    cache.
    """
    locations = list(text_locations(body))
    for holder, key in locations[:1] + locations[1:][-1:]:
        holder[key] = f"Case {tag}. {holder[key]}"


def without_ids(body: Json) -> Json:
    """Return a body in a form in which requests that differ only in their ids are equal.

    Ids are numbered as they appear, and opaque data and fields that the model does not read are
    dropped. Key order is kept only where a chat template may print it.
    """
    numbers: dict[str, str] = {}

    def plain(part: Any) -> Any:
        if isinstance(part, list):
            return [plain(item) for item in part]
        if not isinstance(part, dict):
            return part
        fields = {key: part[key] for key in sorted(part) if key not in _OPAQUE_KEYS}
        if fields.get("type") == "redacted_thinking":
            fields.pop("data", None)
        for key, value in fields.items():
            if key in _ID_KEYS and isinstance(value, str):
                fields[key] = numbers.setdefault(value, f"id-{len(numbers) + 1}")
            elif key in _PART_KEYS:
                fields[key] = plain(value)
        return fields

    kept = {
        key: plain(body[key]) if key in _TURN_KEYS else body[key]
        for key in sorted(body)
        if key not in _UNREAD_BY_THE_MODEL
    }
    quoted = {
        json.dumps(original)[1:-1]: numbered
        for original, numbered in numbers.items()
        if len(original) >= _MIN_ID_LENGTH_IN_TEXT
    }
    if not quoted:
        return kept
    pattern = "|".join(map(re.escape, sorted(quoted, key=len, reverse=True)))
    text = re.sub(
        rf"(?<![\w-])(?:{pattern})(?![\w-])", lambda match: quoted[match[0]], json.dumps(kept)
    )
    return dict(json.loads(text))


def latest_results(body: Json) -> list[Any]:
    """Return the tool results that end the conversation, which follow the model's last turn."""
    turns = body.get("messages") or body.get("input")
    if not isinstance(turns, list):
        return []
    latest = takewhile(bool, map(_results_in, reversed(turns)))
    return [result for results in list(latest)[::-1] for result in results]


def _results_in(turn: Any) -> list[Any]:
    """Return the tool results in one turn or content block of any API."""
    if not isinstance(turn, dict):
        return []
    if turn.get("role") == "tool" or turn.get("type") == "tool_result":
        return [turn.get("content")]
    if turn.get("type") == "function_call_output":
        return [turn.get("output")]
    blocks = turn.get("content")
    return (
        [result for block in blocks for result in _results_in(block)]
        if isinstance(blocks, list)
        else []
    )
