"""What `verify` checks, and what it says of each check."""

from collections.abc import Sequence
from typing import Any

from askagain.analysis import METHOD_VERSION
from askagain.analysis.report import figures_of
from askagain.analysis.verification.differences import TOLERANCE, Differences
from askagain.analysis.verification.schedule import schedule_problems
from askagain.errors import InputError
from askagain.outcomes.builtin import builtin
from askagain.schema.base import Json
from askagain.schema.baseline import Verification
from askagain.schema.formatting import clipped, counted, listed
from askagain.schema.report import Report
from askagain.schema.run import Run

_MOST_NAMED = 20
_WORDING = (
    "message",
    "evidence",
    "remedy",
    "advice",
    "command",
    "notes",
    "why_inconclusive",
    "withheld",
)


def verify_run(run: Run) -> Verification:
    result = Verification()
    _record(
        result,
        "the digest matches the content",
        (
            []
            if run.intact
            else [
                f"The digest is {run.sha256[:16] or 'missing'} and the content gives"
                f" {run.actual_sha256[:16]}: the file was edited or damaged."
            ]
        ),
    )
    _record(result, "the schedule's invariants hold", list(schedule_problems(run)))
    if run.figures is None:
        result.notes.append("The file stores no figures, so there were none to compare.")
    elif run.figures.method_version != METHOD_VERSION:
        result.notes.append(
            _other_method("stored figures and outcomes", run.figures.method_version)
        )
    else:
        if run.outcome and run.outcome.source == "builtin" and not run.redacted:
            _record(
                result,
                "the outcomes follow from the responses",
                _outcome_problems(run, run.outcome.name),
            )
        elif run.outcome:
            result.notes.append(
                "The outcomes are from a grader, an import or a redacted run, and were taken as"
                " stored."
            )
        stored = {f"{f.arm}.{f.level}": f.model_dump(mode="json") for f in run.figures.rates}
        differences = Differences()
        differences.find(
            stored, {f"{f.arm}.{f.level}": f for f in figures_of(run).rates}, "figures"
        )
        _record(result, f"the stored figures follow, within {TOLERANCE:g}", differences.problems)
    if run.status != "complete":
        result.notes.append(f"The run is partial ({run.status}).")
    return result


def verify_report(
    result: Verification, given: Json, report: Report, skipped: Sequence[str]
) -> None:
    """`skipped` names the dotted keys that could not be recomputed."""
    fresh: Any = report
    if given.get("method_version") != METHOD_VERSION and isinstance(
        given.get("method_version"), int
    ):
        result.notes.append(_other_method("report's figures", given["method_version"]))
        given, fresh = {"run_sha256": given.get("run_sha256")}, {"run_sha256": report.run_sha256}
    paths = [f"report.{key}" for key in skipped]
    # Wording may change between releases; figures may not.
    differences = Differences(lambda path: path in paths or path.rpartition(".")[2] in _WORDING)
    differences.find(given, fresh, "report")
    _record(result, f"the report follows from the run, within {TOLERANCE:g}", differences.problems)
    if differences.newer_keys:
        keys = listed(sorted(differences.newer_keys))
        result.notes.append(f"The report lacks these keys, as an older one would: {keys}.")


def _record(result: Verification, claim: str, problems: list[str]) -> None:
    result.problems += problems[:_MOST_NAMED]
    if len(problems) > _MOST_NAMED:
        result.problems.append(f"… and {len(problems) - _MOST_NAMED:,} more.")
    if not problems:
        result.checked.append(claim)


def _other_method(what: str, version: int) -> str:
    return (
        f"The {what} come from method version {version}, and this is version {METHOD_VERSION}, so"
        " they were not compared."
    )


def _outcome_problems(run: Run, name: str) -> list[str]:
    try:
        score = builtin(name)
    except InputError:
        return [f"The outcome function {clipped(name, 60)} is not a built-in one."]
    wrong = [r for r in run.responses if not r.error and score(r) != (r.outcome_class, r.outcome)]
    places = [f"{r.arm}/{r.prompt_id}/{r.repeat}" for r in wrong]
    return (
        [
            f"The stored outcome of {counted(len(wrong), 'response')} does not follow from its"
            f" text: {listed(places)}."
        ]
        if wrong
        else []
    )
