"""Whether the server's answers changed at one moment of a run, and stayed changed.

If a prompt's responses come in any order alike, it is a known chance that those before a moment
share no variant with those after it. A bet on that, over all prompts, is fair.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from askagain.analysis import ALPHA
from askagain.analysis.arm_results import ArmResults
from askagain.analysis.rates import mean_rate, observation
from askagain.schema.rates import Rate
from askagain.schema.response import Response

_STAKE = 0.5
_MOST_VARIANTS = 8


class Moment(NamedTuple):
    seconds: float
    """Since the arm's first request."""
    changed: int
    """The prompts that never again got an answer that they had had before it."""
    before: Rate
    after: Rate


class _Break(NamedTuple):
    """The time between two responses to a prompt, with no variant on both sides of it."""

    start: float
    end: float
    gain: float


def moment_of_change(results: ArmResults) -> Moment | None:
    timed = [each for each in results.scorable if each.start is not None]
    if results.run.breaks or results.arm.mode == "burst" or not timed:
        return None
    varied = [
        p for p, counts in results.counts("text").items() if 1 < len(counts) <= _MOST_VARIANTS
    ]
    tested = [list(_breaks(results, results.by_prompt[p])) for p in varied]
    edges = sorted(
        (time, sign * each.gain, sign)
        for breaks in tested
        for each in breaks
        for time, sign in ((each.start, 1), (each.end, -1))
    )
    best, gain, count = (0.0, 0, 0.0), 0.0, 0
    for time, step, sign in edges:
        gain, count = gain + step, count + sign
        best = max(best, (gain, count, time))
    gain, count, time = best
    wealth = gain + len(varied) * math.log(1 - _STAKE)
    if 2 * count <= len(varied) or wealth < math.log(results.arm.n / ALPHA):
        return None
    first = min(each.start or 0 for each in timed)
    return Moment(time - first, count, _rate(results, time, True), _rate(results, time, False))


def _breaks(results: ArmResults, responses: Sequence[Response]) -> Iterator[_Break]:
    key = results.key("text")
    ordered = sorted(responses, key=lambda each: each.start or 0)
    variants = list(map(key, ordered))
    # A first response that stands alone was cold, most likely.
    if variants.count(variants[0]) == 1:
        ordered, variants = ordered[1:], variants[1:]
    last = {variant: index for index, variant in enumerate(variants)}
    reach = 0
    for index, variant in enumerate(variants[:-1]):
        reach = max(reach, last[variant])
        if reach == index:
            odds = math.log(math.comb(len(variants), index + 1)) - math.log(_ways(variants, index))
            gain = odds + math.log1p(math.exp(-odds))
            yield _Break(ordered[index].start or 0, ordered[index + 1].start or 0, gain)


def _ways(variants: Sequence[Hashable], index: int) -> int:
    """In how many ways whole variants make up so many responses."""
    sums = Counter([0])
    for count in Counter(variants).values():
        sums += Counter({total + count: ways for total, ways in sums.items()})
    return sums[index + 1]


def _rate(results: ArmResults, time: float, is_before: bool) -> Rate:
    counts = {
        prompt_id: results.count("text", (r for r in each if ((r.start or 0) <= time) == is_before))
        for prompt_id, each in results.by_prompt.items()
    }
    paired = (observation(results.prompts[p].family, c) for p, c in counts.items() if c.total() > 1)
    return mean_rate(list(paired))
