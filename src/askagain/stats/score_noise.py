"""How far a mean score moves from run to run, given each item's repeated grades."""

import math
from collections.abc import Sequence
from statistics import fmean, variance

from scipy import special

from askagain.stats import TAIL
from askagain.stats.intervals import fixed_interval

Grades = Sequence[float]

Z = float(special.ndtri(1 - TAIL))
_Z_POWER = float(special.ndtri(0.8))
_HINT_ALPHA, _EXTRA_RUNS = 0.25, 1


def run_sd(items: Sequence[Grades]) -> float:
    """Return the standard deviation of one run's mean score, if the items vary independently.

    For pass-or-fail grades, an item's variance is half its share of differing pairs.
    """
    return math.sqrt(fmean(_variance(grades) for grades in items if grades[1:]) / len(items))


def run_sd_at_most(items: Sequence[Grades]) -> float:
    """Return an upper bound on `run_sd`, for use when no item's grade was seen to vary."""
    _, rate = fixed_interval(0, [len(grades) // 2 for grades in items if grades[1:]])
    return math.sqrt(rate / (2 * len(items)))


def error_of_mean(items: Sequence[Grades]) -> float:
    """Return the standard error of the score over all the repeats. It is never zero."""
    return (run_sd(items) or run_sd_at_most(items)) * math.sqrt(
        fmean(1 / len(grades) for grades in items)
    )


def moves_together(scores: Grades, sd: float) -> bool:
    """Tell whether the runs' scores spread more than independent items explain, by χ² at 5%."""
    freedom = len(scores) - 1
    if freedom < 1 or not sd:
        return False
    return bool(special.chdtrc(freedom, freedom * variance(scores) / sd**2) < 2 * TAIL)


def may_move_together(sides: Sequence[tuple[Grades, float]]) -> bool:
    """Tell whether there is a hint that the runs' scores spread more than `run_sd` explains.

    `sides` holds each side's run scores and `run_sd`. So few runs show little, so a hint is enough.
    """
    usable = [(len(scores) - 1, scores, sd) for scores, sd in sides if scores[1:] and sd]
    spread = sum(freedom * variance(scores) / sd**2 for freedom, scores, sd in usable)
    return bool(usable) and bool(
        special.chdtrc(sum(freedom for freedom, *_ in usable), spread) < _HINT_ALPHA
    )


def runs_to_find(difference: float, sd_a: float, sd_b: float) -> int:
    """Return the runs needed on each side to detect a true `difference` four times in five."""
    runs = ((Z + _Z_POWER) * math.hypot(sd_a, sd_b) / difference) ** 2
    # The test also weighs the runs' own spread, which takes a few runs to know.
    return math.ceil(runs) + _EXTRA_RUNS


def sign_test(up: int, down: int) -> float:
    """Return the exact two-sided p-value of the sign test. For pass or fail, it is McNemar's."""
    return min(2 * float(special.bdtr(min(up, down), up + down, 0.5)), 1) if up + down else 1


def all_pass(item: Grades, k: int) -> float:
    """Return an unbiased estimate of the probability that `k` tries of the item all pass."""
    return math.comb(sum(grade == 1 for grade in item), k) / math.comb(len(item), k)


def _variance(grades: Grades) -> float:
    if len(set(grades)) == 1:
        return 0
    mean = fmean(grades)
    return math.fsum((grade - mean) ** 2 for grade in grades) / (len(grades) - 1)
