"""Two arms, two endpoints, or a run and a baseline, on the prompts that they share."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from askagain.analysis import ALPHA
from askagain.analysis.arm_results import ArmResults, Counts
from askagain.analysis.rates import MIN_FAMILIES, Observation, by_family, mean_rate, observation
from askagain.schema.base import Level
from askagain.schema.formatting import counted, listed
from askagain.schema.rates import Contrast, Difference, Rate, Verdict
from askagain.stats import intervals, permutation
from askagain.stats.intervals import discoveries
from askagain.stats.pairs import cross_rate

_MAX_UNMATCHED = 0.1
_FALSE_NAMES = 0.05


class Pairing(NamedTuple):
    prompt_id: str
    family: str
    a: Counts
    b: Counts


def contrast(
    a: str, b: str, level: Level, pairings: Sequence[Pairing], without_first: bool = False
) -> Contrast:
    test = permutation.two_arm_test([(each.a, each.b) for each in pairings])
    blind = None if test.p_changed <= ALPHA else blind_spot(pairings, ALPHA)
    within_a = mean_rate([observation(each.family, each.a) for each in pairings])
    within_b = mean_rate([observation(each.family, each.b) for each in pairings])
    cross = mean_rate(cross_observations(pairings))

    def verdict(p: float) -> Verdict:
        return "found" if p <= ALPHA else "inconclusive" if blind else "not_seen"

    return Contrast(
        a=a,
        b=b,
        level=level,
        without_first=without_first,
        within_a=within_a,
        within_b=within_b,
        cross_rate=cross.rate or 0.0,
        cross=cross,
        rate_difference=_rate_difference(pairings, within_a, within_b),
        p_value=test.p_changed,
        changed=verdict(test.p_changed),
        changed_prompts=changed_prompts(pairings, test) if test.p_changed <= ALPHA else [],
        p_noisier=test.p_noisier,
        noisier=verdict(test.p_noisier),
        why_inconclusive=blind,
    )


def arm_contrasts(results: ArmResults, reference: ArmResults) -> list[Contrast]:
    # A first response is often cold while all of the later arm's are warm, which passes for load.
    without_first = results.arm.cache != "bypass" and results.arm.n > 2
    contrasts = []
    for level in results.levels:
        if not results.can_contrast_with(reference, level):
            continue
        ran_first = _began(reference) < _began(results) and reference.arm.cache != "bypass"
        theirs = reference.counts(
            level, without_first=without_first and ran_first and reference.arm.n > 2
        )
        pairings = [
            Pairing(prompt_id, results.prompts[prompt_id].family, counts, theirs[prompt_id])
            for prompt_id, counts in results.counts(level, without_first=without_first).items()
            if prompt_id in theirs
        ]
        if pairings:
            contrasts.append(
                contrast(results.arm.name, reference.arm.name, level, pairings, without_first)
            )
    return contrasts


def cross_observations(pairings: Sequence[Pairing]) -> list[Observation]:
    return [
        Observation(each.family, cross_rate(each.a, each.b), min(each.a.total(), each.b.total()))
        for each in pairings
    ]


def blind_spot(pairings: Sequence[Pairing], alpha: float) -> str | None:
    """Why finding nothing here would mean nothing. None if a change could have shown."""
    sides = [(each.a, each.b) for each in pairings]
    unmatched = [each for each in pairings if each.a.keys().isdisjoint(each.b)]
    is_many = len(unmatched) > _MAX_UNMATCHED * len(pairings)
    if is_many or (unmatched and permutation.smallest_p(sides, if_all_new=False) > alpha):
        varies = any(len(each.a) > 1 and len(each.b) > 1 for each in unmatched)
        names = listed(list(dict.fromkeys(each.prompt_id for each in unmatched)), 4)
        return (
            f"on {len(unmatched):,} of {counted(len(pairings), 'prompt')} ({names}) no response"
            " recurs on the other side, and exact matching cannot tell that from chance; "
            + ("compare outcomes, use --similarity, or raise N" if varies else "raise N")
        )
    if permutation.smallest_p(sides, if_all_new=True) > alpha:
        return "the sample is too small to show even a complete change; raise N or add prompts"
    return None


def changed_prompts(pairings: Sequence[Pairing], test: permutation.TwoArmTest) -> list[str]:
    """Those that stand out alone, or failing that, those that weigh most."""
    ps = test.prompt_ps
    chosen = discoveries(ps, _FALSE_NAMES)
    chosen = chosen or [index for index, p in enumerate(ps) if p <= 2 * min(ps) and p < 1 - 1e-9]
    return [pairings[index].prompt_id for index in chosen]


def paired_interval(differences: Sequence[tuple[str, float]]) -> intervals.Interval | None:
    """For the mean of per-prompt differences. None where resampling families would say nothing."""
    families = by_family(Observation(family, value, 0) for family, value in differences).values()
    if len(families) < MIN_FAMILIES:
        return None
    low, high = intervals.plain_bootstrap(
        [(math.fsum(o.rate for o in f), len(f)) for f in families]
    )
    return (low, high) if high - low > 1e-12 else None


def _rate_difference(pairings: Sequence[Pairing], a: Rate, b: Rate) -> Difference:
    assert a.rate is not None and b.rate is not None and a.ci and b.ci
    differences = [
        (e.family, observation("", e.a).rate - observation("", e.b).rate) for e in pairings
    ]
    ci = paired_interval(differences) or intervals.difference_interval(a.rate, a.ci, b.rate, b.ci)
    return Difference(a=a.rate, b=b.rate, difference=a.rate - b.rate, ci=ci)


def _began(results: ArmResults) -> int:
    return [arm.name for arm in results.run.arms].index(results.arm.name)
