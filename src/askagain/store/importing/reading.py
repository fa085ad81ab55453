"""Choosing the reader for a file, or for rows that are already in Python."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from askagain import limits
from askagain.errors import InputError
from askagain.files.records import json_records, looks_like_json
from askagain.files.text import Source, read_bytes, source_of
from askagain.schema.base import Json
from askagain.store.importing import (
    batch_output,
    inspect_logs,
    lm_eval,
    promptfoo,
    rashomon,
    tables,
)
from askagain.store.importing.rows import Batch

_READERS = {
    "an Inspect AI log": inspect_logs,
    "promptfoo's output": promptfoo,
    "lm-evaluation-harness samples": lm_eval,
    "a batch's output": batch_output,
    "a rashomon-llm run": rashomon,
}


def read_file(path: str | Path, columns: tables.Columns, encoding: str | None) -> Batch:
    """With `columns`, any JSON is read as plain rows."""
    data = read_bytes(path, limits.INPUT_FILE_BYTES)
    if data.startswith(b"PK\x03\x04"):
        with _as(str(path), "an Inspect AI log"):
            if batch := inspect_logs.read_zipped(str(path), data):
                return batch
    source = source_of(path, data, encoding)
    if looks_like_json(source):
        batch = _from_json(source, columns)
    else:
        batch = tables.from_records(source.name, tables.table_records(source, columns), columns)
    batch.notes += source.notes
    return batch


def read_rows(given: Any, columns: tables.Columns) -> Batch:
    """Mappings, or a dataframe of pandas or Polars."""
    if hasattr(given, "to_dicts"):
        given = given.to_dicts()
    elif hasattr(given, "to_dict"):
        given = given.astype(object).where(given.notna(), None).to_dict("records")
    records = ((f"Row {number}", _plain(row)) for number, row in enumerate(given, 1))
    return tables.from_records("rows", records, columns)


def _from_json(source: Source, columns: tables.Columns) -> Batch:
    numbered = _document(source) or list(json_records(source))
    records = [record for _, record in numbered]
    if records and isinstance(records[0], dict) and not (columns or "prompt_id" in records[0]):
        for kind, reader in _READERS.items():
            if reader.recognises(records[0]):
                with _as(source.name, kind):
                    batch: Batch = reader.read(source.name, records)
                return batch
    placed = ((f"{source.name}, line {line}", record) for line, record in numbered)
    return tables.from_records(source.name, placed, columns)


def _document(source: Source) -> list[tuple[int, Json]]:
    """A tool's log as one object. It may hold NaN, which is refused in anything that is sent."""
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(source.text), dict):
            return [(1, document)]
    return []


@contextmanager
def _as(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        lack = f": it lacks {error}" if isinstance(error, KeyError) else ""
        raise InputError(
            f"{name} looks like {kind}, but not as askagain knows it{lack}. Give an unedited copy,"
            " or a table with prompt_id and response columns."
        ) from None


def _plain(row: Any) -> Any:
    def value(cell: Any) -> Any:
        cell = cell.tolist() if hasattr(cell, "tolist") else cell
        is_nan = isinstance(cell, float) and math.isnan(cell)
        return None if is_nan else to_jsonable_python(cell, fallback=str)

    return {key: value(cell) for key, cell in row.items()} if hasattr(row, "items") else row
