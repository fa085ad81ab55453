"""All the gates of one check, and the warnings that keep them from passing."""

from collections.abc import Iterator

from askagain.analysis.arm_reports import arm_report, headline_level
from askagain.analysis.arm_results import MOST_UNSCORABLE, ArmResults, results_by_arm
from askagain.analysis.backends import backend_namer
from askagain.analysis.blind_spots import (
    PROMPTS_FOR_CONSTANT,
    Observed,
    is_one_right_answer,
    lost_responses,
    reach_of,
)
from askagain.analysis.cuts import is_rejected, worst_rate
from askagain.analysis.warnings.registry import WARNINGS, run_warnings
from askagain.comparison.comparing import same_outcome
from askagain.errors import InputError
from askagain.gate.against_baseline import hold_against, is_as_pinned
from askagain.gate.hidden_text import (
    with_the_same_secrets_hidden,
    withhold_failure_by_unknown_secrets,
)
from askagain.gate.rate_limits import rate_gate, sequential_gate
from askagain.option_names import either, option, option_at
from askagain.schema.base import Level
from askagain.schema.baseline import Baseline, CheckResult, Gate
from askagain.schema.formatting import listed
from askagain.schema.rates import ArmReport, LevelReport
from askagain.schema.run import Run
from askagain.secrecy.plans import without_credentials


def results_of_arm(run: Run, arm: str | None) -> ArmResults:
    by_arm = results_by_arm(run)
    if arm is not None and arm not in by_arm:
        raise InputError(f"The run has no arm {arm!r}. Choose from: {listed(list(by_arm), 30)}.")
    return by_arm[arm or run.headline_arm]


def gated_results(run: Run, arm: str | None) -> ArmResults:
    if run.has_imported_conditions and arm is None:
        raise InputError(
            f"The import has several conditions, and a gate takes one. Choose with {option('arm')}:"
            f" {listed([each.name for each in run.arms], 30)}."
        )
    return results_of_arm(run, arm)


def check_options(max_rate: float | None, baseline: object, *, exact: bool) -> None:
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


def check_run(
    run: Run,
    *,
    max_rate: float | None,
    baseline: Baseline | None,
    exact: bool,
    level: Level | None,
    arm: str | None,
) -> CheckResult:
    check_options(max_rate, baseline, exact=exact)
    compared = without_credentials(run)
    if baseline is not None:
        compared, baseline = with_the_same_secrets_hidden(compared, baseline)
    results = gated_results(compared, arm)
    report = arm_report(results, backend_namer(run))
    # A fingerprint may ask each prompt only once, which gives no rate and needs none.
    is_live = run.kind == "fingerprint" and max_rate is None
    has_outcomes = is_live and baseline and same_outcome(run.outcome, baseline.outcome)
    checked = level or ("outcome" if has_outcomes else headline_level(report))
    withheld = results.too_many_errors if is_live else results.withheld("text")
    if checked not in report.levels and not withheld:
        raise InputError(
            f"The run has no {checked} level. Choose from: {', '.join(report.levels)}."
        )
    result = CheckResult(
        run_sha256=run.actual_sha256,
        simulated=run.simulated or bool(baseline and baseline.simulated),
        arm=results.arm.name,
        level=checked,
        gates=[],
        reach=reach_of(results.responses),
    )
    if withheld := withheld or (None if is_live else results.withheld(checked)):
        result.gates.append(
            Gate(name="scorable", status="unusable", message=f"The rate is withheld: {withheld}.")
        )
        return result
    if not is_live and (why := results.why_no_rate(checked)):
        result.gates.append(
            Gate(name="rate", status="inconclusive", message=f"There is none: {why}.")
        )
    elif max_rate is not None:
        result.gates += _rate_gates(results, report.levels[checked], checked, max_rate)
    if baseline is not None:
        hold_against(result, results, baseline, level, exact)
        withhold_failure_by_unknown_secrets(result, compared, baseline)
    if run.trace and checked == "outcome" and max_rate is not None and level is None:
        result.notes.append(
            f"The limit is on paths. For final answers: {option_at('level', 'text')}."
        )
    if max_rate is not None or exact:
        result.gates += _lost_gates(result, results, 0 if exact else max_rate or 0)
    is_pinned = baseline is not None and max_rate is None and is_as_pinned(results, baseline)
    _heed_warnings(result, results, report, level, None if baseline else max_rate, is_pinned)
    return result


def _rate_gates(
    results: ArmResults, figures: LevelReport, level: Level, max_rate: float
) -> Iterator[Gate]:
    given = results.run.spec.settings if results.run.spec else {}
    # A run that stopped when this limit was decided must be judged by the rule that stopped it.
    is_sequential = max_rate and given.get("max_rate") == max_rate
    stopped = sequential_gate(results, level, max_rate, given.get("n")) if is_sequential else None
    yield stopped or rate_gate(figures, max_rate, results.arm.n)
    covered = sum(counts.total() for counts in results.counts(level).values())
    total = len(results.responses) - sum(map(len, results.left_out.values()))
    if covered < (1 - 2 * MOST_UNSCORABLE) * total:
        message = (
            f"Only {covered:,} of {total:,} responses are in a pair at the"
            f" {level} level. Choose another {option('level')}, or collect more repeats."
        )
        yield Gate(name="coverage", status="inconclusive", message=message)


def _lost_gates(result: CheckResult, results: ArmResults, limit: float) -> Iterator[Gate]:
    """A pass must hold even if each lost response had differed."""
    tried = [r for r in results.responses if not is_rejected(results, r.prompt_id)]
    lost = lost_responses(Observed(results.run, tried))
    if lost and result.status == "pass" and worst_rate(results, result.level)[1][1] > limit:
        yield Gate(name="lost", status="inconclusive", message=lost.sentences)


def _heed_warnings(
    result: CheckResult,
    results: ArmResults,
    report: ArmReport,
    level: Level | None,
    only_limit: float | None,
    is_pinned: bool,
) -> None:
    """`only_limit` is the largest rate, where nothing else is checked.

    Where `is_pinned`, each answer is one that the user chose to keep.
    """
    run = results.run
    blocking, failing = [], []
    for warning in run_warnings(run, {results.arm.name: results}, {results.arm.name: report}):
        blocks = warning.blocks == "gates" or (warning.blocks and level in (None, "outcome"))
        if WARNINGS[warning.code].is_bounded and only_limit:
            _, (_, highest) = worst_rate(results, result.level)
            blocks = highest > only_limit
        said = f"{warning.summary} {warning.remedy}"
        is_excused = is_pinned and (
            len(results.prompts) < PROMPTS_FOR_CONSTANT or is_one_right_answer(Observed.of(results))
        )
        if WARNINGS[warning.code].fails and not is_pinned:
            failing.append(Gate(name=warning.code, status="fail", message=said))
        elif blocks and not (is_excused and warning.code == "false_answers"):
            blocking.append(Gate(name=warning.code, status="inconclusive", message=said))
        else:
            result.add_warning(warning)
    # A failure says more than that nothing could have passed.
    at = len(result.gates) if result.status == "fail" else 0
    result.gates[at:at] = blocking
    if blocking and result.status == "inconclusive":
        for gate in result.gates:
            gate.status = "inconclusive"
    result.gates += failing
