"""Statistical comparison of two sides on the prompts that they share.

The sides are two arms (conditions of sending), two endpoints, or a run and a baseline. A contrast
tests whether their answers differ, and whether one side varies more than the other.
"""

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
_FALSE_DISCOVERY_RATE = 0.05


class Pairing(NamedTuple):
    """The variant counts of one prompt on side A and on side B."""

    prompt_id: str
    family: str
    a: Counts
    b: Counts


def contrast(
    a: str, b: str, level: Level, pairings: Sequence[Pairing], without_first: bool = False
) -> Contrast:
    """Test whether the sides named `a` and `b` answer differently, and whether one varies more."""
    test = permutation.two_arm_test([(pairing.a, pairing.b) for pairing in pairings])
    blind = None if test.p_changed <= ALPHA else blind_spot(pairings, ALPHA)
    within_a = mean_rate([observation(pairing.family, pairing.a) for pairing in pairings])
    within_b = mean_rate([observation(pairing.family, pairing.b) for pairing in pairings])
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
    """Contrast an arm with its reference arm at every level at which both can be compared."""
    # A first response is often cold while all of the later arm's are warm, which passes for load.
    without_first = results.arm.cache != "bypass" and results.arm.n > 2
    contrasts = []
    for level in results.levels:
        if not results.can_contrast_with(reference, level):
            continue
        ran_first = (
            _running_order(reference) < _running_order(results) and reference.arm.cache != "bypass"
        )
        reference_counts = reference.counts(
            level, without_first=without_first and ran_first and reference.arm.n > 2
        )
        pairings = [
            Pairing(
                prompt_id, results.prompts[prompt_id].family, counts, reference_counts[prompt_id]
            )
            for prompt_id, counts in results.counts(level, without_first=without_first).items()
            if prompt_id in reference_counts
        ]
        if pairings:
            contrasts.append(
                contrast(results.arm.name, reference.arm.name, level, pairings, without_first)
            )
    return contrasts


def cross_observations(pairings: Sequence[Pairing]) -> list[Observation]:
    """Return each prompt's share of differing pairs that take one response from each side."""
    return [
        Observation(
            pairing.family,
            cross_rate(pairing.a, pairing.b),
            min(pairing.a.total(), pairing.b.total()),
        )
        for pairing in pairings
    ]


def blind_spot(pairings: Sequence[Pairing], alpha: float) -> str | None:
    """Return why finding no change would mean nothing, or None if a change could have shown."""
    sides = [(pairing.a, pairing.b) for pairing in pairings]
    unmatched = [pairing for pairing in pairings if pairing.a.keys().isdisjoint(pairing.b)]
    is_many = len(unmatched) > _MAX_UNMATCHED * len(pairings)
    if is_many or (unmatched and permutation.smallest_p(sides, if_all_new=False) > alpha):
        varies = any(len(pairing.a) > 1 and len(pairing.b) > 1 for pairing in unmatched)
        names = listed(list(dict.fromkeys(pairing.prompt_id for pairing in unmatched)), 4)
        return (
            f"on {len(unmatched):,} of {counted(len(pairings), 'prompt')} ({names}) no response"
            " recurs on the other side, and exact matching cannot tell that from chance; "
            + ("compare outcomes, use --similarity, or raise N" if varies else "raise N")
        )
    if permutation.smallest_p(sides, if_all_new=True) > alpha:
        return "the sample is too small to show even a complete change; raise N or add prompts"
    return None


def changed_prompts(pairings: Sequence[Pairing], test: permutation.TwoArmTest) -> list[str]:
    """Return the prompts whose change is significant alone, or else those that contribute most."""
    p_values = test.prompt_ps
    chosen = discoveries(p_values, _FALSE_DISCOVERY_RATE)
    chosen = chosen or [
        index for index, p in enumerate(p_values) if p <= 2 * min(p_values) and p < 1 - 1e-9
    ]
    return [pairings[index].prompt_id for index in chosen]


def paired_interval(differences: Sequence[tuple[str, float]]) -> intervals.Interval | None:
    """Return a bootstrap interval for the mean of per-prompt differences.

    Each difference comes with its prompt's family. Return None where resampling the families would
    say nothing.
    """
    families = by_family(Observation(family, value, 0) for family, value in differences).values()
    if len(families) < MIN_FAMILIES:
        return None
    low, high = intervals.plain_bootstrap(
        [(math.fsum(member.rate for member in members), len(members)) for members in families]
    )
    return (low, high) if high - low > 1e-12 else None


def _rate_difference(pairings: Sequence[Pairing], a: Rate, b: Rate) -> Difference:
    assert a.rate is not None and b.rate is not None and a.ci and b.ci
    differences = [
        (pairing.family, observation("", pairing.a).rate - observation("", pairing.b).rate)
        for pairing in pairings
    ]
    ci = paired_interval(differences) or intervals.difference_interval(a.rate, a.ci, b.rate, b.ci)
    return Difference(a=a.rate, b=b.rate, difference=a.rate - b.rate, ci=ci)


def _running_order(results: ArmResults) -> int:
    return [arm.name for arm in results.run.arms].index(results.arm.name)
