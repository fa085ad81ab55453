"""Pinning and checking simulated servers that restart in between."""

import askagain
from askagain.simulator import Behaviour
from tests.support.clock import simulated

PROMPTS = [f"Question <{number}>: describe a river." for number in range(40)]


def server(*plant, changed=0, only=(), **behaviour):
    """`changed` prompts, spread over the set, get the answers of other weights.

    With `only`, other weights change just the prompts that hold one of those texts.
    """
    behaviour |= {"changed": only}
    if changed:
        numbers = range(len(PROMPTS) // changed - 1, len(PROMPTS), len(PROMPTS) // changed)
        behaviour |= {"weights": "b", "changed": tuple(f"<{number}>" for number in numbers)}
    return Behaviour(plant, **{"seconds": 0, "chunks": 1} | behaviour)


def pinned(behaviour, prompts=PROMPTS, **how):
    return simulated(behaviour, lambda url: askagain.pin_endpoint_async(url, prompts, **how))[0]


def checked(behaviour, baseline, **how):
    return simulated(
        behaviour, lambda url: askagain.check_endpoint_async(url, baseline=baseline, **how)
    )[0]


def pinned_over_restarts(behaviours, out, **how):
    first, *later = behaviours
    baseline = pinned(first, out=out, **how)
    for behaviour in later:
        baseline = pinned(behaviour, None, out=out, add=True)
    return baseline
