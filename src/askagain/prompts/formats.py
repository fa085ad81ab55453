"""Detecting a prompt file's format, and reading it as JSON, curl commands, a table or lines.

Each row becomes a `Draft`, which is a prompt as it was read, or `Skipped` if it holds no prompt.
"""

import itertools
import re
from collections.abc import Iterator
from typing import Any, get_args

from askagain.errors import InputError
from askagain.files.records import json_records, looks_like_json
from askagain.files.tables import Table, column_key, find_table, looks_like_header
from askagain.files.text import Source, with_plain_breaks
from askagain.option_names import cli_or_python, format_at, option
from askagain.options import PromptOptions, declared_in
from askagain.prompts import from_runs
from askagain.prompts.bodies import (
    PROMPT_NAMES,
    Draft,
    Skipped,
    draft_of,
    draft_or_skipped,
    text_draft,
    value_draft,
)
from askagain.prompts.curl import read_curl
from askagain.prompts.unreadable_files import (
    refuse_by_content,
    refuse_by_name,
    refuse_keys,
    refuse_recording,
)
from askagain.schema.base import Json

# The keys under which a JSON document may hold its list of records.
_WRAPPER_KEYS = ("prompts", "requests", "data", "items", "questions")

FORMATS = get_args(declared_in(PromptOptions)["file_format"].kind)

_SURE_NAMES = ("prompt", "prompts", "userprompt")
_LIKELY_NAMES = (*PROMPT_NAMES, "questions")
_JSON_OPENING = re.compile(r'\s*(\{|\[\s*[\[{"]|")')

Rows = Iterator[Draft | Skipped]


def rows_in(document: Json, column: str | None) -> list[Any]:
    """Return the records in a JSON object, or just the object if it is one record.

    The records may be a list under a key such as `prompts`, or a table in one of the layouts that
    pandas writes.
    """
    values = list(document.values())
    if _is_split(document):
        return [
            dict(zip(map(str, document["columns"]), row, strict=True)) for row in document["data"]
        ]
    if _is_numbered(document):
        return values
    if values and all(_is_numbered(value) and value.keys() == values[0].keys() for value in values):
        return [{name: cells[row] for name, cells in document.items()} for row in values[0]]
    if "messages" in document or _leads_into(column, document):
        return [document]
    lists = [
        value
        for key, value in document.items()
        if column_key(key) in _WRAPPER_KEYS and isinstance(value, list)
    ]
    if len(lists) == 1:
        return lists[0]
    if _are_columns(document, column):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    return [document]


def _is_split(document: Json) -> bool:
    """Tell whether a document has pandas's split layout: `columns`, and rows under `data`."""
    names, rows = document.get("columns"), document.get("data")
    if not (isinstance(names, list) and isinstance(rows, list)):
        return False
    return all(isinstance(row, list) and len(row) == len(names) for row in rows)


def _is_numbered(value: Any) -> bool:
    """Tell whether a value is an object whose keys are all row numbers."""
    return isinstance(value, dict) and bool(value) and all(key.isdecimal() for key in value)


def _leads_into(column: str | None, document: Json) -> bool:
    """Tell whether `column` is a path that indexes a key of the document, as `data[0]` does."""
    return any(str(column).startswith(f"{key}[") for key in document)


def _are_columns(document: Json, column: str | None) -> bool:
    """Tell whether a document is lists of equal length, one of which holds the prompts."""
    if not all(isinstance(cells, list) and cells for cells in document.values()):
        return False
    wanted = [column_key(column)] if column else PROMPT_NAMES
    has_texts = any(
        column_key(key) in wanted and isinstance(cells[0], str) for key, cells in document.items()
    )
    return has_texts and len({len(cells) for cells in document.values()}) == 1


def read_drafts(source: Source, column: str | None, file_format: str | None) -> Rows:
    """Read a file's rows in the given format, or in the one that its name and content show."""
    if file_format not in (None, *FORMATS):
        name = cli_or_python("--format", "`file_format`")
        raise InputError(f"{name} is {file_format!r}. Choose from {', '.join(FORMATS)}.")
    if file_format == "text":
        return _from_lines(source)
    is_table = file_format == "csv" or (not file_format and source.suffix in (".csv", ".tsv"))
    source = source.unfenced()
    if not column or not _JSON_OPENING.match(source.text):
        refuse_recording(source)
    is_json = looks_like_json(source)
    may_be_curl = not (file_format or is_table or (is_json and _JSON_OPENING.match(source.text)))
    is_certain = file_format == "curl"
    if (is_certain or may_be_curl) and (requests := read_curl(source, is_certain=is_certain)):
        return iter(requests)
    if not file_format:
        refuse_by_name(source)
    if file_format == "json" or (not file_format and is_json):
        return _from_json(source, column)
    if not is_table:
        refuse_by_content(source)
    if table := _table(source, column, is_table=is_table or bool(column)):
        return _from_table(table, column)
    refuse_keys(source)
    return _from_lines(source)


def _from_json(source: Source, column: str | None) -> Rows:
    """Yield the rows of a JSON file, which may also be a run file or a single conversation."""
    records = list(json_records(source))
    if len(records) == 1 and from_runs.is_run_file(records[0][1]):
        try:
            yield from from_runs.run_drafts(records[0][1])
        except ValueError as error:
            raise InputError(f"{source.name}: {error}") from None
        return
    if len(records) > 1 and all(_is_turn(record) for _, record in records):
        records = [(records[0][0], {"messages": [record for _, record in records]})]
    elif len(records) == 1 and isinstance(only := records[0][1], dict):
        records = [(records[0][0], record) for record in rows_in(only, column)]
    for line, record in records:
        yield draft_or_skipped(source, line, draft_of, record, column)


def _is_turn(record: object) -> bool:
    """Tell whether a record is a chat message, with a role and content."""
    return isinstance(record, dict) and {"role", "content"} <= set(map(column_key, record))


def _from_lines(source: Source) -> Rows:
    """Yield each line that is not blank as a prompt."""
    for number, line in enumerate(re.split(r"\r\n|\r|\n", source.text), 1):
        if text := line.strip().strip("\ufeff\x1a"):
            yield draft_or_skipped(source, number, text_draft, text)


def _table(source: Source, column: str | None, *, is_table: bool) -> Table | None:
    """Return the table in a file, or None for plain text, whose sentences may hold commas too.

    `is_table` means that the file's suffix or the user's options already mark it as a table.
    """
    wanted = {column_key(column)} if column else {*_SURE_NAMES, *_LIKELY_NAMES}

    def is_header(names: list[str]) -> bool:
        has_name = not wanted.isdisjoint(map(column_key, names))
        return has_name and (is_table or looks_like_header(names))

    table = find_table(source, is_header)
    if table and (is_table or _is_regular(table)):
        return table
    table = find_table(source, lambda names: len(names) > 1)
    if is_table:
        return table or find_table(source, bool)
    is_terse = table and all(re.fullmatch(r"[\w .-]*", name) for name in table.header)
    if table and is_terse and looks_like_header(table.header) and _is_regular(table):
        # Prose puts a space after a comma, and a table does not.
        return None if table.is_padded or table.start > len(source.text.rstrip()) else table
    return None


def _is_regular(table: Table) -> bool:
    """Tell whether a file that nothing else marks as a table has the shape of one."""
    if len(table.header) == 1:
        is_first = table.source.text.lstrip().startswith(table.header[0])
        return is_first and table.source.suffix != ".txt"
    widths = []
    try:
        for _, cells in itertools.islice(table.rows(), 50):
            widths.append(len(cells))
    except InputError:
        # A table with a broken row is refused for that row, not read as plain text.
        return bool(widths) or not set(_SURE_NAMES).isdisjoint(table.keys)
    return 2 * sum(width >= len(table.header) for width in widths) > len(widths) or not widths


def _from_table(table: Table, column: str | None) -> Rows:
    """Yield each row's prompt, with its id, family and system message if there are such columns."""
    index = _prompt_column(table, column)
    others = {name: table.index(name) for name in ("id", "prompt_id", "family", "system")}
    unused = [
        name
        for position, name in enumerate(table.header)
        if name and position != index and position not in others.values()
    ]
    notes = (
        ["The table's cells are not quoted, so its quotes are text."] if table.keeps_quotes else []
    )
    if len(table.header) == 1 and "," in table.source.text[table.start :]:
        notes.append("The table has one column, so a comma in a row is part of its prompt.")
    if unused:
        notes.append(
            f"The prompts are column {table.header[index]}; not sent: {', '.join(unused)}."
        )
    for line, cells in table.rows():
        row = {
            name: cells[position].strip()
            for name, position in others.items()
            if position is not None and position < len(cells)
        }
        text = with_plain_breaks(table.cell(line, cells, index)).strip()
        draft = draft_or_skipped(table.source, line, value_draft, text, row.get("system"))
        if isinstance(draft, Draft):
            draft.id, draft.family = row.get("id") or row.get("prompt_id"), row.get("family")
            draft.notes = notes + draft.notes
        yield draft


def _prompt_column(table: Table, column: str | None) -> int:
    """Return the index of the column with the prompts. Raise InputError if that is unclear."""
    for names in [(column,)] if column else [_SURE_NAMES, _LIKELY_NAMES]:
        found = [index for name in names if (index := table.index(name)) is not None]
        if len(found) == 1:
            return found[0]
        if found:
            break
    problem = (
        f"there is no column {column}" if column else "it is unclear which column holds the prompts"
    )
    as_text = format_at("text")
    raise table.source.error(
        table.header_line,
        f"{problem} (the header has {', '.join(name[:40] for name in table.header[:12])}). "
        f"Name it with {option('column')}, or pass {as_text} if each line is a prompt.",
    )
