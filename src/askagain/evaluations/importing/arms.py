"""Sorting imported rows into conditions, which are never pooled."""

from collections.abc import Sequence
from dataclasses import dataclass

from askagain import limits
from askagain.errors import InputError
from askagain.evaluations.importing.numbers import plain_number
from askagain.evaluations.importing.rows import Batch, Row, label
from askagain.files.tables import column_key, plain_label
from askagain.files.text import with_plain_breaks
from askagain.option_names import option
from askagain.schema.formatting import clipped, listed

Placed = tuple[int, Row]
"""With the number of its file."""

_Conditions = dict[str, str]
_NAMES = ("model", "provider", "task", "solver", "arm")


@dataclass(frozen=True)
class Group:
    name: str
    conditions: _Conditions
    rows: list[Placed]


def groups_of(batches: Sequence[Batch], group_by: Sequence[str]) -> list[Group]:
    placed = [(number, row) for number, batch in enumerate(batches) for row in batch.rows]
    known = [each for batch in batches for each in _conditions(batch, group_by)]
    known = _filled([row for _, row in placed], known)
    names = list(dict.fromkeys(name for each in known for name in each))
    varying = [name for name in names if len({each.get(name) for each in known}) > 1]
    groups: dict[tuple[str, ...], Group] = {}
    for each, conditions in zip(placed, known, strict=True):
        key = tuple(conditions.get(name, "unset") for name in varying)
        if key not in groups:
            if len(groups) == limits.ARMS:
                raise InputError(
                    f"{listed(varying)} make more than the limit of {limits.ARMS} conditions."
                    " Import fewer at a time, or rename a column that is no condition."
                )
            name = ", ".join(f"{n}={clipped(v, 60)}" for n, v in zip(varying, key, strict=True))
            is_taken = any(group.name == name for group in groups.values())
            name += f" ({len(groups) + 1})" if is_taken else ""
            groups[key] = Group(name or "main", conditions, [])
        groups[key].rows.append(each)
    return list(groups.values())


def make_ids_unique(groups: list[Group]) -> None:
    """Each task numbers its own items, and other conditions may word an item differently."""
    has_tasks = len({group.conditions.get("task") for group in groups}) > 1
    wordings: dict[tuple[str, str], str] = {}
    for group in groups:
        for _, row in group.rows:
            if has_tasks:
                row.prompt_id = f"{group.conditions.get('task', '')}/{row.prompt_id}"
            if wording := with_plain_breaks(row.prompt or row.family):
                wordings.setdefault((group.name, row.prompt_id), wording)
    first_groups: dict[str, dict[str, str]] = {}
    for (name, prompt_id), wording in wordings.items():
        first_groups.setdefault(prompt_id, {}).setdefault(wording, name)
    for group in groups:
        for _, row in group.rows:
            if len(firsts := first_groups.get(row.prompt_id, {})) > 1:
                wording = wordings.get((group.name, row.prompt_id), "")
                row.prompt_id = f"{firsts.get(wording, group.name)}/{row.prompt_id}"


def _conditions(batch: Batch, group_by: Sequence[str]) -> list[_Conditions]:
    """Of each row."""
    known = [
        {name: _value(name, v) for name, v in row.conditions.items() if label(v)}
        for row in batch.rows
    ]
    for name in group_by:
        key, found = column_key(name), False
        for row, conditions in zip(batch.rows, known, strict=True):
            fields = {column_key(k): v for k, v in (row.fields | row.conditions).items()}
            fields.setdefault("file", batch.name)
            found = found or key in fields
            if label(fields.get(key)) and key not in map(column_key, conditions):
                conditions[name] = _value(key, fields[key])
        if batch.rows and not found:
            raise InputError(
                f"{batch.name} has no {name} for {option('group_by')}. It has:"
                f" {listed(list(fields), 12)}."
            )
    return _filled(batch.rows, known)


def _filled(rows: list[Row], known: list[_Conditions]) -> list[_Conditions]:
    """An error may not name its model. Where the others name only one, it is that one's."""
    values: dict[str, set[str]] = {}
    for name, value in (item for each in known for item in each.items()):
        values.setdefault(name, set()).add(value)
    only = {name: min(seen) for name, seen in values.items() if len(seen) == 1}
    return [
        only | each if row.response.error else each for row, each in zip(rows, known, strict=True)
    ]


def _value(name: str, given: object) -> str:
    """A temperature of 0.70 is 0.7, but the model 3.10 is not 3.1."""
    return plain_label(label(given)) if name in _NAMES else plain_number(label(given))
