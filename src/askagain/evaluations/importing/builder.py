"""From the rows of any reader to a run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

from askagain import limits
from askagain.errors import InputError
from askagain.evaluations.importing.arms import Group, Placed, groups_of, make_ids_unique
from askagain.evaluations.importing.numbers import readings
from askagain.evaluations.importing.rows import Batch, Row, label
from askagain.evaluations.importing.tables import column_option
from askagain.files.tables import family_key
from askagain.option_names import option
from askagain.schema.formatting import counted, listed
from askagain.schema.plan import Arm, Prompt
from askagain.schema.response import OutcomeClass, Response
from askagain.schema.run import OutcomeFunction, Run
from askagain.secrecy.scrubber import Scrubber
from askagain.version import __version__

_CLASSES: dict[str, OutcomeClass] = {
    "no_answer": "no_answer",
    "no_call": "no_call",
    "unparsable": "unparsable",
}
_GRADES = {1.0: "pass", 0.0: "fail"}


def built_run(
    batches: Sequence[Batch],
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


def _hide_secrets(batches: Sequence[Batch], group_by: Sequence[str]) -> None:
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


def _refuse_copies(batches: Sequence[Batch], group_by: Sequence[str]) -> None:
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
    batches: Sequence[Batch], prompts: int, n: int, groups: list[Group], least: int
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
