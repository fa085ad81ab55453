"""Whether answers changed over time: after the first response, at one moment, or on a resume."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from askagain.analysis import ALPHA
from askagain.analysis.arm_results import ArmResults, Counts
from askagain.analysis.backends import Namer
from askagain.analysis.rates import mean_rate, observation
from askagain.schema.base import Level
from askagain.schema.rates import PartRate, Rate
from askagain.schema.response import Response
from askagain.schema.run import Run
from askagain.stats.permutation import first_response_p, two_arm_test

# Whether the server's answers changed at one moment of a run, and stayed changed.
#
# If a prompt's responses come in any order alike, it is a known chance that those before a moment
# share no variant with those after it. A bet on that, over all prompts, is fair.

_STAKE = 0.5
_MAX_VARIANTS = 8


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
    varied = [p for p, counts in results.counts("text").items() if 1 < len(counts) <= _MAX_VARIANTS]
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


Sides = list[tuple[Counts, Counts]]
"""By prompt, its variants before a break and after it."""


class ChangeOnResume(NamedTuple):
    arms: tuple[str, ...]
    prompts: int
    """That were answered on both sides of the break."""
    changed: int
    """Of those, the ones on which the commonest answer is another."""


def change_on_resume(run: Run, by_arm: dict[str, ArmResults]) -> ChangeOnResume | None:
    if not run.breaks:
        return None
    usable = {name: each for name, each in by_arm.items() if not each.arm.vary_seed}
    parts = sorted({r.part for results in usable.values() for r in results.scorable})[1:]
    for part in parts:
        pairs = [(results, results) for results in usable.values()]
        if not any(_sides(*pair, part) for pair in pairs):
            # The break fell between two arms, so their contrast is also one across it.
            pairs = [
                (usable[a], usable[b])
                for name, results in usable.items()
                if (reference := results.arm.reference) in usable
                for a, b in ((name, reference), (reference, name))
                if usable[a].arm.overrides == usable[b].arm.overrides
            ]
        for before, after in pairs:
            sides = _sides(before, after, part)
            is_shown = before is after and _p_value(sides) <= ALPHA / len(parts)
            if is_shown or _is_plain(sides):
                changed = sum(a.most_common(1)[0][0] != b.most_common(1)[0][0] for a, b in sides)
                names = tuple(dict.fromkeys([before.arm.name, after.arm.name]))
                return ChangeOnResume(names, len(sides), changed)
    return None


def part_rates(results: ArmResults) -> list[PartRate]:
    """The text rate within each part of a resumed run."""
    if not results.run.breaks or results.why_no_rate("text"):
        return []
    rates = []
    for part in sorted({response.part for response in results.scorable}):
        counts = {
            prompt_id: results.count("text", (r for r in responses if r.part == part))
            for prompt_id, responses in results.by_prompt.items()
        }
        paired = [
            observation(results.prompts[p].family, c) for p, c in counts.items() if c.total() > 1
        ]
        size = sum(each.total() for each in counts.values())
        rates.append(PartRate(part=part, responses=size, text=mean_rate(paired)))
    return rates


def _sides(before: ArmResults, after: ArmResults, part: int) -> Sides:
    sides = (
        (
            before.count("text", (r for r in responses if r.part < part)),
            after.count("text", (r for r in after.by_prompt.get(prompt_id, ()) if r.part >= part)),
        )
        for prompt_id, responses in before.by_prompt.items()
    )
    return [(a, b) for a, b in sides if a and b]


def _p_value(sides: Sides) -> float:
    """Two tests, since a side with one response has no rate of its own."""
    paired = [(a, b) for a, b in sides if min(a.total(), b.total()) > 1]
    lone = [sorted(pair, key=Counts.total) for pair in sides if min(map(Counts.total, pair)) == 1]
    chances = [list((a + b).values()).count(1) / (a + b).total() for a, b in lone]
    apart = sum(one.keys().isdisjoint(others) for one, others in lone)
    p_paired = two_arm_test(paired).p_changed if paired else 1.0
    return 2 * min(p_paired, first_response_p(chances, apart))


def _is_plain(sides: Sides) -> bool:
    """Steady on each side and mostly different across, which needs no test."""
    is_steady = all(len(a) == len(b) == 1 for a, b in sides)
    has_pairs = any(max(a.total(), b.total()) > 1 for a, b in sides)
    return is_steady and has_pairs and 2 * sum(a.keys() != b.keys() for a, b in sides) >= len(sides)


class FirstResponses(NamedTuple):
    prompts: int
    """With a first response and at least two later ones."""
    alone: int
    """Whose first response no later one matches."""
    p_value: float
    later_differ: bool


def first_responses(
    by_arm: Iterable[ArmResults], level: Level, namer: Namer | None = None
) -> FirstResponses:
    chances, alone, later_differ = [], 0, False
    for results in by_arm:
        key = results.key(level)
        for responses in results.by_prompt.values():
            if len(responses) < 3 or responses[0].repeat or (first := key(responses[0])) is None:
                continue
            if namer:
                responses = [r for r in responses if namer(r) == namer(responses[0])]
            counts = results.count(level, responses)
            if counts.total() >= 3:
                chances.append(sum(count == 1 for count in counts.values()) / counts.total())
                alone += counts[first] == 1
                later_differ = later_differ or len(counts) > 1 + (counts[first] == 1)
    return FirstResponses(len(chances), alone, first_response_p(chances, alone), later_differ)
