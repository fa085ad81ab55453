"""A seeded simulation of how often each interval holds the true rate."""

import numpy as np

from askagain.stats.intervals import guarded_bootstrap, plain_bootstrap

N = 8
DESIGNS = {
    "5 × 8": [8] * 5,
    "20 × 2": [2] * 20,
    "40 × 1": [1] * 40,
    "200 × 1": [1] * 200,
    "15, of 1 to 20 prompts": [1, 1, 1, 2, 2, 3, 3, 4, 5, 6, 8, 10, 13, 16, 20],
}
# The chance that a family is fragile, that a prompt in it is, and that such a prompt takes its
# second answer; None where each of its responses is unique.
POPULATIONS = {
    "rare fragile families": (0.1, 1, 0.3),
    "rare fragile prompts": (1, 0.05, 0.3),
    "common disagreement": (0.8, 0.8, 0.3),
    "all-or-none families": (0.15, 1, None),
}


def coverage(design, population, runs, intervals=(guarded_bootstrap, plain_bootstrap)):
    of_family, of_prompt, flip = POPULATIONS[population]
    truth = of_family * of_prompt * (1 if flip is None else 2 * flip * (1 - flip))
    random, held = np.random.RandomState(7), np.zeros(len(intervals))
    sizes = np.array(DESIGNS[design])
    for _ in range(runs):
        fragile = np.repeat(random.rand(len(sizes)) < of_family, sizes) & (
            random.rand(sizes.sum()) < of_prompt
        )
        second = random.binomial(N, flip or 0, sizes.sum())
        rates = fragile * (1.0 if flip is None else 2 * second * (N - second) / (N * (N - 1)))
        families = list(zip(np.add.reduceat(rates, np.cumsum(sizes) - sizes), sizes, strict=True))
        held += [
            low <= truth <= high for low, high in (interval(families) for interval in intervals)
        ]
    return held / runs
