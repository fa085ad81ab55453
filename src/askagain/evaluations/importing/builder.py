"""From the rows of any reader to a run, with an arm for each condition."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from askagain import limits
from askagain.errors import InputError
from askagain.evaluations.importing.rows import Row, RowSet, label, plain_number, readings
from askagain.evaluations.importing.tables import column_option
from askagain.files.tables import column_key, family_key, plain_label
from askagain.files.text import with_plain_breaks
from askagain.option_names import option
from askagain.schema.formatting import clipped, counted, listed
from askagain.schema.plan import Arm, Prompt
from askagain.schema.response import OutcomeClass, Response
from askagain.schema.run import OutcomeFunction, Run
from askagain.secrecy.scrubber import Scrubber
from askagain.version import __version__

Placed = tuple[int, Row]
"""With the number of its file."""

_Conditions = dict[str, str]
_NAMES = ("model", "provider", "task", "solver", "arm")


@dataclass(frozen=True)
class Group:
    name: str
    conditions: _Conditions
    rows: list[Placed]


def groups_of(batches: Sequence[RowSet], group_by: Sequence[str]) -> list[Group]:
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


def _conditions(batch: RowSet, group_by: Sequence[str]) -> list[_Conditions]:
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


_CLASSES: dict[str, OutcomeClass] = {
    "no_answer": "no_answer",
    "no_call": "no_call",
    "unparsable": "unparsable",
}
_GRADES = {1.0: "pass", 0.0: "fail"}


def built_run(
    batches: Sequence[RowSet],
    model: str | None,
    group_by: Sequence[str],
    *,
    may_be_single: bool = False,
) -> Run:
    _hide_secrets(batches, group_by)
    notes = list(dict.fromkeys(note for batch in batches for note in batch.notes))
    if empty := [Path(batch.name).name for batch in batches if not batch.rows]:
        notes.append(f"No responses were taken from {listed(empty)}.")
    batches = [batch for batch in batches if batch.rows] or batches
    _refuse_copies(batches, group_by)
    rows = [row for batch in batches for row in batch.rows]
    families: dict[str, str] = {}
    for row in rows:
        row.family = families.setdefault(family_key(row.family), row.family)
    groups = groups_of(batches, group_by)
    make_ids_unique(groups)
    _refuse_unclear_outcomes(rows)
    function = _outcome_function(rows)
    by_arm = {group.name: list(_responses(group, function)) for group in groups}
    sizes = Counter((r.arm, r.prompt_id) for each in by_arm.values() for r in each)
    prompts = _prompts(rows)
    most = max(sizes.values(), default=0)
    _check_size(batches, len(prompts), most, groups, least=1 if may_be_single else 2)
    single = list(dict.fromkeys(name for (_, name), size in sizes.items() if size < 2))
    if single and most > 1:
        notes.append(f"These prompts have one response and are in no rate: {listed(single)}.")
    models = {group.conditions.get("model") for group in groups}
    is_grid = len(groups) > 1
    return Run(
        tool_version=__version__,
        kind="import",
        status="complete",
        model=model or (models.pop() if len(models) == 1 else counted(len(models), "model")),
        set_name=listed([Path(batch.name).name for batch in batches], 1),
        notes=notes,
        outcome=function,
        headline_arm=next(arm for (arm, _), size in sizes.items() if size >= min(most, 2)),
        arms=[
            Arm(
                name=name,
                role="condition" if is_grid else "main",
                n=1 + max(response.repeat for response in responses),
                prompts=list(dict.fromkeys(r.prompt_id for r in responses)) if is_grid else None,
            )
            for name, responses in by_arm.items()
        ],
        prompts=prompts,
        responses=[response for responses in by_arm.values() for response in responses],
    )


def _hide_secrets(batches: Sequence[RowSet], group_by: Sequence[str]) -> None:
    """First of all, since names and messages are made from pieces of these."""
    scrubber = Scrubber.of_environment()
    for row in (row for batch in batches for row in batch.rows):
        row.conditions = scrubber.fields(row.conditions)
    for batch in batches:
        batch.notes = scrubber.value(batch.notes)
        for row in batch.rows:
            for name in ("prompt_id", "response", "prompt", "family", "outcome", "conditions"):
                setattr(row, name, scrubber.value(getattr(row, name)))
            if group_by:
                row.fields = scrubber.value(scrubber.fields(row.fields))


def _refuse_copies(batches: Sequence[RowSet], group_by: Sequence[str]) -> None:
    for a, b in combinations(batches, 2):
        if a.name == b.name or (a.identity and a.identity == b.identity):
            raise InputError(
                f"{a.name} and {b.name} hold the same run, and a copy would count as agreement."
                " Give one of them."
            )
        are_apart = "file" in group_by or (a.date and b.date and a.date != b.date)
        if a.digest and a.digest == b.digest and not are_apart:
            raise InputError(
                f"{a.name} and {b.name} are the same byte for byte, and a copy would count as"
                " agreement. Give one of them, or if they are two runs, number them in a repeat"
                " column."
            )


def _refuse_unclear_outcomes(rows: list[Row]) -> None:
    """Only where the reading decides whether two responses agree."""
    outcomes = {(row.prompt_id, row.outcome) for row in rows}
    for row in rows:
        numbers = readings(row.outcome)
        if any((row.prompt_id, number) in outcomes for number in numbers):
            raise row.error(
                f"the outcome {row.outcome} may be {' or '.join(numbers)}. Write it as one of them."
            )


def _check_size(
    batches: Sequence[RowSet], prompts: int, n: int, groups: list[Group], least: int
) -> None:
    name = listed([batch.name for batch in batches], 2)
    if n < least:
        within = f" under one condition ({groups[0].name}, …)" if groups[1:] else ""
        raise InputError(
            f"No prompt in {name} has two responses{within}, so there is nothing to compare. To"
            " set a run before a change against one after it, give both to `askagain compare`."
            " Otherwise give the files of several runs of one setup together, or check that"
            f" {column_option('prompt_id')} names the column that repeats."
        )
    if n > limits.N or prompts > limits.PROMPTS:
        raise InputError(
            f"{name} is over the limit of {limits.PROMPTS:,} prompts or {limits.N:,} "
            "responses to a prompt. Split it."
        )


def _outcome_function(rows: list[Row]) -> OutcomeFunction | None:
    if any(row.outcome for row in rows):
        return OutcomeFunction(name="imported", source="imported")
    if all(row.response.grade is None for row in rows):
        return None
    for row in rows:
        grade = row.response.grade
        row.outcome = "" if grade is None else _GRADES.get(grade, label(grade))
    return OutcomeFunction(name="grade", source="imported")


def _prompts(rows: list[Row]) -> list[Prompt]:
    known: dict[str, dict[str, str]] = {}
    for row in rows:
        own = known.setdefault(row.prompt_id, {})
        for column, given in (("family", row.family), ("prompt", row.prompt)):
            value = given.replace("\r\n", "\n")
            if value and own.setdefault(column, value) != value:
                raise row.error(
                    f"prompt {row.prompt_id} has another {column} than on its earlier rows. "
                    "Give different prompts different ids."
                )
    return [
        Prompt(
            id=name,
            family=own.get("family", name),
            body={"messages": [{"role": "user", "content": own["prompt"]}]}
            if "prompt" in own
            else {},
        )
        for name, own in known.items()
    ]


def _responses(group: Group, function: OutcomeFunction | None) -> Iterator[Response]:
    placed: dict[str, list[Placed]] = {}
    for each in group.rows:
        placed.setdefault(each[1].prompt_id, []).append(each)
    by_prompt = {name: _by_sweep(rows) for name, rows in placed.items()}
    sweeps = sorted({sweep for rows in by_prompt.values() for sweep in rows})
    # Where the files or numbers are whole runs, a gap must not move a row into another run.
    are_runs = len(sweeps) == max(map(len, by_prompt.values()))
    numbers = {sweep: number for number, sweep in enumerate(sweeps)}
    for name, rows in by_prompt.items():
        for order, sweep in enumerate(sorted(rows)):
            response = rows[sweep].response
            response.arm, response.prompt_id = group.name, name
            response.repeat = numbers[sweep] if are_runs else order
            if response.error:
                response.grade = None
            elif function:
                _set_outcome(response, rows[sweep].outcome)
            yield response


def _by_sweep(rows: list[Placed]) -> dict[tuple[int, float], Row]:
    numbered_files = {file for file, row in rows if row.repeat is not None}
    sweeps: dict[tuple[int, float], Row] = {}
    seen: Counter[int] = Counter()
    for file, row in rows:
        if row.repeat is None and file in numbered_files:
            raise row.error("the repeat '' is not a whole number. Mend it.")
        sweep = file, seen[file] if row.repeat is None else row.repeat
        seen[file] += 1
        if sweeps.setdefault(sweep, row) is not row:
            raise row.error(
                f"repeat {label(row.repeat)} of this prompt is given twice, and a copy would count"
                f" as an agreement. Remove one, or name what differs with {option('group_by')}."
            )
    return sweeps


def _set_outcome(response: Response, outcome: str) -> None:
    if outcome:
        response.outcome_class = _CLASSES.get(outcome, "answered")
        response.outcome = None if outcome in _CLASSES else outcome
    else:
        response.outcome_class, response.outcome = "grader_error", "a blank outcome"
