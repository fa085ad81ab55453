"""What the report's plots show, and where each point goes."""

import math
from dataclasses import dataclass, field

from askagain.schema.pages import Detail
from askagain.schema.rates import ArmReport
from askagain.schema.report import Report

Point = tuple[float, float]

_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 380, 36, 206
_MOST_SERIES = 6
_PROBES = ("written", "probe", "ladder", "first", "greedy", "one_seed", "many_seeds")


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
        self.series = self.series[:_MOST_SERIES]
        xs = [x for each in self.series for x, _ in each.points]
        tops = [y for s in self.series for y in [p[1] for p in s.points] + [r[2] for r in s.ranges]]
        self.x_ticks = self.ticks or _round_ticks(min(0, *xs), max(xs))
        self.y_ticks = _round_ticks(0, min(max(tops) * 1.05, 1 if self.is_share else math.inf) or 1)
        self.height = 250 + (18 * len(self.series) if len(self.series) > 1 else 0)


def divergence(report: Report) -> list[Plot]:
    by_unit: dict[str, list[Series]] = {}
    for name, arm in sorted(report.arms.items(), key=lambda item: item[0] != report.headline.arm):
        is_plain = arm.role not in _PROBES and arm.stage == 1 and not arm.one_token
        if is_plain and (curve := arm.levels["text"].curve):
            by_unit.setdefault(curve.unit, []).append(Series(name, list(curve.points)))
    return [
        Plot(
            "Pairs whose text has parted",
            "How far into an answer pairs part. It describes this sample, and has no range.",
            f"position, in {unit}",
            series,
            _position_ticks(series),
            is_share=True,
        )
        for unit, series in by_unit.items()
    ]


def _position_ticks(series: list[Series]) -> list[float]:
    """An axis needs two ends, and close ticks would print over each other."""
    xs = sorted({x for each in series for x, _ in each.points}, reverse=True)
    ticks = xs[:1]
    for x in xs:
        if 1.5 * x <= ticks[-1]:
            ticks.append(x)
    if len(ticks) == 1 or ticks[-1] > xs[-1]:
        ticks.append(max(xs[-1] // 2, 0.5))
    return sorted(ticks)


def ladder(report: Report) -> list[Plot]:
    """Rate and throughput against K, over arms that differ in nothing else."""
    groups: dict[str, dict[int, ArmReport]] = {}
    for arm in report.arms.values():
        if arm.k and arm.series is not None:
            groups.setdefault(arm.series, {})[arm.k] = arm
    groups = {label: arms for label, arms in groups.items() if len(arms) > 1}
    if groups and report.findings:
        longest = max(groups, key=lambda label: len(groups[label]))
        groups = {longest: groups[longest]}
    is_probe = any(arm.one_token for arms in groups.values() for arm in arms.values())
    probe = ", one-token arms" if is_probe else ""
    level = "logprobs" if probe else report.headline.level
    rates, speeds = [], []
    for label, arms in groups.items():
        shown = [
            (k, each) for k in sorted(arms) if (each := arms[k].levels.get(level)) and each.shown
        ]
        rates.append(
            Series(
                label,
                [(k, each.rate or 0) for k, each in shown],
                [(k, *each.shown) for k, each in shown if each.shown],
            )
        )
        speeds.append(
            Series(
                label,
                [(k, speed) for k in sorted(arms) if (speed := arms[k].server_tokens_per_second)],
            )
        )
    ticks = sorted({float(k) for arms in groups.values() for k in arms})
    titles = (
        f"Pairs that differ in {level}{probe}",
        f"Tokens a second, with filler{probe}",
    )
    captions = (
        "A line that rises means that answers vary more under load. The whiskers are 95% ranges.",
        "What the server gains from taking more requests at once.",
    )
    return [
        Plot(title, caption, "requests at once", drawn, ticks, is_share=series is rates)
        for title, caption, series in zip(titles, captions, (rates, speeds), strict=True)
        if (drawn := [each for each in series if each.points])
    ]


def in_flight(details: list[Detail]) -> list[Plot]:
    return [
        Plot(
            f"Requests in flight, {detail.title}",
            "The load that the server really had. A dip is a time when less was tested.",
            "seconds",
            [Series(detail.title, detail.in_flight, dots=False)],
        )
        for index, detail in enumerate(d for d in details if not d.one_token)
        if detail.in_flight and (index == 0 or max(count for _, count in detail.in_flight) > 1.5)
    ]


def similarity(report: Report) -> list[Plot]:
    plots = []
    for name, each in report.similarity.items():
        sides = [
            (label, d)
            for label, d in (
                ("same prompt", each.same_prompt),
                ("different prompts", each.different_prompts),
            )
            if d
        ]
        bars = [Series(label, _outline(d.histogram), dots=False) for label, d in sides]
        ecdfs = [Series(label, d.ecdf, dots=False) for label, d in sides]
        plots.append(
            Plot(
                f"{name.capitalize()}: histogram of pairs",
                "Answers to one prompt should lie to the right of answers to different prompts.",
                f"{name} similarity",
                bars,
                is_share=True,
            )
        )
        plots.append(
            Plot(
                f"{name.capitalize()}: pairs at or below (ECDF)",
                "The lower the line stays, the more alike the pairs are.",
                f"{name} similarity",
                ecdfs,
                is_share=True,
            )
        )
    return plots


def _outline(histogram: list[Point]) -> list[Point]:
    edges = [left for left, _ in histogram] + [1.0]
    steps = [
        (x, share)
        for (left, share), right in zip(histogram, edges[1:], strict=True)
        for x in (left, right)
    ]
    return [(edges[0], 0), *steps, (1, 0)]


def _round_ticks(low: float, high: float) -> list[float]:
    size = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(size * factor for factor in (1, 2, 5, 10) if (high - low) / (size * factor) <= 5.01)
    first, last = math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6)
    return [round(step * index, 10) for index in range(first, last + 1)]
