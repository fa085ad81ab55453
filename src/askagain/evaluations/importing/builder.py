"""Building a run from the rows of any reader of imported results.

A row is one response to one prompt. Rows with the same conditions, such as the model and the
temperature, form a group, and each group becomes one arm of the run. A sweep is one pass over the
prompts, identified by a file and a repeat number in it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from askagain import limits
from askagain.errors import InputError
from askagain.evaluations.importing.rows import Row, RowSet, label, plain_number, possible_numbers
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

FileRow = tuple[int, Row]
"""The index of a row's file, and the row."""

_Conditions = dict[str, str]
_NAME_CONDITIONS = ("model", "provider", "task", "solver", "arm")

_OUTCOME_CLASSES: dict[str, OutcomeClass] = {
    "no_answer": "no_answer",
    "no_call": "no_call",
    "unparsable": "unparsable",
}
_GRADES = {1.0: "pass", 0.0: "fail"}


@dataclass(frozen=True)
class Group:
    """The rows that share all their conditions, and so become one arm."""

    name: str
    conditions: _Conditions
    rows: list[FileRow]


def groups_of(row_sets: Sequence[RowSet], group_by: Sequence[str]) -> list[Group]:
    """Group the rows by their conditions, and name each group after the conditions that vary."""
    file_rows = [(number, row) for number, row_set in enumerate(row_sets) for row in row_set.rows]
    known = [conditions for row_set in row_sets for conditions in _conditions(row_set, group_by)]
    known = _fill_in_failed_rows([row for _, row in file_rows], known)
    names = list(dict.fromkeys(name for conditions in known for name in conditions))
    varying = [name for name in names if len({conditions.get(name) for conditions in known}) > 1]
    groups: dict[tuple[str, ...], Group] = {}
    for file_row, conditions in zip(file_rows, known, strict=True):
        key = tuple(conditions.get(name, "unset") for name in varying)
        if key not in groups:
            if len(groups) == limits.ARMS:
                raise InputError(
                    f"{listed(varying)} make more than the limit of {limits.ARMS} conditions."
                    " Import fewer at a time, or rename a column that is no condition."
                )
            name = ", ".join(
                f"{condition}={clipped(value, 60)}"
                for condition, value in zip(varying, key, strict=True)
            )
            is_taken = any(group.name == name for group in groups.values())
            name += f" ({len(groups) + 1})" if is_taken else ""
            groups[key] = Group(name or "main", conditions, [])
        groups[key].rows.append(file_row)
    return list(groups.values())


def make_ids_unique(groups: list[Group]) -> None:
    """Prefix prompt ids in place wherever one id would stand for different prompts.

    Each task numbers its own items, and other conditions may word an item differently.
    """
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


def _conditions(row_set: RowSet, group_by: Sequence[str]) -> list[_Conditions]:
    """Return the conditions of each row of a file, including the fields named in `group_by`."""
    known = [
        {
            name: _condition_value(name, value)
            for name, value in row.conditions.items()
            if label(value)
        }
        for row in row_set.rows
    ]
    for name in group_by:
        key, found = column_key(name), False
        for row, conditions in zip(row_set.rows, known, strict=True):
            fields = {
                column_key(field): value for field, value in (row.fields | row.conditions).items()
            }
            fields.setdefault("file", row_set.name)
            found = found or key in fields
            if label(fields.get(key)) and key not in map(column_key, conditions):
                conditions[name] = _condition_value(key, fields[key])
        if row_set.rows and not found:
            raise InputError(
                f"{row_set.name} has no {name} for {option('group_by')}. It has:"
                f" {listed(list(fields), 12)}."
            )
    return _fill_in_failed_rows(row_set.rows, known)


def _fill_in_failed_rows(rows: list[Row], known: list[_Conditions]) -> list[_Conditions]:
    """Fill in the conditions that failed rows lack, where all other rows agree on the value.

    An error may not name its model. If the other rows name only one, the error is that model's.
    """
    values: dict[str, set[str]] = {}
    for name, value in (item for conditions in known for item in conditions.items()):
        values.setdefault(name, set()).add(value)
    unanimous = {name: min(seen) for name, seen in values.items() if len(seen) == 1}
    return [
        unanimous | conditions if row.response.error else conditions
        for row, conditions in zip(rows, known, strict=True)
    ]


def _condition_value(name: str, given: object) -> str:
    """Normalise a condition: a temperature of 0.70 is 0.7, but the model 3.10 is not 3.1."""
    return plain_label(label(given)) if name in _NAME_CONDITIONS else plain_number(label(given))


def build_run(
    row_sets: Sequence[RowSet],
    model: str | None,
    group_by: Sequence[str],
    *,
    may_be_single: bool = False,
) -> Run:
    """Build a run from the rows of the given files, with an arm for each set of conditions.

    Raise InputError if a file is a copy of another, or if no prompt has two responses.
    `may_be_single` allows a run with one response to each prompt.
    """
    _hide_secrets(row_sets, group_by)
    notes = list(dict.fromkeys(note for row_set in row_sets for note in row_set.notes))
    if empty := [Path(row_set.name).name for row_set in row_sets if not row_set.rows]:
        notes.append(f"No responses were taken from {listed(empty)}.")
    row_sets = [row_set for row_set in row_sets if row_set.rows] or row_sets
    _refuse_copies(row_sets, group_by)
    rows = [row for row_set in row_sets for row in row_set.rows]
    families: dict[str, str] = {}
    for row in rows:
        row.family = families.setdefault(family_key(row.family), row.family)
    groups = groups_of(row_sets, group_by)
    make_ids_unique(groups)
    _refuse_unclear_outcomes(rows)
    function = _outcome_function(rows)
    by_arm = {group.name: list(_responses(group, function)) for group in groups}
    sizes = Counter(
        (response.arm, response.prompt_id)
        for responses in by_arm.values()
        for response in responses
    )
    prompts = _prompts(rows)
    max_responses = max(sizes.values(), default=0)
    _check_size(
        row_sets, len(prompts), max_responses, groups, min_responses=1 if may_be_single else 2
    )
    single = list(dict.fromkeys(name for (_, name), size in sizes.items() if size < 2))
    if single and max_responses > 1:
        notes.append(f"These prompts have one response and are in no rate: {listed(single)}.")
    models = {group.conditions.get("model") for group in groups}
    is_grid = len(groups) > 1
    return Run(
        tool_version=__version__,
        kind="import",
        status="complete",
        model=model or (models.pop() if len(models) == 1 else counted(len(models), "model")),
        set_name=listed([Path(row_set.name).name for row_set in row_sets], 1),
        notes=notes,
        outcome=function,
        headline_arm=next(arm for (arm, _), size in sizes.items() if size >= min(max_responses, 2)),
        arms=[
            Arm(
                name=name,
                role="condition" if is_grid else "main",
                n=1 + max(response.repeat for response in responses),
                prompts=list(dict.fromkeys(response.prompt_id for response in responses))
                if is_grid
                else None,
            )
            for name, responses in by_arm.items()
        ],
        prompts=prompts,
        responses=[response for responses in by_arm.values() for response in responses],
    )


def _hide_secrets(row_sets: Sequence[RowSet], group_by: Sequence[str]) -> None:
    """Scrub secrets from the rows and notes, in place.

    This must come first, since names and messages are made from pieces of these values.
    """
    scrubber = Scrubber.of_environment()
    for row in (row for row_set in row_sets for row in row_set.rows):
        row.conditions = scrubber.fields(row.conditions)
    for row_set in row_sets:
        row_set.notes = scrubber.value(row_set.notes)
        for row in row_set.rows:
            for name in ("prompt_id", "response", "prompt", "family", "outcome", "conditions"):
                setattr(row, name, scrubber.value(getattr(row, name)))
            if group_by:
                row.fields = scrubber.value(scrubber.fields(row.fields))


def _refuse_copies(row_sets: Sequence[RowSet], group_by: Sequence[str]) -> None:
    """Raise InputError if two files hold the same run, since a copy would count as agreement."""
    for a, b in combinations(row_sets, 2):
        if a.name == b.name or (a.identity and a.identity == b.identity):
            raise InputError(
                f"{a.name} and {b.name} hold the same run, and a copy would count as agreement."
                " Give one of them."
            )
        are_apart = "file" in map(column_key, group_by) or (a.date and b.date and a.date != b.date)
        if a.digest and a.digest == b.digest and not are_apart:
            raise InputError(
                f"{a.name} and {b.name} are the same byte for byte, and a copy would count as"
                " agreement. Give one of them, or if they are two runs, number them in a repeat"
                " column."
            )


def _refuse_unclear_outcomes(rows: list[Row]) -> None:
    """Raise InputError for an ambiguous outcome such as `1,000`, if its meaning matters.

    It matters only where it decides whether two responses to a prompt agree.
    """
    outcomes = {(row.prompt_id, row.outcome) for row in rows}
    for row in rows:
        numbers = possible_numbers(row.outcome)
        if any((row.prompt_id, number) in outcomes for number in numbers):
            raise row.error(
                f"the outcome {row.outcome} may be {' or '.join(numbers)}. Write it as one of them."
            )


def _check_size(
    row_sets: Sequence[RowSet], prompts: int, n: int, groups: list[Group], min_responses: int
) -> None:
    """Raise InputError if the import has too few repeats or is over the limits.

    `n` is the largest number of responses to one prompt in one group.
    """
    name = listed([row_set.name for row_set in row_sets], 2)
    if n < min_responses:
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
    """Return the source of the outcomes: the rows' own, else their grades, else None.

    If they come from grades, also set each row's outcome from its grade.
    """
    if any(row.outcome for row in rows):
        return OutcomeFunction(name="imported", source="imported")
    if all(row.response.grade is None for row in rows):
        return None
    for row in rows:
        grade = row.response.grade
        row.outcome = "" if grade is None else _GRADES.get(grade, label(grade))
    return OutcomeFunction(name="grade", source="imported")


def _prompts(rows: list[Row]) -> list[Prompt]:
    """Build one prompt for each id. Raise InputError if its rows disagree on the text or family."""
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
    """Yield a group's responses, each with its arm, prompt id, repeat number and outcome set."""
    file_rows: dict[str, list[FileRow]] = {}
    for file_row in group.rows:
        file_rows.setdefault(file_row[1].prompt_id, []).append(file_row)
    by_prompt = {name: _by_sweep(rows) for name, rows in file_rows.items()}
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


def _by_sweep(rows: list[FileRow]) -> dict[tuple[int, float], Row]:
    """Key one prompt's rows by file and repeat, counting in order where a file has no repeats.

    Raise InputError if a repeat is given twice, or is missing in a file that numbers the others.
    """
    numbered_files = {file for file, row in rows if row.repeat is not None}
    sweeps: dict[tuple[int, float], Row] = {}
    seen: Counter[int] = Counter()
    for file, row in rows:
        if row.repeat is None and file in numbered_files:
            raise row.error("the repeat '' is not a whole number. Fix it.")
        sweep = file, seen[file] if row.repeat is None else row.repeat
        seen[file] += 1
        if sweeps.setdefault(sweep, row) is not row:
            raise row.error(
                f"repeat {label(row.repeat)} of this prompt is given twice, and a copy would count"
                f" as an agreement. Remove one, or name what differs with {option('group_by')}."
            )
    return sweeps


def _set_outcome(response: Response, outcome: str) -> None:
    """Store an outcome and its class on a response. A blank outcome is a grader error."""
    if outcome:
        response.outcome_class = _OUTCOME_CLASSES.get(outcome, "answered")
        response.outcome = None if outcome in _OUTCOME_CLASSES else outcome
    else:
        response.outcome_class, response.outcome = "grader_error", "a blank outcome"
