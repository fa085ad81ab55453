"""Pinning a run's variants, and holding a later run against them."""

from collections import Counter

from askagain.analysis import ALPHA
from askagain.analysis.arm_results import ArmResults, Counts
from askagain.analysis.backends import replay_evidence
from askagain.analysis.comparison import same_outcome
from askagain.analysis.conditions import comparable_conditions
from askagain.analysis.contrasts import Pairing, blind_spot, changed_prompts
from askagain.analysis.cuts import is_rejected
from askagain.analysis.matching import Keys, content_keys, matches
from askagain.analysis.rates import fixed_rate, observation
from askagain.analysis.resumes import change_on_resume
from askagain.errors import EndpointError, InputError
from askagain.option_names import option_at
from askagain.schema.base import Level, short_digest
from askagain.schema.baseline import Baseline, Gate, PinnedPrompt
from askagain.schema.formatting import counted, listed, p_text, percent
from askagain.stats.permutation import two_arm_test


def baseline_of(results: ArmResults) -> Baseline:
    run = results.run
    if reason := results.withheld("text"):
        raise EndpointError(f"This run cannot be pinned: {reason}. Measure again.")
    faults = {
        "it is redacted": run.redacted,
        "it does not match its digest": not run.intact,
        f"it is partial, so finish it with {option_at('resume', True)}": run.status != "complete",
        "most of its responses are empty": (
            2 * sum(r.empty for r in results.scorable) > len(results.scorable)
        ),
        "a response cache answered": replay_evidence(results),
        "the server's answers changed when it was resumed": change_on_resume(
            run, {results.arm.name: results}
        ),
    }
    if fault := next((fault for fault, holds in faults.items() if holds), None):
        raise InputError(
            f"This run cannot be pinned: {fault}. A baseline needs a sound, complete run."
        )
    keys = content_keys(results.prompts.values())
    levels = [level for level in results.levels if not results.withheld(level)]
    return Baseline(
        simulated=run.simulated,
        outcome=run.outcome,
        conditions=comparable_conditions(run, results.arm),
        prompts=[
            PinnedPrompt(
                id=prompt_id,
                key=keys[prompt_id].neutral,
                sent_key=keys[prompt_id].sent if results.prompts[prompt_id].neutral else None,
                variants={
                    level: dict(sorted(_digested(results, level, prompt_id).items()))
                    for level in levels
                    if prompt_id in results.counts(level)
                },
            )
            for prompt_id in results.counts("text")
        ],
    )


def baseline_gates(
    results: ArmResults, level: Level, baseline: Baseline, *, exact: bool
) -> list[Gate]:
    shared = _shared_prompts(results, baseline)
    pinned = _pinned(results, level, baseline, shared)
    everything = [
        Pairing(prompt_id, prompt_id, _digested(results, level, prompt_id), counts)
        for prompt_id, counts in pinned.items()
    ]
    pairings = [each for each in everything if min(each.a.total(), each.b.total()) > 1]
    gates = [_exact(everything)] if exact else _statistical(pairings) if pairings else []
    tested = {each.prompt_id for each in pairings}
    # A prompt that the server refuses, now and when pinned, has no answers to check.
    expected = (p for p in results.prompts if p in shared or not is_rejected(results, p))
    if untested := [prompt_id for prompt_id in expected if prompt_id not in tested]:
        message = (
            f"{counted(len(untested), 'prompt')} could not be checked, having no pin or fewer than "
            f"two scorable responses: {listed(untested)}. Pin again if the prompts have changed."
        )
        gates.append(
            Gate(name="coverage", status="inconclusive", message=message, prompts=untested)
        )
    present = set(shared.values())
    if absent := [prompt.id for i, prompt in enumerate(baseline.prompts) if i not in present]:
        message = (
            f"The run lacks {counted(len(absent), 'pinned prompt')}: {listed(absent)}. Measure them"
            " all, or pin again."
        )
        gates.append(Gate(name="coverage", status="inconclusive", message=message, prompts=absent))
    return gates


def _shared_prompts(results: ArmResults, baseline: Baseline) -> dict[str, int]:
    """By the id that a prompt has in the run, its place in the baseline."""
    if results.run.redacted:
        raise InputError("A redacted run cannot be held against a baseline. Check the original.")
    pinned = {i: Keys(p.key, p.sent_key or p.key) for i, p in enumerate(baseline.prompts)}
    shared = matches(content_keys(results.prompts.values()), pinned)
    if not shared:
        raise InputError(
            "The run and the baseline have no prompt in common. Measure the pinned prompts, or pin"
            " again."
        )
    return shared


def _pinned(
    results: ArmResults, level: Level, baseline: Baseline, shared: dict[str, int]
) -> dict[str, Counts]:
    variants = {p: baseline.prompts[index].variants.get(level) for p, index in shared.items()}
    pinned = {prompt_id: Counts(counts) for prompt_id, counts in variants.items() if counts}
    if not pinned or (
        level == "outcome" and not same_outcome(baseline.outcome, results.run.outcome)
    ):
        raise InputError(
            f"The baseline was not pinned at this run's {level} level. Use"
            f" {option_at('level', 'text')}, or pin again."
        )
    return pinned


def _statistical(pairings: list[Pairing]) -> list[Gate]:
    test = two_arm_test([(each.a, each.b) for each in pairings])
    blind = None if test.p_changed <= ALPHA else blind_spot(pairings, ALPHA)
    now, then = (
        [observation("", counts) for counts in side]
        for side in zip(*((e.a, e.b) for e in pairings), strict=True)
    )
    rates = (
        f"{percent(fixed_rate(now)[0])} of pairs differ, against {percent(fixed_rate(then)[0])}"
        " when pinned"
    )
    rises = {
        e.prompt_id: a.rate - b.rate
        for e, a, b in zip(pairings, now, then, strict=True)
        if a.rate > b.rate
    }

    def gate(name: str, p: float, failed: str, passed: str, prompts: list[str]) -> Gate:
        if p <= ALPHA:
            message = f"{failed} ({p_text(p)}), most on: {listed(prompts)}."
            return Gate(name=name, status="fail", message=message, prompts=prompts, p_value=p)
        if blind:
            return Gate(
                name=name, status="inconclusive", message=f"No verdict: {blind}.", p_value=p
            )
        return Gate(name=name, status="pass", message=f"{passed} ({p_text(p)}).", p_value=p)

    return [
        gate(
            "changed",
            test.p_changed,
            "The answers are not those of the baseline",
            f"No change was seen on {counted(len(pairings), 'prompt')}, beyond their own variation",
            changed_prompts(pairings, test),
        ),
        gate(
            "noisier",
            test.p_a_noisier,
            f"The answers vary more: {rates}",
            f"The answers were not seen to vary more: {rates}",
            sorted(rises, key=rises.__getitem__, reverse=True),
        ),
    ]


def _exact(pairings: list[Pairing]) -> Gate:
    outside = {
        e.prompt_id: n for e in pairings if (n := sum(c for v, c in e.a.items() if v not in e.b))
    }
    total = sum(each.a.total() for each in pairings)
    if not outside:
        return Gate(
            name="exact", status="pass", message=f"All {total:,} responses are pinned variants."
        )
    message = (
        f"{sum(outside.values()):,} of {total:,} responses are not pinned variants, on:"
        f" {listed(list(outside))}."
    )
    return Gate(name="exact", status="fail", message=message, prompts=list(outside))


def _digested(results: ArmResults, level: Level, prompt_id: str) -> Counts:
    counts = results.count(level, results.by_prompt[prompt_id])
    return Counter({short_digest(variant): count for variant, count in counts.items()})
