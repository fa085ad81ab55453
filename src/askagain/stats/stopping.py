"""Rules for when a pass-or-fail check may stop early, and for how many misses noise allows.

A look is a planned point at which the rate so far is compared with its limit.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from askagain.stats.intervals import clopper_pearson

_TOTAL_ERROR = 0.05
_MAX_LOOKS = 5
_ALLOWANCE_QUANTILE = 0.99


class Look(NamedTuple):
    """One look: the repeats after which it is taken, and the error that it may spend.

    The tails on each side add up to at most 5% over all the looks, wherever the run stops.
    """

    repeats: int
    pass_tail: float
    fail_tail: float

    def bounds(self, rate: float, pairs: int) -> tuple[float, float]:
        """Return the interval of the rate at this look, given the number of independent pairs."""
        return clopper_pearson(rate * pairs, pairs, self.fail_tail, self.pass_tail)

    def decide(self, rate: float, pairs: int, limit: float) -> Literal["pass", "fail"] | None:
        """Return "pass" or "fail" if the interval lies on one side of `limit`, or else None."""
        low, high = self.bounds(rate, pairs)
        return "fail" if low > limit else "pass" if high <= limit else None


def looks_up_to(max_repeats: int, prompts: int, limit: float) -> Sequence[Look]:
    """Plan the looks, doubling the repeats up to `max_repeats`.

    A look at which even a rate of zero could not pass hands its share of the error on to the next.
    """
    sizes = [*(2**power for power in range(1, (max_repeats - 1).bit_length())), max_repeats][
        -_MAX_LOOKS:
    ]
    share, unspent, looks = _TOTAL_ERROR / len(sizes), 0.0, []
    for repeats in sizes:
        look = Look(repeats, share + unspent, share)
        can_pass = look.decide(0, prompts * (repeats // 2), limit) == "pass"
        unspent = 0 if can_pass else look.pass_tail
        looks.append(look if can_pass else look._replace(pass_tail=0))
    return looks


def allowance(prompts: int, misses: float, tries: int) -> int:
    """Return the 99% quantile of the misses in a new run, given `misses` out of `tries` so far.

    The prediction is beta-binomial, with Jeffreys' prior.
    """
    counts, a, b = np.arange(prompts + 1), misses + 0.5, tries - misses + 0.5
    ways = -np.log(prompts + 1) - special.betaln(counts + 1, prompts - counts + 1)
    chances = np.exp(ways + special.betaln(counts + a, prompts - counts + b) - special.betaln(a, b))
    return int(np.searchsorted(np.cumsum(chances), _ALLOWANCE_QUANTILE))
