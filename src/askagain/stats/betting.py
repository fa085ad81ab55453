"""A test that may stop at any time: a bet, trial after trial, that a treatment stands out.

In a trial, one treatment batch is put at a random place among control batches. If it is like them,
it is no likelier than they are to diverge furthest, so no bet on it gains on average. By Ville's
inequality, the winnings then ever reach 1/α with a chance of at most α.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, log
from statistics import fmean

from scipy import special

# The winnings are averaged over these stakes: a bold one wins fast, and a timid one survives a
# loss.
_STAKES = (0.5, 0.9, 1.0)
# With so little left of what it began with, a bet is not worth going on with.
_GIVE_UP = 0.1

Rank = tuple[float, ...]
"""What a batch is ranked by, with its most important figure first."""


@dataclass
class Bet:
    """The winnings at each stake, from a start of 1, and the most that their mean has been."""

    wealth: tuple[float, ...] = (1.0,) * len(_STAKES)
    peak: float = 1.0

    def settle(self, treatment: Rank, controls: Sequence[Rank]) -> float:
        """Settle one trial, which the treatment wins if it ranks above all its controls.

        Return the score: from −1 for a loss, through 0 for a tie, to the number of controls.
        """
        ranks = [treatment, *controls]
        share = (treatment == max(ranks)) / ranks.count(max(ranks))
        score = len(ranks) * share - 1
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
    """Return the alpha of the `number`th test, from 1. All of them sum to `total`."""
    return total * 3 / ((number + 2) * (number + 3))


def tries_to_see(rate: float, miss_rate: float) -> int:
    """Return how many tries all miss something with this rate at most `miss_rate` of the time."""
    return ceil(log(miss_rate) / log(1 - rate))


def binomial_tail(at_least: int, tries: int, chance: float) -> float:
    return float(special.bdtrc(at_least - 1, tries, chance)) if at_least else 1.0


def contrast_p_value(hits: int, tries: int, control_hits: int, controls: int) -> float:
    """Return the one-sided p-value of Fisher's exact test that `tries` hit more than `controls`."""
    from scipy import stats

    table = [[hits, tries - hits], [control_hits, controls - control_hits]]
    return float(stats.fisher_exact(table, alternative="greater").pvalue)
