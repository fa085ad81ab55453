"""Whether a score's stated noise is its real noise: 200 items, a quarter unsteady, at N=4."""

import random
from statistics import fmean, stdev

from askagain.evaluations.scores import score_difference, score_of
from tests.support.evaluations import chances_of, graded, results, true_sd

ITEMS, TRIALS = 200, 500


def score_noise(_):
    chance = random.Random(0)
    chances, shared = chances_of(ITEMS, chance), {f"p{n}": f"p{n}" for n in range(ITEMS)}

    def measured(of=chances, **how):
        return results(graded(of, chance, **how))

    def called_different(of=chances, **how):
        pairs = ((measured(**how), measured(of, **how)) for _ in range(TRIALS))
        return f"{fmean(score_difference(a, b, shared).beyond_noise for a, b in pairs):.1%}"

    scores = [score_of(measured()) for _ in range(TRIALS)]
    stated = [100 * score.run_sd for score in scores]
    seen = stdev(100 * run for score in scores for run in score.run_scores)
    yield ["True, and seen over all runs", f"{100 * true_sd(chances):.2f} and {seen:.2f} points"]
    yield ["Stated from one evaluation", f"{fmean(stated):.2f} ± {stdev(stated):.2f} points"]
    yield ["An unchanged score is called different", called_different()]
    yield ["The same, where whole runs move together", called_different(together=0.1)]
    worse = [p - 0.1 if 0 < p < 1 else p for p in chances]
    yield ["A drop of 2.5 points is seen", called_different(worse)]
