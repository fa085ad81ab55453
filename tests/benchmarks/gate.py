"""How often the live gate is wrong, on simulated servers and hosted APIs."""

from concurrent.futures import ProcessPoolExecutor
from statistics import median

from tests.support.gating import PROMPTS, checked, pinned, server

BASELINES, CHECKS = 20, 5
NOISY = {"host": "chat", "plant": ["alone"], "fragile": 0.3}
# The server, and how often it is pinned. A restart shifts a share `flip` of the prompts.
CASES = {
    "Logprobs; a restart moves 6% of prompts": ({"plant": ["restart"], "flip": 0.06}, 1),
    "Text; a restart moves 2%": ({"host": "chat", "plant": ["restart"], "flip": 0.02}, 1),
    "Text; a restart moves 6%": ({"host": "chat", "plant": ["restart"], "flip": 0.06}, 1),
    "The same, pinned three times": ({"host": "chat", "plant": ["restart"], "flip": 0.06}, 3),
    "Text; 30% of prompts flip 30% of the time": (NOISY, 1),
    "A router with four providers": ({"host": "router", "rounding": "dense"}, 1),
    "A model that must sample": ({"host": "openai"}, 1),
}


def trial(name, number, folder):
    """For each check: the result on the same server, with a quarter changed, and with all."""
    behaviour, pins = CASES[name]
    must_sample, out = behaviour.get("host") == "openai", folder / f"{number}.json"

    def restarted(turn, **changes):
        plant, rest = (
            behaviour.get("plant", ()),
            {k: v for k, v in behaviour.items() if k != "plant"},
        )
        return server(*plant, seed=100 * number + turn, **rest | changes)

    baseline = pinned(restarted(0), None if must_sample else PROMPTS, out=out, force=True)
    for turn in range(1, pins):
        baseline = pinned(restarted(turn), None, out=out, add=True)
    quarter = {"weights": "b", "only": (" name ", " word ")} if must_sample else {"changed": 10}
    return [
        [checked(restarted(10 + turn, **how), baseline) for how in ({}, quarter, {"weights": "b"})]
        for turn in range(CHECKS)
    ]


def share(results, status):
    return f"{sum(result.status == status for result in results)}"


def live_gate(folder):
    """Of 100 checks: unchanged and passed, or failed; partly changed and failed; other weights."""
    for name in CASES:
        with ProcessPoolExecutor() as pool:
            jobs = [pool.submit(trial, name, number, folder) for number in range(BASELINES)]
            same, partly, other = zip(*(row for job in jobs for row in job.result()), strict=True)
        yield [
            name,
            share(same, "pass"),
            share(same, "fail"),
            share(partly, "fail"),
            share(other, "fail"),
            f"{median(result.spent.requests for result in same):.0f}",
        ]
