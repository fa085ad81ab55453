"""Pinning a run's variants, and holding a later run against them."""

from collections import Counter

from askagain.analysis import ALPHA
from askagain.analysis.arm_results import ArmResults, Counts
from askagain.analysis.backends import replay_evidence
from askagain.analysis.comparison import same_outcome
from askagain.analysis.conditions import comparable_conditions
from askagain.analysis.contrasts import Pairing, blind_spot, changed_prompts
from askagain.analysis.cuts import is_rejected
from askagain.analysis.distance.meetings import quoted
from askagain.analysis.distance.sides import used_cache
from askagain.analysis.matching import Keys, content_keys, matches
from askagain.analysis.rates import fixed_rate, observation
from askagain.analysis.resumes import change_on_resume
from askagain.errors import EndpointError, InputError
from askagain.option_names import option_at
from askagain.schema.base import Level, short_digest
from askagain.schema.baseline import Baseline, Gate, PinnedPrompt
from askagain.schema.comparisons import ChangedAnswer
from askagain.schema.formatting import clipped, counted, listed, percent
from askagain.schema.response import Response
from askagain.stats.permutation import two_arm_test

_MOST_DROPPED = 0.1
_PROMPT_SHOWN = 400


def baseline_of(results: ArmResults, *, with_text: bool = False) -> Baseline:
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
        cached=used_cache(run, results.arm),
        prompts=[
            PinnedPrompt(
                id=prompt_id,
                key=keys[prompt_id].neutral,
                sent_key=keys[prompt_id].sent if results.prompts[prompt_id].neutral else None,
                variants={
                    level: dict(
                        sorted(_digested(results, level, results.by_prompt[prompt_id]).items())
                    )
                    for level in levels
                    if prompt_id in results.counts(level)
                },
                texts=_texts(results.by_prompt[prompt_id]) if with_text else {},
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
        Pairing(
            prompt_id, prompt_id, _digested(results, level, results.by_prompt[prompt_id]), counts
        )
        for prompt_id, counts in pinned.items()
    ]
    pairings = [each for each in everything if min(each.a.total(), each.b.total()) > 1]
    if exact:
        gates = [_exact(everything)]
    else:
        gates = _statistical(results, level, pairings) if pairings else []
        _allow_for_a_restart(gates, results, baseline)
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


def _statistical(results: ArmResults, level: Level, everything: list[Pairing]) -> list[Gate]:
    unique = [each for each in everything if _never_repeats(each)]
    if len(unique) > max(1, _MOST_DROPPED * len(everything)) or unique == everything:
        unique = []
    dropped = [each.prompt_id for each in unique]
    pairings = [each for each in everything if each.prompt_id not in dropped]
    test = two_arm_test([(each.a, each.b) for each in pairings])
    blind = None if test.p_changed <= ALPHA else blind_spot(pairings, ALPHA)
    steady_and_new = [
        each.prompt_id for each in pairings if len(each.a) == len(each.b) == 1 and _is_new(each)
    ]
    if steady_and_new and test.p_changed > ALPHA:
        blind = blind or (
            f"{listed(steady_and_new)} now always got an answer that is not the pinned one, which"
            " so few tries cannot tell from chance; raise N"
        )
    passed = f"No change was seen on {counted(len(pairings), 'prompt')}, beyond their own variation"
    if dropped:
        passed += f"; {listed(dropped)} never repeated, and cannot be checked"
    changed = _gate(
        "changed",
        test.p_changed,
        blind,
        ("The answers are not those of the baseline", passed),
        changed_prompts(pairings, test),
    )
    later = [each._replace(a=_settled(results, level, each.prompt_id)) for each in pairings]
    later = [each for each in later if each.a.total() > 1]
    return [changed, *([_noisier(later, blind)] if later else [])]


def _noisier(pairings: list[Pairing], blind: str | None) -> Gate:
    now = [observation("", each.a) for each in pairings]
    then = [observation("", each.b) for each in pairings]
    rates = (
        f"{percent(fixed_rate(now)[0])} of pairs differ, against {percent(fixed_rate(then)[0])}"
        " when pinned"
    )
    rises = {
        e.prompt_id: a.rate - b.rate
        for e, a, b in zip(pairings, now, then, strict=True)
        if a.rate > b.rate
    }
    return _gate(
        "noisier",
        two_arm_test([(each.a, each.b) for each in pairings]).p_a_noisier,
        blind,
        (f"The answers vary more: {rates}", f"The answers were not seen to vary more: {rates}"),
        sorted(rises, key=rises.__getitem__, reverse=True),
    )


def _gate(
    name: str, p: float, blind: str | None, said: tuple[str, str], prompts: list[str]
) -> Gate:
    failed, passed = said
    if p <= ALPHA:
        message = f"{failed}, most on: {listed(prompts)}."
        return Gate(name=name, status="fail", message=message, prompts=prompts, p_value=p)
    if blind:
        return Gate(name=name, status="inconclusive", message=f"No verdict: {blind}.", p_value=p)
    return Gate(name=name, status="pass", message=f"{passed}.", p_value=p)


def _settled(results: ArmResults, level: Level, prompt_id: str) -> Counts:
    """Less a first response that may have been the only cold one."""
    first, *later = results.by_prompt[prompt_id]
    counts = [response.cached_tokens for response in later]
    if None in (first.cached_tokens, *counts):
        is_cold = results.arm.cache != "bypass" and len(later) > 1
    else:
        is_cold = any((first.cached_tokens or 0) < (count or 0) for count in counts)
    return _digested(results, level, later if is_cold and not first.repeat else [first, *later])


def _allow_for_a_restart(gates: list[Gate], results: ArmResults, baseline: Baseline) -> None:
    """A cache makes a run's repeats copies of one rounding, but the tests need independence."""
    failed = [gate for gate in gates if gate.name == "changed" and gate.status != "pass"]
    if not failed or not (baseline.cached or used_cache(results.run, results.arm)):
        return
    moved, total = len(new_answers(results, "text", baseline)), len(results.counts("text"))
    if 2 * moved < total and (moved or failed[0].status == "fail"):
        failed[0].status = "inconclusive"
        moved = max(moved, len(failed[0].prompts))
        failed[0].message = (
            f"The text moved on {moved:,} of {counted(total, 'prompt')}"
            " with the engine's prompt cache in use, and one run cannot tell that from a restart."
            " `askagain pin --base-url` and `askagain check --base-url` can."
        )


def new_answers(results: ArmResults, level: Level, baseline: Baseline) -> list[ChangedAnswer]:
    """Of the prompts that have no pinned variant now."""
    shared = _shared_prompts(results, baseline)
    pinned = _pinned(results, level, baseline, shared)
    changes = []
    for prompt_id, then in pinned.items():
        responses = results.by_prompt[prompt_id]
        now = _digested(results, level, responses)
        if now and now.keys().isdisjoint(then):
            ((text, _),) = Counter(map(quoted, responses)).most_common(1)
            prompt = clipped(results.prompts[prompt_id].text, _PROMPT_SHOWN)
            old = next(iter(baseline.prompts[shared[prompt_id]].texts), None)
            text = (
                (responses[0].outcome or text) if results.run.trace and level == "outcome" else text
            )
            changes.append(ChangedAnswer(prompt_id=prompt_id, prompt=prompt, a=old, b=text))
    return changes


def _is_new(pairing: Pairing) -> bool:
    return pairing.a.keys().isdisjoint(pairing.b)


def _never_repeats(pairing: Pairing) -> bool:
    return _is_new(pairing) and set(pairing.a.values()) == set(pairing.b.values()) == {1}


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


def _texts(responses: list[Response]) -> dict[str, int]:
    return dict(Counter(response.text for response in responses).most_common())


def _digested(results: ArmResults, level: Level, responses: list[Response]) -> Counts:
    counts = results.count(level, responses)
    return Counter({short_digest(variant): count for variant, count in counts.items()})
