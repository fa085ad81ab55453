"""A test that may stop at any time: a bet, trial after trial, that one unit stands out.

In a trial, the tried unit is put at a random place among control units. If it is like them, it is
no likelier than they are to be the most distant, so no bet on it gains on average. By Ville's
inequality, the winnings then ever reach 1/α with a chance of at most α.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from scipy import special

_STAKES = (0.5, 0.9, 1.0)
_GIVE_UP = 0.1


@dataclass
class Bet:
    wealth: tuple[float, ...] = (1.0,) * len(_STAKES)
    peak: float = 1.0

    def settle(self, tried: float, controls: Sequence[float]) -> float:
        """Returns the score: from −1 for a loss, through 0 for a tie, to the number of controls."""
        units = [tried, *controls]
        share = (tried == max(units)) / units.count(max(units))
        score = len(units) * share - 1
        pairs = zip(self.wealth, _STAKES, strict=True)
        self.wealth = tuple(wealth * (1 + stake * score) for wealth, stake in pairs)
        self.peak = max(self.peak, fmean(self.wealth))
        return score

    @property
    def p_value(self) -> float:
        return 1 / self.peak

    @property
    def is_lost(self) -> bool:
        return fmean(self.wealth) < _GIVE_UP


def alpha_of(number: int, total: float) -> float:
    """The share of the `number`th test, from 1. However many follow, they sum to `total`."""
    return total * 3 / ((number + 2) * (number + 3))


def binomial_tail(at_least: int, tries: int, chance: float) -> float:
    return float(special.bdtrc(at_least - 1, tries, chance)) if at_least else 1.0
