"""The checks behind `verify`: a run's digest, schedule and figures, and a report of that run.

Figures are recomputed from the responses and compared with the stored ones. The method version
numbers the way they are computed. What has been corrected since an older method is noted, and is
not counted as a problem. An arm is one condition of sending, with its own K requests in flight.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from askagain.analysis import METHOD_VERSION
from askagain.analysis.arm_reports import figures_of
from askagain.analysis.arm_results import ArmResults, results_by_arm
from askagain.analysis.warnings.registry import WARNINGS
from askagain.errors import InputError
from askagain.outcomes.builtin import builtin
from askagain.schema.base import Json
from askagain.schema.baseline import Verification
from askagain.schema.formatting import clipped, counted, listed, value_text
from askagain.schema.plan import EXTRA_ARMS, SHOWN_TAG
from askagain.schema.report import Report
from askagain.schema.response import Exchange
from askagain.schema.run import Figures, Run
from askagain.stats.permutation import MANY_VARIANTS
from askagain.tracing.report import summary_problems

TOLERANCE = 1e-6
# Float32 models give slightly different vectors on different processors.
EMBEDDING_TOLERANCE = 5e-3

# Every report has had these keys. Any other key may be newer than a report that lacks it.
_ALWAYS_PRESENT = frozenset(
    [
        "method_version",
        "run_sha256",
        "kind",
        "status",
        "simulated",
        "headline",
        "arms",
        "contrasts",
        "warnings",
        "findings",
        "forks",
        "comparison",
        "k",
        "n",
        "requests",
        "unscorable",
        "levels",
        "withheld",
        "rate",
        "ci",
        "ci_bootstrap",
        "ci_fixed",
        "upper_bound",
        "prompts",
        "prompts_disagreeing",
        "cross_rate",
        "p_value",
        "changed",
        "noisier",
        "code",
        "message",
        "evidence",
    ]
)
# The keys of this object are facts about the run, and later releases may know more of them.
_OPEN_ENDED_PATH = ".conditions"

# Report keys that follow from how rounding is told from a bug, which changed in methods 4 and 6.
_KEYS_JUDGED_BY_THE_FLOOR = tuple(
    "reading kind not_rounding changes verdict why gap gap_ci floor floor_a floor_b ratio_ci kl"
    " positions shared_tokens top1_agreement first_token_agreement advice setting size reread"
    " threshold limits".split()
)

_MAX_LISTED_PROBLEMS = 20
_FINDINGS_SINCE_METHOD_4 = ("generation", "lasting", "rows")
# Report keys that hold sentences, which another release may word differently.
_WORDING_KEYS = (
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


class Correction(NamedTuple):
    """A change to the method that affects a report made by an older method."""

    note: str
    keys: tuple[str, ...] = ()
    """The keys that are left out of the comparison, wherever they are in the report."""
    is_sweeping: bool = False
    """Whether the change affects so much of the report that the rest cannot be checked."""


def why_rates_were_corrected(results: ArmResults) -> str | None:
    """Return the reason why method 1 gave this arm other rates, or None if it did not."""
    if results.left_out:
        return "prompts that always failed are now left out, and withhold no other prompt's rate"
    if results.filtered:
        return "responses that a content filter cut are now in no rate"
    return "responses that are all empty now have no rate" if results.is_blank else None


def corrections(report: Report, by_arm: list[ArmResults], method: int) -> Iterator[Correction]:
    """Yield the corrections since method version `method` that affect this report.

    `by_arm` holds the arms of every run that the report covers.
    """
    if newer := [
        warning.code for warning in report.warnings if WARNINGS[warning.code].since_method > method
    ]:
        is_sweeping = "leak" in newer or (bool(report.findings) and "changed_on_resume" in newer)
        yield Correction(f"there is now a warning of {listed(newer)}", is_sweeping=is_sweeping)
    if report.size or report.forks or report.comparison or report.findings:
        yield Correction(
            "a difference is now judged against the server's own rounding, as measured",
            _KEYS_JUDGED_BY_THE_FLOOR,
        )
    if report.findings:
        yield Correction("the lengths that a verdict covers now count reread answers", ("reach",))
    if any((each.code, each.status) == ("lasting", "inconclusive") for each in report.findings):
        yield Correction(
            "a lasting change that a cache may explain is now unsure", is_sweeping=True
        )
    if report.against:
        yield Correction(
            "a context that only follows from the slots is no change", ("differences",)
        )
    pairs = [report.symptom and report.symptom.pair, *(finding.pair for finding in report.findings)]
    if any(pair and SHOWN_TAG in pair.prompt for pair in pairs):
        yield Correction("a prompt's random tag is now shown as such", ("prompt",))
    if method < 5:
        yield from _since_method_4(report)
    if method < 4:
        yield from _since_method_3(report)
    if method == 1:
        yield from _since_method_1(report, by_arm)


def _since_method_4(report: Report) -> Iterator[Correction]:
    """Yield the corrections that affect a report made by method 4 or earlier."""
    if report.trace and report.trace.branchings:
        yield Correction(
            "a step is now tested as the best of many before it is blamed",
            ("deciding", "ends_follow"),
        )
    if report.reread and report.kind == "reread":
        yield Correction(
            "an answer is now passed or accused only after the same prompt, and by its own tokens",
            ("reread", "symptom", "findings"),
        )


def _since_method_3(report: Report) -> Iterator[Correction]:
    """Yield the corrections that affect a report made by method 3 or earlier."""
    if report.against:
        yield Correction(
            "a fix is now costed only on the user's own traffic",
            ("tokens_per_second_before", "tokens_per_second_now", "throughput_ratio"),
        )


def _since_method_1(report: Report, by_arm: list[ArmResults]) -> Iterator[Correction]:
    """Yield the corrections that affect only a report made by method 1."""
    yield Correction("the divergence curve now ends where the answers do", ("curve",))
    for why in dict.fromkeys(filter(None, map(why_rates_were_corrected, by_arm))):
        yield Correction(why, is_sweeping=True)
    if any(arm.is_saturated for arm in report.arms.values()):
        yield Correction(
            "the load of a saturated client is now unknown",
            ("in_flight_mean", "generating_mean", "queued", "warnings"),
            is_sweeping=bool(report.findings),
        )
    counts = (
        variants
        for results in by_arm
        for level in results.levels
        for variants in results.counts(level).values()
    )
    if report.contrasts and any(2 * len(variants) > MANY_VARIANTS for variants in counts):
        yield Correction(
            "p-values among very many variants now come from other random draws",
            ("p_value", "p_noisier"),
        )
    if "cosine" in report.similarity:
        yield Correction("long answers are now embedded in other pieces", ("cosine",))


@dataclass
class Differences:
    """The differences found between stored JSON (`given`) and recomputed values (`fresh`)."""

    skipped: Collection[str] = ()
    """Keys that are not compared, wherever they are."""
    wording: Collection[str] = ()
    """Keys whose sentences may differ."""
    reworded: list[str] = field(default_factory=list)
    """The paths at which only such a sentence differs."""
    problems: list[str] = field(default_factory=list)
    newer_keys: set[str] = field(default_factory=set)
    """Keys that the stored JSON lacks, as an older release's would."""

    def find(self, given: Any, fresh: Any, path: str) -> None:
        """Compare two values recursively, and record each difference under its path."""
        if isinstance(given, dict) and isinstance(fresh, BaseModel):
            fields = type(fresh).model_fields
            written = {name: value for name, value in fresh if not fields[name].exclude}
            for name in written.keys() - given.keys():
                is_left_out = fields[name].exclude_if
                if is_left_out and is_left_out(written[name]):
                    del written[name]
            self._find_in_objects(given, written, path, may_grow=True)
        elif isinstance(given, dict) and isinstance(fresh, dict):
            self._find_in_objects(given, fresh, path, may_grow=path.endswith(_OPEN_ENDED_PATH))
        elif isinstance(given, list) and isinstance(fresh, list | tuple):
            if len(given) != len(fresh):
                self._record(path, f"a list of {len(given):,}", f"a list of {len(fresh):,}")
                return
            for index, pair in enumerate(zip(given, fresh, strict=True)):
                self.find(*pair, f"{path}[{index}]")
        elif given != fresh and not _is_close(given, fresh, path):
            self._record(path, _short_text(given), _short_text(fresh))

    def _find_in_objects(
        self, given: dict[str, Any], fresh: dict[str, Any], path: str, *, may_grow: bool
    ) -> None:
        """Compare two objects key by key. With `may_grow`, `fresh` may have newer keys."""
        for key in given | fresh:
            fresh_value, given_value = fresh.get(key), given.get(key)
            if key in self.skipped and not path.endswith(_OPEN_ENDED_PATH):
                continue
            if key not in given and may_grow and key not in _ALWAYS_PRESENT:
                self.newer_keys.add(key)
            elif key in self.wording and fresh_value != given_value:
                self.reworded.append(f"{path}.{key}".removeprefix("report."))
            else:
                self.find(given_value, fresh_value, f"{path}.{key}")

    def _record(self, path: str, given: str, fresh: str) -> None:
        self.problems.append(f"{path} is {given}, and recomputing gives {fresh}.")


def _short_text(value: Any) -> str:
    return clipped(value_text(to_jsonable_python(value)), 60)


def _is_close(given: Any, fresh: Any, path: str) -> bool:
    tolerance = EMBEDDING_TOLERANCE if ".similarity.cosine" in path else TOLERANCE
    is_number = isinstance(given, int | float) and isinstance(fresh, float) and abs(given) < 1e300
    return is_number and math.isclose(given, fresh, rel_tol=tolerance, abs_tol=tolerance)


def schedule_problems(run: Run) -> Iterator[str]:
    """Yield a sentence for each way in which the recorded requests break the run's schedule."""
    by_arm = results_by_arm(run)
    spans = []
    for name, results in by_arm.items():
        for problem in _arm_problems(results):
            yield f"Condition {name}: {problem}."
        turns: dict[tuple[int, int], list[Exchange]] = {}
        for exchange in [*results.responses, *results.resent, *results.filler]:
            turns.setdefault((exchange.part, exchange.turn), []).append(exchange)
        for timed in filter(None, map(_spans, turns.values())):
            spans.append((min(start for start, _ in timed), max(end for _, end in timed), name))
    for (_, end, earlier), (start, _, later) in pairwise(sorted(spans)):
        if start < end:
            yield f"Condition {later} began before condition {earlier} had drained."


def _arm_problems(results: ArmResults) -> Iterator[str]:
    """Yield the ways in which one arm's requests break its repeats, its K or its mode."""
    arm, run = results.arm, results.run
    sent = Counter((response.prompt_id, response.repeat) for response in results.responses)
    if wrong := sorted(
        {
            prompt_id
            for (prompt_id, repeat), count in sent.items()
            if count > 1 or repeat >= arm.n or prompt_id not in results.prompts
        }
    ):
        yield f"a repeat is recorded twice or was never planned, on {listed(wrong)}"
    is_an_extra = (run.kind, arm.role) in EXTRA_ARMS
    if run.status == "complete" and arm.k is not None and results.unfinished and not is_an_extra:
        yield (
            f"the run is marked complete, with fewer than N={arm.n} responses to"
            f" {listed(results.unfinished)}"
        )
    all_spans = _spans([*results.responses, *results.resent, *results.filler])
    if arm.setup and arm.setup.rows:
        # The items of one request share its times.
        all_spans = list(set(all_spans))
    if any(end < start for start, end in all_spans):
        yield "a request ends before it starts"
    elif arm.k and (peak := _peak_overlap(all_spans)) > arm.k:
        yield f"{peak} requests were in flight, and K is {arm.k}"
    # A prompt's burst may be finished in a later turn, or after a resume.
    groups: dict[tuple[str, tuple[int, int]], list[Exchange]] = {}
    for response in results.responses:
        groups.setdefault((response.prompt_id, (response.part, response.turn)), []).append(response)
    spans = {key: timed for key, group in groups.items() if (timed := _spans(group))}
    if arm.mode == "sweep" and (
        doubled := [
            prompt_id for (prompt_id, _), times in spans.items() if _peak_overlap(times) > 1
        ]
    ):
        yield f"two copies of a prompt were in flight in sweep mode, on {listed(doubled)}"
    bursts = [(min(times)[0], max(end for _, end in times)) for times in spans.values()]
    if arm.mode == "burst" and _peak_overlap(bursts) > 1:
        yield "different prompts were in flight together in burst mode"


def _spans(exchanges: Sequence[Exchange]) -> list[tuple[float, float]]:
    """Return the start and end time of each exchange that has both."""
    return [(e.start, e.end) for e in exchanges if e.start is not None and e.end is not None]


def _peak_overlap(spans: list[tuple[float, float]]) -> int:
    peak = current = 0
    for _, step in sorted(event for start, end in spans for event in ((start, 1), (end, -1))):
        current += step
        peak = max(peak, current)
    return peak


def verify_run(run: Run) -> Verification:
    """Check a run's digest, its schedule, and its stored outcomes and figures."""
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
    """Compare a stored report, `given`, with the recomputed one, and add to `result`.

    `skipped` names the keys that could not be recomputed.
    """
    method = given.get("method_version")
    oldest = max((run.figures.method_version for run in runs if run.figures), default=1)
    unchecked, keys = None, list(skipped)
    if type(method) is not int or not 1 <= method <= METHOD_VERSION:
        unchecked = _unknown_method("report's figures", method)
    elif method < oldest:
        unchecked = f"The report claims method version {method}, which is older than its run."
    elif method < METHOD_VERSION:
        by_arm = [arm for run in runs for arm in results_by_arm(run).values()]
        found = list(corrections(report, by_arm, method))
        notes = "; ".join(correction.note for correction in found) or "nothing that it holds"
        result.notes.append(f"Corrected since the report was made: {notes}.")
        keys += ["method_version", *(key for correction in found for key in correction.keys)]
        known = [
            warning for warning in report.warnings if WARNINGS[warning.code].since_method <= method
        ]
        newer = _FINDINGS_SINCE_METHOD_4 if method < 4 else ()
        findings = [finding for finding in report.findings if finding.code not in newer]
        report = report.model_copy(update={"warnings": known, "findings": findings})
        if any(correction.is_sweeping for correction in found):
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
    """Compare two reports, apart from the skipped keys, and add to `result`."""
    # Only another release may word the same figures otherwise.
    is_ours = given["method_version"] == METHOD_VERSION and given.get("tool_version") in (
        report.tool_version,
        None,
    )
    differences = Differences(
        skipped=[*skipped, "tool_version"], wording=() if is_ours else _WORDING_KEYS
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
    """Recompute the outcomes if they are built-in ones, or else note that they were trusted."""
    if run.outcome and run.outcome.source == "builtin" and not run.redacted:
        problems = _outcome_problems(run, run.outcome.name)
        _record(result, "the outcomes follow from the responses", problems)
    elif run.outcome and not run.trace:
        result.notes.append(
            "The outcomes are from a grader, an import or a redacted run, and were taken as stored."
        )


def _verify_figures(result: Verification, run: Run, figures: Figures) -> None:
    """Recompute the stored rates, except for arms whose rates have since been corrected."""
    corrected = {}
    if figures.method_version == 1:
        corrected = {
            name: why
            for name, arm in results_by_arm(run).items()
            if (why := why_rates_were_corrected(arm))
        }
    for name, why in corrected.items():
        result.notes.append(
            f"The stored figures of condition {name} have been corrected since: {why}."
        )
    stored, fresh = (
        {f"{rate.arm}.{rate.level}": rate for rate in side.rates if rate.arm not in corrected}
        for side in (figures, figures_of(run))
    )
    differences = Differences()
    differences.find(to_jsonable_python(stored), fresh, "figures")
    which = "other stored" if corrected else "stored"
    if stored or fresh:
        _record(result, f"the {which} figures follow, within {TOLERANCE:g}", differences.problems)


def _record(result: Verification, claim: str, problems: list[str]) -> None:
    """Add the first problems to `result`, or add the claim as checked if there are none."""
    result.problems += problems[:_MAX_LISTED_PROBLEMS]
    if len(problems) > _MAX_LISTED_PROBLEMS:
        result.problems.append(f"… and {len(problems) - _MAX_LISTED_PROBLEMS:,} more.")
    if not problems:
        result.checked.append(claim)


def _unknown_method(what: str, version: Any) -> str:
    return (
        f"The {what} claim method version {clipped(value_text(version), 20)}, and this askagain"
        f" knows 1 to {METHOD_VERSION}. If they are from a newer one, upgrade."
    )


def _outcome_problems(run: Run, name: str) -> list[str]:
    """Report the responses whose stored outcome is not what the named function gives."""
    try:
        score = builtin(name)
    except InputError:
        return [f"The outcome function {clipped(name, 60)} is not a built-in one."]
    wrong = [
        response
        for response in run.responses
        if not response.error and score(response) != (response.outcome_class, response.outcome)
    ]
    locations = [f"{response.arm}/{response.prompt_id}/{response.repeat}" for response in wrong]
    return (
        [
            f"The stored outcome of {counted(len(wrong), 'response')} does not follow from its"
            f" text: {listed(locations)}."
        ]
        if wrong
        else []
    )
