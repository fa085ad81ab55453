"""How often a diagnosis is right on the simulator.

These take about 75 minutes on two cores. The variable TRIALS sets another number of seeds.
"""

import os
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from statistics import median

import askagain
from askagain.analysis.traffic import spent_in
from tests.support.commands import failed_checks
from tests.support.mechanisms import MECHANISMS, NULLS

TRIALS, NULL_TRIALS = int(os.environ.get("TRIALS", "20")), int(os.environ.get("TRIALS", "25"))
# They blame no factor, and are true of a server that is noisy or that drifts.
OBSERVED = {"alone", "lasting"}


def trial(name, seed):
    """The result, the failed checks, the number of measured requests, and the estimates."""
    mechanism, events = (MECHANISMS | NULLS)[name], []
    run, log = mechanism.diagnose(seed, on_event=events.append)
    report = askagain.analyse(run, details=False)
    estimates = _estimates(events, spent_in(run), len(log))
    return mechanism.result(report), failed_checks(report), len(run.responses), estimates


def _estimates(events, spent, requests):
    """Count whether a ceiling was passed, and whether each estimate was within a factor of two."""
    cost = events[0].cost
    is_over = requests > cost.requests + cost.other_requests or spent.tokens > cost.limit
    counts = Counter({"over a ceiling": is_over})
    for likely in (event for event in events if isinstance(event, askagain.Estimated)):
        counts["estimated"] = 1
        counts["tokens near"] = 0.5 <= likely.tokens / spent.tokens <= 2
        counts["time near"] = 0.5 <= likely.seconds / spent.seconds <= 2
    return counts


def trials(name, count):
    with ProcessPoolExecutor() as pool:
        return zip(*pool.map(trial, [name] * count, range(count)), strict=True)


def _tally(failed):
    """How often each check failed."""
    return ", ".join(f"{n} {code}" for code, n in Counter(chain(*failed)).items()) or "no check"


def _summed(estimates):
    return ", ".join(f"{count} {what}" for what, count in sum(estimates, Counter()).items())


def mechanisms(_):
    for name, mechanism in MECHANISMS.items():
        results, failed, requests, estimates = trials(name, TRIALS)
        wrong = {seed: r for seed, r in enumerate(results) if r != mechanism.right_result}
        found = ", ".join(f"`{code}`" for code in mechanism.found.split())
        yield [
            name,
            mechanism.report,
            found + (f"; {mechanism.kind}" if mechanism.kind else ""),
            f"{TRIALS - len(wrong)} of {TRIALS}" + (f" {wrong}" if wrong else ""),
            _tally(failed),
            f"{median(requests):,.0f}",
            _summed(estimates),
        ]


def false_blame(_):
    for name in NULLS:
        results, failed, requests, _ = trials(name, NULL_TRIALS)
        blamed = {seed: found for seed, (found, *_) in enumerate(results) if found - OBSERVED}
        yield [
            name,
            f"{len(blamed)} of {NULL_TRIALS}" + (f" {blamed}" if blamed else ""),
            _tally(failed),
            f"{median(requests):,.0f}",
        ]
