"""Choosing the reader for a file of results, or for rows that are already in Python.

Each tool's reader is a module with `recognises` and `read`. Anything that no tool's reader
recognises is read as a table. The result is a `RowSet` for each file.
"""

import hashlib
import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from askagain import limits
from askagain.errors import InputError
from askagain.evaluations.importing import (
    batch_output,
    inspect_logs,
    lm_eval,
    promptfoo,
    rashomon,
    tables,
)
from askagain.evaluations.importing.rows import RowSet
from askagain.files.recordings import recording_kind
from askagain.files.records import json_records, looks_like_json
from askagain.files.text import Source, read_bytes, refuse_binary, source_of
from askagain.schema.base import Json
from askagain.schema.formatting import listed

_INSPECT_LOG = "an Inspect AI log"
_READERS = {
    _INSPECT_LOG: inspect_logs,
    "promptfoo's output": promptfoo,
    "lm-evaluation-harness samples": lm_eval,
    "a batch's output": batch_output,
    "a rashomon-llm run": rashomon,
}
_RESULTS_NAME = re.compile(r".*\.(eval|json|jsonl|ndjson|csv|tsv)(\.gz)?", re.IGNORECASE)
_OWN_FILE = re.compile(rb'\s*\{\s*"format":\s*"askagain-')


def read_paths(
    paths: Sequence[str | Path], columns: tables.Columns, encoding: str | None
) -> list[RowSet]:
    """Read the given files, and the files in the given folders, into one row set each.

    A file that only lies beside the results gives a set with no rows. Raise InputError if there are
    no rows at all.
    """
    row_sets = []
    for path in map(str, paths):
        files = _files_in(Path(path)) if path != "-" and Path(path).is_dir() else [path]
        for file in files:
            is_wanted = file == path or _RESULTS_NAME.fullmatch(file)
            row_sets.append(_read_file(file, columns, encoding) if is_wanted else RowSet(file, []))
    if not any(row_set.rows for row_set in row_sets):
        raise InputError(
            f"There are no responses in {listed(list(map(str, paths)), 2)}. Give an evaluation's"
            " logs, lm-evaluation-harness's samples_*.jsonl, or a table with"
            " prompt_id and response columns. A run file needs no import."
        )
    return row_sets


def importable_kind(path: Path) -> str | None:
    """Name the kind of importable file at a path where one of askagain's own was expected.

    Return None if it may be a damaged file of askagain's. A kind that cannot be imported as it is
    gets refused here, with its own remedy.
    """
    if not path.is_file():
        return "a folder" if path.is_dir() else None
    data = b""
    with suppress(InputError):
        data = read_bytes(path, limits.INPUT_FILE_BYTES)
    if inspect_logs.is_zipped(data):
        return _INSPECT_LOG
    refuse_binary(str(path), data)
    if _OWN_FILE.match(data):
        return None
    if lm_eval.is_summary(str(path)):
        raise InputError(
            f"{path} holds lm-evaluation-harness's totals. Import its samples_*.jsonl first."
        )
    try:
        source = source_of(path, data, None)
    except InputError:
        return None
    _refuse_recording(source)
    if not looks_like_json(source):
        return "a table" if tables.is_table(source) else None
    with suppress(InputError):
        records = [record for _, record in _single_document(source) or json_records(source)]
        if records and isinstance(records[0], dict):
            # A journal is JSON Lines too, and names its format.
            is_table = len(records) > 1 and "format" not in records[0]
            return _tool_of(records[0]) or ("a table" if is_table else None)
    return None


def read_rows(given: Any, columns: tables.Columns) -> RowSet:
    """Read rows from an iterable of mappings, or from a pandas or Polars dataframe."""
    if hasattr(given, "to_dicts"):
        given = given.to_dicts()
    elif hasattr(given, "to_dict"):
        given = given.astype(object).where(given.notna(), None).to_dict("records")
    records = ((f"Row {number}", _plain_row(row)) for number, row in enumerate(given, 1))
    return tables.from_records("rows", records, columns)


def _files_in(folder: Path) -> list[str]:
    """List the files under a folder in order, without hidden files and hidden folders."""
    found = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    return [str(folder / path) for path in found if not any(part[0] == "." for part in path.parts)]


def _read_file(path: str, columns: tables.Columns, encoding: str | None) -> RowSet:
    """Read one file with the reader that fits it.

    With `columns`, any JSON is read as plain rows.
    """
    data = read_bytes(path, limits.INPUT_FILE_BYTES)
    if _OWN_FILE.match(data) or lm_eval.is_summary(path) or inspect_logs.is_index(path, data):
        return RowSet(path, [])
    if inspect_logs.is_zipped(data):
        with _reading_as(path, _INSPECT_LOG):
            row_set = inspect_logs.read_zipped(path, data)
    else:
        source = source_of(path, data, encoding).unfenced()
        _refuse_recording(source)
        if looks_like_json(source):
            row_set = _from_json(source, columns)
        else:
            row_set = tables.from_records(
                source.name, tables.table_records(source, columns), columns
            )
        row_set.notes += source.notes
    row_set.digest = hashlib.sha256(data).hexdigest()
    return row_set


def _refuse_recording(source: Source) -> None:
    """Raise InputError if the file is a recording of HTTP traffic, such as a HAR file."""
    if kind := recording_kind(source):
        raise InputError(
            f"{source.name} is {kind}, a recording of HTTP traffic and no results. Save its replies"
            " as a table with prompt_id and response columns, and import that."
        )


def _tool_of(first: Json) -> str | None:
    """Name the tool's format that a file's first record shows, or return None for a plain table."""
    kinds = (kind for kind, reader in _READERS.items() if reader.recognises(first))
    return None if "prompt_id" in first else next(kinds, None)


def _from_json(source: Source, columns: tables.Columns) -> RowSet:
    """Read a JSON file with its tool's reader, or else as a table of records."""
    numbered = _single_document(source) or list(json_records(source))
    records = [record for _, record in numbered]
    if records and isinstance(records[0], dict) and not columns and (kind := _tool_of(records[0])):
        with _reading_as(source.name, kind):
            row_set: RowSet = _READERS[kind].read(source.name, records)
        return row_set
    located = ((f"{source.name}, line {line}", record) for line, record in numbered)
    return tables.from_records(source.name, located, columns)


def _single_document(source: Source) -> list[tuple[int, Json]]:
    """Parse a tool's log as one object on line 1, or return an empty list if it is not one.

    A log may hold NaN, which the stricter parser for anything that is sent would refuse.
    """
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(source.text), dict):
            return [(1, document)]
    return []


@contextmanager
def _reading_as(name: str, kind: str) -> Iterator[None]:
    """Turn a reader's failure on an unexpected shape into an InputError that names the format."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        lack = f": it lacks {error}" if isinstance(error, KeyError) else ""
        raise InputError(
            f"{name} looks like {kind}, but not as askagain knows it{lack}. Give an unedited copy,"
            " or a table with prompt_id and response columns."
        ) from None


def _plain_row(row: Any) -> Any:
    """Convert a row's cells to plain JSON values, with None for NaN."""

    def value(cell: Any) -> Any:
        cell = cell.tolist() if hasattr(cell, "tolist") else cell
        is_nan = isinstance(cell, float) and math.isnan(cell)
        return None if is_nan else to_jsonable_python(cell, fallback=str)

    return {key: value(cell) for key, cell in row.items()} if hasattr(row, "items") else row
