"""JSON values in a form that ignores key order, spacing and the spelling of numbers."""

import json
import re
from decimal import Decimal
from typing import Any

_FENCE = re.compile(r"```(?:json)?[ \t]*\r?\n?(.*?)```", re.DOTALL | re.IGNORECASE)
_DECODER = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal, parse_constant=Decimal)


def parse(text: str) -> Any:
    """Raises ValueError unless the whole text is JSON."""
    try:
        return _DECODER.decode(text.strip())
    except (RecursionError, ArithmeticError):
        raise ValueError("beyond what can be parsed") from None


def find_json(text: str) -> Any:
    """The whole text, else its last fenced block, else the value that its first bracket opens."""
    for candidate in [text, *reversed(_FENCE.findall(text))]:
        try:
            return parse(candidate)
        except ValueError:
            continue
    start = re.search(r'\{|\[\s*(?:[\[{"\d-]|true|false|null)', text)
    if start is None:
        raise ValueError("no JSON")
    try:
        return _DECODER.raw_decode(text, start.start())[0]
    except (RecursionError, ArithmeticError):
        raise ValueError("beyond what can be parsed") from None


def normal_form(value: Any) -> str:
    if hasattr(value, "tolist"):  # A grader's NumPy value.
        value = value.tolist()
    if isinstance(value, dict):
        members = sorted(f"{normal_form(key)}:{normal_form(item)}" for key, item in value.items())
        return "{" + ",".join(members) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(normal_form, value)) + "]"
    if isinstance(value, set | frozenset):
        return "[" + ",".join(sorted(map(normal_form, value))) + "]"
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return _number(Decimal(str(value)))
    return json.dumps(value, ensure_ascii=False).encode("utf-8", "backslashreplace").decode()


def _number(number: Decimal) -> str:
    if not number:
        return "0"
    if not number.is_finite() or abs(number.adjusted()) > 400:
        return str(number)
    digits = f"{number:f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits
