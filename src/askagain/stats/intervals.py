"""95% intervals. They are two-sided, but for the two bounds on a share."""

import math
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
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


# The textbook procedures, from scipy.stats.
#
# Each function imports it, because that takes half a second and not every command needs it.


def wilson(x: int, n: int) -> Interval:
    """Written out, since every report needs it, and scipy.stats takes 45 MB."""
    z = float(special.ndtri(1 - TAIL))
    middle, half = x + z * z / 2, z * math.sqrt(x * (n - x) / n + z * z / 4)
    return (middle - half) / (n + z * z) if x else 0.0, (middle + half) / (
        n + z * z
    ) if x < n else 1.0


def ks_statistic(a: Floats, b: Floats) -> float:
    from scipy import stats

    # The p-value is not used. The exact one is slow, and this one divides by zero on single values.
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(stats.ks_2samp(a, b, method="asymp").statistic)


def welch_t(a: Floats, b: Floats) -> float | None:
    """None where it is undefined."""
    if min(len(a), len(b)) < 2 or max(np.ptp(a), np.ptp(b)) == 0:
        return None
    return float(_welch(a, b).statistic)


def welch_half_width(a: Sequence[float], b: Sequence[float]) -> float:
    """Of the difference between the means of two sets of runs."""
    low, high = _welch(a, b).confidence_interval(1 - 2 * TAIL)
    return float(high - low) / 2


def discoveries(ps: Sequence[float], false_share: float) -> list[int]:
    """The indexes that Benjamini and Hochberg's rule selects, smallest p first."""
    from scipy import stats

    # A sum of chances can round to just over 1, which scipy refuses.
    adjusted = stats.false_discovery_control(np.minimum(ps, 1))
    chosen = np.flatnonzero(adjusted <= false_share).tolist()
    return sorted(chosen, key=ps.__getitem__)


def _welch(a: ArrayLike, b: ArrayLike) -> Any:
    from scipy import stats

    with warnings.catch_warnings():
        # scipy warns of a side whose values are all equal, which a steady server gives.
        warnings.filterwarnings("ignore", "Precision loss", RuntimeWarning)
        return stats.ttest_ind(a, b, equal_var=False)
