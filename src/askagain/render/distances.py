"""How far apart servers are, in words."""

from collections.abc import Sequence

from askagain.render import variation
from askagain.schema.base import Json
from askagain.schema.comparisons import Comparison, Distance, ForkReading, Sameness
from askagain.schema.formatting import clipped, counted, listed, percent, value_text
from askagain.schema.report import Report
from askagain.schema.traces import TraceReport

READINGS: dict[ForkReading, str] = {
    "near_tie": "It parts at a near tie, as rounding would have it.",
    "not_rounding": "It parts where rounding could not tip the choice.",
    "unknown": "No logprobs show why it parts.",
}

_HEADS: dict[Sameness, str] = {
    "identical": "Identical",
    "rounding": "Only rounding",
    "different": "Different",
    "undecided": "Undecided",
}
_SERIES: dict[Sameness, str] = {
    "different": "Different from A",
    "undecided": "Undecided",
    "rounding": "Only rounding",
    "identical": "Identical to A",
}
_NAMES = {"engine_version": "build", "k": "requests at once"}
# Throughput on one machine wanders by as much as this.
_NOTABLE = 0.1
_TELLING_SECONDS = 0.5


def subject(conditions: Json) -> str:
    engine = " ".join(filter(None, [conditions.get("engine"), conditions.get("engine_version")]))
    return (conditions.get("model") or "unknown model") + (f" on {engine}" if engine else "")


def side_title(conditions: Json) -> str:
    return " · ".join(filter(None, [conditions.get("label"), subject(conditions)]))


def verdict(report: Report) -> str:
    if not report.comparisons:
        assert report.comparison
        other = report.comparison
        return variation.score_change(other.score, "B") if other.score else sentence(other)
    sides = {kind: [c.side for c in report.comparisons if c.verdict == kind] for kind in _SERIES}
    return " ".join(f"{_SERIES[kind]}: {listed(each)}." for kind, each in sides.items() if each)


def sentence(distance: Distance) -> str:
    if isinstance(distance, Comparison) and distance.trace:
        return f"{_HEADS[distance.verdict]}. {distance.why}"
    head, asked = _HEADS[distance.verdict], counted(distance.answered, "prompt")
    if distance.verdict == "identical":
        return f"{head} on {asked}. {distance.why}"
    if distance.changed and not distance.is_sampled:
        return f"{head}: the answer changed on {distance.changed:,} of {asked}. {distance.why}"
    sampled = " whose answers are sampled" if distance.is_sampled else ""
    return f"{head}, on {asked}{sampled}. {distance.why}"


def nats(value: float) -> str:
    return f"{value:.2f} nats" if value >= 0.01 else f"{value:.1g} nats"


def gap_range(distance: Distance) -> str:
    if not distance.gap_ci:
        return ""
    low, high = distance.gap_ci
    return f"{low:.2f}–{high:.2f}" if high >= 0.01 else f"{low:.1g}–{high:.1g}"


def gap_text(distance: Distance) -> str:
    assert distance.gap is not None and distance.floor is not None
    spread = f" (95% range {gap_range(distance)})" if distance.gap_ci else ""
    own = [
        f"{name} {nats(value)}"
        for name, value in (("the first side", distance.floor_a), ("the other", distance.floor_b))
        if value is not None
    ]
    floors = f" From itself: {', '.join(own)}." if own else ""
    return (
        f"Logprobs move by {nats(distance.gap)}{spread}, and rounding alone gives"
        f" {nats(distance.floor)}.{floors} {sizes(distance)}"
    )


def sizes(distance: Distance) -> str:
    said = f"The likeliest token is the same at {percent(distance.top1_agreement or 0)} of places"
    return said + ("." if distance.kl is None else f"; KL at least {distance.kl:.2g}.")


def confounds(comparison: Comparison) -> str:
    names = [_NAMES.get(each.name, each.name.replace("_", " ")) for each in comparison.confounds]
    # Every name matters more than any value.
    if len(names) > 2:
        return ", ".join(names)
    pairs = zip(names, comparison.confounds, strict=True)
    return ", ".join(f"{name} ({_brief(each.a)} → {_brief(each.b)})" for name, each in pairs)


def speed(comparison: Comparison) -> str:
    assert comparison.throughput
    a, b = comparison.throughput
    figures = f"A {a:,.1f}, {comparison.side} {b:,.1f} tokens/s in all"
    if comparison.latency and comparison.latency.a * comparison.answered < _TELLING_SECONDS:
        said = f"Too brief to tell: {figures}."
    elif max(a, b) < (1 + _NOTABLE) * min(a, b):
        said = f"Much the same: {figures}."
    else:
        said = f"{'A' if a > b else comparison.side} is faster: {figures}."
    return f"{said} Separate runs on a shared machine may mislead."


def series_rows(
    report: Report, title_width: int = 24, typed: Sequence[str | None] = ()
) -> list[list[str]]:
    """With a header. A side with no label goes by what the user `typed` for it."""
    sides = ["A", *(each.side for each in report.comparisons)]
    names = dict(zip(sides, typed, strict=False))

    def begin(side: str, conditions: Json) -> list[str]:
        date = (conditions.get("started_at") or "")[:16].replace("T", " ")
        name = None if conditions.get("label") else names.get(side)
        return [side, clipped(name or side_title(conditions), title_width), date]

    rows = [["", "", "date (UTC)", "against A", "nats", "changed"]]
    rows.append([*begin("A", report.conditions), "", "", ""])
    for each in report.comparisons:
        gap = "–" if each.gap is None else f"{each.gap:.2f}"
        changed = "–" if each.is_sampled else f"{each.changed:,} of {each.answered:,}"
        rows.append([*begin(each.side, each.conditions), each.verdict, gap, changed])
    return rows


def path_rows(a: TraceReport, b: TraceReport) -> list[list[str]]:
    """With a header."""
    sides = [{variation.path_text(path): path.count for path in side.all_paths} for side in (a, b)]
    paths = sorted(sides[0] | sides[1], key=lambda path: -sum(side.get(path, 0) for side in sides))
    return [
        ["A", "B", ""],
        *([*(f"{side.get(path, 0)}×" for side in sides), path] for path in paths),
    ]


def _brief(value: object) -> str:
    return clipped(value_text(value), 20)
