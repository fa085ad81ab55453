"""Parsing text into JSON values, each with its line number."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from askagain import limits
from askagain.files.text import Source

_SPACE = re.compile(r"[\s\ufeff]*")
_JSON_START = re.compile(r'\s*(\{|\[\s*[\[\]{"])')
_OBJECT_LINE = re.compile(r'^\s*\{\s*"[^"\n]*"\s*:.*\},?\s*$', re.MULTILINE)
_STRING_LINES = re.compile(r'(?:\s*+"(?:[^"\\\n]|\\.)*+"[ \t\r]*+(?:\n|\Z))++\s*')
_TOO_DEEP = f"the JSON is nested deeper than the limit of {limits.JSON_DEPTH}. Flatten it."


def looks_like_json(source: Source) -> bool:
    """Tell whether a file should be read as JSON, judging by its suffix and its text."""
    head = source.text[:65536]
    if source.suffix in (".json", ".jsonl", ".ndjson"):
        return True
    if 2 * len(_OBJECT_LINE.findall(head)) > len(head.strip().split("\n")):
        return True
    if source.suffix == ".txt":
        return bool(re.match(r'\s*(\[\s*)?\{\s*"|\s*\[\s*"', head))
    if source.suffix in (".csv", ".tsv"):
        return bool(_JSON_START.match(head))
    return bool(_JSON_START.match(head) or _STRING_LINES.fullmatch(source.text))


def json_records(source: Source) -> Iterator[tuple[int, Any]]:
    """Yield the line and value of each record in a JSON document, JSON Lines or one array."""
    text = source.text
    position, line, counted = _skip_space(text, 0), 1, 0
    in_array = text.startswith("[", position) and _is_one_value(text, position)
    if in_array:
        position = _skip_space(text, position + 1)
    while position < len(text) and not (in_array and text[position] == "]"):
        line, counted = line + text.count("\n", counted, position), position
        try:
            value, position = _DECODER.raw_decode(text, position)
            check_value(value)
        except json.JSONDecodeError as error:
            where = max(line, error.lineno if text[error.pos :].strip() else line)
            began = f" in the record that starts on line {line}" if where != line else ""
            raise source.error(
                where,
                f"not valid JSON{began} ({error.msg}). Fix or remove it.",
            ) from None
        except RecursionError:
            raise source.error(line, _TOO_DEEP) from None
        except ValueError as error:
            raise source.error(line, str(error)) from None
        yield line, value
        position = _skip_space(text, position)
        if text.startswith(",", position):
            position = _skip_space(text, position + 1)


def parse_json(text: str) -> Any:
    """Parse one JSON value. Raise ValueError if it could not be stored and sent again."""
    try:
        value = _DECODER.decode(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    check_value(value)
    return value


def check_value(value: Any, depth: int = 0) -> None:
    """Raise ValueError unless the value survives a trip through a UTF-8 JSON file."""
    if depth > limits.JSON_DEPTH:
        raise ValueError(_TOO_DEEP)
    if isinstance(value, str):
        if not value.isascii() and re.search("[\ud800-\udfff]", value):
            raise ValueError("a string holds half of a surrogate pair. Remove or complete it.")
    elif isinstance(value, dict | list | tuple):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            check_value(item, depth + 1)
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError("NaN and infinity are not JSON. Use a finite number or null.")
    elif not isinstance(value, int | float | None):
        raise ValueError(f"a {type(value).__name__} is not JSON. Use plain values.")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build an object, raising ValueError if a key is given twice with different values."""
    merged: dict[str, Any] = {}
    for key, value in pairs:
        if merged.setdefault(key, value) is not value and merged[key] != value:
            raise ValueError(f"the key {key!r} is given twice, with two values. Keep one.")
    return merged


def _is_one_value(text: str, position: int) -> bool:
    """Tell whether the text from `position` to its end is exactly one JSON value."""
    try:
        return _skip_space(text, json.JSONDecoder().raw_decode(text, position)[1]) == len(text)
    except (ValueError, RecursionError):
        return False


def _skip_space(text: str, position: int) -> int:
    """Return the position after any whitespace and byte order marks."""
    match = _SPACE.match(text, position)
    return match.end() if match else position


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys)
