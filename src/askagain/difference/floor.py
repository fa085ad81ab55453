"""A server's own rounding, which is called the floor, and every limit that follows from it.

Rounding belongs to the model: it is 0.04 nats on a dense model of 27B and 0.2 on a large mixture of
experts, which is more than a real fault gives on the first. But on one model, every harmless change
gives about the same gap. So the floor is measured on the server's paths, and gaps are judged as
multiples of it. A path is another way to compute the same answer, such as in a batch or from a warm
cache. The path under test is never part of its own floor.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean
from typing import NamedTuple

from askagain.difference.gaps import Series, Span, places_in, typical_gap
from askagain.schema.sizes import CACHE, LIMIT_FLOORS, NARROW_SHARE, REPEAT, PathGap, SizeUnit
from askagain.stats.intervals import Interval

NEAR_TIE_NATS = 0.501
"""Rounding can tip a choice this close on any server. It is two of the largest steps of a bfloat16
logit, and a little for the error of the float32 logprobs that report them."""
LOGITS_A_PROBABILITY = 4
"""The divisor from logits to probabilities, which move at most a quarter as far."""
_MIN_POSITIONS = 8
# An interval that reaches down to zero counts as reaching to the gap divided by this.
_MAX_ERROR = 4
# These are multiples of a limit, which is two floors. On sound servers a stretch reached 3 floors,
# one token 15, and the margin of a tipped choice 7.
_STRETCH_LIMITS, _TOKEN_LIMITS, _TIE_LIMITS = 2, 15, 4
# A single pair accuses by its margin, so that must be past the tails of thousands of pairs.
_WIDE_FLOORS = 20
# That is the tie of a large mixture of experts, whose floor is 0.2.
_TIE_WITHOUT_A_FLOOR = 1.6
# One score moves in one dimension, so it varies far more than a vector's distance does.
_ITEM_FLOORS: dict[SizeUnit, int] = {"distance": 3, "score": 6}
_BEYOND_OUTLIERS = 1.5
# A floor over so many times the common gap could hide a real fault of a dense model.
_HIGH = 1.5
# Dense models were measured down to this share of the lowest floor.
_NEARLY = 0.7
WIDE_BEYOND_A_TIE = 1.0
"""A margin this many nats past a near tie is wide."""


class Scale(NamedTuple):
    """What sound servers were seen to do, which stands in where a floor is missing or weak."""

    min_floor: float
    """The lowest floor, so that a float32 server is not accused of a tiny difference."""
    common: float
    """With no floor, a gap up to this looks like rounding."""
    highest_seen: float
    """A little over the most that a sound server rounded. One path alone accuses only past it."""
    max_floor: float
    """No path that moves further is a floor. With no floor, a larger gap is beyond rounding."""


LOGPROBS = Scale(min_floor=0.035, common=0.1, highest_seen=0.3, max_floor=0.5)
VECTORS = Scale(min_floor=0.01, common=0.04, highest_seen=0.06, max_floor=0.1)


def scale_of(unit: SizeUnit) -> Scale:
    """Return the scale of gaps in this unit."""
    return LOGPROBS if unit == "nats" else VECTORS


@dataclass(frozen=True)
class Limits:
    """The gaps at which verdicts change on one server. Between the two, a gap is unknown."""

    rounding: float
    """A typical gap up to this is rounding."""
    bug: float
    """A typical gap over this is beyond rounding."""
    floor: float | None = None
    floor_ci: Interval | None = None
    paths: tuple[PathGap, ...] = ()
    """The paths that agree on the floor or, where no two do, all that could be one."""
    is_firm: bool = False
    """Whether two paths agree."""
    outlier: float = 0.0
    """The most that a stretch, or an item, moved on the steadiest of those paths."""
    share: float = 1
    """How much smaller the typical gap is for listing few logprobs. The wildest gaps are not."""

    @property
    def near_tie(self) -> float:
        """Return the margin between two tokens up to which rounding explains another choice."""
        return max(NEAR_TIE_NATS, _TIE_LIMITS * self.rounding)

    @property
    def possible_tie(self) -> float:
        """Return the margin up to which rounding cannot be ruled out."""
        return max(NEAR_TIE_NATS, _TIE_LIMITS * self.bug) if self.floor else _TIE_WITHOUT_A_FLOOR

    @property
    def wide_margin(self) -> float:
        """Return the margin at which a single other choice shows a fault."""
        by_the_floor = _WIDE_FLOORS * (self.floor or 0)
        return max(self.possible_tie + WIDE_BEYOND_A_TIE, by_the_floor)

    @property
    def wide_swing(self) -> float:
        """Return the same for the sum of both answers' margins, each of which may be a tie."""
        return max(2 * self.possible_tie + NEAR_TIE_NATS, self.wide_margin + (self.floor or 0))

    @property
    def max_stretch(self) -> float:
        """Return how far a stretch may move in an answer that only rounds."""
        usual = _STRETCH_LIMITS * self.rounding
        return min(max(usual, _BEYOND_OUTLIERS * self.outlier), 2 * usual)

    @property
    def max_token(self) -> float:
        """Return how far one token may move in an answer that only rounds."""
        return _TOKEN_LIMITS * self.rounding / self.share

    def max_item(self, series: Series, limit: float) -> float:
        """Return how far one vector or score may move, where typical ones may move by `limit`."""
        by_the_floor = _ITEM_FLOORS[series.unit] * min(self.floor or 0, limit / LIMIT_FLOORS)
        return max(limit, by_the_floor, min(_BEYOND_OUTLIERS * self.outlier, 2 * limit))

    def doubt_in(self, series: Series) -> Span | None:
        """Return the part of a response that moved too far to be called rounding."""
        if series.unit != "nats":
            return series.position_over(self.max_item(series, self.rounding))
        return series.stretch_over(self.max_stretch) or series.position_over(self.max_token)

    def min_proof(self, series: Series) -> float:
        """Return how far a stretch or an item must move to be beyond rounding by itself."""
        if series.unit == "nats":
            # A stretch has no interval of its own, so the floor is taken at the top of its one.
            highest = min(self.floor_ci[1], 2 * self.floor) if self.floor and self.floor_ci else 0
            limit = max(self.bug, LIMIT_FLOORS * highest) / self.share
            return max(_STRETCH_LIMITS * limit, _BEYOND_OUTLIERS * self.outlier)
        if not series.is_narrow:
            return self.max_item(series, self.bug)
        # Scores from 0 to 1 are seldom logits, so that doubt is not added to that of no floor.
        limit = self.bug if self.floor else VECTORS.highest_seen
        return LOGITS_A_PROBABILITY * self.max_item(series, limit)

    def proof_in(self, series: Series) -> Span | None:
        """Return the part of a response that is beyond rounding by itself."""
        return series.part_over(self.min_proof(series))


@dataclass(frozen=True)
class Floor:
    """What the paths of one server show of its rounding."""

    paths: tuple[PathGap, ...] = ()
    is_for_a_path: bool = False
    """Whether what is judged is one more path of that server, and so may be the second to agree."""

    @classmethod
    def of(cls, paths: Mapping[str, Sequence[Series]], *, is_for_a_path: bool = False) -> "Floor":
        """Measure each path from its series, by name. A path that repeats exactly gives nothing."""
        # A rereading by steps shares the cache's faults, so one in a single prefill is preferred.
        measured = (
            path_gap(name, [each for each in series if not each.uses_the_cache])
            or path_gap(name, [each for each in series if each.uses_the_cache])
            for name, series in paths.items()
        )
        return cls(tuple(filter(None, measured)), is_for_a_path)

    def without(self, *names: str) -> "Floor":
        """Return the floor against which to judge these paths, which is that of the others."""
        return Floor(tuple(path for path in self.paths if path.name not in names), True)

    def limits(self, series: Series | None = None) -> Limits:
        """Return the limits for gaps like these or, by default, for the top five logprobs."""
        if series is None:
            return _limits(self, "nats", False)
        return _limits(self, series.unit, series.is_narrow)

    @property
    def own_limits(self) -> Limits:
        """Return the limits for gaps like those that its paths were measured in."""
        first = self.paths[0] if self.paths else None
        return _limits(self, first.unit, first.is_narrow) if first else self.limits()


NO_FLOOR = Floor()


def path_gap(name: str, series: Sequence[Series]) -> PathGap | None:
    """Measure one path, or return None if too little of it moved to tell its size."""
    compared = [response for response in series if response.gaps]
    moved = [response for response in compared if response.moved]
    distinct = list(dict.fromkeys(moved))
    gap, ci = typical_gap(distinct)
    if not (distinct and ci):
        return None
    unit, places = distinct[0].unit, places_in(distinct)
    if unit != "nats":
        outlier = max(response.largest for response in distinct)
    elif places < _MIN_POSITIONS:
        return None
    else:
        wildest = sorted(distinct, key=lambda response: -response.largest)[:_MIN_POSITIONS]
        outlier = max(max(response.stretches(padding=gap)) for response in wildest)
    return PathGap(
        name=name,
        gap=gap,
        ci=ci,
        places=places,
        outlier=outlier,
        unit=unit,
        is_narrow=all(response.is_narrow for response in distinct),
        is_occasional=2 * len(moved) < len(compared),
        uses_the_cache=distinct[0].uses_the_cache,
    )


@lru_cache(maxsize=256)
def _limits(floor: Floor, unit: SizeUnit, is_narrow: bool) -> Limits:
    share = _share(unit, is_narrow)
    scale = Scale(*(share * value for value in scale_of(unit)))
    alike = (_rescaled(path, share) for path in floor.paths if path.unit == unit)
    paths = _credible(sorted(alike, key=lambda path: path.gap), scale)
    if not paths:
        return Limits(scale.common, scale.max_floor, share=share)
    agreeing = _lowest_that_agree(paths, scale)
    basis = agreeing or paths[:1]
    gap, low, high = (max(value, scale.min_floor) for value in _pooled(basis))
    outlier, limit = min(path.outlier for path in basis), LIMIT_FLOORS * gap
    if agreeing:
        return Limits(limit, limit, gap, (low, high), tuple(agreeing), True, outlier, share)
    # One path may be the broken one, or too slight to reach the model's level.
    vouches = low <= scale.highest_seen if floor.is_for_a_path else gap <= scale.common
    bug = max(LIMIT_FLOORS * paths[-1].gap, scale.highest_seen)
    rounding = limit if vouches else scale.common
    return Limits(rounding, bug, gap, (low, high), tuple(paths), False, outlier, share)


def _share(unit: SizeUnit, is_narrow: bool) -> float:
    return NARROW_SHARE if is_narrow and unit == "nats" else 1


def _rescaled(path: PathGap, share: float) -> PathGap:
    """Express a path's gaps as they would be with as many logprobs as what it is to judge."""
    factor = share / _share(path.unit, path.is_narrow)
    ci = path.ci[0] * factor, path.ci[1] * factor
    gaps = {"gap": path.gap * factor, "ci": ci, "outlier": path.outlier * factor}
    return path if factor == 1 else path.model_copy(update=gaps | {"is_narrow": share < 1})


def _credible(paths: Sequence[PathGap], scale: Scale) -> list[PathGap]:
    """Leave out the paths that move too far to be rounding, or too little to show the model's.

    A fault that strikes now and then is on every path, and would pass for their agreement. So does
    a tiny jitter of idle answers. Otherwise two tiny paths show a server of high precision. A
    rereading by steps repeats any fault of the cache, so a high one needs another path like it.
    """
    tiny = {path.name for path in paths if path.gap < scale.min_floor / 4}
    is_precise = len(tiny) > 1 and REPEAT not in tiny
    others = [path.gap for path in paths if path.name != CACHE and not path.uses_the_cache]

    def may_echo_the_cache(path: PathGap) -> bool:
        is_seconded = any(path.gap <= LIMIT_FLOORS * gap for gap in others)
        return path.uses_the_cache and path.gap > _HIGH * scale.common and not is_seconded

    return [
        path
        for path in paths
        if path.gap <= (scale.highest_seen if path.is_occasional else scale.max_floor)
        if is_precise or path.gap >= scale.min_floor / 4
        if not may_echo_the_cache(path)
    ]


def _lowest_that_agree(paths: Sequence[PathGap], scale: Scale) -> list[PathGap]:
    """Return the lowest group of different paths that are within the limit of each other.

    A high group does not stand against a path at a dense model's level, since one fault can be on
    two paths. Only a path that is plainly too slight is outvoted.
    """
    for index, lowest in enumerate(paths):
        limit = LIMIT_FLOORS * max(lowest.gap, scale.min_floor)
        group = [path for path in paths[index:] if path.gap <= limit]
        if len({path.name for path in group}) > 1:
            is_contradicted = any(_NEARLY * scale.min_floor <= p.gap for p in paths[:index])
            return [] if is_contradicted and lowest.gap > _HIGH * scale.common else group
    return []


def _pooled(paths: Sequence[PathGap]) -> tuple[float, float, float]:
    """Return the geometric mean of the paths' gaps, weighted by positions, and its interval.

    Their errors are added as if independent. What they share comes from the prompts, and is in the
    gap that is judged too, so it cancels in a ratio.
    """
    weights = [path.places / sum(each.places for each in paths) for path in paths]
    gap = math.exp(fmean([math.log(path.gap) for path in paths], weights))
    errors = [
        [weight * math.log(max(end / path.gap, 1 / _MAX_ERROR)) for end in path.ci]
        for path, weight in zip(paths, weights, strict=True)
    ]
    down, up = (math.hypot(*side) for side in zip(*errors, strict=True))
    return gap, gap * math.exp(-down), gap * math.exp(up)
