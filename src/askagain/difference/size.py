"""Rounding or a bug, by how far logprobs move over many places.

A fork's margin cannot tell: a bug moves every logprob, so an answer parts at the first close call,
just as it does from rounding.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median, median_low

from askagain.difference.positions import TokenPosition
from askagain.schema.base import Json
from askagain.schema.formatting import counted
from askagain.schema.sizes import Size, SizeKind, SizeUnit, Stretch
from askagain.stats import TAIL
from askagain.stats.intervals import Interval, mean_interval

MIN_FLOOR = 0.07
"""In nats: what batching, a warm cache or another kernel did on sound servers."""
MIN_VECTOR_FLOOR = 0.02
"""Of a vector's length, which is a cosine of 0.9998."""
BEYOND = 2
"""A gap of so many floors is more than rounding. It is a convention."""
LOGITS_A_PROBABILITY = 4
"""A probability moves by at most a quarter of its logit."""
_NARROW_WITHIN = 1.5
_MIN_POSITIONS, _MIN_UNITS, _PROMPTS_AS_UNITS, _TOKENS_A_UNIT = 16, 3, 4, 4
# Gaps are averaged as logarithms. This keeps those near zero from outweighing the rest.
_SHIFT = 0.02
# A place scores the logarithm of its gap over the limit, within these bounds. A stretch's score is
# their sum, so one wild token can raise a doubt, and it takes four to accuse.
_MIN_SCORE, _MAX_SCORE = -1.0, 1.5
_DOUBT, _PROOF = 1.5, 6.0
# Nearer the limit, some stretch would score that much by chance.
_STANDS_OUT = 3


@dataclass(frozen=True)
class Span:
    """Neighbouring places of one response."""

    score: float
    first: int
    plain_by: int
    """The position at which it had become plain, or else its last."""
    gap: float


@dataclass(frozen=True)
class Series:
    """The gaps of one response, each with its position."""

    prompt: str
    gaps: tuple[tuple[int, float], ...]
    is_narrow: bool = False
    """Its logprobs list few tokens, or its scores are on a scale that is in doubt."""
    unit: SizeUnit = "nats"
    is_partial: bool = False
    """A document came back on one side only, so its gap is only the least that it can be."""
    has_other_length: bool = False
    """Its vectors differ in length or in dimensions, and not only in direction."""

    @classmethod
    def of(cls, prompt: str, places: Sequence[TokenPosition]) -> "Series":
        gaps = tuple((place.position, place.gap) for place in places)
        return cls(prompt, gaps, bool(places) and all(place.is_narrow for place in places))

    @property
    def moved(self) -> tuple[tuple[int, float], ...]:
        """From the first place that moved at all."""
        first = next((at for at, (_, gap) in enumerate(self.gaps) if gap), len(self.gaps))
        return self.gaps[first:]

    def outlier_span(self, limit: float = BEYOND * MIN_FLOOR) -> Span | None:
        """Its highest-scoring stretch, if that is enough for a doubt."""
        if self.unit != "nats":
            at, gap = max(self.gaps, key=lambda each: each[1])
            return Span(_PROOF, at, at, gap) if _is_far(self, MIN_VECTOR_FLOOR) else None
        best, score, start, plain_by = (0.0, 0, 0), 0.0, 0, None
        for at, (_, gap) in enumerate(self.gaps):
            if score <= 0:
                score, start = 0.0, at
            ratio = math.log(gap / limit) if gap else _MIN_SCORE
            score += min(max(ratio, _MIN_SCORE), _MAX_SCORE)
            if plain_by is None and score >= 2 * _DOUBT:
                plain_by = self.gaps[at][0]
            best = max(best, (score, start, at), key=lambda each: each[0])
        score, start, end = best
        if score < _DOUBT:
            return None
        inside = self.gaps[start : end + 1]
        first, last, gap = inside[0][0], inside[-1][0], median(gap for _, gap in inside)
        return Span(score, first, last if plain_by is None else plain_by, gap)


def size_of(
    series: Iterable[Series],
    harmless: Iterable[Iterable[Series]] = (),
    tail: float = TAIL,
    *,
    other_fault: str | None = None,
    against_rounding: str | None = None,
) -> Size | None:
    """Measure how far these responses moved, and judge whether that is rounding.

    `harmless` are other paths of the same server, never the one under test. The last two say what
    else is known, each as a clause: `other_fault` may explain an outlier as well as this path does,
    and `against_rounding` rules out rounding however small the gap is. Return None if no token
    position could be compared.
    """
    size = _measured(series, harmless, tail)
    if size is None:
        return None
    is_by_outliers = not (size.ci and size.ci[0] > BEYOND * size.floor)
    if size.kind == "corruption" and is_by_outliers and other_fault:
        return size.model_copy(update={"kind": "unknown", "why": other_fault})
    if size.kind == "rounding" and against_rounding:
        return size.model_copy(update={"kind": "unknown", "why": against_rounding})
    return size


def outlier_limits() -> Json:
    """Return the numbers by which `Series.outlier_span` decides, for a script to do the same."""
    return {
        "rounding": MIN_FLOOR,
        "gap": BEYOND * MIN_FLOOR,
        "min_score": _MIN_SCORE,
        "max_score": _MAX_SCORE,
        "doubt": _DOUBT,
        "vector_rounding": BEYOND * MIN_VECTOR_FLOOR,
        "vector_gap": _STANDS_OUT * MIN_VECTOR_FLOOR,
        "logits_a_probability": LOGITS_A_PROBABILITY,
    }


def _measured(
    series: Iterable[Series], harmless: Iterable[Iterable[Series]], tail: float
) -> Size | None:
    distinct = [each for each in dict.fromkeys(series) if each.gaps]
    if not distinct:
        return None
    paths = [moved for path in harmless if (moved := [each for each in path if each.moved])]
    if distinct[0].unit != "nats":
        return _of_vectors(distinct, paths, tail)
    # A bug spoils one path, so the middle one is taken.
    floor = max(median_low([_typical(path)[0] for path in paths] or [0]), MIN_FLOOR)
    # No sound server that was measured rounds by more, so a higher floor excuses nothing.
    trusted = floor if floor <= BEYOND * MIN_FLOOR else MIN_FLOOR
    is_narrow = all(each.is_narrow for each in distinct)
    gap, ci = _typical(distinct, tail)
    size = Size(
        kind="unknown",
        gap=gap,
        ci=ci,
        floor=floor,
        is_floor_measured=bool(paths),
        resolution=(_NARROW_WITHIN if is_narrow else BEYOND) * trusted,
        places=len({(each.prompt, position) for each in distinct for position, _ in each.gaps}),
        responses=len(distinct),
    )
    spans = _spans(distinct, BEYOND * floor)
    # In a mixture of experts, rounding flips the routing on every path, and a few tokens go wild.
    wildest = min((max(_scores(path, BEYOND * floor), default=0) for path in paths), default=0)
    needed = max(_PROOF, BEYOND * wildest)
    proven = [span for span in spans if span.score >= needed and span.gap > _STANDS_OUT * floor]
    doubts = _spans(distinct, BEYOND * trusted)
    size.stretch = _stretch(proven or doubts)
    size.kind, size.why = _kind(size, distinct, is_proven=bool(proven))
    return size


def _of_vectors(series: Sequence[Series], paths: Sequence[Sequence[Series]], tail: float) -> Size:
    """A vector is already a mean over many values, so a single one can decide."""
    own = median_low([median(_moves(path)) for path in paths] or [0])
    floor = min(max(own, MIN_VECTOR_FLOOR), BEYOND * MIN_VECTOR_FLOOR)
    far = [each for each in series if _is_far(each, floor)]
    moves = _moves(far or series) or [0.0]
    is_partial = any(each.is_partial for each in series)
    is_near = max(moves) <= BEYOND * floor and not is_partial
    doubt = "other documents came back" if is_partial else "it is near the limit"
    ci = mean_interval([(each, 1) for each in moves], tail) if moves[_MIN_UNITS - 1 :] else None
    return Size(
        kind="corruption" if far else "rounding" if is_near else "unknown",
        gap=fmean(moves),
        ci=ci and (max(ci[0], 0), ci[1]),
        floor=floor,
        is_floor_measured=bool(paths),
        resolution=BEYOND * floor,
        places=len({(each.prompt, at) for each in series for at, _ in each.gaps}),
        responses=len(series),
        why="" if far or is_near else doubt,
        unit=series[0].unit,
        has_other_length=any(each.has_other_length for each in far or series),
    )


def _moves(series: Iterable[Series]) -> list[float]:
    return [gap for each in series for _, gap in each.gaps if gap]


def _is_far(series: Series, floor: float) -> bool:
    doubt = LOGITS_A_PROBABILITY if series.is_narrow else 1
    return any(gap > _STANDS_OUT * floor * doubt for _, gap in series.gaps)


def _kind(size: Size, series: Sequence[Series], *, is_proven: bool) -> tuple[SizeKind, str]:
    if is_proven or (size.ci and size.ci[0] > BEYOND * size.floor):
        return "corruption", ""
    if size.floor > size.resolution and size.gap > size.resolution:
        return "unknown", "every path of this server moves that far, as with a lossy setting"
    if size.stretch:
        answers = counted(size.stretch.responses, "answer")
        return "unknown", f"a few tokens of {answers} moved by {size.stretch.gap:.2g} nats"
    if size.places < _MIN_POSITIONS:
        return "unknown", f"only {counted(size.places, 'token')} could be compared"
    largest = max(gap for each in series for _, gap in each.gaps)
    if largest <= MIN_FLOOR or (size.ci and size.ci[1] <= size.resolution):
        return "rounding", ""
    return "unknown", "it may be on either side of the limit"


def _typical(series: Sequence[Series], tail: float = TAIL) -> tuple[float, Interval | None]:
    """Repeats of one place count once, since they share its weights and its text."""
    repeats: dict[tuple[str, int], list[float]] = {}
    for each in series:
        for position, gap in each.moved:
            repeats.setdefault((each.prompt, position), []).append(math.log(gap + _SHIFT))
    if not repeats:
        return 0.0, (0.0, 0.0)
    by_prompt = len({prompt for prompt, _ in repeats}) >= _PROMPTS_AS_UNITS
    units: dict[tuple[str, int], list[float]] = {}
    for (prompt, position), logs in repeats.items():
        unit = prompt, 0 if by_prompt else position // _TOKENS_A_UNIT
        units.setdefault(unit, []).append(fmean(logs))
    gap = _from_log(fmean(value for values in units.values() for value in values))
    if len(units) < _MIN_UNITS:
        return gap, None
    low, high = mean_interval([(math.fsum(each), len(each)) for each in units.values()], tail)
    return gap, (_from_log(low), _from_log(high))


def _from_log(value: float) -> float:
    return round(max(math.exp(min(value, 10)) - _SHIFT, 0), 9)


def _spans(series: Iterable[Series], limit: float) -> list[Span]:
    return [span for each in series if (span := each.outlier_span(limit))]


def _scores(series: Iterable[Series], limit: float) -> list[float]:
    return [span.score for span in _spans(series, limit)]


def _stretch(spans: Sequence[Span]) -> Stretch | None:
    if not spans:
        return None
    return Stretch(
        begins_at=median_low(span.first for span in spans) + 1,
        gap=median(span.gap for span in spans),
        responses=len(spans),
    )
