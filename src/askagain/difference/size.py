"""Telling rounding from a bug, by how far logprobs move over many token positions.

The margin at a divergence point cannot tell them apart: a bug moves every logprob, so an answer
diverges at the first near tie, just as it does from rounding.

A gap is how far the logprobs moved at one position. The floor is the gap that rounding alone gives.
A path is one way in which the server computes an answer, such as in a batch or from a warm cache.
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
"""The lowest floor, in nats: what batching, a warm cache or another kernel did on sound servers."""
MIN_VECTOR_FLOOR = 0.02
"""The lowest floor for vectors, as a share of their length. It equals a cosine of 0.9998."""
ROUNDING_LIMIT_FLOORS = 2
"""The number of floors beyond which a gap is more than rounding. It is a convention."""
LOGITS_A_PROBABILITY = 4
"""The divisor from logits to probabilities, which move at most a quarter as far."""
# This replaces BEYOND as the limit of rounding where logprobs list few tokens.
_NARROW_BEYOND = 1.5
_MIN_POSITIONS, _MIN_UNITS, _PROMPTS_AS_UNITS, _TOKENS_PER_UNIT = 16, 3, 4, 4
# Gaps are averaged as logarithms. This keeps those near zero from outweighing the rest.
_LOG_SHIFT = 0.02
# A position scores the logarithm of its gap over the limit, within these bounds. A span's score is
# their sum, so one wild token can raise a doubt, and it takes four to prove corruption.
_MIN_SCORE, _MAX_SCORE = -1.0, 1.5
_DOUBT_SCORE, _PROOF_SCORE = 1.5, 6.0
# A span's gap must also be this many floors. Nearer the limit, some span would score that much by
# chance.
_OUTLIER_FLOORS = 3


@dataclass(frozen=True)
class Span:
    """A run of neighbouring token positions in one response that moved unusually far."""

    score: float
    first: int
    plain_by: int
    """The position by which the move had become clear, or else the span's last position."""
    gap: float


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

    @classmethod
    def of(cls, prompt: str, positions: Sequence[TokenPosition]) -> "Series":
        """Build the series of gaps at these token positions."""
        gaps = tuple((position.position, position.gap) for position in positions)
        return cls(
            prompt, gaps, bool(positions) and all(position.is_narrow for position in positions)
        )

    @property
    def moved(self) -> tuple[tuple[int, float], ...]:
        """Return the gaps from the first position that moved at all."""
        first = next((index for index, (_, gap) in enumerate(self.gaps) if gap), len(self.gaps))
        return self.gaps[first:]

    def outlier_span(self, limit: float = ROUNDING_LIMIT_FLOORS * MIN_FLOOR) -> Span | None:
        """Return the highest-scoring span, if its score is enough to raise a doubt.

        For vectors or scores, return the item that moved furthest, if it is far beyond rounding.
        """
        if self.unit != "nats":
            item, gap = max(self.gaps, key=lambda entry: entry[1])
            return Span(_PROOF_SCORE, item, item, gap) if _is_far(self, MIN_VECTOR_FLOOR) else None
        best, score, start, plain_by = (0.0, 0, 0), 0.0, 0, None
        for index, (_, gap) in enumerate(self.gaps):
            if score <= 0:
                score, start = 0.0, index
            ratio = math.log(gap / limit) if gap else _MIN_SCORE
            score += min(max(ratio, _MIN_SCORE), _MAX_SCORE)
            if plain_by is None and score >= 2 * _DOUBT_SCORE:
                plain_by = self.gaps[index][0]
            best = max(best, (score, start, index), key=lambda candidate: candidate[0])
        score, start, end = best
        if score < _DOUBT_SCORE:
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
    size = _measure(series, harmless, tail)
    if size is None:
        return None
    is_by_outliers = not (size.ci and size.ci[0] > ROUNDING_LIMIT_FLOORS * size.floor)
    if size.kind == "corruption" and is_by_outliers and other_fault:
        return size.model_copy(update={"kind": "unknown", "why": other_fault})
    if size.kind == "rounding" and against_rounding:
        return size.model_copy(update={"kind": "unknown", "why": against_rounding})
    return size


def outlier_limits() -> Json:
    """Return the numbers by which `Series.outlier_span` decides, for a script to do the same."""
    return {
        "rounding": MIN_FLOOR,
        "gap": ROUNDING_LIMIT_FLOORS * MIN_FLOOR,
        "min_score": _MIN_SCORE,
        "max_score": _MAX_SCORE,
        "doubt": _DOUBT_SCORE,
        "vector_rounding": ROUNDING_LIMIT_FLOORS * MIN_VECTOR_FLOOR,
        "vector_gap": _OUTLIER_FLOORS * MIN_VECTOR_FLOOR,
        "logits_a_probability": LOGITS_A_PROBABILITY,
    }


def _measure(
    series: Iterable[Series], harmless: Iterable[Iterable[Series]], tail: float
) -> Size | None:
    """Measure and classify the distinct series, against the floor that the harmless paths give."""
    distinct = [response for response in dict.fromkeys(series) if response.gaps]
    if not distinct:
        return None
    paths = [
        moved for path in harmless if (moved := [response for response in path if response.moved])
    ]
    if distinct[0].unit != "nats":
        return _size_of_vectors(distinct, paths, tail)
    # A bug spoils one path, so the middle one is taken.
    floor = max(median_low([_typical_gap(path)[0] for path in paths] or [0]), MIN_FLOOR)
    # No sound server that was measured rounds by more, so a higher floor excuses nothing.
    trusted = floor if floor <= ROUNDING_LIMIT_FLOORS * MIN_FLOOR else MIN_FLOOR
    is_narrow = all(response.is_narrow for response in distinct)
    gap, ci = _typical_gap(distinct, tail)
    size = Size(
        kind="unknown",
        gap=gap,
        ci=ci,
        floor=floor,
        is_floor_measured=bool(paths),
        resolution=(_NARROW_BEYOND if is_narrow else ROUNDING_LIMIT_FLOORS) * trusted,
        places=len(
            {(response.prompt, position) for response in distinct for position, _ in response.gaps}
        ),
        responses=len(distinct),
    )
    spans = _spans(distinct, ROUNDING_LIMIT_FLOORS * floor)
    # In a mixture of experts, rounding flips the routing on every path, and a few tokens go wild.
    wildest = min(
        (max(_scores(path, ROUNDING_LIMIT_FLOORS * floor), default=0) for path in paths), default=0
    )
    needed = max(_PROOF_SCORE, ROUNDING_LIMIT_FLOORS * wildest)
    proven = [span for span in spans if span.score >= needed and span.gap > _OUTLIER_FLOORS * floor]
    doubts = _spans(distinct, ROUNDING_LIMIT_FLOORS * trusted)
    size.stretch = _stretch(proven or doubts)
    size.kind, size.why = _kind(size, distinct, is_proven=bool(proven))
    return size


def _size_of_vectors(
    series: Sequence[Series], paths: Sequence[Sequence[Series]], tail: float
) -> Size:
    """Measure and classify the gaps of embeddings or scores.

    A vector is already a mean over many values, so a single one can decide.
    """
    own = median_low([median(_nonzero_gaps(path)) for path in paths] or [0])
    floor = min(max(own, MIN_VECTOR_FLOOR), ROUNDING_LIMIT_FLOORS * MIN_VECTOR_FLOOR)
    far = [response for response in series if _is_far(response, floor)]
    moves = _nonzero_gaps(far or series) or [0.0]
    is_partial = any(response.is_partial for response in series)
    is_near = max(moves) <= ROUNDING_LIMIT_FLOORS * floor and not is_partial
    doubt = "other documents came back" if is_partial else "it is near the limit"
    ci = mean_interval([(move, 1) for move in moves], tail) if moves[_MIN_UNITS - 1 :] else None
    return Size(
        kind="corruption" if far else "rounding" if is_near else "unknown",
        gap=fmean(moves),
        ci=ci and (max(ci[0], 0), ci[1]),
        floor=floor,
        is_floor_measured=bool(paths),
        resolution=ROUNDING_LIMIT_FLOORS * floor,
        places=len({(response.prompt, item) for response in series for item, _ in response.gaps}),
        responses=len(series),
        why="" if far or is_near else doubt,
        unit=series[0].unit,
        has_other_length=any(response.has_other_length for response in far or series),
    )


def _nonzero_gaps(series: Iterable[Series]) -> list[float]:
    """Return every gap that is not zero."""
    return [gap for response in series for _, gap in response.gaps if gap]


def _is_far(series: Series, floor: float) -> bool:
    """Tell whether any vector or score moved far enough to prove corruption by itself."""
    doubt = LOGITS_A_PROBABILITY if series.is_narrow else 1
    return any(gap > _OUTLIER_FLOORS * floor * doubt for _, gap in series.gaps)


def _kind(size: Size, series: Sequence[Series], *, is_proven: bool) -> tuple[SizeKind, str]:
    """Return the kind of a size in nats and, if the kind is unknown, the reason."""
    if is_proven or (size.ci and size.ci[0] > ROUNDING_LIMIT_FLOORS * size.floor):
        return "corruption", ""
    if size.floor > size.resolution and size.gap > size.resolution:
        return "unknown", "every path of this server moves that far, as with a lossy setting"
    if size.stretch:
        answers = counted(size.stretch.responses, "answer")
        return "unknown", f"a few tokens of {answers} moved by {size.stretch.gap:.2g} nats"
    if size.places < _MIN_POSITIONS:
        return "unknown", f"only {counted(size.places, 'token')} could be compared"
    largest = max(gap for response in series for _, gap in response.gaps)
    if largest <= MIN_FLOOR or (size.ci and size.ci[1] <= size.resolution):
        return "rounding", ""
    return "unknown", "it may be on either side of the limit"


def _typical_gap(series: Sequence[Series], tail: float = TAIL) -> tuple[float, Interval | None]:
    """Return the typical gap, a shifted geometric mean, with its interval if there is enough data.

    Repeats of one token position count once, since they share its weights and its text.
    """
    repeats: dict[tuple[str, int], list[float]] = {}
    for response in series:
        for position, gap in response.moved:
            repeats.setdefault((response.prompt, position), []).append(math.log(gap + _LOG_SHIFT))
    if not repeats:
        return 0.0, (0.0, 0.0)
    by_prompt = len({prompt for prompt, _ in repeats}) >= _PROMPTS_AS_UNITS
    units: dict[tuple[str, int], list[float]] = {}
    for (prompt, position), logs in repeats.items():
        unit = prompt, 0 if by_prompt else position // _TOKENS_PER_UNIT
        units.setdefault(unit, []).append(fmean(logs))
    gap = _from_log(fmean(value for values in units.values() for value in values))
    if len(units) < _MIN_UNITS:
        return gap, None
    low, high = mean_interval([(math.fsum(values), len(values)) for values in units.values()], tail)
    return gap, (_from_log(low), _from_log(high))


def _from_log(value: float) -> float:
    return round(max(math.exp(min(value, 10)) - _LOG_SHIFT, 0), 9)


def _spans(series: Iterable[Series], limit: float) -> list[Span]:
    return [span for response in series if (span := response.outlier_span(limit))]


def _scores(series: Iterable[Series], limit: float) -> list[float]:
    return [span.score for span in _spans(series, limit)]


def _stretch(spans: Sequence[Span]) -> Stretch | None:
    """Summarise outlier spans by their median start and median gap."""
    if not spans:
        return None
    return Stretch(
        begins_at=median_low(span.first for span in spans) + 1,
        gap=median(span.gap for span in spans),
        responses=len(spans),
    )
