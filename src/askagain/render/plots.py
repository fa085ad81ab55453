"""A plot, and where each of its points goes."""

import math
from dataclasses import dataclass, field

Point = tuple[float, float]

_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 380, 36, 206
_MAX_SERIES = 6


@dataclass
class Series:
    name: str
    points: list[Point]
    ranges: list[tuple[float, float, float]] = field(default_factory=list)
    """An interval at some x, as x, low and high."""
    dots: bool = True


@dataclass
class Plot:
    title: str
    caption: str
    """How to read it, in a sentence."""
    x_label: str
    series: list[Series]
    ticks: list[float] | None = None
    """Marked on a logarithmic x axis. None gives a linear one."""
    is_share: bool = False

    def x(self, value: float) -> float:
        scale = math.log if self.ticks else float
        low, high = scale(self.x_ticks[0]), scale(self.x_ticks[-1])
        return round(_LEFT + (_RIGHT - _LEFT) * (scale(value) - low) / (high - low), 1)

    def y(self, value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * value / self.y_ticks[-1], 1)

    def y_text(self, value: float) -> str:
        return f"{100 * value:g}%" if self.is_share else f"{value:g}"

    def __post_init__(self) -> None:
        self.series = self.series[:_MAX_SERIES]
        xs = [x for each in self.series for x, _ in each.points]
        tops = [y for s in self.series for y in [p[1] for p in s.points] + [r[2] for r in s.ranges]]
        self.x_ticks = self.ticks or _round_ticks(min(0, *xs), max(xs))
        self.y_ticks = _round_ticks(0, min(max(tops) * 1.05, 1 if self.is_share else math.inf) or 1)
        self.height = 250 + (18 * len(self.series) if len(self.series) > 1 else 0)


def _round_ticks(low: float, high: float) -> list[float]:
    size = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(size * factor for factor in (1, 2, 5, 10) if (high - low) / (size * factor) <= 5.01)
    first, last = math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6)
    return [round(step * index, 10) for index in range(first, last + 1)]
