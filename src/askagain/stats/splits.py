"""The agreeing pairs within A and within B, when a prompt's responses are split between them.

`shared` holds the sizes of the variants that have several responses, and `singles` counts the rest.
"""

import math
from collections import Counter, defaultdict

import numpy as np

from askagain.stats import DRAWS, SEED, Floats, Ints

MANY_VARIANTS = 64
"""Past so many shared variants, equal ones are sampled together."""

_MOST_STATES = 5_000
_MOST_STEPS = 200_000


def splits(shared: list[int], singles: int, size_a: int) -> tuple[Floats, ...]:
    """The pairs in A, the pairs in B, and the chance of each such split."""
    return _enumerated(shared, singles, size_a) or _sampled(shared, singles, size_a)


def _enumerated(shared: list[int], singles: int, size_a: int) -> tuple[Floats, ...] | None:
    """Agreeing pairs within A and within B for every split, with its chance; None if too many."""
    ways, steps = {(0, 0, 0): 1}, 0
    for total in shared:
        steps += len(ways) * total
        if len(shared) > MANY_VARIANTS and steps > _MOST_STEPS:
            return None
        if len(ways) * total > 20 * _MOST_STATES or total > _MOST_STATES:
            return None
        grown: defaultdict[tuple[int, int, int], int] = defaultdict(int)
        for taken in range(min(total, size_a) + 1):
            choices = math.comb(total, taken)
            pairs_a, pairs_b = math.comb(taken, 2), math.comb(total - taken, 2)
            for (size, in_a, in_b), count in ways.items():
                if size + taken <= size_a:
                    grown[size + taken, in_a + pairs_a, in_b + pairs_b] += count * choices
        ways = grown
    by_pairs: Counter[tuple[int, int]] = Counter()
    for (size, in_a, in_b), count in ways.items():
        by_pairs[in_a, in_b] += count * math.comb(singles, size_a - size)
    everything = by_pairs.total()
    rows = [(*split, count / everything) for split, count in sorted(by_pairs.items()) if count]
    return tuple(np.array(rows, float).T)


def _sampled(shared: list[int], singles: int, size_a: int) -> tuple[Floats, ...]:
    """As `_enumerated`, from random splits."""
    draws = 2 * DRAWS
    urn = _Urn(sum(shared) + singles, size_a, draws)
    in_a, in_b = np.zeros(draws), np.zeros(draws)
    for total, variants in Counter(shared).items():
        if len(shared) > MANY_VARIANTS and math.comb(total + 1, 2) < variants:
            for taken, count in enumerate(_taken_of_equals(urn, total, variants)):
                in_a += count * math.comb(taken, 2)
                in_b += count * math.comb(total - taken, 2)
            continue
        for _ in range(variants):
            own = urn.share_of(total)
            in_a += own * (own - 1) / 2
            in_b += (total - own) * (total - own - 1) / 2
    return in_a, in_b, np.full(draws, 1 / draws)


class _Urn:
    """Deals responses out to A, in every draw at once."""

    def __init__(self, responses: int, size_a: int, draws: int) -> None:
        self._random = np.random.RandomState(SEED)
        self._left, self._wanted = np.full(draws, responses), np.full(draws, size_a)

    def share_of(self, count: int | Ints) -> Ints:
        """How many of the next so many responses go to A."""
        self._left -= count
        # NumPy wants to draw at least one, from at least one.
        is_open = self._wanted > 0
        others = np.where(is_open, self._left, np.maximum(self._left, 1))
        taken: Ints = (
            self._random.hypergeometric(count, others, np.maximum(self._wanted, 1)) * is_open
        )
        self._wanted -= taken
        return taken


def _taken_of_equals(urn: _Urn, total: int, variants: int) -> list[Ints]:
    """For each number from 0 to `total`, how many of these variants give A that many responses.

    Each round deals out one response of every variant.
    """
    holding = [np.array(variants)]
    for _ in range(total):
        gaining = [urn.share_of(count) for count in holding]
        staying = [count - gained for count, gained in zip(holding, gaining, strict=True)]
        holding = [staying[0], *map(np.add, staying[1:], gaining), gaining[-1]]
    return holding
