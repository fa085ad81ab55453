"""Repeats collected elsewhere, as a run."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from askagain import limits
from askagain.errors import InputError
from askagain.files.records import json_records, looks_like_json
from askagain.files.tables import column_key, find_table
from askagain.files.text import Source, read_source
from askagain.option_names import either, flag_of
from askagain.schema.base import canonical
from askagain.schema.formatting import listed
from askagain.schema.plan import Arm, Prompt
from askagain.schema.response import Failure, OutcomeClass, Response
from askagain.schema.run import OutcomeFunction, Run
from askagain.version import __version__

COLUMNS = ("prompt_id", "response", "repeat", "family", "prompt", "outcome", "error")
_REQUIRED = ("prompt_id", "response")
_WHOLE = re.compile(r"\d+(\.0*)?|\d(\.\d+)?[eE]\+?\d\d?")
_CLASSES: dict[str, OutcomeClass] = {
    "no_answer": "no_answer",
    "no_call": "no_call",
    "unparsable": "unparsable",
}

Row = dict[str, Any]


def import_run(
    path: str | Path, columns: dict[str, str], model: str | None, encoding: str | None
) -> Run:
    """`columns` maps our column names to the file's, where they differ."""
    source = read_source(path, encoding)
    names = {column: columns.get(column, column) for column in COLUMNS}
    required = [*_REQUIRED, *columns]
    rows = (_json_rows if looks_like_json(source) else _table_rows)(source, names, required)
    by_prompt: dict[str, list[tuple[int, Row]]] = {}
    for line, row in rows:
        if not (prompt_id := _label(row.get("prompt_id"))):
            raise source.error(line, f"the {names['prompt_id']} is empty. Fill it in.")
        by_prompt.setdefault(prompt_id, []).append((line, row))
    n = max(map(len, by_prompt.values()), default=0)
    if n < 2:
        raise InputError(
            f"No prompt in {source.name} has two responses, so there is nothing to compare. "
            f"Check that {_column_option('prompt_id')} names the column that repeats."
        )
    if n > limits.N or len(by_prompt) > limits.PROMPTS:
        raise InputError(
            f"{source.name} is over the limit of {limits.PROMPTS:,} prompts or {limits.N:,} "
            "responses to a prompt. Split it."
        )
    graded = any(_label(row.get("outcome")) for rows in by_prompt.values() for _, row in rows)
    notes = list(source.notes)
    if single := [prompt_id for prompt_id, rows in by_prompt.items() if len(rows) < 2]:
        notes.append(f"These prompts have one response and are in no rate: {listed(single)}.")
    return Run(
        tool_version=__version__,
        kind="import",
        status="complete",
        model=model,
        set_name=Path(source.name).name,
        notes=notes,
        outcome=OutcomeFunction(name="imported", source="imported") if graded else None,
        headline_arm="main",
        arms=[Arm(name="main", role="main", n=n)],
        prompts=[_prompt(source, key, rows) for key, rows in by_prompt.items()],
        responses=[
            _response(prompt_id, repeat, row, graded)
            for prompt_id, rows in by_prompt.items()
            for repeat, row in enumerate(_in_order(source, rows))
        ],
    )


def _json_rows(
    source: Source, names: dict[str, str], required: list[str]
) -> Iterator[tuple[int, Row]]:
    for line, record in json_records(source):
        if not isinstance(record, dict):
            raise source.error(line, "expected an object with prompt_id and response.")
        fields = {column_key(key): value for key, value in record.items()}
        row = {ours: fields[key] for ours, n in names.items() if (key := column_key(n)) in fields}
        for column in required:
            if column not in row and not (column == "response" and row.get("error")):
                raise source.error(line, _missing(column, names, list(record)))
        yield line, row


def _table_rows(
    source: Source, names: dict[str, str], required: list[str]
) -> Iterator[tuple[int, Row]]:
    wanted = {column_key(names[column]) for column in _REQUIRED}
    table = (
        find_table(source, lambda header: wanted <= set(map(column_key, header)))
        or find_table(source, lambda header: len(header) > 1)
        or find_table(source, bool)
    )
    if table is None:
        raise InputError(f"{source.name} is empty. It needs prompt_id and response columns.")
    found = {ours: i for ours, name in names.items() if (i := table.index(name)) is not None}
    for column in required:
        if column not in found:
            raise source.error(table.header_line, _missing(column, names, table.header))
    for line, cells in table.rows():
        row = {ours: cells[index] for ours, index in found.items() if index < len(cells)}
        yield line, row | {ours: table.cell(line, cells, found[ours]) for ours in _REQUIRED}


def _missing(column: str, names: dict[str, str], present: list[str]) -> str:
    return (
        f"there is no {names[column]} among {', '.join(name[:40] for name in present[:12])}. "
        f"Name the right one with {_column_option(column)}."
    )


def _column_option(column: str) -> str:
    return either(flag_of(f"{column}_column"), f"columns[{column!r}]")


def _label(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else value.strip() if isinstance(value, str) else canonical(value)


def _prompt(source: Source, prompt_id: str, rows: list[tuple[int, Row]]) -> Prompt:
    known: dict[str, str] = {}
    for line, row in rows:
        for column in ("family", "prompt"):
            value = _label(row.get(column)).replace("\r\n", "\n")
            if value and known.setdefault(column, value) != value:
                raise source.error(
                    line,
                    f"prompt {prompt_id} has another {column} than on its earlier rows. "
                    "Give different prompts different ids.",
                )
    body = {"messages": [{"role": "user", "content": known["prompt"]}]} if "prompt" in known else {}
    return Prompt(id=prompt_id, family=known.get("family", prompt_id), body=body)


def _in_order(source: Source, rows: list[tuple[int, Row]]) -> list[Row]:
    if not any(_label(row.get("repeat")) for _, row in rows):
        return [row for _, row in rows]
    numbered: dict[float, Row] = {}
    for line, row in rows:
        label = _label(row.get("repeat"))
        if not _WHOLE.fullmatch(label):
            raise source.error(line, f"the repeat {label[:40]!r} is not a whole number. Mend it.")
        if numbered.setdefault(float(label), row) is not row:
            raise source.error(
                line,
                f"repeat {label} of this prompt is given twice, and a copy would count as an "
                "agreement. Remove one, or import each model or condition on its own.",
            )
    return [numbered[repeat] for repeat in sorted(numbered)]


def _response(prompt_id: str, repeat: int, row: Row, graded: bool) -> Response:
    response = Response(arm="main", prompt_id=prompt_id, repeat=repeat)
    text, error = row.get("response"), _label(row.get("error") or None)
    if text is None or error.lower() not in ("", "false", "0", "none", "null"):
        response.error = Failure(reason="missing", message=error[:300])
        return response
    response.content = text if isinstance(text, str) else json.dumps(text, ensure_ascii=False)
    outcome = _label(row.get("outcome"))
    if graded and not outcome:
        response.outcome_class, response.outcome = "grader_error", "a blank outcome"
    elif graded:
        response.outcome_class = _CLASSES.get(outcome, "answered")
        response.outcome = None if outcome in _CLASSES else outcome
    return response
