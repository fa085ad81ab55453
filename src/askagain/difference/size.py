"""Telling rounding from a bug, by how far logprobs move over many token positions.

The margin at a divergence point cannot tell them apart: a bug moves every logprob, so an answer
diverges at the first near tie, just as it does from rounding.

The rule: divide the typical gap by the floor, which is the gap on the server's other paths. It is
rounding if the ratio's interval lies under 2, and beyond rounding if that lies over 2 or if eight
neighbouring tokens reach 4. `floor.py` has the limits where the floor is missing or weak.
"""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, median, median_low

from askagain.difference.floor import LOGPROBS, NO_FLOOR, Floor, Limits, scale_of
from askagain.difference.gaps import (
    PROMPTS_AS_UNITS,
    Series,
    Span,
    gaps_by_position,
    places_in,
    typical_gap,
)
from askagain.difference.size_words import gaps_of_paths, paths_text
from askagain.schema.formatting import counted
from askagain.schema.sizes import LIMIT_FLOORS, Size, SizeKind, Stretch
from askagain.stats import TAIL
from askagain.stats.intervals import Interval

_MIN_POSITIONS = 16
# One prompt of a sound server moved by up to the first, which an interval within it cannot show.
_ONE_PROMPT_FLOORS, _FLOORS_FOR_FEW_PROMPTS = 2.6, 3
# No harmless path was this many times under another of the same server.
_FAR_LESS = 3


def size_of(
    series: Iterable[Series],
    floor: Floor = NO_FLOOR,
    tail: float = TAIL,
    *,
    other_fault: str | None = None,
    against_rounding: str | None = None,
) -> Size | None:
    """Measure how far these responses moved, and judge whether that is rounding.

    The last two arguments say what else is known, each as a clause: `other_fault` may explain an
    outlier as well as this path does, and `against_rounding` rules out rounding however small the
    gap is. Return None if no token position could be compared.
    """
    distinct = [response for response in dict.fromkeys(series) if response.gaps]
    if not distinct:
        return None
    limits = _limits_for(distinct, floor)
    proofs = {response: span for response in distinct if (span := limits.proof_in(response))}
    doubts = {response: span for response in distinct if (span := limits.doubt_in(response))}
    is_of_logprobs = distinct[0].unit == "nats"
    # A vector is already a mean over many values, so those that are far off decide by themselves.
    size = _measured(distinct if is_of_logprobs else list(proofs) or distinct, limits, tail)
    size.places, size.responses = places_in(distinct), len(distinct)
    if is_of_logprobs:
        outliers = proofs or doubts
        size.stretch = _stretch(list(outliers.values()))
        size.by_position = gaps_by_position(outliers if size.leading_stretch else distinct)
    interval = _with_the_floors_error(size, limits)

    is_far = interval is not None and interval[0] > _bug_limit(distinct, limits)
    if is_far or (proofs and not other_fault):
        size.kind = "corruption"
    elif proofs and other_fault:
        size.why = other_fault
    elif is_of_logprobs:
        size.kind, size.why = _kind_of_logprobs(size, distinct, limits, interval)
    else:
        size.kind, size.why = _kind_of_vectors(size, distinct, limits, has_doubts=bool(doubts))
    if size.kind == "rounding" and against_rounding:
        size.kind, size.why = "unknown", against_rounding
    return size


def needs_a_floor(size: Size | None) -> bool:
    """Tell whether a gap is large enough to depend on a floor, and lacks a firm one."""
    if size is None or size.is_floor_firm:
        return False
    lowest = scale_of(size.unit).min_floor
    return size.stretch is not None or (size.ci[1] if size.ci else size.gap) > lowest


def is_too_far_for_one_prompt(size: Size) -> bool:
    """Tell whether a gap is past what a single prompt may show on a sound server."""
    return (
        size.kind != "rounding" and size.gap > size.resolution * _ONE_PROMPT_FLOORS / LIMIT_FLOORS
    )


def limit_to_reproduce(size: Size) -> float:
    """Return how far a stretch or an item must move for one response to show this bug again."""
    assert size.limit
    if size.unit != "nats":
        return max(size.limit, size.gap / 2)
    # A bug that showed only in the typical gap may never take a stretch to twice the limit.
    is_in_stretches = size.stretch is not None and size.stretch.gap > 2 * size.limit
    return size.limit * (2 if is_in_stretches else 1.5)


def _limits_for(series: Sequence[Series], floor: Floor) -> Limits:
    """Return the floor's limits, unless these gaps show that its one high path is no rounding."""
    widest = min(series, key=lambda response: response.is_narrow)
    limits, without = floor.limits(widest), NO_FLOOR.limits(widest)
    if floor.is_for_a_path and not limits.is_firm and (limits.floor or 0) > without.rounding:
        gap, _ = typical_gap(series)
        return without if _FAR_LESS * gap < (limits.floor or 0) else limits
    return limits


def _measured(series: Sequence[Series], limits: Limits, tail: float) -> Size:
    """Return the figures of a size, with its kind left unknown."""
    gap, ci = typical_gap(series, tail)
    moved = [response for response in series if response.moved and response.kl is not None]
    size = Size(
        kind="unknown",
        gap=gap,
        ci=ci,
        floor=limits.floor,
        is_floor_measured=limits.floor is not None,
        is_floor_firm=limits.is_firm,
        paths=list(limits.paths),
        resolution=limits.rounding,
        limit=limits.bug,
        places=0,
        responses=0,
        unit=series[0].unit,
        has_other_length=any(response.has_other_length for response in series),
    )
    if moved:
        size.kl = fmean([each.kl or 0 for each in moved], [len(each.gaps) for each in moved])
    if limits.floor:
        size.ratio = gap / limits.floor
        if interval := _with_the_floors_error(size, limits):
            size.ratio_ci = interval[0] / limits.floor, interval[1] / limits.floor
    return size


def _with_the_floors_error(size: Size, limits: Limits) -> Interval | None:
    """Widen the gap's interval by that of the floor, adding their logarithms in quadrature."""
    if not (size.ci and size.gap and limits.floor and limits.floor_ci):
        return size.ci
    (low, high), (floor_low, floor_high) = size.ci, limits.floor_ci
    up = math.hypot(math.log(high / size.gap), math.log(limits.floor / floor_low))
    if not low:
        return 0.0, size.gap * math.exp(up)
    down = math.hypot(math.log(size.gap / low), math.log(floor_high / limits.floor))
    return size.gap * math.exp(-down), size.gap * math.exp(up)


def _bug_limit(series: Sequence[Series], limits: Limits) -> float:
    """Return what the interval of a typical gap must lie over, to be beyond rounding."""
    if series[0].unit == "nats":
        prompts = len({response.prompt for response in series if response.moved})
        floors = _FLOORS_FOR_FEW_PROMPTS if prompts < PROMPTS_AS_UNITS else LIMIT_FLOORS
        return max(limits.bug, floors * (limits.floor or 0))
    # Scores from 0 to 1 may be small logits, so only one that is far off can accuse.
    return math.inf if any(response.is_narrow for response in series) else limits.bug


def _kind_of_logprobs(
    size: Size, series: Sequence[Series], limits: Limits, interval: Interval | None
) -> tuple[SizeKind, str]:
    """Judge a gap that is not beyond rounding. If it is not rounding either, say why."""
    if size.gap > limits.rounding and not limits.is_firm:
        return "unknown", _why_the_floor_cannot_tell(size, limits)
    if size.stretch:
        answers = counted(size.stretch.responses, "answer")
        return "unknown", f"a few tokens of {answers} moved by {size.stretch.gap:.2g} nats"
    if size.places < _MIN_POSITIONS:
        return "unknown", f"only {counted(size.places, 'token')} could be compared"
    is_tiny = max(response.largest for response in series) <= LIMIT_FLOORS * LOGPROBS.min_floor
    if is_tiny or (interval and interval[1] <= limits.rounding):
        return "rounding", ""
    if limits.floor is None:
        return "unknown", _why_the_floor_cannot_tell(size, limits)
    return "unknown", "it may be on either side of the limit"


def _kind_of_vectors(
    size: Size, series: Sequence[Series], limits: Limits, *, has_doubts: bool
) -> tuple[SizeKind, str]:
    """Judge vectors or scores that are not beyond rounding. If that is unknown, say why."""
    if any(response.is_partial for response in series):
        return "unknown", "other documents came back"
    if size.gap <= limits.rounding and not has_doubts:
        return "rounding", ""
    if limits.is_firm:
        return "unknown", "it is near the limit"
    return "unknown", _why_the_floor_cannot_tell(size, limits)


def _why_the_floor_cannot_tell(size: Size, limits: Limits) -> str:
    if limits.floor is None:
        models = "large mixtures of experts" if size.unit == "nats" else "quantised models"
        return f"nothing else showed how far this server rounds, and {models} round about this far"
    if len(limits.paths) > 1:
        return f"the server's rounding is in doubt, since it moves by {gaps_of_paths(limits.paths)}"
    return (
        f"the server's rounding showed only {paths_text(limits.paths)}, which may understate it or"
        " be at fault itself"
    )


def _stretch(spans: Sequence[Span]) -> Stretch | None:
    """Summarise outlier spans by their median start and median gap."""
    if not spans:
        return None
    return Stretch(
        begins_at=median_low(span.first for span in spans) + 1,
        gap=median(span.gap for span in spans),
        responses=len(spans),
    )
