"""Every step at which runs part, and the one that their ends follow."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from askagain.schema.traces import Call, Follows, ProgramRun, SplitCause
from askagain.tracing.harmless import RUNS_TO_BE_FRESH, Masks

_BY_CHANCE = 0.05

Kind = Literal["harmless", "request", "wording", "action"]
Group = list[ProgramRun]


@dataclass(frozen=True)
class Fork:
    """A step at which runs that had been alike were not."""

    index: int
    kind: Kind
    ways: list[list[Group]]
    """For each group of runs that had been alike, the ways that it went."""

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


@dataclass(frozen=True)
class Decision:
    fork: Fork
    follows: Follows
    is_whole: bool
    """It accounts for every difference in their ends."""
    rivals: list[Fork]
    """Earlier ones that go with the ends just as well, as they might by chance in so few runs."""


def forks_of(runs: Sequence[ProgramRun], masks: Masks) -> list[Fork]:
    """Runs that have acted differently, or were asked differently, are compared no further."""
    forks: list[Fork] = []
    groups, heard = [list(runs)], dict.fromkeys((run.repeat for run in runs), 0)
    for index in range(max((len(run.steps) for run in runs), default=0)):
        groups = _at_step(index, groups, heard, masks, forks)
    return forks


def _at_step(
    index: int, groups: list[Group], heard: dict[int, int], masks: Masks, forks: list[Fork]
) -> list[Group]:
    """`heard` numbers all that each run has been told so far. Its next request repeats that."""

    def of(part: Callable[[Call], Hashable]) -> Callable[[ProgramRun], Hashable]:
        return lambda run: part(run.steps[index]) if index < len(run.steps) else None

    def fork(kind: Kind, key: Callable[[ProgramRun], Hashable], among: list[Group]) -> Fork | None:
        ways = [ways for group in among if len(ways := _split(group, key)) > 1]
        if ways:
            forks.append(Fork(index, kind, ways))
        return forks[-1] if ways else None

    def told_alike() -> list[Group]:
        return [each for group in groups for each in _split(group, lambda run: heard[run.repeat])]

    gist = of(lambda call: call.gist)
    asked = fork("request", gist, told_alike())
    if asked and not asked.is_fresh:
        parted = {run.repeat for run in asked.runs}
        groups = [
            each
            for group in groups
            for each in _split(group, lambda run: gist(run) if run.repeat in parted else "")
        ]
    elif not asked:
        fork("harmless", of(lambda call: call.response.prompt_id), told_alike())
    groups = [[run for run in group if index < len(run.steps)] for group in groups]
    action = of(lambda call: call.action)
    fork("action", action, groups)
    groups = [each for group in groups for each in _split(group, action)]
    words = of(lambda call: masks.less_ignored(call.response.reasoning + call.response.content))
    fork("wording", words, told_alike())
    numbers: dict[Hashable, int] = {}
    for run in (run for group in groups for run in group):
        heard[run.repeat] = numbers.setdefault((heard[run.repeat], words(run)), len(numbers))
    return groups


def decision_of(forks: Sequence[Fork], ends: dict[Follows, dict[int, str]]) -> Decision | None:
    """`ends` has each run's end by its repeat, in several senses, the gravest first."""
    for follows, end in ends.items():
        differing = _unlike_pairs(Counter(end.values()))
        # An id or a time that several runs share may be no clock's, and may decide.
        telling = [each for each in forks if each.kind != "harmless" or _is_shared(each)]
        scores = [_score(each, end) for each in telling]
        if differing and scores and (most := max(scores)) > 0:
            best = [each for each, score in zip(telling, scores, strict=True) if score == most]
            # What the runs did is the surer cause, unless an earlier fork cannot be chance.
            is_open = _chance_of_matching(Counter(end.values())) > _BY_CHANCE
            fork = best[-1] if is_open or best[0].is_fresh else best[0]
            fork = best[0] if all(each.kind == "wording" for each in best) else fork
            rivals = [each for each in best if each.index < fork.index and not each.is_fresh]
            return Decision(fork, follows, most == differing, rivals)
        if differing:
            return None
    return None


def _is_shared(fork: Fork) -> bool:
    return any(way[1:] for ways in fork.ways for way in ways)


def _score(fork: Fork, end: dict[int, str]) -> int:
    """Of the pairs that part here, those that end differently, less those that end alike."""
    score = 0
    for ways in fork.ways:
        ends = [Counter(end[run.repeat] for run in way) for way in ways]
        parted = _unlike_pairs(Counter({at: len(way) for at, way in enumerate(ways)}))
        differing = _unlike_pairs(sum(ends, Counter())) - sum(map(_unlike_pairs, ends))
        score += differing - (parted - differing)
    return score


def _unlike_pairs(counts: Counter[str] | Counter[int]) -> int:
    return math.comb(counts.total(), 2) - sum(math.comb(n, 2) for n in counts.values())


def _chance_of_matching(ends: Counter[str]) -> float:
    """That an unrelated split of the runs, into groups of these sizes, is this very one."""
    sizes = list(ends.values())
    same = math.prod(map(math.factorial, [*sizes, *Counter(sizes).values()]))
    return same / math.factorial(sum(sizes))


def _split(runs: Iterable[ProgramRun], key: Callable[[ProgramRun], Hashable]) -> list[Group]:
    """The largest first."""
    groups: dict[Hashable, Group] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return sorted(groups.values(), key=len, reverse=True)


def first_of_each(forks: Sequence[Fork]) -> Iterator[Fork]:
    """A clock in the prompt is in every request, and is told once."""
    told = set()
    for fork in forks:
        is_recurring = fork.kind == "harmless" or (fork.kind == "request" and fork.is_fresh)
        if not (is_recurring and fork.kind in told):
            yield fork
        told |= {fork.kind} if is_recurring else set()
