"""The wording of a `Size`, which is how far logprobs or vectors moved, for every command."""

import math

from askagain.schema.formatting import counted
from askagain.schema.sizes import Retrieval, Size, SizeUnit

BUG_OR_SETTING = "a bug, or a lossy setting such as a 4-bit cache"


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


def in_brief(size: Size) -> str:
    """Describe a size in one sentence, beside the gap that rounding gives.

    A stretch of outlier tokens is named where the typical gap would hide it.
    """
    spread = f" ({nats(size.ci[0])}–{nats(size.ci[1])})" if size.ci and size.gap else ""
    sentence = f"Gap {gap_text(size.gap, size.unit)}{spread}"
    if size.has_other_length:
        sentence += ", with another length or other dimensions"
    elif size.unit == "distance":
        sentence += f", a cosine of {_cosine(size.gap)}"
    if size.stretch and size.gap < size.stretch.gap / 2:
        answers = counted(size.stretch.responses, "answer")
        sentence += f", but {nats(size.stretch.gap)} in {answers}"
    if size.stretch and size.kind == "corruption":
        sentence += f" from token {size.stretch.begins_at:,}"
    return f"{sentence}; rounding is {nats(size.floor)}."


def in_full(size: Size) -> str:
    """Describe a size, what it was measured on, and whether it is rounding."""
    floor = "as this server's other paths show" if size.is_floor_measured else "on small models"
    positions = counted(size.places, "token" if size.unit == "nats" else "item")
    conclusions = {
        "rounding": f"It looks like rounding. {resolution_sentence(size)}",
        "corruption": f"That is beyond rounding: {BUG_OR_SETTING}.",
        "unknown": f"Whether that is rounding is unknown: {size.why}.",
    }
    return (
        f"{in_brief(size).removesuffix('.')}, {floor}. It was measured at"
        f" {positions} of {counted(size.responses, 'answer')}."
        f" {conclusions[size.kind]}"
    )


def resolution_sentence(size: Size) -> str:
    """Say how small a fault would have to be to pass for rounding."""
    return f"A fault under {gap_text(size.resolution, size.unit)} would pass for rounding."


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
