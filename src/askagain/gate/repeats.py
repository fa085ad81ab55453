"""The gates for a run that repeats each prompt: have its answers changed, or become noisier?"""

from dataclasses import replace

from askagain.analysis import ALPHA
from askagain.analysis.contrasts import Pairing, blind_spot, changed_prompts
from askagain.analysis.rates import fixed_rate, observation
from askagain.comparison.answers import Answers
from askagain.schema.baseline import Gate
from askagain.schema.formatting import counted, listed, percent
from askagain.schema.plan import Arm
from askagain.stats.permutation import two_arm_test

_MOST_DROPPED = 0.1


def gates(everything: list[Pairing], settled: list[Pairing]) -> list[Gate]:
    """`settled` are the same pairings, less cold first responses."""
    if not everything:
        return []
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
    return [changed, *noisier([each for each in settled if each.prompt_id not in dropped], blind)]


def noisier(pairings: list[Pairing], blind: str | None = None) -> list[Gate]:
    if not pairings:
        return []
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
    gate = _gate(
        "noisier",
        two_arm_test([(each.a, each.b) for each in pairings]).p_a_noisier,
        blind,
        (f"The answers vary more: {rates}", f"The answers were not seen to vary more: {rates}"),
        sorted(rises, key=rises.__getitem__, reverse=True),
    )
    return [gate]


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


def less_cold(answers: Answers, arm: Arm) -> Answers:
    """Less a first response that may have been the only cold one."""
    first, *later = answers.main
    counts = [response.cached_tokens for response in later]
    if None in (first.cached_tokens, *counts):
        is_cold = arm.cache != "bypass" and len(later) > 1
    else:
        is_cold = any((first.cached_tokens or 0) < (count or 0) for count in counts)
    return replace(answers, main=later) if is_cold and not first.repeat else answers


def _is_new(pairing: Pairing) -> bool:
    return pairing.a.keys().isdisjoint(pairing.b)


def _never_repeats(pairing: Pairing) -> bool:
    return _is_new(pairing) and set(pairing.a.values()) == set(pairing.b.values()) == {1}
