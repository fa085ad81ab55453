"""Of the steps at which runs part, the one that their ends follow."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from askagain.schema.traces import Follows, ProgramRun
from askagain.tracing.forks import Fork

_ALPHA = 0.05
_SHUFFLES = 1999

Ends = dict[int, str]
"""How each run ended, by its repeat."""


@dataclass(frozen=True)
class Decision:
    fork: Fork
    follows: Follows
    is_whole: bool
    """It accounts for every difference in their ends."""
    may_be_chance: bool
    """With so few runs, ends of the program's own making could fit some fork this well."""
    rivals: list[Fork]
    """Earlier ones that go with the ends just as well, as they might by chance in so few runs."""


def decision_of(forks: Sequence[Fork], ends: dict[Follows, Ends], answers: Ends) -> Decision | None:
    """Find the fork that best separates the ends, in the first sense in which those differ.

    `answers` has what the model said last in each run, without what the program printed.
    """
    for follows, end in ends.items():
        if len(set(end.values())) > 1:
            # A path is the model's own doing, and so is an output that its answers account for.
            is_the_models = follows == "path" or (
                follows == "output"
                and len({(answers[run], end[run]) for run in end}) == len(set(answers.values()))
            )
            telling = [fork for fork in forks if _may_decide(fork, follows)]
            return _decision(telling, follows, end, is_the_models=is_the_models)
    return None


def _may_decide(fork: Fork, follows: Follows) -> bool:
    if fork.kind == "harmless":
        # An id or a time that several runs share may be no clock's.
        return any(way[1:] for ways in fork.ways for way in ways)
    return not (fork.is_fresh and follows == "failure")


def _decision(
    forks: list[Fork], follows: Follows, end: Ends, *, is_the_models: bool
) -> Decision | None:
    if not forks:
        return None
    scores = _scores(forks, end)
    observed, best_by_chance = scores[:, 0], scores.max(axis=0)
    # The best of many forks is held against the best of as many under shuffled ends.
    is_open = bool(np.mean(best_by_chance >= observed.max()) > _ALPHA)
    if is_open and follows == "path":
        # A call is part of the path, while a wording that fits better may do so by chance.
        is_wording = np.array([fork.kind in ("wording", "harmless") for fork in forks])
        if (observed[~is_wording] > 0).any():
            observed = np.where(is_wording & (observed > observed[~is_wording].max()), 0, observed)
    most = int(observed.max())
    is_whole = most == _unlike_pairs(Counter(end.values()).values())
    may_be_chance = is_open and not is_the_models
    if most <= 0 or (may_be_chance and not is_whole):
        return None
    best = [fork for fork, score in zip(forks, observed, strict=True) if score == most]
    fork = best[0]
    # What the runs did is the surer cause, unless an earlier fork cannot be chance.
    if (is_open or fork.is_fresh) and any(tied.kind != "wording" for tied in best):
        fork = next((tied for tied in best if tied.kind == "action"), best[-1])
    rivals = [tied for tied in best if tied.index < fork.index and not tied.is_fresh]
    return Decision(fork, follows, is_whole, may_be_chance, rivals)


def _scores(forks: Sequence[Fork], end: Ends) -> NDArray[np.int64]:
    """Score each fork (a row) against the real ends (column 0) and against shuffles of them.

    Of the pairs of runs that part at a fork, those that end differently count for it, and those
    that end alike count against it.
    """
    columns = {repeat: column for column, repeat in enumerate(end)}
    _, labels = np.unique(list(end.values()), return_inverse=True)
    random = np.random.RandomState(0)
    dealt = np.array([labels, *(random.permutation(labels) for _ in range(_SHUFFLES))])

    def pairs_that_end_alike(runs: Sequence[ProgramRun]) -> NDArray[np.int64]:
        return _equal_pairs(dealt[:, [columns[run.repeat] for run in runs]])

    scores = np.zeros((len(forks), len(dealt)), np.int64)
    for score, fork in zip(scores, forks, strict=True):
        for ways in fork.ways:
            within_ways = sum(pairs_that_end_alike(way) for way in ways if len(way) > 1)
            parted_but_alike = pairs_that_end_alike(list(chain(*ways))) - within_ways
            score += _unlike_pairs(map(len, ways)) - 2 * parted_but_alike
    return scores


def _equal_pairs(labels: NDArray[np.int64]) -> NDArray[np.int64]:
    """Count the pairs of equal labels in each row."""
    kinds = int(labels.max()) + 1
    cells = labels + kinds * np.arange(len(labels))[:, np.newaxis]
    counts = np.bincount(cells.ravel(), minlength=kinds * len(labels)).reshape(-1, kinds)
    return np.asarray((counts * (counts - 1) // 2).sum(axis=1))


def _unlike_pairs(group_sizes: Iterable[int]) -> int:
    """Count the pairs whose members are in different groups."""
    sizes = list(group_sizes)
    return math.comb(sum(sizes), 2) - sum(math.comb(size, 2) for size in sizes)
