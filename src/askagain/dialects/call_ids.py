"""A request less what differs from run to run by design: ids, signatures and bookkeeping."""

import json
import re
from typing import Any

from askagain.schema.base import Json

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
