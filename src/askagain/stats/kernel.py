"""A two-sample permutation test for sampled text, based on equal words at equal positions."""

from collections.abc import Iterable, Sequence

import numpy as np

from askagain.stats import SEED, Floats
from askagain.stats.permutation import monte_carlo_p

Words = Sequence[str]

_DRAWS = 1999
_MAX_PROMPTS = 300


def kernel_p(prompts: Iterable[tuple[Sequence[Words], Sequence[Words]]]) -> float:
    """Return the p-value of the hypothesis that both sides sample from the same distribution.

    Each prompt gives at least two responses a side. The sides are permuted within each prompt.
    """
    random = np.random.RandomState(SEED)
    observed, null, used = 0.0, np.zeros(_DRAWS), 0
    for a, b in prompts:
        kernel = _kernel([*a, *b])
        if kernel.min() == kernel.max():
            continue
        np.fill_diagonal(kernel, 0)
        is_in_a = np.arange(len(kernel)) < len(a)
        shuffled = is_in_a[random.random((_DRAWS, len(kernel))).argsort()]
        observed += float(_discrepancy(kernel, is_in_a[None].astype(float))[0])
        null += _discrepancy(kernel, shuffled.astype(float))
        if (used := used + 1) == _MAX_PROMPTS:
            break
    return monte_carlo_p(null, observed)


def _kernel(responses: Sequence[Words]) -> Floats:
    """Return the share of positions at which each two responses agree, padded to one length."""
    length = max(1, *map(len, responses))
    numbers: dict[str, int] = {}
    table = np.full((len(responses), length), -1)
    for row, words in zip(table, responses, strict=True):
        row[: len(words)] = [numbers.setdefault(word, len(numbers)) for word in words]
    return np.asarray((table[:, None] == table[None]).mean(axis=2), float)


def _discrepancy(kernel: Floats, in_a: Floats) -> Floats:
    """Return the unbiased squared maximum mean discrepancy for each row of side labels."""
    in_b = 1 - in_a
    a, b = in_a[0].sum(), in_b[0].sum()
    from_a = in_a @ kernel
    within_a, across = (from_a * in_a).sum(axis=1), (from_a * in_b).sum(axis=1)
    within_b = kernel.sum() - within_a - 2 * across
    return np.asarray(within_a / (a * (a - 1)) + within_b / (b * (b - 1)) - 2 * across / (a * b))
