"""Tests of whether answers changed over time.

They look for a change at one moment of a run, across a resume, and after each prompt's first
response. A variant is a distinct answer to a prompt. A resume divides a run into parts.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from askagain.analysis import ALPHA
from askagain.analysis.arm_results import ArmResults, Counts
from askagain.analysis.backends import BackendNamer
from askagain.analysis.rates import mean_rate, observation
from askagain.schema.base import Level
from askagain.schema.rates import PartRate, Rate
from askagain.schema.response import Response
from askagain.schema.run import Run
from askagain.stats.permutation import first_response_p, two_arm_test

_STAKE = 0.5
_MAX_VARIANTS = 8

Sides = list[tuple[Counts, Counts]]
"""Each prompt's variant counts before a resume and after it."""


class Moment(NamedTuple):
    """The moment at which the answers changed, and the text rates before and after it."""

    seconds: float
    """The time of the change, counted from the arm's first request."""
    changed: int
    """The number of prompts that never again got an answer from before the change."""
    before: Rate
    after: Rate


class _Break(NamedTuple):
    """The time between two responses to a prompt, with no variant on both sides of it."""

    start: float
    end: float
    gain: float


def moment_of_change(results: ArmResults) -> Moment | None:
    """Find a moment at which the server's answers changed and stayed changed, or return None.

    If every order of a prompt's responses is equally likely, there is a known probability that
    those before a moment share no variant with those after it. The test is a fair bet on that event
    over all prompts.
    """
    timed = [response for response in results.scorable if response.start is not None]
    if results.run.breaks or results.arm.mode == "burst" or not timed:
        return None
    varied = [
        prompt_id
        for prompt_id, counts in results.counts("text").items()
        if 1 < len(counts) <= _MAX_VARIANTS
    ]
    tested = [list(_breaks(results, results.by_prompt[prompt_id])) for prompt_id in varied]
    edges = sorted(
        (time, sign * gap.gain, sign)
        for breaks in tested
        for gap in breaks
        for time, sign in ((gap.start, 1), (gap.end, -1))
    )
    best, gain, count = (0.0, 0, 0.0), 0.0, 0
    for time, step, sign in edges:
        gain, count = gain + step, count + sign
        best = max(best, (gain, count, time))
    gain, count, time = best
    wealth = gain + len(varied) * math.log(1 - _STAKE)
    if 2 * count <= len(varied) or wealth < math.log(results.arm.n / ALPHA):
        return None
    first = min(response.start or 0 for response in timed)
    return Moment(time - first, count, _rate(results, time, True), _rate(results, time, False))


def _breaks(results: ArmResults, responses: Sequence[Response]) -> Iterator[_Break]:
    """Yield the gaps between one prompt's responses that have no variant on both sides."""
    key = results.key("text")
    ordered = sorted(responses, key=lambda response: response.start or 0)
    variants = list(map(key, ordered))
    # A first response that matches no other most likely met a cold cache.
    if variants.count(variants[0]) == 1:
        ordered, variants = ordered[1:], variants[1:]
    last = {variant: index for index, variant in enumerate(variants)}
    last_needed = 0
    for index, variant in enumerate(variants[:-1]):
        last_needed = max(last_needed, last[variant])
        if last_needed == index:
            odds = math.log(math.comb(len(variants), index + 1)) - math.log(
                _splits(variants, index)
            )
            gain = odds + math.log1p(math.exp(-odds))
            yield _Break(ordered[index].start or 0, ordered[index + 1].start or 0, gain)


def _splits(variants: Sequence[Hashable], index: int) -> int:
    """Count the ways to choose whole variants that add up to `index + 1` responses."""
    sums = Counter([0])
    for count in Counter(variants).values():
        sums += Counter({total + count: ways for total, ways in sums.items()})
    return sums[index + 1]


def _rate(results: ArmResults, time: float, is_before: bool) -> Rate:
    """Return the text disagreement rate of the responses that started before or after `time`."""
    counts = {
        prompt_id: results.count(
            "text",
            (response for response in responses if ((response.start or 0) <= time) == is_before),
        )
        for prompt_id, responses in results.by_prompt.items()
    }
    paired = (
        observation(results.prompts[prompt_id].family, variants)
        for prompt_id, variants in counts.items()
        if variants.total() > 1
    )
    return mean_rate(list(paired))


class ChangeOnResume(NamedTuple):
    """A change of answers across a resume, and the arms in which it showed."""

    arms: tuple[str, ...]
    prompts: int
    """The number of prompts that were answered both before and after the resume."""
    changed: int
    """The number of prompts whose most common answer changed across the resume."""


def change_on_resume(run: Run, by_arm: dict[str, ArmResults]) -> ChangeOnResume | None:
    """Find the first resume across which the answers changed, or return None."""
    if not run.breaks:
        return None
    usable = {name: results for name, results in by_arm.items() if not results.arm.vary_seed}
    parts = sorted({response.part for arm in usable.values() for response in arm.scorable})[1:]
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
            if is_shown or _is_obvious_change(sides):
                changed = sum(a.most_common(1)[0][0] != b.most_common(1)[0][0] for a, b in sides)
                names = tuple(dict.fromkeys([before.arm.name, after.arm.name]))
                return ChangeOnResume(names, len(sides), changed)
    return None


def part_rates(results: ArmResults) -> list[PartRate]:
    """Return the text disagreement rate within each part of a resumed run."""
    if not results.run.breaks or results.why_no_rate("text"):
        return []
    rates = []
    for part in sorted({response.part for response in results.scorable}):
        counts = {
            prompt_id: results.count(
                "text", (response for response in responses if response.part == part)
            )
            for prompt_id, responses in results.by_prompt.items()
        }
        paired = [
            observation(results.prompts[prompt_id].family, variants)
            for prompt_id, variants in counts.items()
            if variants.total() > 1
        ]
        size = sum(variants.total() for variants in counts.values())
        rates.append(PartRate(part=part, responses=size, text=mean_rate(paired)))
    return rates


def _sides(before: ArmResults, after: ArmResults, part: int) -> Sides:
    """Count each prompt's variants before `part` began and from then on, where it has both."""
    sides = (
        (
            before.count("text", (response for response in responses if response.part < part)),
            after.count(
                "text",
                (
                    response
                    for response in after.by_prompt.get(prompt_id, ())
                    if response.part >= part
                ),
            ),
        )
        for prompt_id, responses in before.by_prompt.items()
    )
    return [(a, b) for a, b in sides if a and b]


def _p_value(sides: Sides) -> float:
    """Return the p-value of a change between the sides.

    It combines two tests, since a side with one response has no rate of its own.
    """
    paired = [(a, b) for a, b in sides if min(a.total(), b.total()) > 1]
    lone = [sorted(pair, key=Counts.total) for pair in sides if min(map(Counts.total, pair)) == 1]
    chances = [list((a + b).values()).count(1) / (a + b).total() for a, b in lone]
    apart = sum(one.keys().isdisjoint(others) for one, others in lone)
    p_paired = two_arm_test(paired).p_changed if paired else 1.0
    return 2 * min(p_paired, first_response_p(chances, apart))


def _is_obvious_change(sides: Sides) -> bool:
    """Tell whether each side is constant and at least half the prompts differ between them.

    Such a change needs no test.
    """
    is_steady = all(len(a) == len(b) == 1 for a, b in sides)
    has_pairs = any(max(a.total(), b.total()) > 1 for a, b in sides)
    return is_steady and has_pairs and 2 * sum(a.keys() != b.keys() for a, b in sides) >= len(sides)


class FirstResponses(NamedTuple):
    """The result of testing whether each prompt's first response differs from the later ones."""

    prompts: int
    """The number of prompts that have a first response and at least two later ones."""
    alone: int
    """The number of prompts whose first response matches no later one."""
    p_value: float
    later_differ: bool


def first_responses(
    by_arm: Iterable[ArmResults], level: Level, namer: BackendNamer | None = None
) -> FirstResponses:
    """Test whether first responses are unique more often than chance allows.

    With `namer`, a first response is compared only with responses from the same backend.
    """
    chances, alone, later_differ = [], 0, False
    for results in by_arm:
        key = results.key(level)
        for responses in results.by_prompt.values():
            if len(responses) < 3 or responses[0].repeat or (first := key(responses[0])) is None:
                continue
            if namer:
                responses = [
                    response for response in responses if namer(response) == namer(responses[0])
                ]
            counts = results.count(level, responses)
            if counts.total() >= 3:
                chances.append(sum(count == 1 for count in counts.values()) / counts.total())
                alone += counts[first] == 1
                later_differ = later_differ or len(counts) > 1 + (counts[first] == 1)
    return FirstResponses(len(chances), alone, first_response_p(chances, alone), later_differ)
