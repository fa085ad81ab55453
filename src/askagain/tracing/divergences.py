"""Find the steps at which the runs of a trace diverge, and the one that decides how they end.

A step is one model call of the traced program. At a divergence, runs that had been alike split into
ways: groups that are still alike. Its kind says what differs: a timestamp or an id in the request
("harmless"), the rest of the request, the answer's wording, or its tool calls ("action").
"""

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
Ends = dict[int, str]
"""How each run ended, by its repeat number."""

_ALPHA = 0.05
_SHUFFLES = 1999


@dataclass(frozen=True)
class Divergence:
    """A step at which runs that had been alike differ."""

    index: int
    kind: Kind
    ways: list[list[Group]]
    """The subgroups into which each group of runs that had been alike split."""
    is_in_results: bool = False
    """Whether the requests differ in their tool results, whatever else differs in them."""

    @property
    def cause(self) -> SplitCause:
        """Return which side differed: the endpoint's answer or the program's request."""
        return "endpoint" if self.kind in ("wording", "action") else "request"

    @property
    def runs(self) -> Group:
        """Return all the runs that diverge here."""
        return [run for ways in self.ways for way in ways for run in way]

    @property
    def is_fresh(self) -> bool:
        """Tell whether every run went its own way, among enough runs for that to mean something.

        Such a divergence can explain nothing that some runs share.
        """
        runs = self.runs
        return len(runs) >= RUNS_TO_BE_FRESH and sum(map(len, self.ways)) == len(runs)


def divergences_of(
    runs: Sequence[ProgramRun], results: Mapping[str, str], masks: Masks
) -> list[Divergence]:
    """Return every divergence among the runs, in the order of the steps.

    `results` maps each request's prompt id to the tool results that the request ends in.
    """
    walk = _Walk(runs, results, masks)
    for index in range(max((len(run.steps) for run in runs), default=0)):
        walk.look_at_requests(index)
        walk.look_at_answers(index)
    return walk.divergences


def without_recurrences(divergences: Sequence[Divergence]) -> Iterator[Divergence]:
    """Yield the divergences, with only the first of each kind that recurs at every step.

    A clock in the prompt shows in every request, and should be reported once.
    """
    reported_kinds = set()
    for divergence in divergences:
        is_recurring = divergence.kind == "harmless" or (
            divergence.kind == "request" and divergence.is_fresh
        )
        if not (is_recurring and divergence.kind in reported_kinds):
            yield divergence
        reported_kinds |= {divergence.kind} if is_recurring else set()


class _Walk:
    """A walk through all runs, step by step, that collects their divergences.

    Runs that have called different tools, or sent different requests, are compared no further. Runs
    that only worded a call or an answer differently still are. A request repeats those words, so it
    is compared only among runs that got the same answers.
    """

    def __init__(
        self, runs: Sequence[ProgramRun], results: Mapping[str, str], masks: Masks
    ) -> None:
        self.divergences: list[Divergence] = []
        self._results, self._masks = results, masks
        self._groups = [list(runs)]
        self._action_histories = _Histories(runs)
        self._answer_histories = _Histories(runs)

    def look_at_requests(self, index: int) -> None:
        """Record how the requests at this step differ, and split the groups accordingly."""
        answered_alike = _divided(self._groups, self._answer_histories.of)
        acted_alike = _divided(self._groups, self._action_histories.of)
        key = _key_at_step(index, lambda call: self._results.get(call.response.prompt_id, ""))
        still_going = [[run for run in group if index < len(run.steps)] for group in acted_alike]
        if len(answered_alike) > len(acted_alike) and (ways := _ways(still_going, key)):
            divergence = Divergence(index, "request", ways, is_in_results=True)
        else:
            key = _key_at_step(index, lambda call: call.gist)
            divergence = Divergence(index, "request", _ways(answered_alike, key))
        if not divergence.ways:
            self._note(index, "harmless", answered_alike, lambda call: call.response.prompt_id)
            return
        self.divergences.append(divergence)
        if not divergence.is_fresh:
            diverged = {run.repeat for run in divergence.runs}
            self._groups = _divided(
                self._groups, lambda run: key(run) if run.repeat in diverged else ""
            )

    def look_at_answers(self, index: int) -> None:
        """Record how the tool calls and the wordings at this step differ."""

        def words(call: Call) -> str:
            return self._masks.without_ignored(call.response.reasoning + call.response.content)

        groups = [[run for run in group if index < len(run.steps)] for group in self._groups]
        self._note(index, "action", groups, lambda call: call.action)
        self._groups = _divided(groups, _key_at_step(index, lambda call: call.name))
        action = _key_at_step(index, lambda call: call.action)
        self._action_histories.add(action)
        self._answer_histories.add(action)
        self._note(index, "wording", _divided(self._groups, self._answer_histories.of), words)
        self._answer_histories.add(_key_at_step(index, words))

    def _note(
        self, index: int, kind: Kind, groups: list[Group], part: Callable[[Call], Hashable]
    ) -> None:
        """Record a divergence if `part` of this step's call differs within any group."""
        if ways := _ways(groups, _key_at_step(index, part)):
            self.divergences.append(Divergence(index, kind, ways))


class _Histories:
    """A number for each run, which two runs share for as long as their histories are equal."""

    def __init__(self, runs: Sequence[ProgramRun]) -> None:
        self._runs = runs
        self._numbers = dict.fromkeys((run.repeat for run in runs), 0)

    def of(self, run: ProgramRun) -> int:
        """Return the number that stands for the run's history."""
        return self._numbers[run.repeat]

    def add(self, key: Key) -> None:
        """Extend each run's history by `key(run)`."""
        known: dict[Hashable, int] = {}
        for run in self._runs:
            self._numbers[run.repeat] = known.setdefault((self.of(run), key(run)), len(known))


def _key_at_step(index: int, part: Callable[[Call], Hashable]) -> Key:
    """Make a key that reads `part` of a run's call at `index`, or None if the run has ended."""
    return lambda run: part(run.steps[index]) if index < len(run.steps) else None


def _ways(groups: Iterable[Group], key: Key) -> list[list[Group]]:
    """Split each group by `key`, and return the subgroups of those that do split."""
    return [ways for group in groups if len(ways := _split(group, key)) > 1]


def _divided(groups: Iterable[Group], key: Key) -> list[Group]:
    """Split each group by `key`, and return all subgroups in one list."""
    return [subgroup for group in groups for subgroup in _split(group, key)]


def _split(runs: Iterable[ProgramRun], key: Key) -> list[Group]:
    """Group the runs by `key`, with the largest group first."""
    groups: dict[Hashable, Group] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return sorted(groups.values(), key=len, reverse=True)


@dataclass(frozen=True)
class Decision:
    """The divergence that best explains how the runs ended, and how sure that is."""

    divergence: Divergence
    follows: Follows
    is_whole: bool
    """Whether the divergence accounts for every difference in how the runs ended."""
    may_be_chance: bool
    """Whether, in so few runs, ends of the program's own making could fit a divergence as well."""
    rivals: list[Divergence]
    """Earlier divergences that fit the ends just as well, as they may by chance in so few runs."""


def decision_of(
    divergences: Sequence[Divergence], ends: dict[Follows, Ends], answers: Ends
) -> Decision | None:
    """Find the divergence that best separates the ends, in the first sense in which those differ.

    The senses are the keys of `ends`: exit status, path and output. `answers` has what the model
    said last in each run, without what the program printed.
    """
    for follows, end in ends.items():
        if len(set(end.values())) > 1:
            # A path is the model's own doing, and so is an output that its answers account for.
            is_the_models = follows == "path" or (
                follows == "output"
                and len({(answers[run], end[run]) for run in end}) == len(set(answers.values()))
            )
            candidates = [
                divergence for divergence in divergences if _may_decide(divergence, follows)
            ]
            return _decision(candidates, follows, end, is_the_models=is_the_models)
    return None


def _may_decide(divergence: Divergence, follows: Follows) -> bool:
    """Tell whether the divergence could explain ends that differ in this sense."""
    if divergence.kind == "harmless":
        # An id or a time that several runs share may be no clock's.
        return any(way[1:] for ways in divergence.ways for way in ways)
    return not (divergence.is_fresh and follows == "failure")


def _decision(
    divergences: list[Divergence], follows: Follows, end: Ends, *, is_the_models: bool
) -> Decision | None:
    """Pick the best divergence by a permutation test, or return None if none explains the ends."""
    if not divergences:
        return None
    scores = _scores(divergences, end)
    observed, best_by_chance = scores[:, 0], scores.max(axis=0)
    # The best of many divergences is compared with the best of as many under shuffled ends.
    is_not_significant = bool(np.mean(best_by_chance >= observed.max()) > _ALPHA)
    if is_not_significant and follows == "path":
        # A call is part of the path, while a wording that fits better may do so by chance.
        is_wording = np.array(
            [divergence.kind in ("wording", "harmless") for divergence in divergences]
        )
        if (observed[~is_wording] > 0).any():
            observed = np.where(is_wording & (observed > observed[~is_wording].max()), 0, observed)
    max_score = int(observed.max())
    is_whole = max_score == _unlike_pairs(Counter(end.values()).values())
    may_be_chance = is_not_significant and not is_the_models
    if max_score <= 0 or (may_be_chance and not is_whole):
        return None
    best = [
        divergence
        for divergence, score in zip(divergences, observed, strict=True)
        if score == max_score
    ]
    divergence = best[0]
    # What the runs did is the surer cause, unless an earlier divergence cannot be chance.
    if (is_not_significant or divergence.is_fresh) and any(tied.kind != "wording" for tied in best):
        divergence = next((tied for tied in best if tied.kind == "action"), best[-1])
    rivals = [tied for tied in best if tied.index < divergence.index and not tied.is_fresh]
    return Decision(divergence, follows, is_whole, may_be_chance, rivals)


def _scores(divergences: Sequence[Divergence], end: Ends) -> NDArray[np.int64]:
    """Score each divergence (a row) against the real ends (column 0) and against shuffles of them.

    Of the pairs of runs that diverge there, those that end differently count for it, and those that
    end alike count against it.
    """
    columns = {repeat: column for column, repeat in enumerate(end)}
    _, labels = np.unique(list(end.values()), return_inverse=True)
    random = np.random.RandomState(0)
    shuffled = np.array([labels, *(random.permutation(labels) for _ in range(_SHUFFLES))])

    def pairs_that_end_alike(runs: Sequence[ProgramRun]) -> NDArray[np.int64]:
        return _equal_pairs(shuffled[:, [columns[run.repeat] for run in runs]])

    scores = np.zeros((len(divergences), len(shuffled)), np.int64)
    for score, divergence in zip(scores, divergences, strict=True):
        for ways in divergence.ways:
            within_ways = sum(pairs_that_end_alike(way) for way in ways if len(way) > 1)
            diverged_but_alike = pairs_that_end_alike(list(chain(*ways))) - within_ways
            score += _unlike_pairs(map(len, ways)) - 2 * diverged_but_alike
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
