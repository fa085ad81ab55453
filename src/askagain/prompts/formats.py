"""Telling a prompt file's format from its content, and reading it."""

import itertools
import re
from collections.abc import Iterator
from typing import Any, get_args

from askagain.errors import InputError
from askagain.files.records import json_records, looks_like_json
from askagain.files.tables import Table, column_key, find_table, looks_like_header
from askagain.files.text import Source, with_plain_breaks
from askagain.option_names import either, format_at, option
from askagain.options import PromptOptions, declared_in
from askagain.prompts import from_runs
from askagain.prompts.bodies import (
    PROMPT_NAMES,
    Draft,
    Skipped,
    draft_of,
    row_of,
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


FORMATS = get_args(declared_in(PromptOptions)["file_format"].kind)

_SURE_NAMES = ("prompt", "prompts", "userprompt")
_LIKELY_NAMES = (*PROMPT_NAMES, "questions")
_JSON_OPENING = re.compile(r'\s*(\{|\[\s*[\[{"]|")')

Rows = Iterator[Draft | Skipped]


def read_drafts(source: Source, column: str | None, file_format: str | None) -> Rows:
    if file_format not in (None, *FORMATS):
        name = either("--format", "`file_format`")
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
        yield row_of(source, line, draft_of, record, column)


def _is_turn(record: object) -> bool:
    return isinstance(record, dict) and {"role", "content"} <= set(map(column_key, record))


def _from_lines(source: Source) -> Rows:
    for number, line in enumerate(re.split(r"\r\n|\r|\n", source.text), 1):
        if text := line.strip().strip("\ufeff\x1a"):
            yield row_of(source, number, text_draft, text)


def _table(source: Source, column: str | None, *, is_table: bool) -> Table | None:
    """None for plain text, whose sentences may hold commas too."""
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
    """Whether a file that nothing else marks as a table has the shape of one."""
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
    index = _prompt_column(table, column)
    others = {name: table.index(name) for name in ("id", "prompt_id", "family", "system")}
    unused = [
        n for i, n in enumerate(table.header) if n and i != index and i not in others.values()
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
        row = {n: cells[i].strip() for n, i in others.items() if i is not None and i < len(cells)}
        text = with_plain_breaks(table.cell(line, cells, index)).strip()
        draft = row_of(table.source, line, value_draft, text, row.get("system"))
        if isinstance(draft, Draft):
            draft.id, draft.family = row.get("id") or row.get("prompt_id"), row.get("family")
            draft.notes = notes + draft.notes
        yield draft


def _prompt_column(table: Table, column: str | None) -> int:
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
