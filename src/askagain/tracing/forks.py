"""Every step at which the runs of a trace diverge, and the one that their ends follow."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from askagain.schema.traces import Call, Follows, ProgramRun, SplitCause
from askagain.tracing.masks import RUNS_TO_BE_FRESH, Masks

Kind = Literal["harmless", "request", "wording", "action"]
Group = list[ProgramRun]
Key = Callable[[ProgramRun], Hashable]


@dataclass(frozen=True)
class Fork:
    """A step at which runs that had been alike were not."""

    index: int
    kind: Kind
    ways: list[list[Group]]
    """For each group of runs that had been alike, the ways that it went."""
    is_in_results: bool = False
    """Of a request: what the program's tools gave differs, whatever else does."""

    @property
    def cause(self) -> SplitCause:
        return "endpoint" if self.kind in ("wording", "action") else "request"

    @property
    def runs(self) -> Group:
        return [run for ways in self.ways for way in ways for run in way]

    @property
    def is_fresh(self) -> bool:
        """No two runs were alike in it, so it can explain nothing that some runs share."""
        runs = self.runs
        return len(runs) >= RUNS_TO_BE_FRESH and sum(map(len, self.ways)) == len(runs)


def forks_of(runs: Sequence[ProgramRun], results: Mapping[str, str], masks: Masks) -> list[Fork]:
    """`results` has the tool results that each request ends in, by its prompt's id."""
    walk = _Walk(runs, results, masks)
    for index in range(max((len(run.steps) for run in runs), default=0)):
        walk.look_at_requests(index)
        walk.look_at_answers(index)
    return walk.forks


def first_of_each(forks: Sequence[Fork]) -> Iterator[Fork]:
    """A clock in the prompt is in every request, and is told once."""
    told = set()
    for fork in forks:
        is_recurring = fork.kind == "harmless" or (fork.kind == "request" and fork.is_fresh)
        if not (is_recurring and fork.kind in told):
            yield fork
        told |= {fork.kind} if is_recurring else set()


class _Walk:
    """Runs that have called other tools, or were asked differently, are compared no further.

    Those that only worded a call or an answer differently still are. A request repeats those
    words, so it is compared only among runs that were told the same.
    """

    def __init__(
        self, runs: Sequence[ProgramRun], results: Mapping[str, str], masks: Masks
    ) -> None:
        self.forks: list[Fork] = []
        self._results, self._masks = results, masks
        self._groups = [list(runs)]
        self._acted = _Histories(runs)
        self._heard = _Histories(runs)

    def look_at_requests(self, index: int) -> None:
        told_alike = _divided(self._groups, self._heard.of)
        acted_alike = _divided(self._groups, self._acted.of)
        key = _at(index, lambda call: self._results.get(call.response.prompt_id, ""))
        still_going = [[run for run in group if index < len(run.steps)] for group in acted_alike]
        if len(told_alike) > len(acted_alike) and (ways := _ways(still_going, key)):
            fork = Fork(index, "request", ways, is_in_results=True)
        else:
            key = _at(index, lambda call: call.gist)
            fork = Fork(index, "request", _ways(told_alike, key))
        if not fork.ways:
            self._note(index, "harmless", told_alike, lambda call: call.response.prompt_id)
            return
        self.forks.append(fork)
        if not fork.is_fresh:
            parted = {run.repeat for run in fork.runs}
            self._groups = _divided(self._groups, lambda r: key(r) if r.repeat in parted else "")

    def look_at_answers(self, index: int) -> None:
        def words(call: Call) -> str:
            return self._masks.less_ignored(call.response.reasoning + call.response.content)

        groups = [[run for run in group if index < len(run.steps)] for group in self._groups]
        self._note(index, "action", groups, lambda call: call.action)
        self._groups = _divided(groups, _at(index, lambda call: call.name))
        action = _at(index, lambda call: call.action)
        self._acted.add(action)
        self._heard.add(action)
        self._note(index, "wording", _divided(self._groups, self._heard.of), words)
        self._heard.add(_at(index, words))

    def _note(
        self, index: int, kind: Kind, among: list[Group], part: Callable[[Call], Hashable]
    ) -> None:
        if ways := _ways(among, _at(index, part)):
            self.forks.append(Fork(index, kind, ways))


class _Histories:
    """A number for each run, which two share for as long as they have met the same things."""

    def __init__(self, runs: Sequence[ProgramRun]) -> None:
        self._runs = runs
        self._numbers = dict.fromkeys((run.repeat for run in runs), 0)

    def of(self, run: ProgramRun) -> int:
        return self._numbers[run.repeat]

    def add(self, key: Key) -> None:
        known: dict[Hashable, int] = {}
        for run in self._runs:
            self._numbers[run.repeat] = known.setdefault((self.of(run), key(run)), len(known))


def _at(index: int, part: Callable[[Call], Hashable]) -> Key:
    return lambda run: part(run.steps[index]) if index < len(run.steps) else None


def _ways(groups: Iterable[Group], key: Key) -> list[list[Group]]:
    return [ways for group in groups if len(ways := _split(group, key)) > 1]


def _divided(groups: Iterable[Group], key: Key) -> list[Group]:
    return [each for group in groups for each in _split(group, key)]


def _split(runs: Iterable[ProgramRun], key: Key) -> list[Group]:
    """The largest first."""
    groups: dict[Hashable, Group] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return sorted(groups.values(), key=len, reverse=True)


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
