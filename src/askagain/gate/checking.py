"""Check a run against a baseline, a maximum rate and its own warnings.

A gate is one test within a check: it passes, fails, or is inconclusive or unusable. A baseline
holds pinned answers. A level is what is compared, such as the text or the outcome. A fingerprint is
the short run that a live `pin` or `check` makes.
"""

from collections.abc import Iterator

from askagain.analysis.arm_reports import arm_report, headline_level
from askagain.analysis.arm_results import MAX_UNSCORABLE, ArmResults, results_by_arm
from askagain.analysis.backends import backend_namer
from askagain.analysis.blind_spots import (
    PROMPTS_FOR_CONSTANT,
    Observed,
    is_one_right_answer,
    lost_responses,
    max_lengths_of,
    missing_logprobs,
)
from askagain.analysis.conditions import comparable_conditions, differences
from askagain.analysis.failed_responses import is_rejected, worst_rate
from askagain.analysis.health.runs import failed_checks, faults_in
from askagain.analysis.warnings.registry import WARNINGS, run_warnings
from askagain.comparison.answers import AnswerPair, answers_of
from askagain.comparison.comparing import same_outcome
from askagain.comparison.matching import content_keys, matches
from askagain.comparison.verdict import confound_warnings, confounds_of
from askagain.errors import InputError
from askagain.evaluations.scores import difference_between, grades_of
from askagain.evaluations.summary import score_change
from askagain.gate.hidden_text import (
    with_the_same_secrets_hidden,
    withhold_failure_by_unknown_secrets,
)
from askagain.gate.max_rate import rate_gate, sequential_gate
from askagain.gate.pins import Pins, digested
from askagain.gate.policy import Policy
from askagain.option_names import cli_or_python, option, option_with_value
from askagain.schema.base import Level
from askagain.schema.baseline import Baseline, CheckResult, Gate
from askagain.schema.formatting import counted, listed, value_text
from askagain.schema.rates import ArmReport, LevelReport
from askagain.schema.response import Response
from askagain.schema.run import Run
from askagain.schema.scores import ScoreDifference
from askagain.secrecy.plans import without_credentials

_BY_LOGPROBS = (None, "logprobs")


def check_against_baseline(
    result: CheckResult, results: ArmResults, baseline: Baseline, level: Level | None, exact: bool
) -> None:
    """Compare an arm with a baseline, and add the gates, changes and notes to `result`.

    `level` is the one that the user asked for, if any.
    """
    run, pins = results.run, Pins(baseline)
    shared = _shared_prompts(results, pins, result.level)
    is_repeated = run.kind != "fingerprint"

    def policy_at(level: Level | None, *, counts_lost: bool = False) -> Policy:
        repeated = results if is_repeated else None
        policy = Policy(pins, exact=exact, level=level, repeated=repeated, counts_lost=counts_lost)
        checkable = set(pins.keys if is_repeated else pins.checkable)
        for prompt_id, answers in answers_of(results).items():
            if shared.get(prompt_id) in checkable:
                policy.take(shared[prompt_id], answers)
        return policy

    policy = policy_at(result.level if is_repeated else level)
    result.distance = policy.distance()
    gates, result.changes = policy.gates(result.distance), policy.changes()
    if run.trace and result.level == "outcome" and level is None:
        # A program may take its pinned path to another answer.
        final = policy_at("text")
        gates = _labelled("path", "", gates) + _labelled(
            "final answer", "answer_", final.gates(None)
        )
        result.changes += final.changes()
    if not any(gate.status == "fail" for gate in gates):
        # A prompt that the server refuses, now and when pinned, has no answers to check.
        unpinned = [
            prompt_id
            for prompt_id in results.prompts
            if prompt_id not in shared and not is_rejected(results, prompt_id)
        ]
        gates += _coverage(unpinned, policy.unchecked())
    if all(gate.status == "pass" for gate in gates):
        wants_logprobs = bool(results.arm.logprobs and pins.weighable) and level in _BY_LOGPROBS
        observed = Observed(run, results.responses, needs_logprobs=wants_logprobs)
        blind = {"logprobs": missing_logprobs(observed)}
        if is_repeated and not exact and results.failed:
            at_worst = policy_at(result.level, counts_lost=True).gates(result.distance)
            if any(gate.status != "pass" for gate in at_worst):
                blind["lost"] = lost_responses(observed)
        gates += [
            Gate(name=name, status="inconclusive", message=spot.sentences)
            for name, spot in blind.items()
            if spot
        ]
    pairs = list(policy.pairs.values())
    if 2 * sum(map(_is_replayed, pairs)) > len(pairs):
        message = "A response cache gave the pinned responses back, ids and all. Turn it off."
        gates = [Gate(name="replayed", status="inconclusive", message=message)]
    if not gates:
        message = "The baseline's answers repeat too little for one try of each to be checked."
        gates = [Gate(name="changed", status="inconclusive", message=message)]
    result.score = _score_against(baseline, results, shared)
    if result.score and result.score.beyond_noise and result.score.difference < 0:
        worse = [flip.id for flip in result.score.flips if flip.b < flip.a]
        message = score_change(result.score, "This run", "the baseline")
        # That says more than any doubt about single answers.
        gates = [gate for gate in gates if gate.status == "fail"]
        gates.insert(0, Gate(name="score", status="fail", message=message, prompts=worse))
    result.gates += gates
    result.renamed = _renamed(baseline, results)
    if result.renamed and exact:
        message = "The model is now {1}, and was {0} when pinned.".format(*result.renamed)
        result.gates.insert(0, Gate(name="model", status="fail", message=message))
    for warning in confound_warnings(pairs, "the pinned one", "this server", run.server.engine):
        result.add_warning(warning)
    if pins.is_sampled and pins.weighable:
        result.notes.append(
            "The answers are sampled, so this checks the model's token probabilities and not its"
            " sampler. “askagain compare” on the baseline and the server tests both."
        )
    elif pins.is_sampled and not is_repeated:
        result.notes.append(
            "The model samples, so this sees only a change in its favourite answers."
        )
    if pins.dropped and not is_repeated:
        result.notes.append(f"Not checked, since they never repeated: {listed(pins.dropped)}.")
    unlike = differences(baseline.conditions, comparable_conditions(run, results.arm))
    result.notes += [
        f"{change.name}: {value_text(change.a)} when pinned, {value_text(change.b)} now."
        for change in [*confounds_of(pairs, []), *unlike]
        if is_repeated or change.name != "n"
    ]


def _score_against(
    baseline: Baseline, results: ArmResults, shared: dict[str, str]
) -> ScoreDifference | None:
    """Compare the run's score with the pinned one, on the prompts that both have graded."""
    pinned = {prompt.id: prompt.grades for prompt in baseline.prompts if prompt.grades}
    now = {name: item for name, item in grades_of(results).items() if shared.get(name) in pinned}
    if results.run.kind == "fingerprint":
        # A live check asks again only where an answer is new, so only its first tries are fair.
        now = {name: {0: item[0]} for name, item in now.items() if 0 in item}
    before, texts = (
        {name: pinned[shared[name]] for name in now},
        {n: results.prompts[n].text for n in now},
    )
    return difference_between(before, now, texts) if now else None


def _renamed(baseline: Baseline, results: ArmResults) -> tuple[str, str] | None:
    """Return the model's names in the pinned replies and in these, if one of these is new."""
    before = {*baseline.models, *(r.model for run in baseline.runs for r in run.responses)}
    pinned = sorted(filter(None, before))
    new = sorted({r.model for r in results.scorable if r.model and r.model not in pinned})
    return (listed(pinned), listed(new)) if pinned and new else None


def is_as_pinned(results: ArmResults, baseline: Baseline) -> bool:
    """Tell whether every answer of the run is in the baseline. NaN never is."""
    if any(response.is_not_finite for response in results.run.responses):
        return False
    pinned = {digest for prompt in baseline.prompts for digest in prompt.variants["text"]}
    return digested(map(results.key("text"), results.scorable)).keys() <= pinned


def _shared_prompts(results: ArmResults, pins: Pins, level: Level) -> dict[str, str]:
    """Map each shared prompt's id in the run to its id in the baseline.

    Raise `InputError` if the two cannot be compared at this level.
    """
    if results.run.redacted:
        raise InputError("A redacted run cannot be held against a baseline. Check the original.")
    shared = matches(content_keys(results.prompts.values()), pins.keys)
    if not shared:
        raise InputError(
            "The run and the baseline have no prompt in common. Measure the pinned prompts, or pin"
            " again."
        )
    has_other_outcome = level == "outcome" and not same_outcome(
        pins.baseline.outcome, results.run.outcome
    )
    if has_other_outcome or pins.expected(level).counts.keys().isdisjoint(shared.values()):
        raise InputError(
            f"The baseline was not pinned at this run's {level} level. Use"
            f" {option_with_value('level', 'text')}, or pin again."
        )
    return shared


def _labelled(what: str, prefix: str, gates: list[Gate]) -> list[Gate]:
    """Prefix each gate's name and message, in place, to say what it judged."""
    for gate in gates:
        gate.name, gate.message = prefix + gate.name, f"By {what}: {gate.message}"
    return gates


def _coverage(unpinned: list[str], unchecked: list[str]) -> list[Gate]:
    """Return an inconclusive gate for prompts with no pin, and one for those left unchecked."""
    gaps = [
        (unpinned, "had no pin", "Pin again if the prompts have changed."),
        (unchecked, "of the baseline got too few answers", "Measure them all, or pin again."),
    ]
    return [
        Gate(
            name="coverage",
            status="inconclusive",
            message=f"{counted(len(prompts), 'prompt')} {what}: {listed(prompts)}. {remedy}",
            prompts=prompts,
        )
        for prompts, what, remedy in gaps
        if prompts
    ]


def _is_replayed(pair: AnswerPair) -> bool:
    """Tell whether a prompt got its pinned responses back, ids and all, as from a cache."""

    def stamp(response: Response) -> tuple[str | None, int | None, str]:
        return response.id, response.created, response.text

    pinned = {
        stamp(response)
        for response in pair.a.main + pair.a.others
        if response.id and response.created
    }
    return len(pinned) > 1 and pinned.issuperset(map(stamp, pair.b.main))


def results_of_arm(run: Run, arm: str | None) -> ArmResults:
    """Return the results of the named arm, or of the headline arm by default."""
    by_arm = results_by_arm(run)
    if arm is not None and arm not in by_arm:
        raise InputError(
            f"The run has no condition named {arm!r}. Choose from: {listed(list(by_arm), 30)}."
        )
    return by_arm[arm or run.headline_arm]


def gated_results(run: Run, arm: str | None) -> ArmResults:
    """Return the results of the arm to check. An import with several conditions must name it."""
    if run.has_imported_conditions and arm is None:
        raise InputError(
            f"The import has several conditions, and a gate takes one. Choose with {option('arm')}:"
            f" {listed([known_arm.name for known_arm in run.arms], 30)}."
        )
    return results_of_arm(run, arm)


def check_options(max_rate: float | None, baseline: object, *, exact: bool) -> None:
    """Raise `InputError` unless the options make a valid check."""
    if exact and baseline is None:
        raise InputError(
            f"{option('exact')} needs {option('baseline')}. Write one with"
            f" {cli_or_python('“askagain pin”', 'pin()')}."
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
    """Run every gate that the options ask for on one arm of a run, and return the result."""
    check_options(max_rate, baseline, exact=exact)
    compared = without_credentials(run)
    if baseline is not None:
        compared, baseline = with_the_same_secrets_hidden(compared, baseline)
    results = gated_results(compared, arm)
    report = arm_report(results, backend_namer(run))
    # A fingerprint may ask each prompt only once, which gives no rate and needs none.
    is_live = run.kind == "fingerprint" and max_rate is None
    has_outcomes = is_live and baseline and same_outcome(run.outcome, baseline.outcome)
    checked_level = level or ("outcome" if has_outcomes else headline_level(report))
    withheld = results.too_many_errors if is_live else results.withheld("text")
    if checked_level not in report.levels and not withheld:
        raise InputError(
            f"The run has no {checked_level} level. Choose from: {', '.join(report.levels)}."
        )
    result = CheckResult(
        run_sha256=run.actual_sha256,
        simulated=run.simulated or bool(baseline and baseline.simulated),
        arm=results.arm.name,
        level=checked_level,
        gates=[],
        reach=max_lengths_of(results.responses),
    )
    if withheld := withheld or (None if is_live else results.withheld(checked_level)):
        result.gates.append(
            Gate(name="scorable", status="unusable", message=f"The rate is withheld: {withheld}.")
        )
        return result
    if not is_live and (why := results.why_no_rate(checked_level)):
        result.gates.append(
            Gate(name="rate", status="inconclusive", message=f"There is none: {why}.")
        )
    elif max_rate is not None:
        result.gates += _rate_gates(results, report.levels[checked_level], checked_level, max_rate)
    if baseline is not None:
        check_against_baseline(result, results, baseline, level, exact)
        withhold_failure_by_unknown_secrets(result, compared, baseline)
    if run.trace and checked_level == "outcome" and max_rate is not None and level is None:
        result.notes.append(
            f"The limit is on paths. For final answers: {option_with_value('level', 'text')}."
        )
    if max_rate is not None or exact:
        result.gates += _lost_gates(result, results, 0 if exact else max_rate or 0)
    is_pinned = baseline is not None and max_rate is None and is_as_pinned(results, baseline)
    _apply_warnings(result, results, report, level, None if baseline else max_rate, is_pinned)
    _apply_checks(result, run, baseline, is_pinned)
    return result


def _apply_checks(
    result: CheckResult, run: Run, baseline: Baseline | None, is_pinned: bool
) -> None:
    """Fail a server whose responses show that it is broken, unless it was so when it was pinned.

    A baseline of digests cannot tell that, except by holding every one of the run's answers.
    """
    runs = baseline.runs if baseline else []
    known = {check.code for pinned in runs for check in failed_checks(faults_in(pinned))}
    gates = []
    for check in failed_checks(faults_in(run)):
        message = f"{check.summary} {check.evidence} {check.advice}"
        if check.code in known or (is_pinned and not runs):
            result.notes.append(f"As when it was pinned: {message}")
        else:
            gates.append(Gate(name=check.code, status="fail", message=message))
    result.gates[:0] = gates


def _rate_gates(
    results: ArmResults, figures: LevelReport, level: Level, max_rate: float
) -> Iterator[Gate]:
    """Yield the gate on the maximum rate, and another if too few responses are in a pair."""
    settings = results.run.spec.settings if results.run.spec else {}
    # A run that stopped when this limit was decided must be judged by the rule that stopped it.
    is_sequential = max_rate and settings.get("max_rate") == max_rate
    stopped = (
        sequential_gate(results, level, max_rate, settings.get("n")) if is_sequential else None
    )
    yield stopped or rate_gate(figures, max_rate, results.arm.n)
    covered = sum(counts.total() for counts in results.counts(level).values())
    total = len(results.responses) - sum(map(len, results.left_out.values()))
    if covered < (1 - 2 * MAX_UNSCORABLE) * total:
        message = (
            f"Only {covered:,} of {total:,} responses are in a pair at the"
            f" {level} level. Choose another {option('level')}, or collect more repeats."
        )
        yield Gate(name="coverage", status="inconclusive", message=message)


def _lost_gates(result: CheckResult, results: ArmResults, limit: float) -> Iterator[Gate]:
    """Yield an inconclusive gate if a pass would not hold had each lost response differed."""
    accepted = [
        response for response in results.responses if not is_rejected(results, response.prompt_id)
    ]
    lost = lost_responses(Observed(results.run, accepted))
    if lost and result.status == "pass" and worst_rate(results, result.level)[1][1] > limit:
        yield Gate(name="lost", status="inconclusive", message=lost.sentences)


def _apply_warnings(
    result: CheckResult,
    results: ArmResults,
    report: ArmReport,
    level: Level | None,
    only_limit: float | None,
    is_pinned: bool,
) -> None:
    """Add each of the run's warnings to `result`: as a failure, an inconclusive gate or a warning.

    `only_limit` is the maximum rate, where nothing else is checked. With `is_pinned`, each answer
    is one that the user chose to keep.
    """
    run = results.run
    blocking, failing = [], []
    name = results.arm.name
    for warning in run_warnings(run, {name: results}, {name: report}, faults_in(run)):
        blocks = warning.blocks == "gates" or (warning.blocks and level in (None, "outcome"))
        if WARNINGS[warning.code].is_bounded and only_limit:
            _, (_, highest) = worst_rate(results, result.level)
            blocks = highest > only_limit
        message = f"{warning.summary} {warning.remedy}"
        is_excused = is_pinned and (
            len(results.prompts) < PROMPTS_FOR_CONSTANT or is_one_right_answer(Observed.of(results))
        )
        if WARNINGS[warning.code].fails and not is_pinned:
            failing.append(Gate(name=warning.code, status="fail", message=message))
        elif blocks and not (is_excused and warning.code == "false_answers"):
            blocking.append(Gate(name=warning.code, status="inconclusive", message=message))
        else:
            result.add_warning(warning)
    # A failure says more than that nothing could have passed.
    index = len(result.gates) if result.status == "fail" else 0
    result.gates[index:index] = blocking
    if blocking and result.status == "inconclusive":
        for gate in result.gates:
            gate.status = "inconclusive"
    result.gates += failing
