"""Putting parallel calls in the same order in every run, so that a race is no difference."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile

from askagain.schema.traces import Call


def aligned(runs: Sequence[list[Call]]) -> list[list[Call]]:
    """Each run's calls are given in the order in which they began."""
    parallel = {_asked(call) for calls in runs for call in _overlapping(calls)}
    if not parallel:
        return list(runs)
    for call in (call for calls in runs for call in calls):
        call.is_parallel = _asked(call) in parallel
    left = [list(calls) for calls in runs]
    ordered: list[list[Call]] = [[] for _ in runs]
    while any(left):
        ready = [_ready(calls) for calls in left]
        votes = Counter(r for calls in ready for r in {_asked(c) for c in calls})
        leader = min(
            (call for calls in ready for call in calls),
            key=lambda call: (-votes[_asked(call)], *_place(call)),
        )
        for calls, candidates, done in zip(left, ready, ordered, strict=True):
            if calls:
                done.append(_likest(leader, calls, candidates))
                calls[:] = [call for call in calls if call is not done[-1]]
    return ordered


def _overlapping(calls: list[Call]) -> Iterator[Call]:
    longest: Call | None = None
    for call in calls:
        open_until = (longest.response.end or 0) if longest else 0
        if longest and (call.response.start or 0) < open_until:
            yield from (longest, call)
        if (call.response.end or 0) > open_until:
            longest = call


def _ready(calls: list[Call]) -> list[Call]:
    """Those that cannot have waited for another's answer."""
    first_end = min((call.response.end or 0 for call in calls), default=0)
    return [call for call in calls if (call.response.start or 0) <= first_end]


def _likest(leader: Call, calls: list[Call], ready: list[Call]) -> Call:
    """A fast server may have answered one of two parallel calls before the other was sent."""
    racing = takewhile(lambda call: call.is_parallel, calls)
    same = [call for call in racing if _asked(call) == _asked(leader)]
    both = [call for call in ready if _asked(call) == _asked(leader)]
    return min(
        both or same[:1] or ready,
        key=lambda call: (call.name != leader.name, call.said != leader.said, *_place(call)),
    )


def _place(call: Call) -> tuple[str, str]:
    return call.name, call.response.text


def _asked(call: Call) -> str:
    return call.gist or call.response.prompt_id
