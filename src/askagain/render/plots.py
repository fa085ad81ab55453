"""Line plots: their data, their axes, and the SVG coordinates of their points."""

import math
import textwrap
from dataclasses import dataclass, field
from typing import Literal

Point = tuple[float, float]

# The edges of the plotting area, in SVG coordinates.
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 380, 36, 206
_MAX_SERIES = 6
# A legend's first line, the height of each, and the characters that fit on one in any font.
_LEGEND_TOP, _LEGEND_LINE, _LEGEND_WIDTH = 260, 17, 42


@dataclass
class Series:
    """One line of a plot."""

    name: str
    points: list[Point]
    ranges: list[tuple[float, float, float]] = field(default_factory=list)
    """The error bars, each as (x, low, high)."""
    dots: bool = True
    colour: Literal["bad"] | None = None
    """The colour of a fault, or None for the next of the neutral colours."""


@dataclass
class Plot:
    """A line plot of one or more series. Series beyond the sixth are dropped."""

    title: str
    caption: str
    """A sentence on how to read the plot."""
    x_label: str
    series: list[Series]
    ticks: list[float] | None = None
    """The values marked on a logarithmic x axis. None gives a linear axis."""
    is_share: bool = False
    """Whether the y values are fractions, which are labelled as percentages."""
    band: tuple[float, str] | None = None
    """The top of a band that is shaded from zero, and its name. It forces a legend."""

    def x(self, value: float) -> float:
        """Return the horizontal SVG coordinate of a value."""
        scale = math.log if self.ticks else float
        low, high = scale(self.x_ticks[0]), scale(self.x_ticks[-1])
        return round(_LEFT + (_RIGHT - _LEFT) * (scale(value) - low) / (high - low), 1)

    def y(self, value: float) -> float:
        """Return the vertical SVG coordinate of a value."""
        return round(_BOTTOM - (_BOTTOM - _TOP) * value / self.y_ticks[-1], 1)

    def y_text(self, value: float) -> str:
        """Return the label of a value on the y axis."""
        return f"{100 * value:g}%" if self.is_share else f"{value:g}"

    def __post_init__(self) -> None:
        self.series = self.series[:_MAX_SERIES]
        xs = [x for series in self.series for x, _ in series.points]
        tops = [
            y
            for series in self.series
            for y in [point[1] for point in series.points] + [bar[2] for bar in series.ranges]
        ]
        tops += [self.band[0] * 1.25] if self.band else []
        self.x_ticks = self.ticks or _round_ticks(min(0, *xs), max(xs))
        self.y_ticks = _round_ticks(0, min(max(tops) * 1.05, 1 if self.is_share else math.inf) or 1)
        names = [series.name for series in self.series] if self.series[1:] or self.band else []
        names += [self.band[1]] if self.band else []
        self.legend: list[list[tuple[int, str]]] = []
        """For each series and then the band, the lines of its name, each with its baseline."""
        y = _LEGEND_TOP
        for name in names:
            lines = textwrap.wrap(name, _LEGEND_WIDTH) or [""]
            self.legend.append([(y + _LEGEND_LINE * at, line) for at, line in enumerate(lines)])
            y += _LEGEND_LINE * len(lines)
        self.height = y - 10


def _round_ticks(low: float, high: float) -> list[float]:
    """Return evenly spaced round numbers that cover a range in about five steps."""
    size = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(size * factor for factor in (1, 2, 5, 10) if (high - low) / (size * factor) <= 5.01)
    first, last = math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6)
    return [round(step * index, 10) for index in range(first, last + 1)]
