"""How often the live gate is wrong, on a simulated server whose state shifts at each restart."""

from concurrent.futures import ProcessPoolExecutor
from itertools import product
from statistics import median

from tests.support.gating import checked, pinned_over_restarts, server

BASELINES, CHECKS = 40, 5


def trial(logprobs, shift, number, folder):
    def restarted(turn, changed=0):
        return server("restart", flip=shift, seed=100 * number + turn, changed=changed)

    pins = [restarted(turn) for turn in range(1 if logprobs else 3)]
    baseline = pinned_over_restarts(pins, folder / f"{number}.json", logprobs=logprobs)
    return [
        [checked(restarted(10 + turn, changed), baseline) for changed in (0, 10)]
        for turn in range(CHECKS)
    ]


def live_gate(folder):
    for logprobs, shift in product((True, False), (0.02, 0.06)):
        with ProcessPoolExecutor() as pool:
            jobs = [pool.submit(trial, logprobs, shift, n, folder) for n in range(BASELINES)]
            same, changed = zip(*(pair for job in jobs for pair in job.result()), strict=True)
        yield [
            "logprobs, 1 pin" if logprobs else "text, 3 pins",
            f"{shift:.0%}",
            f"{sum(each.status != 'pass' for each in same)} of {len(same)}",
            f"{sum(each.status == 'fail' for each in changed)} of {len(changed)}",
            " and ".join(f"{median(e.spent.requests for e in r):.0f}" for r in (same, changed)),
        ]
