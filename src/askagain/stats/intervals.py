"""95% intervals. They are two-sided, but for the two bounds on a share."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from scipy import special

from askagain.stats import DRAWS, SEED, TAIL, Floats

Interval = tuple[float, float]
Family = tuple[float, int]
"""The sum of a family's values, and how many there are."""

_BLOCK_CELLS = 2_000_000


@lru_cache(maxsize=4096)
def clopper_pearson(x: float, n: float, below: float = TAIL, above: float = TAIL) -> Interval:
    """The exact binomial interval, with these tails. Neither count needs to be whole."""
    low = special.betaincinv(x, n - x + 1, below) if x > 0 else 0.0
    high = special.betaincinv(x + 1, n - x, 1 - above) if x < n else 1.0
    return float(low), float(high)


def fixed_interval(rate: float, independent_pairs: Sequence[int]) -> Interval:
    """For a mean over these very prompts, given each one's number of disjoint pairs."""
    n = len(independent_pairs) ** 2 / math.fsum(1 / pairs for pairs in independent_pairs)
    return clopper_pearson(n * rate, n)


def plain_bootstrap(families: Sequence[Family]) -> Interval:
    """The percentile bootstrap of the mean, resampling whole families."""
    sums, sizes, copies = _kinds(families)
    random = np.random.RandomState(SEED)
    means = []
    for draws in _blocks(len(sums)):
        picked = random.multinomial(len(families), copies / len(families), draws)
        means.append((picked @ sums) / (picked @ sizes))
    low, high = np.quantile(np.concatenate(means), [TAIL, 1 - TAIL])
    return float(low), float(high)


def guarded_bootstrap(families: Sequence[Family]) -> Interval:
    """A cluster bootstrap of a rate that allows for one family of a kind the sample missed."""
    sums, sizes, copies = _kinds(families)
    if np.all(sizes == sizes[0]) and np.all((sums == 0) | (sums == sizes)):
        return clopper_pearson(float(copies[sums > 0].sum()), len(families))
    unseen_size = (copies @ sizes**2) / (copies @ sizes)
    random = np.random.RandomState(SEED)
    lows, highs = [], []
    for draws in _blocks(len(sums)):
        weights = random.standard_gamma(copies, (draws, len(sums)))
        unseen = random.standard_exponential(draws) * unseen_size
        seen, total = weights @ sums, weights @ sizes + unseen
        lows.append(seen / total)
        highs.append((seen + unseen) / total)
    low = np.quantile(np.concatenate(lows), TAIL)
    high = np.quantile(np.concatenate(highs), 1 - TAIL)
    return float(low), min(float(high), 1.0)


def difference_interval(a: float, ci_a: Interval, b: float, ci_b: Interval) -> Interval:
    """For a − b, from each one's own interval (Newcombe's square-and-add)."""
    return (
        a - b - math.hypot(a - ci_a[0], ci_b[1] - b),
        a - b + math.hypot(ci_a[1] - a, b - ci_b[0]),
    )


def jackknife_interval(estimate: float, left_out: Floats, tail: float = TAIL) -> Interval:
    """A t interval from the estimates that each leave one unit out."""
    units = len(left_out)
    error = math.sqrt((units - 1) * float(left_out.var()))
    half = float(special.stdtrit(units - 1, 1 - tail)) * error
    return estimate - half, estimate + half


def _kinds(families: Sequence[Family]) -> Floats:
    """Sums, sizes and copies of the distinct families, in an order that ignores the input's."""
    counted = Counter((round(total, 12), size) for total, size in families)
    return np.array([(*kind, copies) for kind, copies in sorted(counted.items())], float).T


def _blocks(width: int) -> Iterator[int]:
    step = max(1, _BLOCK_CELLS // width)
    return (min(step, DRAWS - done) for done in range(0, DRAWS, step))


def share_at_most(x: int, n: int) -> float:
    """A one-sided 95% bound. At zero it is 1 − 0.05^(1/n)."""
    return clopper_pearson(x, n, above=2 * TAIL)[1]


def share_at_least(x: int, n: int) -> float:
    return 1 - share_at_most(n - x, n)


def mean_interval(families: Sequence[Family], tail: float = TAIL) -> Interval:
    """A t interval for the mean over the members of at least two families."""
    sums, sizes = np.array(families, float).T
    left_out = (sums.sum() - sums) / (sizes.sum() - sizes)
    return jackknife_interval(float(sums.sum() / sizes.sum()), left_out, tail)


def unusual_at_most(n: int) -> float:
    """A one-sided 95% bound on how often a response is not the usual one, when n were alike.

    They may all have been one rare variant, which adds to 1 − 0.05^(1/n) only at a small n.
    """
    low, high = 0.0, 1.0
    for _ in range(40):
        share = (low + high) / 2
        chance = (1 - share) ** n + share * min(share, 1 - share) ** (n - 1)
        low, high = (share, high) if chance > 2 * TAIL else (low, share)
    return high
