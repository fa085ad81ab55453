"""One spelling for a number, however a spreadsheet or a language wrote it."""

import re
from collections.abc import Iterable
from decimal import Decimal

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
