"""How far a mean score moves from run to run, given each item's repeated grades."""

import math
from collections.abc import Sequence
from statistics import fmean, variance

from scipy import special

from askagain.stats import TAIL
from askagain.stats.intervals import fixed_interval

Grades = Sequence[float]

Z = float(special.ndtri(1 - TAIL))
_POWER = float(special.ndtri(0.8))
_A_HINT, _TO_KNOW_THE_SPREAD = 0.25, 1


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


def may_move_together(sides: Sequence[tuple[Grades, float]]) -> bool:
    """Each side's run scores and `run_sd`. So few runs show little, so a hint is enough."""
    telling = [(len(scores) - 1, scores, sd) for scores, sd in sides if scores[1:] and sd]
    spread = sum(freedom * variance(scores) / sd**2 for freedom, scores, sd in telling)
    return bool(telling) and bool(special.chdtrc(sum(f for f, *_ in telling), spread) < _A_HINT)


def runs_to_find(difference: float, sd_a: float, sd_b: float) -> int:
    """On each side, to call a true difference of that size real four times in five."""
    runs = ((Z + _POWER) * math.hypot(sd_a, sd_b) / difference) ** 2
    # The test also weighs the runs' own spread, which takes a few runs to know.
    return math.ceil(runs) + _TO_KNOW_THE_SPREAD


def sign_test(up: int, down: int) -> float:
    """Two-sided and exact. For pass and fail, it is McNemar's."""
    return min(2 * float(special.bdtr(min(up, down), up + down, 0.5)), 1) if up + down else 1


def all_pass(item: Grades, k: int) -> float:
    """The chance that k tries all pass, without bias."""
    return math.comb(sum(grade == 1 for grade in item), k) / math.comb(len(item), k)


def _variance(grades: Grades) -> float:
    if len(set(grades)) == 1:
        return 0
    mean = fmean(grades)
    return math.fsum((grade - mean) ** 2 for grade in grades) / (len(grades) - 1)
