"""Permutation tests that swap the labels of two arms, A and B, within each prompt.

An arm is one condition of sending, and a variant is a distinct answer to a prompt. The "changed"
test asks whether the arms give different answers, and the "noisier" test whether one varies more.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammainc

from askagain.stats import DRAWS, SEED, Floats, Ints
from askagain.stats.pairs import cross_rate, pair_rate

MANY_VARIANTS = 64
"""Above this many repeated variants, those of equal size are sampled together."""

_MAX_STATES = 5_000
_MAX_STEPS = 200_000

Counts = Mapping[Any, int]

_TIE = 1e-9
_MAY_HAVE_CHANGED = 0.05


def splits(shared: list[int], singles: int, size_a: int) -> tuple[Floats, ...]:
    """Return the distribution of agreeing pairs when a prompt's responses are split at random.

    The three arrays hold the agreeing pairs within A, those within B, and the probability of each
    such split. `shared` holds the sizes of the variants that have several responses, and `singles`
    counts the rest.
    """
    return _enumerated(shared, singles, size_a) or _sampled(shared, singles, size_a)


def _enumerated(shared: list[int], singles: int, size_a: int) -> tuple[Floats, ...] | None:
    """Compute `splits` exactly, or return None if there are too many splits to enumerate."""
    ways, steps = {(0, 0, 0): 1}, 0
    for total in shared:
        steps += len(ways) * total
        if len(shared) > MANY_VARIANTS and steps > _MAX_STEPS:
            return None
        if len(ways) * total > 20 * _MAX_STATES or total > _MAX_STATES:
            return None
        grown: defaultdict[tuple[int, int, int], int] = defaultdict(int)
        for taken in range(min(total, size_a) + 1):
            choices = math.comb(total, taken)
            pairs_a, pairs_b = math.comb(taken, 2), math.comb(total - taken, 2)
            for (size, in_a, in_b), count in ways.items():
                if size + taken <= size_a:
                    grown[size + taken, in_a + pairs_a, in_b + pairs_b] += count * choices
        ways = grown
    by_pairs: Counter[tuple[int, int]] = Counter()
    for (size, in_a, in_b), count in ways.items():
        by_pairs[in_a, in_b] += count * math.comb(singles, size_a - size)
    everything = by_pairs.total()
    rows = [(*split, count / everything) for split, count in sorted(by_pairs.items()) if count]
    return tuple(np.array(rows, float).T)


def _sampled(shared: list[int], singles: int, size_a: int) -> tuple[Floats, ...]:
    """Estimate `splits` from random splits."""
    draws = 2 * DRAWS
    urn = _Urn(sum(shared) + singles, size_a, draws)
    in_a, in_b = np.zeros(draws), np.zeros(draws)
    for total, variants in Counter(shared).items():
        if len(shared) > MANY_VARIANTS and math.comb(total + 1, 2) < variants:
            for taken, count in enumerate(_taken_of_equals(urn, total, variants)):
                in_a += count * math.comb(taken, 2)
                in_b += count * math.comb(total - taken, 2)
            continue
        for _ in range(variants):
            own = urn.share_of(total)
            in_a += own * (own - 1) / 2
            in_b += (total - own) * (total - own - 1) / 2
    return in_a, in_b, np.full(draws, 1 / draws)


class _Urn:
    """An urn that deals responses out to A without replacement, in all random draws at once."""

    def __init__(self, responses: int, size_a: int, draws: int) -> None:
        self._random = np.random.RandomState(SEED)
        self._left, self._wanted = np.full(draws, responses), np.full(draws, size_a)

    def share_of(self, count: int | Ints) -> Ints:
        """Return how many of the next `count` responses go to A in each draw."""
        self._left -= count
        # NumPy wants to draw at least one, from at least one.
        is_open = self._wanted > 0
        others = np.where(is_open, self._left, np.maximum(self._left, 1))
        taken: Ints = (
            self._random.hypergeometric(count, others, np.maximum(self._wanted, 1)) * is_open
        )
        self._wanted -= taken
        return taken


def _taken_of_equals(urn: _Urn, total: int, variants: int) -> list[Ints]:
    """Count the variants of size `total` that give A each number of responses from 0 to `total`.

    Each round deals out one response of every variant.
    """
    holding = [np.array(variants)]
    for _ in range(total):
        gaining = [urn.share_of(count) for count in holding]
        staying = [count - gained for count, gained in zip(holding, gaining, strict=True)]
        holding = [staying[0], *map(np.add, staying[1:], gaining), gaining[-1]]
    return holding


@dataclass(frozen=True)
class TwoArmTest:
    """The p-values of the tests that the arms' answers differ and that one arm varies more."""

    p_changed: float
    p_a_noisier: float
    p_b_noisier: float
    prompt_ps: list[float]
    """The p-value of the changed test on each prompt alone."""

    @property
    def p_noisier(self) -> float:
        """Return the two-sided p-value of the test that one arm varies more."""
        return min(1.0, 2 * min(self.p_a_noisier, self.p_b_noisier))


class _Pattern(NamedTuple):
    """All that a prompt's permutation distribution depends on."""

    totals: tuple[int, ...]
    size_a: int


class _Null(NamedTuple):
    """A prompt's permutation distribution."""

    chance: Floats
    score: Floats
    gap: Floats
    sd: float


def two_arm_test(prompts: Sequence[tuple[Counts, Counts]]) -> TwoArmTest:
    """Test whether A and B answer differently, and whether one varies more.

    Each prompt gives its variant counts in A and in B, with at least two responses on each side.
    """
    test = _permuted(prompts)
    if test.p_changed > _MAY_HAVE_CHANGED:
        return test
    # Where the sides give different answers, any mix of them is noisy on both sides. The gap then
    # hardly moves under permutation, and chance passes for a finding. Pairing the variants by rank
    # takes the change out and leaves each side's rate as it is.
    ranked = _permuted([(_by_rank(a), _by_rank(b)) for a, b in prompts])
    return replace(
        test,
        p_a_noisier=max(test.p_a_noisier, ranked.p_a_noisier),
        p_b_noisier=max(test.p_b_noisier, ranked.p_b_noisier),
    )


def _by_rank(counts: Counts) -> Counts:
    """Relabel the variants by their rank, the most common first."""
    return dict(enumerate(sorted(counts.values(), reverse=True)))


def _permuted(prompts: Sequence[tuple[Counts, Counts]]) -> TwoArmTest:
    """Run both tests, summing each statistic over the prompts and sampling its distribution."""
    patterns: Counter[_Pattern] = Counter()
    prompt_ps, score, gap = [], 0.0, 0.0
    for a, b in prompts:
        pattern = _pattern(a, b)
        if len(pattern.totals) == 1:
            prompt_ps.append(1.0)
            continue
        patterns[pattern] += 1
        rate_a, rate_b = pair_rate(a.values()), pair_rate(b.values())
        excess, null = cross_rate(a, b) - (rate_a + rate_b) / 2, _null(pattern)
        own = (excess / null.sd) ** 2 if null.sd and excess > _TIE else 0.0
        prompt_ps.append(float(null.chance[null.score >= own * (1 - _TIE) - _TIE].sum()))
        score += own
        gap += rate_a - rate_b

    random = np.random.RandomState(SEED)
    null_score, null_gap = np.zeros(DRAWS), np.zeros(DRAWS)
    for pattern, copies in sorted(patterns.items()):
        null = _null(pattern)
        if len(null.chance) <= min(copies, 200):
            picked = random.multinomial(copies, null.chance, DRAWS)
            null_score += picked @ null.score
            null_gap += picked @ null.gap
            continue
        for _ in range(copies):
            states = random.choice(len(null.chance), DRAWS, p=null.chance)
            null_score += null.score[states]
            null_gap += null.gap[states]
    return TwoArmTest(
        p_changed=monte_carlo_p(null_score, score),
        p_a_noisier=monte_carlo_p(null_gap, gap),
        p_b_noisier=monte_carlo_p(-null_gap, -gap),
        prompt_ps=prompt_ps,
    )


def smallest_p(prompts: Sequence[tuple[Counts, Counts]], *, if_all_new: bool) -> float:
    """Return the smallest p-value that any permutation gives in the changed test.

    With `if_all_new`, assume that B's responses vary as they do but share no variant with A's.
    """
    p = 1.0
    for a, b in prompts:
        null = _null(_pattern(a, {(None, key): n for key, n in b.items()} if if_all_new else b))
        p *= float(null.chance[null.score >= null.score.max() - _TIE].sum())
        if p <= 1 / (DRAWS + 1):
            return 1 / (DRAWS + 1)
    return min(p, 1.0)


def first_response_p(chances: Sequence[float], observed: int) -> float:
    """Return the chance that at least `observed` first responses are unique if order is random.

    `chances` holds, per prompt, the share of its responses that no other one matches.
    """
    exactly = np.ones(1)
    for chance in chances:
        if chance:
            exactly = np.convolve(exactly, [1 - chance, chance])
    return min(1.0, float(exactly[observed:].sum()))


def poisson_tail(at_least: int, mean: float) -> float:
    """Return the probability that a Poisson count with this mean is `at_least` or more."""
    return float(gammainc(at_least, mean))


def monte_carlo_p(null: Floats, observed: float) -> float:
    """Return the share of null draws at least as large as `observed`, counting it as one more."""
    at_least = np.count_nonzero(null >= observed - _TIE * max(1.0, abs(observed)))
    return (1 + int(at_least)) / (1 + len(null))


def _pattern(a: Counts, b: Counts) -> _Pattern:
    totals = [count + b.get(variant, 0) for variant, count in a.items()]
    totals += [count for variant, count in b.items() if variant not in a]
    return _Pattern(tuple(sorted(totals)), sum(a.values()))


@lru_cache(maxsize=512)
def _null(pattern: _Pattern) -> _Null:
    """Compute the permutation distribution of both test statistics for one prompt."""
    size_a = pattern.size_a
    size_b = sum(pattern.totals) - size_a
    shared = [total for total in pattern.totals if total > 1]
    singles = len(pattern.totals) - len(shared)
    agree_a, agree_b, chance = splits(shared, singles, size_a)
    agree_across = sum(math.comb(total, 2) for total in shared) - agree_a - agree_b
    rate_a, rate_b = 1 - agree_a / math.comb(size_a, 2), 1 - agree_b / math.comb(size_b, 2)
    excess = 1 - agree_across / (size_a * size_b) - (rate_a + rate_b) / 2
    sd = math.sqrt(chance @ (excess - chance @ excess) ** 2)
    if sd < _TIE:
        return _Null(chance, np.zeros(len(chance)), rate_a - rate_b, 0.0)
    return _Null(chance, np.maximum(excess / sd, 0) ** 2, rate_a - rate_b, sd)
