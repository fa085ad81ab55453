"""When a gate may stop: the looks at a rate, and the misses that noise allows."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from askagain.stats.intervals import clopper_pearson

_ERROR = 0.05
_MAX_LOOKS = 5
_ALLOWED = 0.99


class Look(NamedTuple):
    """Each side's tails add to 5% over the looks, wherever the run stops."""

    repeats: int
    pass_tail: float
    fail_tail: float

    def bounds(self, rate: float, pairs: int) -> tuple[float, float]:
        return clopper_pearson(rate * pairs, pairs, self.fail_tail, self.pass_tail)

    def decide(self, rate: float, pairs: int, limit: float) -> Literal["pass", "fail"] | None:
        low, high = self.bounds(rate, pairs)
        return "fail" if low > limit else "pass" if high <= limit else None


def looks_up_to(most: int, prompts: int, limit: float) -> Sequence[Look]:
    """Doubling. A look at which even a zero could not pass hands its share on to the next."""
    sizes = [*(2**power for power in range(1, (most - 1).bit_length())), most][-_MAX_LOOKS:]
    share, unspent, looks = _ERROR / len(sizes), 0.0, []
    for repeats in sizes:
        look = Look(repeats, share + unspent, share)
        can_pass = look.decide(0, prompts * (repeats // 2), limit) == "pass"
        unspent = 0 if can_pass else look.pass_tail
        looks.append(look if can_pass else look._replace(pass_tail=0))
    return looks


def allowance(prompts: int, misses: float, tries: int) -> int:
    """The 99% quantile of the misses in a new run, given those seen (Jeffreys' beta-binomial)."""
    counts, a, b = np.arange(prompts + 1), misses + 0.5, tries - misses + 0.5
    ways = -np.log(prompts + 1) - special.betaln(counts + 1, prompts - counts + 1)
    chances = np.exp(ways + special.betaln(counts + a, prompts - counts + b) - special.betaln(a, b))
    return int(np.searchsorted(np.cumsum(chances), _ALLOWED))
