"""Checking a run: pass, fail or inconclusive."""

from bisect import bisect_left

from askagain import limits
from askagain.analysis.arm_results import MOST_UNSCORABLE, ArmResults, results_by_arm
from askagain.analysis.backends import backend_namer
from askagain.analysis.baselines import baseline_gates
from askagain.analysis.conditions import comparable_conditions, differences
from askagain.analysis.cuts import worst_rate
from askagain.analysis.report import arm_report, headline_level
from askagain.analysis.warnings.registry import WARNINGS, run_warnings
from askagain.errors import InputError
from askagain.option_names import either, option
from askagain.schema.base import Level
from askagain.schema.baseline import Baseline, CheckResult, Gate
from askagain.schema.formatting import counted, listed, percent, span, value_text
from askagain.schema.rates import LevelReport
from askagain.schema.run import Run
from askagain.stats.intervals import clopper_pearson


def results_of_arm(run: Run, arm: str | None) -> ArmResults:
    by_arm = results_by_arm(run)
    if arm is not None and arm not in by_arm:
        raise InputError(f"The run has no arm {arm!r}. Choose from: {listed(list(by_arm), 30)}.")
    return by_arm[arm or run.headline_arm]


def check_run(
    run: Run,
    *,
    max_rate: float | None,
    baseline: Baseline | None,
    exact: bool,
    level: Level | None,
    arm: str | None,
) -> CheckResult:
    if exact and baseline is None:
        raise InputError(
            f"{option('exact')} needs {option('baseline')}. Write one with"
            f" {either('`askagain pin`', 'pin()')}."
        )
    if max_rate is None and baseline is None:
        raise InputError(
            f"There is nothing to check. Give {option('max_rate')}, {option('baseline')} or both."
        )
    if max_rate is not None and not 0 <= max_rate <= 1:
        raise InputError(f"{option('max_rate')} is a fraction from 0 to 1: write 5% as 0.05.")
    results = results_of_arm(run, arm)
    report = arm_report(results, backend_namer(run))
    checked = level or headline_level(report)
    withheld = results.withheld("text")
    if checked not in report.levels and not withheld:
        raise InputError(
            f"The run has no {checked} level. Choose from: {', '.join(report.levels)}."
        )
    result = CheckResult(
        run_sha256=run.actual_sha256,
        simulated=run.simulated,
        arm=results.arm.name,
        level=checked,
        gates=[],
    )
    if withheld := withheld or results.withheld(checked):
        result.gates.append(
            Gate(name="scorable", status="unusable", message=f"The rate is withheld: {withheld}.")
        )
        return result
    if why := results.why_no_rate(checked):
        result.gates.append(
            Gate(name="rate", status="inconclusive", message=f"There is none: {why}.")
        )
    elif max_rate is not None:
        result.gates.append(_max_rate(report.levels[checked], max_rate, results.arm.n))
        covered = sum(counts.total() for counts in results.counts(checked).values())
        total = len(results.responses) - sum(map(len, results.left_out.values()))
        if covered < (1 - 2 * MOST_UNSCORABLE) * total:
            message = (
                f"Only {covered:,} of {total:,} responses are in a pair at the"
                f" {checked} level. Choose another {option('level')}, or collect more repeats."
            )
            result.gates.append(Gate(name="coverage", status="inconclusive", message=message))
    if baseline is not None:
        result.gates += baseline_gates(results, checked, baseline, exact=exact)
        result.simulated |= baseline.simulated
        result.notes = [
            f"{each.name}: {value_text(each.a)} when pinned, {value_text(each.b)} now."
            for each in differences(baseline.conditions, comparable_conditions(run, results.arm))
        ]
    is_blocked = False
    for warning in run_warnings(run, {results.arm.name: results}, {results.arm.name: report}):
        blocks = warning.blocks == "gates" or (warning.blocks and level in (None, "outcome"))
        if WARNINGS[warning.code].is_bounded and baseline is None and max_rate:
            _, (_, highest) = worst_rate(results, checked)
            blocks = highest > max_rate
        if blocks:
            is_blocked = True
            result.gates.append(
                Gate(name=warning.code, status="inconclusive", message=warning.message)
            )
        else:
            result.notes.append(f"{warning.code}: {warning.message}")
    if is_blocked and result.status == "inconclusive":
        for gate in result.gates:
            gate.status = "inconclusive"
    return result


def _max_rate(level: LevelReport, most: float, n: int) -> Gate:
    assert level.rate is not None and level.ci_fixed
    low, high = level.ci_fixed
    worst = [p.id for p in sorted(level.per_prompt, key=lambda p: -p.rate) if p.rate]
    seen = (
        f"{percent(level.rate)} of pairs differ (95% interval {span(level.ci_fixed)} on these"
        " prompts)"
    )
    if not level.rate:
        seen = f"No pair differed, which bounds the rate on these prompts at {percent(high)}"
    if high <= most or most == level.rate == 0:
        return Gate(
            name="max_rate", status="pass", message=f"{seen}; the limit is {percent(most)}."
        )
    if low > most or most == 0:
        message = f"{seen}, over the limit of {percent(most)}; most on: {listed(worst)}."
        return Gate(name="max_rate", status="fail", message=message, prompts=worst)
    needed = _deciding_n(level.rate, level.prompts, most, n)
    advice = (
        f"At this rate, about N={needed:,} would decide."
        if needed
        else f"No N would decide on {counted(level.prompts, 'prompt')} at a rate so near the limit."
    )
    return Gate(
        name="max_rate",
        status="inconclusive",
        message=f"{seen}, and the limit of {percent(most)} is within that. {advice}",
    )


def _deciding_n(rate: float, prompts: int, most: float, n: int) -> int | None:
    def decides(repeats: int) -> bool:
        pairs = prompts * (repeats // 2)
        low, high = clopper_pearson(pairs * rate, pairs)
        return high <= most or low > most

    candidates = range(n + 2 - n % 2, limits.N + 1, 2)
    index = bisect_left(candidates, True, key=decides)
    return candidates[index] if index < len(candidates) else None
