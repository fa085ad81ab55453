"""Confidence intervals, and a few textbook statistics.

Intervals are two-sided at 95% unless a function says otherwise. A family is a group of related
prompts, which is resampled as one cluster.

The functions that need scipy.stats import it themselves, because that takes half a second and not
every command needs it.
"""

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
    """Return the exact binomial interval for `x` out of `n`, with these tail probabilities.

    Neither count needs to be whole.
    """
    low = special.betaincinv(x, n - x + 1, below) if x > 0 else 0.0
    high = special.betaincinv(x + 1, n - x, 1 - above) if x < n else 1.0
    return float(low), float(high)


def fixed_interval(rate: float, independent_pairs: Sequence[int]) -> Interval:
    """Return an interval for the mean rate on these very prompts, given their disjoint pairs."""
    n = len(independent_pairs) ** 2 / math.fsum(1 / pairs for pairs in independent_pairs)
    return clopper_pearson(n * rate, n)


def plain_bootstrap(families: Sequence[Family]) -> Interval:
    """Return the percentile bootstrap interval of the mean, resampling whole families."""
    sums, sizes, copies = _distinct_families(families)
    random = np.random.RandomState(SEED)
    means = []
    for draws in _blocks(len(sums)):
        picked = random.multinomial(len(families), copies / len(families), draws)
        means.append((picked @ sums) / (picked @ sizes))
    low, high = np.quantile(np.concatenate(means), [TAIL, 1 - TAIL])
    return float(low), float(high)


def guarded_bootstrap(families: Sequence[Family]) -> Interval:
    """Return a cluster bootstrap interval of a rate that allows for one unseen kind of family."""
    sums, sizes, copies = _distinct_families(families)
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
    """Return an interval for a − b from each one's own interval (Newcombe's square-and-add)."""
    return (
        a - b - math.hypot(a - ci_a[0], ci_b[1] - b),
        a - b + math.hypot(ci_a[1] - a, b - ci_b[0]),
    )


def jackknife_interval(estimate: float, left_out: Floats, tail: float = TAIL) -> Interval:
    """Return a t interval from the estimates that each leave one unit out."""
    units = len(left_out)
    error = math.sqrt((units - 1) * float(left_out.var()))
    half = float(special.stdtrit(units - 1, 1 - tail)) * error
    return estimate - half, estimate + half


def _distinct_families(families: Sequence[Family]) -> Floats:
    """Return the sums, sizes and copies of the distinct families, whatever the input's order."""
    counted = Counter((round(total, 12), size) for total, size in families)
    return np.array([(*kind, copies) for kind, copies in sorted(counted.items())], float).T


def _blocks(width: int) -> Iterator[int]:
    """Split the draws into blocks, so that no array of `width` columns grows too large."""
    step = max(1, _BLOCK_CELLS // width)
    return (min(step, DRAWS - done) for done in range(0, DRAWS, step))


def share_at_most(x: int, n: int) -> float:
    """Return a one-sided 95% upper bound on a share. At zero it is 1 − 0.05^(1/n)."""
    return clopper_pearson(x, n, above=2 * TAIL)[1]


def share_at_least(x: int, n: int) -> float:
    """Return a one-sided 95% lower bound on a share, given `x` out of `n`."""
    return 1 - share_at_most(n - x, n)


def mean_interval(families: Sequence[Family], tail: float = TAIL) -> Interval:
    """Return a t interval for the mean over the members of at least two families."""
    sums, sizes = np.array(families, float).T
    left_out = (sums.sum() - sums) / (sizes.sum() - sizes)
    return jackknife_interval(float(sums.sum() / sizes.sum()), left_out, tail)


def unusual_at_most(n: int) -> float:
    """Return a one-sided 95% upper bound on the share of outliers, after `n` equal responses.

    They may all have been one rare variant, which adds to 1 − 0.05^(1/n) only at a small n.
    """
    low, high = 0.0, 1.0
    for _ in range(40):
        share = (low + high) / 2
        chance = (1 - share) ** n + share * min(share, 1 - share) ** (n - 1)
        low, high = (share, high) if chance > 2 * TAIL else (low, share)
    return high


def wilson(x: int, n: int) -> Interval:
    """Return the Wilson score interval for `x` out of `n`.

    It is written out because every report needs it, and scipy.stats takes 45 MB.
    """
    z = float(special.ndtri(1 - TAIL))
    middle, half = x + z * z / 2, z * math.sqrt(x * (n - x) / n + z * z / 4)
    return (middle - half) / (n + z * z) if x else 0.0, (middle + half) / (
        n + z * z
    ) if x < n else 1.0


def ks_statistic(a: Floats, b: Floats) -> float:
    """Return the two-sample Kolmogorov-Smirnov statistic."""
    from scipy import stats

    # The p-value is not used. The exact one is slow, and this one divides by zero on single values.
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(stats.ks_2samp(a, b, method="asymp").statistic)


def welch_t(a: Floats, b: Floats) -> float | None:
    """Return Welch's t statistic, or None where it is undefined."""
    if min(len(a), len(b)) < 2 or max(np.ptp(a), np.ptp(b)) == 0:
        return None
    return float(_welch(a, b).statistic)


def welch_half_width(a: Sequence[float], b: Sequence[float]) -> float:
    """Return half the width of Welch's interval for the difference between two means."""
    low, high = _welch(a, b).confidence_interval(1 - 2 * TAIL)
    return float(high - low) / 2


def discoveries(ps: Sequence[float], false_share: float) -> list[int]:
    """Return the indexes that the Benjamini-Hochberg procedure selects, smallest p-value first."""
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
