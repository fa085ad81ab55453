"""The gaps of one response, and the typical gap of many.

A gap is how far the logprobs moved at one token position, or how far one vector or score moved.
Nothing here judges a gap: `floor.py` says what is to be expected, and `size.py` gives the verdict.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from askagain.difference.positions import TokenPosition
from askagain.schema.readings import Way
from askagain.schema.sizes import SizeUnit
from askagain.stats import TAIL
from askagain.stats.intervals import Interval, mean_interval

STRETCH_TOKENS = 8
"""The number of neighbouring positions in a stretch. Rounding takes fewer far by chance."""
LOG_SHIFT = 0.02
"""Gaps are averaged as logarithms, and this keeps those near zero from outweighing the rest."""
PROMPTS_AS_UNITS = 4
"""From so many prompts on, an interval is taken over prompts, and not over parts of answers."""
_MIN_UNITS, _TOKENS_PER_UNIT = 3, 4
# Prompts differ in how far they round, so more positions than this from one of them add little.
_MAX_WEIGHT = 16
_MAX_POINTS = 32


@dataclass(frozen=True)
class Span:
    """The part of one response that moved further than some limit."""

    first: int
    plain_by: int
    """The position by which the limit was passed."""
    gap: float
    """The typical gap from the first such position to the last."""
    peak: float
    """The typical gap of the stretch that moved furthest, which is what passed the limit."""


@dataclass(frozen=True)
class Series:
    """The gaps of one response, each with its position."""

    prompt: str
    gaps: tuple[tuple[int, float], ...]
    is_narrow: bool = False
    """Whether its logprobs list few tokens, or its scores may be either probabilities or logits."""
    unit: SizeUnit = "nats"
    is_partial: bool = False
    """Whether a document came back on one side only, so that its gap is only a lower bound."""
    has_other_length: bool = False
    """Whether its vectors differ in length or in dimensions, and not only in direction."""
    kl: float | None = None
    """The mean KL divergence of its positions."""
    uses_the_cache: bool = False
    """Whether it is from a rereading by steps, each of which builds on the prompt cache."""

    @classmethod
    def reread(cls, prompt: str, positions: Sequence[TokenPosition], way: Way | None) -> "Series":
        """Build the series between an answer and its rereading, which was done in this way."""
        return replace(cls.of(prompt, positions), uses_the_cache=way != "prompt_logprobs")

    @classmethod
    def of(cls, prompt: str, positions: Sequence[TokenPosition]) -> "Series":
        """Build the series of gaps at these token positions."""
        gaps = tuple((position.position, position.gap) for position in positions)
        is_narrow = bool(positions) and all(position.is_narrow for position in positions)
        kls = [kl for position in positions if (kl := position.kl) is not None]
        return cls(prompt, gaps, is_narrow, kl=fmean(kls) if kls else None)

    @cached_property
    def moved(self) -> tuple[tuple[int, float], ...]:
        """Return the gaps from the first position that moved at all."""
        first = next((index for index, (_, gap) in enumerate(self.gaps) if gap), len(self.gaps))
        return self.gaps[first:]

    @cached_property
    def largest(self) -> float:
        """Return the largest gap, or 0 if there is none."""
        return max((gap for _, gap in self.gaps), default=0.0)

    def stretches(self, padding: float) -> list[float]:
        """Return the typical gap of each run of neighbouring positions.

        A series that is shorter than one stretch is filled up with gaps of the size `padding`.
        """
        gaps = [gap for _, gap in self.gaps] + [padding] * (STRETCH_TOKENS - len(self.gaps))
        logs, starts = list(map(to_log, gaps)), range(len(gaps) - STRETCH_TOKENS + 1)
        return [from_log(fmean(logs[start : start + STRETCH_TOKENS])) for start in starts]

    def stretch_over(self, limit: float) -> Span | None:
        """Return the part in which stretches moved further than the limit, if there is one."""
        if self.largest <= limit:
            return None
        stretches = self.stretches(padding=limit / 4)
        starts = [start for start, gap in enumerate(stretches) if gap > limit]
        if not starts:
            return None
        covered = self.gaps[starts[0] : starts[-1] + STRETCH_TOKENS]
        far = [index for index, (_, gap) in enumerate(covered) if gap > limit]
        inside = covered[far[0] : far[-1] + 1]
        return Span(
            first=inside[0][0],
            plain_by=covered[:STRETCH_TOKENS][-1][0],
            gap=from_log(fmean(to_log(gap) for _, gap in inside)),
            peak=max(stretches),
        )

    def position_over(self, limit: float) -> Span | None:
        """Return the one position or item that moved furthest, if that is past the limit."""
        if self.largest <= limit:
            return None
        position = next(position for position, gap in self.gaps if gap == self.largest)
        return Span(position, position, self.largest, self.largest)

    def part_over(self, limit: float) -> Span | None:
        """Return the stretches of logprobs, or else the vector or score, that passed the limit."""
        return self.stretch_over(limit) if self.unit == "nats" else self.position_over(limit)


def to_log(gap: float) -> float:
    """Put a gap on the scale on which gaps are averaged."""
    return math.log(gap + LOG_SHIFT)


def from_log(value: float) -> float:
    """Undo `to_log`."""
    return round(max(math.exp(min(value, 10)) - LOG_SHIFT, 0), 9)


def places_in(series: Iterable[Series]) -> int:
    """Count the distinct token positions, or the distinct items, that were compared."""
    return len({(response.prompt, at) for response in series for at, _ in response.gaps})


def typical_gap(series: Sequence[Series], tail: float = TAIL) -> tuple[float, Interval | None]:
    """Return the typical gap of what moved, with its interval if there is enough data.

    For logprobs that is a geometric mean, in which repeats of one token position count once, since
    they share its weights and its text, and no prompt outweighs 16 positions. For vectors and
    scores it is the plain mean.
    """
    if series and series[0].unit != "nats":
        return _mean_gap(series, tail)
    repeats = _logs_by_token((response.prompt, response.moved) for response in series)
    if not repeats:
        return 0.0, (0.0, 0.0)
    by_prompt = len({prompt for prompt, _ in repeats}) >= PROMPTS_AS_UNITS
    units: dict[tuple[str, int], list[float]] = {}
    for (prompt, position), logs in repeats.items():
        unit = prompt, 0 if by_prompt else position // _TOKENS_PER_UNIT
        units.setdefault(unit, []).append(fmean(logs))
    weights = [min(len(values), _MAX_WEIGHT) for values in units.values()]
    means = list(map(fmean, units.values()))
    gap = from_log(fmean(means, weights))
    if len(units) < _MIN_UNITS:
        return gap, None
    totals = [(mean * weight, weight) for mean, weight in zip(means, weights, strict=True)]
    low, high = mean_interval(totals, tail)
    return gap, (from_log(low), from_log(high))


def gaps_by_position(series: Iterable[Series]) -> list[tuple[float, float]]:
    """Return the typical gap around each token position, counted from 1, of what moved.

    Neighbouring positions are pooled until they hold as many gaps as a stretch does.
    """
    by_position: dict[int, list[float]] = {}
    by_token = _logs_by_token((each.prompt, each.gaps) for each in series if each.moved)
    for (_, position), logs in by_token.items():
        by_position.setdefault(position + 1, []).append(fmean(logs))
    pool_size = max(STRETCH_TOKENS, len(by_token) // _MAX_POINTS)
    pools: list[list[tuple[int, float]]] = []
    for position, logs in sorted(by_position.items()):
        if not pools or len(pools[-1]) >= pool_size:
            pools.append([])
        pools[-1] += [(position, log) for log in logs]
    if pools[1:] and len(pools[-1]) < pool_size:
        pools[-2:] = [pools[-2] + pools[-1]]
    return [
        (fmean(position for position, _ in pool), from_log(fmean(log for _, log in pool)))
        for pool in pools
    ]


def _logs_by_token(
    responses: Iterable[tuple[str, Sequence[tuple[int, float]]]],
) -> dict[tuple[str, int], list[float]]:
    """Group the logarithms of responses' gaps by prompt and token position."""
    logs: dict[tuple[str, int], list[float]] = {}
    for prompt, gaps in responses:
        for position, gap in gaps:
            logs.setdefault((prompt, position), []).append(to_log(gap))
    return logs


def _mean_gap(series: Iterable[Series], tail: float) -> tuple[float, Interval | None]:
    moves = [gap for response in series for _, gap in response.gaps if gap] or [0.0]
    if len(moves) < _MIN_UNITS:
        return fmean(moves), None
    low, high = mean_interval([(move, 1) for move in moves], tail)
    return fmean(moves), (max(low, 0), high)
