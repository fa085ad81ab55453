"""The wording of a `Size`, which is how far logprobs or vectors moved, for every command."""

import math
from collections.abc import Iterable, Sequence

from askagain.schema.formatting import counted
from askagain.schema.sizes import (
    CACHE,
    GENERATION,
    LOAD,
    NARROW_SHARE,
    REPEAT,
    RESTART,
    PathGap,
    Retrieval,
    Size,
    SizeUnit,
)

BUG_OR_SETTING = "a bug, or a lossy setting such as a 4-bit cache"
_PATHS = {
    REPEAT: "between repeats",
    RESTART: "across restarts",
    CACHE: "with the cache",
    LOAD: "under load",
    GENERATION: "on rereading",
}
# Where a floor stands among real servers: for logprobs (true), and for vectors. docs/rounding.md
# lists the measurements.
_STANDINGS = {
    True: (
        (0.02, "less than bfloat16 models do", "They have about 0.04."),
        (0.085, "as dense models do", "They have 0.04 to 0.08."),
        (0.11, "as both dense models and mixtures of experts may", "They have 0.04 to 0.25."),
        (0.33, "as mixtures of experts do", "They have 0.09 to 0.25."),
        (
            math.inf,
            "as a lossy setting would, and more than large mixtures of experts do",
            "They have up to 0.25.",
        ),
    ),
    False: (
        (0.03, "no more than 8-bit MiniLM models do", "They have up to 0.02."),
        (math.inf, "more than 8-bit MiniLM models do", "They have up to 0.02."),
    ),
}


def nats(value: float) -> str:
    """Format a gap to two decimals, or to one significant digit if it is under 0.01."""
    return f"{value:.2f}" if value >= 0.01 else f"{value:.1g}"


def gap_text(gap: float, unit: SizeUnit) -> str:
    """Format a gap, with its unit if that is nats."""
    return f"{nats(gap)} nats" if unit == "nats" else nats(gap)


def what_moves(size: Size | None) -> str:
    """Return the plural noun for what the size measures: logprobs, vectors or scores."""
    return {"nats": "logprobs", "distance": "vectors", "score": "scores"}[
        size.unit if size else "nats"
    ]


def times(ratio: float) -> str:
    """Format a multiple of the floor, with a decimal only where that matters."""
    return f"{ratio:,.0f}" if ratio >= 10 else f"{ratio:.1f}"


def ratio_range(size: Size) -> str:
    """Format the interval of a size's ratio to the floor, or return "" if it has none."""
    return "–".join(map(times, size.ratio_ci or ()))


def gap_range(size: Size) -> str:
    """Format the interval of a size's gap, or return "" if it has none."""
    return "–".join(map(nats, size.ci or ()))


def paths_text(paths: Iterable[PathGap]) -> str:
    """Say under what conditions these paths were measured, as in "under load"."""
    return " and ".join(dict.fromkeys(_PATHS.get(path.name, path.name) for path in paths))


def gaps_of_paths(paths: Sequence[PathGap]) -> str:
    """List how far each path moved, as in "0.04 under load and 0.05 with the cache"."""
    *others, last = (f"{nats(path.gap)} {paths_text([path])}" for path in paths)
    return f"{', '.join(others)} and {last}" if others else last


def in_brief(size: Size) -> str:
    """Describe a size in one sentence: as a multiple of the server's rounding, if that is known.

    A stretch of outlier tokens is named where the typical gap would hide it.
    """
    floor, stretch = floor_for_a_ratio(size), size.leading_stretch
    if not size.gap:
        return f"The {what_moves(size)} did not move."
    sentence = f"{what_moves(size).capitalize()} move by "
    if floor and 10 * size.gap < floor:
        sentence += "under a tenth of this server's rounding"
    elif floor:
        spread = f" ({ratio_range(size)})" if size.ratio_ci else ""
        sentence += f"{times(size.gap / floor)} times this server's rounding{spread}"
    else:
        sentence += _gap_with_its_range(size)
    if size.has_other_length:
        sentence += ", with another length or other dimensions"
    elif size.unit == "distance":
        sentence += f", a cosine of {_cosine(size.gap)}"
    if stretch:
        far = f"{times(stretch.gap / floor)} times" if floor else nats(stretch.gap)
        where = f"in {counted(stretch.responses, 'answer')}" if size.responses > 1 else "in part"
        sentence += f", but by {far} {where}"
    if size.stretch and size.stretch.begins_at > 1 and size.kind == "corruption":
        sentence += f" from token {size.stretch.begins_at:,}"
    return f"{sentence}."


def in_full(size: Size) -> str:
    """Describe a size, what it was measured on, and whether it is rounding."""
    positions = counted(size.places, "token" if size.unit == "nats" else "item")
    measured = f"at {positions} of {counted(size.responses, 'answer')}"
    if size.gap and floor_for_a_ratio(size):
        measured = f"That is a gap of {_gap_with_its_range(size)}, measured {measured}"
    else:
        measured = f"It was measured {measured}"
    kl = "" if size.kl is None else f"; KL is at least {size.kl:.2g}"
    conclusions = {
        "rounding": f"It looks like rounding. {resolution_sentence(size)}",
        "corruption": f"That is beyond rounding: {BUG_OR_SETTING}.",
        "unknown": f"Whether that is rounding is unknown: {size.why}.",
    }
    floor = floor_sentence(size.measured_floor, size.paths, size.unit)
    if size.paths:
        floor += f" That comes from its gaps of {gaps_of_paths(size.paths)}."
    return f"{in_brief(size)} {measured}{kl}. {floor} {conclusions[size.kind]}"


def floor_sentence(floor: float | None, paths: Sequence[PathGap], unit: SizeUnit) -> str:
    """Say how far this server rounds, and how real servers compare."""
    if not (floor and (own := own_rounding(floor, paths))):
        return "This server's own rounding could not be measured."
    standing, others = _standing(own, paths, unit)
    return f"This server rounds by {gap_text(own, unit)}, {standing}. {others}"


def _standing(floor: float, paths: Sequence[PathGap], unit: SizeUnit) -> tuple[str, str]:
    """Return how a floor compares with those of real servers, and their figures."""
    is_narrow = unit == "nats" and bool(paths) and all(path.is_narrow for path in paths)
    like = floor / NARROW_SHARE if is_narrow else floor
    standings = _STANDINGS[unit == "nats"]
    return next((words, figures) for below, words, figures in standings if like < below)


def resolution_sentence(size: Size) -> str:
    """Say how small a fault would have to be to pass for rounding."""
    if floor := floor_for_a_ratio(size):
        return (
            f"A fault under {times(size.resolution / floor)} times the rounding would pass for it."
        )
    return f"A fault under {gap_text(size.resolution, size.unit)} would pass for rounding."


def scale_sentences(size: Size) -> str:
    """Say how this server rounds and, if the size is rounding, what fault could hide in it.

    It is for a first screen, so it gives a figure in nats only where there is no ratio.
    """
    if floor := floor_for_a_ratio(size):
        standing, _ = _standing(own_rounding(floor, size.paths) or floor, size.paths, size.unit)
        scale = f"This server rounds {standing}."
    else:
        scale = floor_sentence(size.measured_floor, size.paths, size.unit)
    if size.kind == "rounding" and size.unit == "nats" and not size.measured_floor:
        scale = f"{scale[:-1]}, so a dense model's was assumed."
    return f"{scale} {resolution_sentence(size)}" if size.kind == "rounding" else scale


def own_rounding(floor: float | None, paths: Sequence[PathGap]) -> float | None:
    """Return the floor as the paths gave it, since a tiny one is raised before it is used."""
    return floor and min(floor, max((path.gap for path in paths), default=floor))


def floor_for_a_ratio(size: Size) -> float | None:
    """Return the floor, if it is near what was measured, so that a ratio to it means something."""
    floor = size.measured_floor
    return floor if floor and 2 * (own_rounding(floor, size.paths) or 0) > floor else None


def _gap_with_its_range(size: Size) -> str:
    return gap_text(size.gap, size.unit) + (f" ({gap_range(size)})" if size.ci else "")


def retrieval_sentence(retrieval: Retrieval) -> str:
    """Say how many ranks or nearest neighbours the differences changed."""
    count = f"{retrieval.changed:,}" if retrieval.changed else "none"
    if retrieval.of == "ranking":
        return f"The rank changed for {count} of {counted(retrieval.items, 'document')}."
    return f"The nearest neighbours changed for {count} of {counted(retrieval.items, 'text')}."


def _cosine(distance: float) -> str:
    """Format the cosine of unit vectors this far apart, with three digits past its nines."""
    shortfall = distance**2 / 2
    return (
        f"{1 - shortfall:.{min(2 - math.floor(math.log10(shortfall)), 7)}f}" if shortfall else "1"
    )
