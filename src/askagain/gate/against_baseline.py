"""A whole run against a baseline: which prompts they share, and what the policy makes of them."""

from askagain.analysis.arm_results import ArmResults
from askagain.analysis.blind_spots import Observed, lost_responses, missing_logprobs
from askagain.analysis.conditions import comparable_conditions, differences
from askagain.analysis.cuts import is_rejected
from askagain.comparison.answers import answers_of
from askagain.comparison.comparing import same_outcome
from askagain.comparison.confounds import confound_warnings, confounds_of
from askagain.comparison.matching import content_keys, matches
from askagain.comparison.pairs import AnswerPair
from askagain.errors import InputError
from askagain.gate.pins import Pins, digested
from askagain.gate.policy import Policy
from askagain.option_names import option_at
from askagain.schema.base import Level
from askagain.schema.baseline import Baseline, CheckResult, Gate
from askagain.schema.formatting import counted, listed, value_text
from askagain.schema.response import Response

_BY_LOGPROBS = (None, "logprobs")


def hold_against(
    result: CheckResult, results: ArmResults, baseline: Baseline, level: Level | None, exact: bool
) -> None:
    """Adds the gates, changes and notes. `level` is the one that was asked for."""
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
        # A program may take its usual path to another answer.
        final = policy_at("text")
        gates = _of("path", "", gates) + _of("final answer", "answer_", final.gates(None))
        result.changes += final.changes()
    if not any(gate.status == "fail" for gate in gates):
        # A prompt that the server refuses, now and when pinned, has no answers to check.
        unpinned = [p for p in results.prompts if p not in shared and not is_rejected(results, p)]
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
        said = "A response cache gave the pinned responses back, ids and all. Turn it off."
        gates = [Gate(name="replayed", status="inconclusive", message=said)]
    if not gates:
        said = "The baseline's answers repeat too little for one try of each to be checked."
        gates = [Gate(name="changed", status="inconclusive", message=said)]
    result.gates += gates
    for warning in confound_warnings(pairs, "the pinned one", "this server", run.server.engine):
        result.add_warning(warning)
    if pins.is_sampled:
        result.notes.append(
            "The answers are sampled, so this checks the model's token probabilities and not its"
            " sampler. `askagain compare` on the baseline and the server tests both."
        )
    if pins.dropped and not is_repeated:
        result.notes.append(f"Not checked, since they never repeated: {listed(pins.dropped)}.")
    unlike = differences(baseline.conditions, comparable_conditions(run, results.arm))
    result.notes += [
        f"{each.name}: {value_text(each.a)} when pinned, {value_text(each.b)} now."
        for each in [*confounds_of(pairs, []), *unlike]
        if is_repeated or each.name != "n"
    ]


def is_as_pinned(results: ArmResults, baseline: Baseline) -> bool:
    """Tell whether every answer of the run is in the baseline. NaN never is."""
    if any(response.is_not_finite for response in results.run.responses):
        return False
    pinned = {digest for prompt in baseline.prompts for digest in prompt.variants["text"]}
    return digested(map(results.key("text"), results.scorable)).keys() <= pinned


def _shared_prompts(results: ArmResults, pins: Pins, level: Level) -> dict[str, str]:
    """By the id that a prompt has in the run, its id in the baseline."""
    if results.run.redacted:
        raise InputError("A redacted run cannot be held against a baseline. Check the original.")
    shared = matches(content_keys(results.prompts.values()), pins.keys)
    if not shared:
        raise InputError(
            "The run and the baseline have no prompt in common. Measure the pinned prompts, or pin"
            " again."
        )
    is_other = level == "outcome" and not same_outcome(pins.baseline.outcome, results.run.outcome)
    if is_other or pins.expected(level).counts.keys().isdisjoint(shared.values()):
        raise InputError(
            f"The baseline was not pinned at this run's {level} level. Use"
            f" {option_at('level', 'text')}, or pin again."
        )
    return shared


def _of(what: str, prefix: str, gates: list[Gate]) -> list[Gate]:
    for gate in gates:
        gate.name, gate.message = prefix + gate.name, f"By {what}: {gate.message}"
    return gates


def _coverage(unpinned: list[str], unchecked: list[str]) -> list[Gate]:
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
    def stamp(response: Response) -> tuple[str | None, int | None, str]:
        return response.id, response.created, response.text

    pinned = {stamp(r) for r in pair.a.main + pair.a.others if r.id and r.created}
    return len(pinned) > 1 and pinned.issuperset(map(stamp, pair.b.main))
