"""How far a mean score moves from run to run, given each item's repeated grades."""

import math
from collections.abc import Sequence
from statistics import fmean, variance

from scipy import special

from askagain.stats import TAIL
from askagain.stats.intervals import fixed_interval

Grades = Sequence[float]

Z = float(special.ndtri(1 - TAIL))


def run_sd(items: Sequence[Grades]) -> float:
    """For pass and fail, an item's variance is half its share of differing pairs."""
    return math.sqrt(fmean(_variance(each) for each in items if each[1:]) / len(items))


def run_sd_at_most(items: Sequence[Grades]) -> float:
    """Where no item's grade was seen to vary."""
    _, rate = fixed_interval(0, [len(each) // 2 for each in items if each[1:]])
    return math.sqrt(rate / (2 * len(items)))


def error_of_mean(items: Sequence[Grades]) -> float:
    """Of the score over all the repeats. It is never zero."""
    return (run_sd(items) or run_sd_at_most(items)) * math.sqrt(fmean(1 / len(e) for e in items))


def moves_together(scores: Grades, sd: float) -> bool:
    """Whether whole runs spread more than items that vary apart would have them, by χ² at 5%."""
    freedom = len(scores) - 1
    if freedom < 1 or not sd:
        return False
    return bool(special.chdtrc(freedom, freedom * variance(scores) / sd**2) < 2 * TAIL)


def _variance(grades: Grades) -> float:
    if len(set(grades)) == 1:
        return 0
    mean = fmean(grades)
    return math.fsum((grade - mean) ** 2 for grade in grades) / (len(grades) - 1)
