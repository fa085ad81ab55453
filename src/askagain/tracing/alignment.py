"""Putting parallel calls in the same order in every run, so that a race is no difference."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from askagain.schema.traces import Call


def aligned(runs: Sequence[list[Call]]) -> list[list[Call]]:
    """Each run's calls are given in the order in which they began."""
    if not any(_overlap(a, b) for calls in runs for a, b in pairwise(calls)):
        return list(runs)
    left = [list(calls) for calls in runs]
    ordered: list[list[Call]] = [[] for _ in runs]
    while any(left):
        ready = [_ready(calls) for calls in left]
        votes = Counter(r for calls in ready for r in {c.response.prompt_id for c in calls})
        leader = min(
            (call for calls in ready for call in calls),
            key=lambda call: (-votes[call.response.prompt_id], *_place(call)),
        )
        for calls, candidates, done in zip(left, ready, ordered, strict=True):
            if calls:
                done.append(_likest(leader, calls, candidates))
                calls[:] = [call for call in calls if call is not done[-1]]
    return ordered


def _overlap(earlier: Call, later: Call) -> bool:
    return (later.response.start or 0) < (earlier.response.end or 0)


def _ready(calls: list[Call]) -> list[Call]:
    """Those that cannot have waited for another's answer."""
    first_end = min((call.response.end or 0 for call in calls), default=0)
    return [call for call in calls if (call.response.start or 0) <= first_end]


def _likest(leader: Call, calls: list[Call], ready: list[Call]) -> Call:
    """A fast server may have answered one of two parallel calls before the other was sent."""
    same = [call for call in calls if call.response.prompt_id == leader.response.prompt_id]
    both = [call for call in ready if call.response.prompt_id == leader.response.prompt_id]
    return min(
        both or same[:1] or ready,
        key=lambda call: (call.name != leader.name, call.said != leader.said, *_place(call)),
    )


def _place(call: Call) -> tuple[str, str]:
    return call.name, call.response.text
