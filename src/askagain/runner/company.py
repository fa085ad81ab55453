"""The unmeasured requests of a diagnosis. The text is model-written.

A stored diagnosis names only their kinds, so a change here changes what its repro.py sends.
"""

from itertools import cycle, islice

from askagain.dialects.neutral import conversation
from askagain.difference.leaks import CANARY
from askagain.schema.base import Json
from askagain.schema.volleys import Company

FRESH_TAG = "<fresh tag>"
"""Stands where each request gets characters of its own, so that no cache can answer it."""

OTHER_QUESTION = f"{CANARY.title()} asks: {CANARY}, how do {CANARY} bees swarm, {CANARY}?"

_TEXT = f"{CANARY.title()} {FRESH_TAG}: describe {CANARY} tides at {CANARY} length, {CANARY}"
_BRIEF_TEXT = f"Describe {CANARY} {FRESH_TAG} tides, {CANARY}"
_PLAIN_EVERY = 3
PLAIN_SLOT = _PLAIN_EVERY - 1
"""Its request has no system message, which a few templates refuse."""

_WORDS = (
    "The old road runs from the mill to the coast and on past the low farms where the people keep"
    " sheep and grow corn in long thin fields that lie still all through the cold part of the year."
).split()
_SCHEMA = {
    "type": "object",
    "properties": {CANARY: {"type": "string"}},
    "required": [CANARY],
    "additionalProperties": False,
}
_UNSEEDED: Json = {"seed": None, "random_seed": None}
_CHANGES: dict[Company, Json] = {
    "sampling": {"temperature": 0.9, "top_p": 0.8},
    "unseeded": {"temperature": 1} | _UNSEEDED,
    "schema": {
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "answer", "schema": _SCHEMA},
        }
    },
}


def plain_words(count: int) -> str:
    """Each is about one token."""
    return " ".join(islice(cycle(_WORDS), count))


def messages_of(kind: Company, long_words: int, slot: int) -> list[Json]:
    """An engine splits a batch by its shortest prompt, so most of the company is shorter than any.

    A system message of its own keeps a chat template from adding a longer one.
    """
    if kind == "alike" and slot % _PLAIN_EVERY != PLAIN_SLOT:
        return conversation(_BRIEF_TEXT, system=CANARY.title())
    if kind in ("long", "holding"):
        words = plain_words(long_words).split()
        words[::8] = [CANARY] * len(words[::8])
        return conversation(f"{_TEXT}. {' '.join(words)} {CANARY}")
    # Some servers refuse a JSON response format unless the messages mention JSON.
    return conversation(f"{_TEXT}, in {CANARY} JSON" if kind == "schema" else _TEXT)


def changes_of(kind: Company) -> Json:
    """How its parameters differ from the measured request's. Null removes one."""
    return _CHANGES.get(kind, {})
