"""What `verify` checks, and what it says of each check."""

from collections.abc import Sequence
from typing import Any

from pydantic_core import to_jsonable_python

from askagain.analysis import METHOD_VERSION
from askagain.analysis.arm_reports import figures_of
from askagain.analysis.arm_results import results_by_arm
from askagain.analysis.warnings.registry import WARNINGS
from askagain.errors import InputError
from askagain.outcomes.builtin import builtin
from askagain.reporting.verification.corrections import corrected_rates, corrections
from askagain.reporting.verification.differences import TOLERANCE, Differences
from askagain.reporting.verification.schedule import schedule_problems
from askagain.schema.base import Json
from askagain.schema.baseline import Verification
from askagain.schema.formatting import clipped, counted, listed, value_text
from askagain.schema.report import Report
from askagain.schema.run import Figures, Run
from askagain.tracing.paths import summary_problems

_MOST_NAMED = 20
_SINCE_METHOD_4 = ("generation", "lasting", "rows")
_WORDING = (
    "message",
    "evidence",
    "remedy",
    "advice",
    "command",
    "notes",
    "why_inconclusive",
    "withheld",
    "doubt",
    "why",
    "summary",
    "not_tried",
    "curl",
)


def verify_run(run: Run) -> Verification:
    result = Verification()
    if run.is_from_journal and run.intact:
        result.notes.append("This is a journal. It has no digest, so an edit to it may not show.")
    else:
        _record(result, "the digest matches the content", _digest_problems(run))
    _record(result, "the schedule's invariants hold", list(schedule_problems(run)))
    if run.trace:
        _record(result, "the paths and answers follow from the calls", summary_problems(run))
    if run.figures is None:
        result.notes.append("The file stores no figures, so there were none to compare.")
    elif not 1 <= run.figures.method_version <= METHOD_VERSION:
        result.unchecked.append(_unknown_method("stored figures", run.figures.method_version))
    else:
        _verify_outcomes(result, run)
        _verify_figures(result, run, run.figures)
    if run.status != "complete":
        result.notes.append(f"The run is partial ({run.status}).")
    return result


def verify_report(
    result: Verification, given: Json, report: Report, runs: Sequence[Run], skipped: Sequence[str]
) -> None:
    """`skipped` names the keys that could not be recomputed."""
    method = given.get("method_version")
    oldest = max((run.figures.method_version for run in runs if run.figures), default=1)
    unchecked, keys = None, list(skipped)
    if type(method) is not int or not 1 <= method <= METHOD_VERSION:
        unchecked = _unknown_method("report's figures", method)
    elif method < oldest:
        unchecked = f"The report claims method version {method}, which is older than its run."
    elif method < METHOD_VERSION:
        by_arm = [each for run in runs for each in results_by_arm(run).values()]
        found = list(corrections(report, by_arm, method))
        said = "; ".join(each.note for each in found) or "nothing that it holds"
        result.notes.append(f"Corrected since the report was made: {said}.")
        keys += ["method_version", *(key for each in found for key in each.keys)]
        known = [w for w in report.warnings if WARNINGS[w.code].since_method <= method]
        newer = _SINCE_METHOD_4 if method < 4 else ()
        findings = [finding for finding in report.findings if finding.code not in newer]
        report = report.model_copy(update={"warnings": known, "findings": findings})
        if any(each.is_sweeping for each in found):
            unchecked = (
                "The report's figures have been corrected since. Make it again from the run."
            )
    if unchecked:
        result.unchecked.append(unchecked)
        if given.get("run_sha256") != report.run_sha256:
            result.problems.append("report.run_sha256 is not that of this run.")
        return
    _compare_report(result, given, report, keys)


def _compare_report(result: Verification, given: Json, report: Report, skipped: list[str]) -> None:
    # Only another release may word the same figures otherwise.
    is_ours = given["method_version"] == METHOD_VERSION and given.get("tool_version") in (
        report.tool_version,
        None,
    )
    differences = Differences(
        skipped=[*skipped, "tool_version"], wording=() if is_ours else _WORDING
    )
    differences.find(given, report, "report")
    claim = f"the report follows from the run, within {TOLERANCE:g}"
    if skipped or differences.reworded:
        claim += ", apart from what the notes name"
    _record(result, claim, differences.problems)
    if differences.reworded:
        result.notes.append(
            "The report is from another release, and these sentences are not as this one writes"
            f" them, so they were not checked: {listed(differences.reworded)}."
        )
    if differences.newer_keys:
        keys = listed(sorted(differences.newer_keys))
        result.notes.append(f"The report lacks these keys, as an older one would: {keys}.")


def _digest_problems(run: Run) -> list[str]:
    if run.intact:
        return []
    return [
        f"The digest is {run.sha256[:16] or 'missing'} and the content gives"
        f" {run.actual_sha256[:16]}: the file was edited or damaged."
    ]


def _verify_outcomes(result: Verification, run: Run) -> None:
    if run.outcome and run.outcome.source == "builtin" and not run.redacted:
        problems = _outcome_problems(run, run.outcome.name)
        _record(result, "the outcomes follow from the responses", problems)
    elif run.outcome and not run.trace:
        result.notes.append(
            "The outcomes are from a grader, an import or a redacted run, and were taken as stored."
        )


def _verify_figures(result: Verification, run: Run, figures: Figures) -> None:
    corrected = {}
    if figures.method_version == 1:
        corrected = {
            n: why for n, arm in results_by_arm(run).items() if (why := corrected_rates(arm))
        }
    for name, why in corrected.items():
        result.notes.append(f"The stored figures of arm {name} have been corrected since: {why}.")
    stored, fresh = (
        {f"{each.arm}.{each.level}": each for each in side.rates if each.arm not in corrected}
        for side in (figures, figures_of(run))
    )
    differences = Differences()
    differences.find(to_jsonable_python(stored), fresh, "figures")
    which = "other stored" if corrected else "stored"
    if stored or fresh:
        _record(result, f"the {which} figures follow, within {TOLERANCE:g}", differences.problems)


def _record(result: Verification, claim: str, problems: list[str]) -> None:
    result.problems += problems[:_MOST_NAMED]
    if len(problems) > _MOST_NAMED:
        result.problems.append(f"… and {len(problems) - _MOST_NAMED:,} more.")
    if not problems:
        result.checked.append(claim)


def _unknown_method(what: str, version: Any) -> str:
    return (
        f"The {what} claim method version {clipped(value_text(version), 20)}, and this askagain"
        f" knows 1 to {METHOD_VERSION}. If they are from a newer one, upgrade."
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
