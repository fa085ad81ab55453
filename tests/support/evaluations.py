"""Simulated evaluations, whose true noise is known."""

import math

from askagain.analysis.arm_results import results_by_arm
from tests.support.runs import make_run


def chances_of(items, chance):
    """A quarter of the items are unsteady."""
    return [chance.uniform(0.1, 0.9) if n % 4 == 0 else float(n % 3 > 0) for n in range(items)]


def true_sd(chances):
    return math.sqrt(sum(p * (1 - p) for p in chances)) / len(chances)


def grades_of(chances, chance, n=4, together=0.0):
    """`together` is the spread of a shift that a whole run's unsteady items share."""
    shifts = [chance.gauss(0, together) for _ in range(n)]
    return [[float(chance.random() < p + (0 < p < 1) * s) for s in shifts] for p in chances]


def graded(chances, chance, n=4, together=0.0, sealed=False):
    grades = grades_of(chances, chance, n, together)
    answers = [[{"content": "x", "grade": grade} for grade in item] for item in grades]
    return make_run(answers, sealed=sealed)


def results(run):
    return results_by_arm(run)["main"]
