"""Reading results from rows with named columns: CSV, JSON Lines, or Python mappings.

A table needs a prompt id and either a response or a grade. A record's place is the file and line
that it came from, for use in messages.
"""

import json
from collections.abc import Container, Iterable, Iterator
from typing import Any

from askagain.errors import InputError
from askagain.evaluations.importing import COLUMNS
from askagain.evaluations.importing.api_replies import is_printed_envelope, unwrapped
from askagain.evaluations.importing.rows import (
    Row,
    RowSet,
    failed,
    grade_of,
    label,
    plain_number,
    repeat_of,
    text_of,
    thousands_mark,
)
from askagain.files.tables import column_key, find_table, plain_label
from askagain.files.text import Source
from askagain.option_names import cli_or_python, flag_of
from askagain.schema.base import Json
from askagain.schema.json_paths import follow, steps_of
from askagain.schema.response import Response

_REQUIRED = ("prompt_id", "response")
_CONDITIONS = {
    "model": ("model", "modelname", "modelid"),
    "temperature": ("temperature", "temp"),
    "arm": ("arm",),
    "provider": ("provider", "providername", "providerid"),
    "task": ("task", "taskname"),
} | {
    name: (column_key(name),)
    for name in "solver top_p top_k min_p max_tokens reasoning_effort frequency_penalty"
    " presence_penalty repetition_penalty".split()
}
# What R, pandas and spreadsheets write for nothing.
_BLANK = ("", "NA", "NaN", "nan", "<NA>", "#N/A")
_GRADED = "the grade of"
_NO_ERROR = ("false", "0", "none", "null", "n/a")

Columns = dict[str, str]
"""The file's name for each of askagain's columns, where the two differ."""


def from_records(name: str, records: Iterable[tuple[str, Any]], columns: Columns) -> RowSet:
    """Build a row set from pairs of a place and a record, with notes on doubtful columns."""
    rows = [_row(place, record, columns) for place, record in records]
    _respell_outcomes(rows)
    notes = []
    given = (row for row in rows if _cell_text(row.fields.get("grade")))
    if "grade" not in columns and any(row.response.grade is None for row in given):
        notes.append(f"In {name}, grade is not always true, false or from 0 to 1, so it is unused.")
        for row in rows:
            row.response.grade = None
    if rows and rows[0].response.content.startswith(f"({_GRADED} "):
        notes.append(
            f"{name} has no response column, so only grades are compared. If it has the answers,"
            f" name theirs with {column_option('response')}."
        )
    if count := sum(row.response.content == "NA" for row in rows):
        notes.append(
            f"In {name}, NA is taken as an answer ({count:,}×). If it stands for none, give those"
            " rows an error."
        )
    return RowSet(name, rows, notes)


def is_table(source: Source) -> bool:
    """Tell whether a file has a response or grade column, or the suffix of a CSV or TSV file."""
    has_names = find_table(
        source, lambda names: not {"response", "grade"}.isdisjoint(map(column_key, names))
    )
    return bool(has_names) or source.suffix in (".csv", ".tsv")


def table_records(source: Source, columns: Columns) -> Iterator[tuple[str, Json]]:
    """Yield the place and the record of each row. Raise InputError if a column is missing."""
    names = {column: columns.get(column, column) for column in COLUMNS}
    names["response"] = _path_of(names["response"])[0]
    needed, either_of = column_key(names["prompt_id"]), {names["response"], names["grade"]}

    def is_header(header: list[str]) -> bool:
        keys = set(map(column_key, header))
        return needed in keys and not keys.isdisjoint(map(column_key, either_of))

    table = (
        find_table(source, is_header)
        or find_table(source, lambda header: len(header) > 1)
        or find_table(source, bool)
    )
    if table is None:
        raise InputError(f"{source.name} is empty. It needs prompt_id and response columns.")
    found = {
        column: index for column, name in names.items() if (index := table.index(name)) is not None
    }
    if "response" in columns and (whole := table.index(columns["response"])) is not None:
        found["response"] = whole
    required = _required(found, columns)
    for column in (*required, *columns):
        if column not in found:
            raise source.error(
                table.header_line, _missing_column_message(column, names[column], table.header)
            )
    for line, cells in table.rows():
        for column in required:
            table.cell(line, cells, found[column])
        padded = cells + [""] * len(table.header)
        yield f"{source.name}, line {line}", dict(zip(table.header, padded, strict=False))


def column_option(column: str) -> str:
    """Return the flag or the Python argument that names a column, for use in a message."""
    return cli_or_python(flag_of(f"{column}_column"), f"columns[{column!r}]")


def _row(place: str, record: Any, columns: Columns) -> Row:
    """Build a row from one record. Raise InputError if a needed value is missing or invalid."""
    if not isinstance(record, dict):
        raise InputError(f"{place}: expected an object with prompt_id and response.")
    fields = {column_key(str(key)): value for key, value in record.items()}
    keys = {column: column_key(columns.get(column, column)) for column in COLUMNS}
    given = {column: fields[key] for column, key in keys.items() if key in fields}
    if "response" in columns and "response" not in given:
        given |= _response_at(fields, columns["response"])
    is_of_grades = "response" not in _required(given, columns)
    if is_of_grades:
        given["response"] = _grade_as_response(given)
    for column in (*_REQUIRED, *columns):
        if column not in given and not (column == "response" and given.get("error")):
            name = columns.get(column, column)
            raise InputError(
                f"{place}: {_missing_column_message(column, name, list(map(str, record)))}"
            )
    row = Row(
        place,
        prompt_id=plain_label(label(given["prompt_id"])),
        response=_response(place, given),
        prompt=label(given.get("prompt")),
        family=label(given.get("family")),
        outcome=_cell_text(given.get("outcome")),
        fields=fields,
    )
    if not row.prompt_id:
        raise row.error(f"the {columns.get('prompt_id', 'prompt_id')} is empty. Fill it in.")
    row.repeat = repeat_of(place, given.get("repeat"))
    if grade := _cell_text(given.get("grade")):
        row.response.grade = grade_of(grade)
        if row.response.grade is None and (is_of_grades or "grade" in columns):
            raise row.error(
                f"the grade {grade[:40]!r} is not true, false or from 0 to 1. Fix it, or remove"
                " the row if it is a total."
            )
    for condition, spellings in _CONDITIONS.items():
        own = (fields[key] for key in spellings if key in fields and key not in keys.values())
        row.conditions[condition] = _cell_text(next(own, None))
    row.conditions["model"] = row.conditions["model"] or row.response.model
    return row


def _required(present: Container[str], columns: Columns) -> tuple[str, ...]:
    """Return the columns that a table must have. A table of grades needs no responses."""
    is_of_grades = "grade" in present and "response" not in present and "response" not in columns
    return ("prompt_id", "grade") if is_of_grades else _REQUIRED


def _grade_as_response(given: Json) -> str | None:
    """Return a text that stands for the response, so that two differ where their grades do."""
    grade = grade_of(_cell_text(given["grade"]))
    return None if grade is None else f"({_GRADED} {label(given.get('prompt_id'))}: {grade:g})"


def _path_of(name: str) -> list[str]:
    """Split a column name into the steps of a JSON path, or return it as the only step."""
    return steps_of(name) or [name]


def _response_at(fields: Json, path: str) -> Json:
    """Return the response at a path into a cell, which may hold its JSON as text.

    If the path leads nowhere in the cell, the result has an error and no answer. If the column is
    missing, the result is empty.
    """
    first, *steps = _path_of(path)
    if (key := column_key(first)) not in fields:
        return {}
    try:
        value = json.loads(fields[key]) if isinstance(fields[key], str) else fields[key]
        return {"response": follow(value, steps)}
    except (LookupError, ValueError, RecursionError):
        return {"response": None, "error": f"nothing at {path}"}


def _response(place: str, given: Json) -> Response:
    """Build the response from a row's cells, unwrapping a whole API reply saved as JSON."""
    text, error = given.get("response"), _cell_text(given.get("error") or None)
    if text is None or (error and plain_number(error).lower() not in _NO_ERROR):
        return failed(error)
    if is_printed_envelope(text):
        raise InputError(
            f"{place}: the response is a whole API reply as Python prints it, whose ids differ"
            " every time. Save its text, or the reply as JSON."
        )
    return unwrapped(text) or Response(content=text_of(text))


def _respell_outcomes(rows: list[Row]) -> None:
    """Normalise numeric outcomes in place, using the thousands separator that the table shows."""
    cells = (cell for row in rows for cell in (row.outcome, label(row.fields.get("grade"))))
    mark = thousands_mark(cells)
    for row in rows:
        row.outcome = plain_number(row.outcome, mark)


def _cell_text(cell: Any) -> str:
    """Return a cell as text, or "" if it is a marker for a missing value, such as NA."""
    text = label(cell)
    return "" if text in _BLANK else text


def _missing_column_message(column: str, name: str, present: list[str]) -> str:
    """Say that a column is missing, which columns exist, and how to name the right one."""
    return (
        f"there is no {name} among {', '.join(header[:40] for header in present[:12])}. "
        f"Name the right one with {column_option(column)}."
    )
