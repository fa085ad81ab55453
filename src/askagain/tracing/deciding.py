"""Of the steps at which runs part, the one that their ends follow."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from askagain.schema.traces import Follows
from askagain.tracing.forks import Fork

_BY_CHANCE = 0.05
_SHUFFLES = 1000

Ends = dict[int, str]
"""How each run ended, by its repeat."""


@dataclass(frozen=True)
class Decision:
    fork: Fork
    follows: Follows
    is_whole: bool
    """It accounts for every difference in their ends."""
    may_be_chance: bool
    """The runs are so few that failures of the program's own could have fallen that way."""
    rivals: list[Fork]
    """Earlier ones that go with the ends just as well, as they might by chance in so few runs."""


def decision_of(forks: Sequence[Fork], ends: dict[Follows, Ends]) -> Decision | None:
    """`ends` are in several senses, the gravest first. The first in which they differ counts."""
    for follows, end in ends.items():
        if differing := _unlike_pairs(Counter(end.values())):
            telling = [fork for fork in forks if _may_decide(fork, follows)]
            return _decision(telling, follows, end, differing)
    return None


def _may_decide(fork: Fork, follows: Follows) -> bool:
    if fork.kind == "harmless":
        # An id or a time that several runs share may be no clock's.
        return any(way[1:] for ways in fork.ways for way in ways)
    return not (fork.is_fresh and follows == "failure")


def _decision(forks: list[Fork], follows: Follows, end: Ends, differing: int) -> Decision | None:
    scores = [_score(each, end) for each in forks]
    if (most := max(scores, default=0)) <= 0:
        return None
    best = [each for each, score in zip(forks, scores, strict=True) if score == most]
    fork, is_open = best[0], _chance_of_fitting(best[0], end) > _BY_CHANCE
    # What the runs did is the surer cause, unless an earlier fork cannot be chance.
    if (is_open or fork.is_fresh) and any(each.kind != "wording" for each in best):
        fork = next((each for each in best if each.kind == "action"), best[-1])
    rivals = [each for each in best if each.index < fork.index and not each.is_fresh]
    return Decision(fork, follows, most == differing, is_open and follows == "failure", rivals)


def _score(fork: Fork, end: Ends) -> int:
    """Of the pairs that part here, those that end differently, less those that end alike."""
    score = 0
    for ways in fork.ways:
        ends = [Counter(end[run.repeat] for run in way) for way in ways]
        parted = _unlike_pairs(Counter({at: len(way) for at, way in enumerate(ways)}))
        whole = Counter(end[run.repeat] for way in ways for run in way)
        differing = _unlike_pairs(whole) - sum(map(_unlike_pairs, ends))
        score += differing - (parted - differing)
    return score


def _unlike_pairs(counts: Counter[str] | Counter[int]) -> int:
    return math.comb(counts.total(), 2) - sum(math.comb(n, 2) for n in counts.values())


def _chance_of_fitting(fork: Fork, end: Ends) -> float:
    """That the same ends, dealt out to the runs at random, would go with it as well."""
    chance, score, values = np.random.RandomState(0), _score(fork, end), list(end.values())
    fits = 0
    for _ in range(_SHUFFLES):
        dealt = (values[at] for at in chance.permutation(len(values)))
        fits += _score(fork, dict(zip(end, dealt, strict=True))) >= score
    return fits / _SHUFFLES
