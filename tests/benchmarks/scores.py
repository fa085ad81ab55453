"""Whether a score's stated noise is its real noise: 200 items, a quarter unsteady, at N=4."""

import random
from collections import namedtuple
from statistics import fmean, stdev
from types import SimpleNamespace

from askagain.evaluations.scores import score_difference, score_of
from tests.support.evaluations import chances_of, grades_of, true_sd

ITEMS, TRIALS, ADVISED, MOST_RUNS = 200, 1000, 200, 40

PROMPTS = {f"p{n}": SimpleNamespace(family=f"p{n}", text="") for n in range(ITEMS)}

Graded = namedtuple("Graded", "prompt_id repeat grade")


def only_graded(chances, chance, **how):
    """All that a score reads of a run, which is far quicker to make."""
    grades = zip(PROMPTS, grades_of(chances, chance, **how), strict=True)
    scorable = [Graded(name, *each) for name, item in grades for each in enumerate(item)]
    return SimpleNamespace(scorable=scorable, too_many_errors=None, prompts=PROMPTS)


def score_noise(_):
    chance = random.Random(0)
    chances, shared = chances_of(ITEMS, chance), {f"p{n}": f"p{n}" for n in range(ITEMS)}

    def measured(of=chances, **how):
        return only_graded(of, chance, **how)

    def called_different(of=chances, **how):
        pairs = ((measured(**how), measured(of, **how)) for _ in range(TRIALS))
        return f"{fmean(score_difference(a, b, shared).beyond_noise for a, b in pairs):.1%}"

    scores = [score_of(measured()) for _ in range(TRIALS // 2)]
    stated = [100 * score.run_sd for score in scores]
    seen = stdev(100 * run for score in scores for run in score.run_scores)
    yield ["True, and seen over all runs", f"{100 * true_sd(chances):.2f} and {seen:.2f} points"]
    yield ["Stated from one evaluation", f"{fmean(stated):.2f} ± {stdev(stated):.2f} points"]
    yield ["An unchanged score is called different", called_different()]
    spreads = (0.05, 0.1, 0.2)
    rates = ", ".join(called_different(together=each) for each in spreads)
    yield [f"The same, where whole runs move together by {spreads}", rates]
    worse = [p - 0.1 if 0 < p < 1 else p for p in chances]
    yield ["A drop of 2.5 points is seen", called_different(worse)]
    for n in (1, 4):
        yield [f"A drop is seen in as many runs as were advised after {n} a side", advice_holds(n)]


def advice_holds(n):
    """Each time, the drop that is planted is the one that the advice was for."""
    chance, seen = random.Random(n), []
    chances, shared = chances_of(ITEMS, chance), {f"p{n}": f"p{n}" for n in range(ITEMS)}
    unsteady = fmean(p for p in chances if 0 < p < 1) / 4

    def compared(drop, runs):
        worse = [p * (1 - drop / unsteady) if 0 < p < 1 else p for p in chances]
        a, b = (only_graded(each, chance, n=runs) for each in (chances, worse))
        return score_difference(a, b, shared)

    while len(seen) < ADVISED:
        first = compared(0.02, n)
        if first.runs_needed and first.runs_needed <= MOST_RUNS:
            seen.append(compared(first.sought, first.runs_needed).beyond_noise)
    return f"{fmean(seen):.1%}"
