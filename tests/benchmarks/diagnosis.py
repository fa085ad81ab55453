"""How often a diagnosis is right on the simulator. These take about 40 minutes on two cores."""

from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from statistics import median

import askagain
from tests.support.commands import failed_checks
from tests.support.mechanisms import MECHANISMS, NULLS

TRIALS, NULL_TRIALS = 20, 25
# They blame no factor, and are true of a server that is noisy or that drifts.
OBSERVED = {"alone", "lasting"}


def trial(name, seed):
    """The result, the failed checks, and the number of measured requests."""
    mechanism = (MECHANISMS | NULLS)[name]
    run, _ = mechanism.diagnose(seed)
    report = askagain.analyse(run, details=False)
    return mechanism.result(report), failed_checks(report), len(run.responses)


def trials(name, count):
    with ProcessPoolExecutor() as pool:
        return zip(*pool.map(trial, [name] * count, range(count)), strict=True)


def _tally(failed):
    """How often each check failed."""
    return ", ".join(f"{n} {code}" for code, n in Counter(chain(*failed)).items()) or "no check"


def mechanisms(_):
    for name, mechanism in MECHANISMS.items():
        results, failed, requests = trials(name, TRIALS)
        wrong = {seed: r for seed, r in enumerate(results) if r != mechanism.right_result}
        found = ", ".join(f"`{code}`" for code in mechanism.found.split())
        yield [
            name,
            mechanism.report,
            found + (f"; {mechanism.kind}" if mechanism.kind else ""),
            f"{TRIALS - len(wrong)} of {TRIALS}" + (f" {wrong}" if wrong else ""),
            _tally(failed),
            f"{median(requests):,.0f}",
        ]


def false_blame(_):
    for name in NULLS:
        results, failed, requests = trials(name, NULL_TRIALS)
        blamed = {seed: found for seed, (found, *_) in enumerate(results) if found - OBSERVED}
        yield [
            name,
            f"{len(blamed)} of {NULL_TRIALS}" + (f" {blamed}" if blamed else ""),
            _tally(failed),
            f"{median(requests):,.0f}",
        ]
