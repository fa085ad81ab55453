"""Every step at which runs part."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from askagain.schema.traces import Call, ProgramRun, SplitCause
from askagain.tracing.harmless import RUNS_TO_BE_FRESH, Masks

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
