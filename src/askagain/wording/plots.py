"""The data and captions for the plots of a run's rates and load.

A rate is the share of pairs of answers to one prompt that differ. An arm is one condition of
sending, and K is its number of concurrent requests. A ladder is a series of arms that differ only
in K.
"""

from collections.abc import Iterator

from askagain.render.plots import Plot, Point, Series
from askagain.render.summary import Figures, Section
from askagain.schema.rates import ArmReport
from askagain.schema.report import Report
from askagain.wording.conditions import arm_titles


def plots_section(report: Report) -> Section:
    """Return the section with the plots of divergence, requests in flight and ladders."""
    figures = [
        Figures([*_divergence(report), *_in_flight(report)]),
        Figures(list(_ladder(report)), "ladder.svg"),
    ]
    return Section("Plots", [figure for figure in figures if figure.plots], is_open=True)


def _divergence(report: Report) -> Iterator[Plot]:
    """Yield plots of the share of pairs that have diverged by each position, one for each unit."""
    by_unit: dict[str, dict[str, list[Point]]] = {}
    for name, arm in sorted(report.arms.items(), key=lambda item: item[0] != report.headline.arm):
        if curve := arm.levels["text"].curve:
            by_unit.setdefault(curve.unit, {})[name] = list(curve.points)
    for unit, curves in by_unit.items():
        titles = arm_titles(report, curves)
        series = [Series(titles[name], points) for name, points in curves.items()]
        yield Plot(
            "Pairs of answers that have diverged",
            "How far into an answer two responses first differ. It describes this sample, and has"
            " no range.",
            f"position, in {unit}",
            series,
            _position_ticks(series),
            is_share=True,
        )


def _position_ticks(series: list[Series]) -> list[float]:
    """Return ticks for a logarithmic axis of positions.

    There are at least two, since an axis needs two ends, and they are spaced so that they do not
    print over each other.
    """
    xs = sorted({x for line in series for x, _ in line.points}, reverse=True)
    ticks = xs[:1]
    for x in xs:
        if 1.5 * x <= ticks[-1]:
            ticks.append(x)
    if len(ticks) == 1 or ticks[-1] > xs[-1]:
        ticks.append(max(xs[-1] // 2, 0.5))
    return sorted(ticks)


def _ladder(report: Report) -> Iterator[Plot]:
    """Yield plots of rate and throughput against K, over arms that differ in nothing else."""
    groups: dict[str, dict[int, ArmReport]] = {}
    last: dict[str, str] = {}
    for name, arm in report.arms.items():
        if arm.k and arm.series is not None:
            groups.setdefault(arm.series, {})[arm.k] = arm
            last[arm.series] = name
    longest = sorted(groups, key=lambda label: -len(groups[label]))
    groups = {label: dict(sorted(groups[label].items())) for label in longest}
    groups = {label: arms for label, arms in groups.items() if len(arms) > 1}
    level = report.headline.level
    titles = arm_titles(report, [last[label] for label in groups])
    rates, speeds = [], []
    for label, arms in groups.items():
        rate, speed = Series(titles[last[label]], []), Series(titles[last[label]], [])
        for k, arm in arms.items():
            if (level_report := arm.levels.get(level)) and level_report.shown:
                rate.points.append((k, level_report.rate or 0))
                rate.ranges.append((k, *level_report.shown))
            if arm.server_tokens_per_second:
                speed.points.append((k, arm.server_tokens_per_second))
        rates += [rate] if rate.points else []
        speeds += [speed] if speed.points else []
    axis, ticks = "requests at once", sorted({float(k) for arms in groups.values() for k in arms})
    if rates:
        caption = (
            "A line that rises means that answers vary more under load. Whiskers are 95% ranges."
        )
        yield Plot(f"Pairs that differ in {level}", caption, axis, rates, ticks, is_share=True)
    if speeds:
        caption = "What the server gains from taking more requests at once."
        yield Plot("Tokens a second, in all", caption, axis, speeds, ticks)


def _in_flight(report: Report) -> Iterator[Plot]:
    """Yield a plot of the requests in flight over time for each arm that had several at once."""
    titles = arm_titles(report)
    for detail in report.details:
        if any(count > 1.5 for _, count in detail.in_flight):
            yield Plot(
                "Requests in flight",
                f"The load that the server really had: {titles[detail.title]}. A dip is a time"
                " when less was tested.",
                "seconds",
                [Series(detail.title, detail.in_flight, dots=False)],
            )
