"""What every reader gives the builder."""

import json
from dataclasses import dataclass, field
from typing import Any

from askagain.errors import InputError
from askagain.evaluations.importing.numbers import plain_number
from askagain.schema.base import Json, canonical
from askagain.schema.response import Failure, Response

_GRADE_WORDS = {
    **dict.fromkeys(("c", "true", "y", "yes", "pass", "passed", "correct"), 1.0),
    **dict.fromkeys(("i", "n", "false", "no", "fail", "failed", "incorrect"), 0.0),
    "p": 0.5,
}


@dataclass
class Row:
    place: str
    """The file and the line or sample, for a message."""
    prompt_id: str
    response: Response
    repeat: float | None = None
    prompt: str = ""
    family: str = ""
    outcome: str = ""
    conditions: Json = field(default_factory=dict)
    """Rows that differ in one are never pooled."""
    fields: Json = field(default_factory=dict)
    """What else a user may group by."""

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.place}: {cause}")


@dataclass
class Batch:
    """The rows of one file."""

    name: str
    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    identity: str | None = None
    """The tool's own id for the evaluation, which shows a copy in another format."""
    digest: str | None = None
    """Of the file's bytes."""
    date: str | None = None
    """When the tool ran, which tells two runs apart where their files are the same."""


def label(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else value.strip() if isinstance(value, str) else canonical(value)


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def failed(message: Any) -> Response:
    return Response(error=Failure(reason="missing", message=label(message)))


def repeat_of(place: str, value: Any) -> float | None:
    if not (repeat := label(value)):
        return None
    if not (number := plain_number(repeat)).isdecimal():
        raise InputError(f"{place}: the repeat {repeat[:40]!r} is not a whole number. Mend it.")
    return float(number)


def grade_of(value: Any) -> float | None:
    """None for what is no grade from 0 to 1. The letters are Inspect's."""
    word = label(value).lower()
    # No grade is in the thousands, so a comma is a decimal one.
    digits = plain_number(word.removesuffix("%").strip().replace(",", "."))
    scale = 100 if word.endswith("%") else 1
    try:
        number = _GRADE_WORDS[word] if word in _GRADE_WORDS else float(digits) / scale
    except ValueError:
        return None
    return number if 0 <= number <= 1 else None


def last_turn(value: Any) -> str:
    """Of a prompt that may be a conversation, or a conversation as JSON."""
    if isinstance(value, str) and value.lstrip().startswith("[{"):
        try:
            value = json.loads(value)
        except ValueError:
            return str(value)
    if isinstance(value, list) and value:
        turns = [t for t in value if not isinstance(t, dict) or t.get("role") != "assistant"]
        last = (turns or value)[-1]
        return last_turn(last.get("content", last.get("text")) if isinstance(last, dict) else last)
    return label(value)
