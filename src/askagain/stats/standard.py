"""The textbook procedures, from scipy.stats.

Each function imports it, because that takes half a second and not every command needs it.
"""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from askagain.stats import TAIL, Floats
from askagain.stats.intervals import Interval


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
