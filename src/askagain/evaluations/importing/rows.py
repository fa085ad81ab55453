"""The rows that every reader of imported results produces, and the parsing of their cells.

A row is one response to one prompt. Its conditions are the settings, such as the model, under which
it was collected.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from askagain.errors import InputError
from askagain.schema.base import Json, canonical
from askagain.schema.response import Failure, Response

_GRADE_WORDS = {
    **dict.fromkeys(("c", "true", "y", "yes", "pass", "passed", "correct"), 1.0),
    **dict.fromkeys(("i", "n", "false", "no", "fail", "failed", "incorrect"), 0.0),
    "p": 0.5,
}

_WHOLE = r"0|[1-9]\d*|[1-9]\d{0,2}(?P<group>[,.'’ \xa0\u202f])\d{3}(?:(?P=group)\d{3})*"
_NUMBER = re.compile(
    rf"(?P<sign>[-+−]?)(?=[.,]?\d)(?P<whole>{_WHOLE}|)"
    r"(?:(?!(?P=group))(?P<mark>\.|,(?=\d))(?P<fraction>\d*))?"
    r"(?P<exponent>[eE][-+]?\d{1,2})?",
    re.ASCII,
)
_AMBIGUOUS_NUMBER = re.compile(r"[-+−]?[1-9]\d{0,2}(?P<mark>[.,])\d{3}", re.ASCII)


@dataclass
class Row:
    """One imported response, with its prompt and the conditions under which it was collected."""

    place: str
    """The file and the line or sample that the row came from, for use in messages."""
    prompt_id: str
    response: Response
    repeat: float | None = None
    prompt: str = ""
    family: str = ""
    outcome: str = ""
    conditions: Json = field(default_factory=dict)
    """Settings such as the model. Rows that differ in a condition are never pooled."""
    fields: Json = field(default_factory=dict)
    """The other values by which a user may group the rows."""

    def error(self, cause: str) -> InputError:
        """Build an error that names where this row came from."""
        return InputError(f"{self.place}: {cause}")


@dataclass
class RowSet:
    """The rows of one file."""

    name: str
    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    identity: str | None = None
    """The tool's own id for the evaluation, which shows a copy in another format."""
    digest: str | None = None
    """The SHA-256 digest of the file's bytes."""
    date: str | None = None
    """When the tool ran, which tells two runs apart where their files are the same."""


def label(value: Any) -> str:
    """Return a cell as trimmed text: "" for None, `7` for 7.0, and JSON for other values."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else value.strip() if isinstance(value, str) else canonical(value)


def text_of(value: Any) -> str:
    """Return a string unchanged, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def failed(message: Any) -> Response:
    """Build a failed response for a row that has no answer."""
    return Response(error=Failure(reason="missing", message=label(message)))


def repeat_of(place: str, value: Any) -> float | None:
    """Parse a repeat number, or return None if it is blank. Raise InputError if it is not whole."""
    if not (repeat := label(value)):
        return None
    if not (number := plain_number(repeat)).isdecimal():
        raise InputError(f"{place}: the repeat {repeat[:40]!r} is not a whole number. Fix it.")
    return float(number)


def grade_of(value: Any) -> float | None:
    """Parse a number, percentage or word as a grade from 0 to 1, or return None if it is not one.

    The letters C, I, P and N are Inspect's grades.
    """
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
    """Return the text of a prompt, or of its last turn that is not the assistant's.

    The prompt may be a text, a conversation, or a conversation as JSON.
    """
    if isinstance(value, str) and value.lstrip().startswith("[{"):
        try:
            value = json.loads(value)
        except ValueError:
            return str(value)
    if isinstance(value, list) and value:
        turns = [
            turn for turn in value if not isinstance(turn, dict) or turn.get("role") != "assistant"
        ]
        last = (turns or value)[-1]
        return last_turn(last.get("content", last.get("text")) if isinstance(last, dict) else last)
    return label(value)


def plain_number(text: str, thousands: str | None = None) -> str:
    """Normalise the spelling of a number, so that `3,0`, `3E+00` and `3.00` all become `3`.

    Other text stays as it is, and so does `007`. `1,000` stays too, and `1.000` becomes `1`, unless
    `thousands` says that their mark separates thousands.
    """
    if ambiguous := _AMBIGUOUS_NUMBER.fullmatch(text):
        if ambiguous["mark"] == thousands:
            text = text.replace(ambiguous["mark"], "")
        elif ambiguous["mark"] == ",":
            return text
    if not (number := _NUMBER.fullmatch(text)):
        return text
    sign = "-" if number["sign"] in ("-", "−") else ""
    whole = re.sub(r"\D", "", number["whole"])
    value = Decimal(f"{sign}0{whole}.{number['fraction'] or 0}{number['exponent'] or ''}")
    digits = f"{value:f}" if value else "0"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def possible_numbers(text: str) -> list[str]:
    """Return the two numbers that a text like `1,000` may mean, or an empty list for other text."""
    if "," not in text or not _AMBIGUOUS_NUMBER.fullmatch(text):
        return []
    return [plain_number(text.replace(",", mark)) for mark in (".", "")]


def thousands_mark(cells: Iterable[str]) -> str | None:
    """Infer the thousands separator from the cells that can only be decimals.

    If they all have the same decimal mark, return the other mark. Otherwise return None.
    """
    numbers = (_NUMBER.fullmatch(cell) for cell in cells if not _AMBIGUOUS_NUMBER.fullmatch(cell))
    marks = {number["mark"] for number in numbers if number and number["fraction"]}
    if marks == {","}:
        return "."
    return "," if marks == {"."} else None
