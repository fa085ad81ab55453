"""Whether a run file is what it says, and whether a report follows from it."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from askagain.analysis import METHOD_VERSION
from askagain.analysis.arm_results import ArmResults, results_by_arm
from askagain.analysis.report import build_report, figures_of
from askagain.errors import InputError
from askagain.outcomes.builtin import builtin
from askagain.schema.base import Json
from askagain.schema.baseline import Verification
from askagain.schema.formatting import clipped, counted, listed, value_text
from askagain.schema.report import Report, ReportOptions
from askagain.schema.response import Exchange
from askagain.schema.run import Run

TOLERANCE = 1e-6
# Float32 models give slightly different vectors on different processors.
EMBEDDING_TOLERANCE = 5e-3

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
    _record(result, "the schedule's invariants hold", list(_schedule_problems(run)))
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
        stored, fresh = (
            {f"{f.arm}.{f.level}": f.model_dump(mode="json") for f in figures.rates}
            for figures in (run.figures, figures_of(build_report(run, ReportOptions())))
        )
        _record(
            result,
            f"the stored figures follow, within {TOLERANCE:g}",
            list(_differences(stored, fresh, "figures")),
        )
    if run.status != "complete":
        result.notes.append(f"The run is partial ({run.status}).")
    return result


def verify_report(
    result: Verification, given: Json, report: Report, skipped: Sequence[str]
) -> None:
    """`skipped` names the dotted keys that could not be recomputed."""
    fresh = report.model_dump(mode="json")
    if given.get("method_version") != METHOD_VERSION and isinstance(
        given.get("method_version"), int
    ):
        result.notes.append(_other_method("report's figures", given["method_version"]))
        given, fresh = ({"run_sha256": each.get("run_sha256")} for each in (given, fresh))
    problems = _differences(given, fresh, "report", skipped=[f"report.{key}" for key in skipped])
    _record(result, f"the report follows from the run, within {TOLERANCE:g}", list(problems))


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


def _schedule_problems(run: Run) -> Iterator[str]:
    by_arm = results_by_arm(run)
    spans = []
    for name, results in by_arm.items():
        for problem in _arm_problems(results):
            yield f"Arm {name}: {problem}."
        if timed := _spans([*results.responses, *results.filler]):
            spans.append((min(start for start, _ in timed), max(end for _, end in timed), name))
    for (_, end, earlier), (start, _, later) in pairwise(sorted(spans)):
        if start < end:
            yield f"Arm {later} began before arm {earlier} had drained."


def _arm_problems(results: ArmResults) -> Iterator[str]:
    arm, run = results.arm, results.run
    sent = Counter((response.prompt_id, response.repeat) for response in results.responses)
    if wrong := sorted(
        {
            p
            for (p, repeat), n in sent.items()
            if n > 1 or repeat >= arm.n or p not in results.prompts
        }
    ):
        yield f"a repeat is recorded twice or was never planned, on {listed(wrong)}"
    if run.status == "complete" and run.kind != "import":
        sizes = Counter(prompt_id for prompt_id, _ in sent)
        if short := [prompt_id for prompt_id in results.prompts if sizes[prompt_id] < arm.n]:
            yield (
                f"the run is marked complete, with fewer than N={arm.n} responses to"
                f" {listed(short)}"
            )
    everything = _spans([*results.responses, *results.filler])
    if any(end < start for start, end in everything):
        yield "a request ends before it starts"
    elif arm.k and (peak := _peak(everything)) > arm.k:
        yield f"{peak} requests were in flight, and K is {arm.k}"
    # A resumed run finishes a prompt's burst in a later part.
    groups: dict[tuple[str, int], list[Exchange]] = {}
    for response in results.responses:
        groups.setdefault((response.prompt_id, response.part), []).append(response)
    spans = {key: timed for key, each in groups.items() if (timed := _spans(each))}
    if arm.mode == "sweep" and (
        doubled := [p for (p, _), each in spans.items() if _peak(each) > 1]
    ):
        yield f"two copies of a prompt were in flight in sweep mode, on {listed(doubled)}"
    bursts = [(min(each)[0], max(end for _, end in each)) for each in spans.values()]
    if arm.mode == "burst" and _peak(bursts) > 1:
        yield "different prompts were in flight together in burst mode"


def _spans(exchanges: Sequence[Exchange]) -> list[tuple[float, float]]:
    return [(e.start, e.end) for e in exchanges if e.start is not None and e.end is not None]


def _peak(spans: list[tuple[float, float]]) -> int:
    peak = current = 0
    for _, step in sorted(event for start, end in spans for event in ((start, 1), (end, -1))):
        current += step
        peak = max(peak, current)
    return peak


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


def _differences(
    given: Any, fresh: Any, path: str, *, skipped: Sequence[str] = ()
) -> Iterator[str]:
    """Wording may change between releases; figures may not."""
    if path in skipped:
        return
    if isinstance(given, dict) and isinstance(fresh, dict):
        for key in given | fresh:
            if key not in _WORDING:
                yield from _differences(
                    given.get(key), fresh.get(key), f"{path}.{key}", skipped=skipped
                )
    elif isinstance(given, list) and isinstance(fresh, list) and len(given) == len(fresh):
        for index, pair in enumerate(zip(given, fresh, strict=True)):
            yield from _differences(*pair, f"{path}[{index}]", skipped=skipped)
    elif given != fresh and not _is_close(given, fresh, path):
        yield (
            f"{path} is {clipped(value_text(given), 60)}, and recomputing gives"
            f" {clipped(value_text(fresh), 60)}."
        )


def _is_close(given: Any, fresh: Any, path: str) -> bool:
    tolerance = EMBEDDING_TOLERANCE if ".similarity.cosine" in path else TOLERANCE
    is_number = isinstance(given, int | float) and isinstance(fresh, float) and abs(given) < 1e300
    return is_number and math.isclose(given, fresh, rel_tol=tolerance, abs_tol=tolerance)
