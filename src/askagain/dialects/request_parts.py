"""Finding the parts of a request body in any API: its texts, its ids and its tool results."""

import json
import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from askagain.dialects.neutral import objects_in
from askagain.schema.base import Json

# In the order in which a model reads them.
_TEXT_KEYS = "system instructions messages input inputs query prompt content text".split()

TextPlace = tuple[Json, str]
"""An object, and its key that holds a text."""


def text_places(value: Any) -> Iterator[TextPlace]:
    for holder in objects_in(value if isinstance(value, list) else [value]):
        for key in (key for key in _TEXT_KEYS if key in holder):
            if isinstance(holder[key], str):
                yield holder, key
            else:
                yield from text_places(holder[key])


def texts_of(body: Json) -> list[str]:
    return [holder[key] for holder, key in text_places(body)]


def text_length(body: Json) -> int:
    return sum(map(len, texts_of(body)))


def mark(body: Json, tag: str) -> None:
    """At the start, for a cache of prefixes, and in the question, for a cache of anything else."""
    places = list(text_places(body))
    for holder, key in places[:1] + places[1:][-1:]:
        holder[key] = f"Case {tag}. {holder[key]}"


_UNREAD_BY_THE_MODEL = (
    "user",
    "metadata",
    "safety_identifier",
    "prompt_cache_key",
    "previous_response_id",
    "conversation",
)
_TURNS = ("messages", "input")
_PARTS = ("content", "tool_calls")
_IDS = ("id", "call_id", "tool_call_id", "tool_use_id")
_OPAQUE = ("signature", "encrypted_content", "extra_content", "reasoning_details")
# A shorter id could be a word of the text by chance.
_SHORTEST_IN_TEXT = 8


def without_ids(body: Json) -> Json:
    """Ids are numbered as they appear. Key order is kept only where a template may print it."""
    numbers: dict[str, str] = {}

    def plain(part: Any) -> Any:
        if isinstance(part, list):
            return [plain(each) for each in part]
        if not isinstance(part, dict):
            return part
        fields = {key: part[key] for key in sorted(part) if key not in _OPAQUE}
        if fields.get("type") == "redacted_thinking":
            fields.pop("data", None)
        for key, value in fields.items():
            if key in _IDS and isinstance(value, str):
                fields[key] = numbers.setdefault(value, f"id-{len(numbers) + 1}")
            elif key in _PARTS:
                fields[key] = plain(value)
        return fields

    kept = {
        key: plain(body[key]) if key in _TURNS else body[key]
        for key in sorted(body)
        if key not in _UNREAD_BY_THE_MODEL
    }
    quoted = {json.dumps(k)[1:-1]: n for k, n in numbers.items() if len(k) >= _SHORTEST_IN_TEXT}
    if not quoted:
        return kept
    pattern = "|".join(map(re.escape, sorted(quoted, key=len, reverse=True)))
    text = re.sub(rf"(?<![\w-])(?:{pattern})(?![\w-])", lambda m: quoted[m[0]], json.dumps(kept))
    return dict(json.loads(text))


def latest_results(body: Json) -> list[Any]:
    """Those since the model's last turn."""
    turns = body.get("messages") or body.get("input")
    if not isinstance(turns, list):
        return []
    latest = takewhile(bool, map(_results_in, reversed(turns)))
    return [result for results in list(latest)[::-1] for result in results]


def _results_in(turn: Any) -> list[Any]:
    if not isinstance(turn, dict):
        return []
    if turn.get("role") == "tool" or turn.get("type") == "tool_result":
        return [turn.get("content")]
    if turn.get("type") == "function_call_output":
        return [turn.get("output")]
    blocks = turn.get("content")
    return [r for block in blocks for r in _results_in(block)] if isinstance(blocks, list) else []
