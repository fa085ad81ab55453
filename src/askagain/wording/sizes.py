"""The chart, plot and caveat that show how far logprobs moved, beside the server's own rounding.

Each takes sizes by their labels. A size is drawn as a multiple of the floor where every size has
one, and otherwise in its own unit.
"""

from collections.abc import Collection, Mapping

from askagain.difference.size_words import (
    floor_for_a_ratio,
    floor_sentence,
    gap_range,
    gap_text,
    own_rounding,
    ratio_range,
    scale_sentences,
    times,
    what_moves,
)
from askagain.render.plots import Plot, Series
from askagain.render.summary import MINOR, Bar, Caveat, Chart, Figures, Line, Section
from askagain.schema.formatting import counted
from askagain.schema.sizes import Size, SizeKind

_READINGS: dict[SizeKind, tuple[str, str]] = {
    "rounding": (MINOR, "harmless"),
    "corruption": ("✗", "beyond rounding"),
    "unknown": ("?", "cannot be told"),
}


def rounding_caveat(size: Size) -> Caveat:
    """Say what rounding is, how much of it this server has, and what fault it could hide."""
    text = f"It is harmless arithmetic noise. {scale_sentences(size)}"
    return Caveat("About rounding", text, mark=MINOR)


def least_sensitive(sizes: Collection[Size]) -> Size:
    """Return the size with the highest measured floor, whose figures stand for all of them."""
    widest = max(sizes, key=lambda size: (size.measured_floor or 0, size.resolution))
    if floor_for_a_ratio(widest):
        return widest
    return widest.model_copy(update={"resolution": max(size.resolution for size in sizes)})


def size_chart(sizes: Mapping[str, Size], origin: str = "") -> Chart | None:
    """Chart each size beside the server's rounding. `origin` names what they are measured from."""
    if not any(size.gap for size in sizes.values()):
        return None
    floors = _floors(sizes)
    widest = least_sensitive(sizes.values())
    bars = [_bar(label, size, floors.get(label)) for label, size in sizes.items()]
    own = own_rounding(widest.measured_floor, widest.paths)
    # A single bar needs another to give it a scale.
    if own and len(bars) == 1:
        value, text = (1.0, "1.0 × rounding") if floors else (own, gap_text(own, widest.unit))
        bars.append(Bar("rounding alone", value, text))
    limit = _limit(sizes, floors)
    limit_text = f"{times(limit)} ×" if floors else gap_text(limit, widest.unit)
    legend = floor_sentence(widest.measured_floor, widest.paths, widest.unit)
    if floors:
        legend += " No bar is part of the rounding that it is set against."
    caption = f"how far {what_moves(widest)} move" + (f" from {origin}" if origin else "")
    line = Line(limit, f"Up to the dashed line, at {limit_text}, it passes for rounding.")
    return Chart(caption, bars, legend=legend, line=line)


def gap_section(sizes: Mapping[str, Size]) -> Section:
    """Plot each size by token position. The section is empty if no line would have two points."""
    sizes = {label: size for label, size in sizes.items() if size.by_position}
    title = "Where in an answer the logprobs move"
    if not any(size.by_position[1:] for size in sizes.values()):
        return Section(title, [])
    floors = _floors(sizes)
    series = [
        Series(
            ", ".join(filter(None, [label, _scope(size)])),
            [(position, gap / floors.get(label, 1)) for position, gap in size.by_position],
            colour="bad" if size.kind == "corruption" else None,
        )
        for label, size in sizes.items()
    ]
    plot = Plot(
        "Gap, as a multiple of this server's rounding" if floors else "Gap, in nats",
        "Each point is the typical gap of eight or more tokens. Rounding stays in or near the"
        " shaded band, and any other change rises well above it. The bar at the top of the page"
        " averages over the positions.",
        "token position in the answer",
        series,
        band=(_limit(sizes, floors), "passes for rounding"),
    )
    return Section(title, [Figures([plot], "gaps.svg")])


def _floors(sizes: Mapping[str, Size]) -> dict[str, float]:
    """Return each size's floor by its label, or none at all if some size lacks one."""
    floors = {label: floor for label, size in sizes.items() if (floor := floor_for_a_ratio(size))}
    return floors if len(floors) == len(sizes) else {}


def _limit(sizes: Mapping[str, Size], floors: Mapping[str, float]) -> float:
    """Return the value up to which a size passes for rounding, on the chart's own scale."""
    return max(size.resolution / floors.get(label, 1) for label, size in sizes.items())


def _scope(size: Size) -> str:
    """Say that a size is of a few answers, if most moved far less."""
    stretch = size.leading_stretch
    return f"in {counted(stretch.responses, 'answer')}" if stretch else ""


def _bar(label: str, size: Size, floor: float | None) -> Bar:
    """Draw the figure that the verdict rests on. A stretch has no interval."""
    stretch = size.leading_stretch
    gap = stretch.gap if stretch else size.gap
    if floor:
        value, text = gap / floor, f"{times(gap / floor)} × rounding"
        spread, spread_text = size.ratio_ci, ratio_range(size)
    else:
        value, text = gap, gap_text(gap, size.unit)
        spread, spread_text = size.ci, gap_range(size)
    if stretch or not gap:
        spread, spread_text = None, _scope(size)
    mark, reading = _READINGS[size.kind] if gap else (MINOR, "no change")
    return Bar(label, value, text, spread, spread_text, mark, reading)
