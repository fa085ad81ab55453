"""Similarity matrices, and statistics of pairs that share responses."""

from collections import Counter
from collections.abc import Sequence, Set

import numpy as np

from askagain.stats import DRAWS, SEED, Floats, Ints
from askagain.stats.intervals import Interval, clopper_pearson, jackknife_interval
from askagain.stats.permutation import monte_carlo_p

_COLUMNS = 4096


def jaccard_matrix(sets: Sequence[Set[str]]) -> Floats:
    """Return the Jaccard similarity of every two sets. Two empty sets have a similarity of 1."""
    seen = Counter(item for items in sets for item in items)
    column = {item: index for index, item in enumerate(i for i, n in seen.items() if n > 1)}
    members = [np.array([column[i] for i in items if i in column], np.intp) for items in sets]
    common = np.zeros((len(sets), len(sets)))
    for start in range(0, len(column), _COLUMNS):
        block = np.zeros((len(sets), _COLUMNS), np.float32)
        for row, columns in enumerate(members):
            block[row, columns[(columns >= start) & (columns < start + _COLUMNS)] - start] = 1
        common += block @ block.T
    sizes = np.array([len(items) for items in sets], float)
    np.fill_diagonal(common, sizes)
    union = sizes[:, None] + sizes - common
    return np.asarray(np.divide(common, union, out=np.ones_like(common), where=union > 0))


def cosine_matrix(vectors: Floats) -> Floats:
    """Return the cosine similarity of every two rows.

    A zero vector, which stands for an empty text, is similar to itself and to nothing else.
    """
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    units = vectors / np.where(lengths > 0, lengths, 1)
    matrix: Floats = np.clip(units @ units.T, -1, 1)
    np.fill_diagonal(matrix, 1)
    return matrix


def mean_interval(values: Floats, left: Ints, right: Ints, floor: float) -> Interval:
    """Return a jackknife interval for the mean of values that each belong to a pair.

    `left` and `right` give the unit, such as a prompt family, of each end of a pair. `floor` is the
    lowest possible value.
    """
    mean, width = float(values.mean()), int(max(left.max(), right.max())) + 1
    apart = left != right
    sums = np.bincount(left, values, width) + np.bincount(right[apart], values[apart], width)
    counts = np.bincount(left, minlength=width) + np.bincount(right[apart], minlength=width)
    used = counts > 0
    if np.any(counts == len(values)):
        return floor, 1.0
    low, high = jackknife_interval(mean, (values.sum() - sums[used]) / (len(values) - counts[used]))
    if high - low < 1e-9:
        # No spread was seen, which does not rule out a share of units unlike these.
        unseen = clopper_pearson(0, int(used.sum()))[1]
        low, high = mean - unseen * (mean - floor), mean + unseen * (1 - mean)
    return max(low, floor), min(high, 1.0)


def label_permutation_p(matrix: Floats, left: Ints, right: Ints, draws: int = DRAWS) -> float:
    """Return the chance of same-prompt pairs this similar if prompts were assigned at random."""
    random, flat, size = np.random.RandomState(SEED), matrix.ravel(), len(matrix)
    null = np.empty(draws)
    for draw in range(draws):
        order = random.permutation(size)
        null[draw] = flat[order[left] * size + order[right]].sum()
    return monte_carlo_p(null, float(matrix[left, right].sum()))


def ecdf(values: Floats, points: Floats) -> Floats:
    """Return the empirical cumulative distribution of `values` at each of the points."""
    return np.searchsorted(np.sort(values), points, side="right") / len(values)


def probability_higher(a: Floats, b: Floats) -> float:
    """Return the probability that a value from `a` exceeds one from `b`, a tie counting half."""
    ordered = np.sort(b)
    below = np.searchsorted(ordered, a, "left") + np.searchsorted(ordered, a, "right")
    return float(below.mean() / (2 * len(b)))
