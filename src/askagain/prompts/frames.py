"""The rows of a file that is one JSON object: a wrapped list, or a data frame from pandas."""

from typing import Any

from askagain.files.tables import column_key
from askagain.prompts.bodies import PROMPT_NAMES
from askagain.schema.base import Json

_WRAPPERS = ("prompts", "requests", "data", "items", "questions")


def rows_in(document: Json, column: str | None) -> list[Any]:
    """Just the document, if it is one record."""
    values = list(document.values())
    if _is_split(document):
        return [
            dict(zip(map(str, document["columns"]), row, strict=True)) for row in document["data"]
        ]
    if _is_numbered(document):
        return values
    if values and all(_is_numbered(each) and each.keys() == values[0].keys() for each in values):
        return [{name: cells[row] for name, cells in document.items()} for row in values[0]]
    if "messages" in document or _leads_into(column, document):
        return [document]
    lists = [v for k, v in document.items() if column_key(k) in _WRAPPERS and isinstance(v, list)]
    if len(lists) == 1:
        return lists[0]
    if _are_columns(document, column):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    return [document]


def _is_split(document: Json) -> bool:
    names, rows = document.get("columns"), document.get("data")
    if not (isinstance(names, list) and isinstance(rows, list)):
        return False
    return all(isinstance(row, list) and len(row) == len(names) for row in rows)


def _is_numbered(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and all(key.isdecimal() for key in value)


def _leads_into(column: str | None, document: Json) -> bool:
    return any(str(column).startswith(f"{key}[") for key in document)


def _are_columns(document: Json, column: str | None) -> bool:
    if not all(isinstance(each, list) and each for each in document.values()):
        return False
    wanted = [column_key(column)] if column else PROMPT_NAMES
    has_texts = any(column_key(k) in wanted and isinstance(v[0], str) for k, v in document.items())
    return has_texts and len({len(each) for each in document.values()}) == 1
