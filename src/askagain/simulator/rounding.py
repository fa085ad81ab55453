"""Rounding for the simulator: noise on every logprob, which depends on the path that computed it.

Its sizes and its heavy tails follow logprobs that were recorded on GPUs. Some prompts round more
than others, and a single position can move by ten times the typical gap.
"""

import math
import random
from collections.abc import Iterable, Mapping

ROUNDING_NATS = {"dense": 0.04, "mixture": 0.2}
"""The typical gap of a dense model, and of a large mixture of experts."""
ROUNDING_DISTANCES = {"dense": 0.003, "mixture": 0.02}
"""The same for embeddings, as in 16 bits and in 8."""

_PROMPT_SPREAD, _POSITION_SPREAD = 0.2, 0.45
_WILD_SHARE, _WILD_TIMES = 0.015, 3
# This makes the typical gap over five tokens come out as named.
_SPREAD_OF_A_LOGIT = 1.4
# The logarithm of the most probability that the listed tokens may hold together.
_MAX_MASS = -0.02


def noise_at(size: str, path: str, prompt: str, position: int, tokens: int) -> list[float]:
    """Return how far a path moves the logits at one position. The empty path does not move them."""
    chance = random.Random(f"{path}/{prompt}/{position}")
    spread = _SPREAD_OF_A_LOGIT * ROUNDING_NATS[size] * chance.lognormvariate(0, _POSITION_SPREAD)
    spread *= random.Random(f"rounding/{prompt}").lognormvariate(0, _PROMPT_SPREAD)
    spread *= _WILD_TIMES if chance.random() < _WILD_SHARE else 1
    # The likeliest token holds most of the probability, so the others move against it.
    return [chance.gauss(0, spread) if path and rank else 0 for rank in range(tokens)]


def rounded(
    logprobs: Mapping[str, float], noise: list[float], *, is_greedy: bool
) -> dict[str, float]:
    """Add noise to the logits of one position, which begin with the token that was chosen.

    With `is_greedy`, that token trades places with any that the noise puts above it.
    """
    logits = [value + move for value, move in zip(logprobs.values(), noise, strict=True)]
    if is_greedy:
        best = logits.index(max(logits))
        logits[0], logits[best] = logits[best], logits[0]
    shift = min(_mass(logprobs.values()), _MAX_MASS) - _mass(logits)
    return {token: logit + shift for token, logit in zip(logprobs, logits, strict=True)}


def _mass(logprobs: Iterable[float]) -> float:
    return math.log(math.fsum(map(math.exp, logprobs)))
