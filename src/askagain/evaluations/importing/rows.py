"""What every reader gives the builder."""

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
class RowSet:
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


_WHOLE = r"0|[1-9]\d*|[1-9]\d{0,2}(?P<group>[,.'’ \xa0\u202f])\d{3}(?:(?P=group)\d{3})*"
_NUMBER = re.compile(
    rf"(?P<sign>[-+−]?)(?=[.,]?\d)(?P<whole>{_WHOLE}|)"
    r"(?:(?!(?P=group))(?P<mark>\.|,(?=\d))(?P<fraction>\d*))?"
    r"(?P<exponent>[eE][-+]?\d{1,2})?",
    re.ASCII,
)
_EITHER_WAY = re.compile(r"[-+−]?[1-9]\d{0,2}(?P<mark>[.,])\d{3}", re.ASCII)


def plain_number(text: str, thousands: str | None = None) -> str:
    """`3,0`, `3E+00` and `3.00` are `3`. Other text stays as it is, and so does `007`.

    `1,000` stays too, and `1.000` is `1`, unless that is known to be the mark of `thousands`.
    """
    if either_way := _EITHER_WAY.fullmatch(text):
        if either_way["mark"] == thousands:
            text = text.replace(either_way["mark"], "")
        elif either_way["mark"] == ",":
            return text
    if not (number := _NUMBER.fullmatch(text)):
        return text
    sign = "-" if number["sign"] in ("-", "−") else ""
    whole = re.sub(r"\D", "", number["whole"])
    value = Decimal(f"{sign}0{whole}.{number['fraction'] or 0}{number['exponent'] or ''}")
    digits = f"{value:f}" if value else "0"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def readings(text: str) -> list[str]:
    """The two numbers that a text like `1,000` may be. Empty for any other."""
    if "," not in text or not _EITHER_WAY.fullmatch(text):
        return []
    return [plain_number(text.replace(",", mark)) for mark in (".", "")]


def thousands_mark(cells: Iterable[str]) -> str | None:
    """The other mark, where all the cells that can only be decimals have the same one."""
    numbers = (_NUMBER.fullmatch(cell) for cell in cells if not _EITHER_WAY.fullmatch(cell))
    marks = {number["mark"] for number in numbers if number and number["fraction"]}
    if marks == {","}:
        return "."
    return "," if marks == {"."} else None
