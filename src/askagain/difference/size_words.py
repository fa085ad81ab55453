"""A size in words, the same for every command."""

import math

from askagain.schema.formatting import counted
from askagain.schema.sizes import Retrieval, Size, SizeUnit

BUG_OR_SETTING = "a bug, or a lossy setting such as a 4-bit cache"


def nats(value: float) -> str:
    return f"{value:.2f}" if value >= 0.01 else f"{value:.1g}"


def gap_text(gap: float, unit: SizeUnit) -> str:
    return f"{nats(gap)} nats" if unit == "nats" else nats(gap)


def what_moves(size: Size | None) -> str:
    return {"nats": "logprobs", "distance": "vectors", "score": "scores"}[
        size.unit if size else "nats"
    ]


def in_brief(size: Size) -> str:
    """A stretch leads where the typical gap would hide it."""
    spread = f" ({nats(size.ci[0])}–{nats(size.ci[1])})" if size.ci and size.gap else ""
    said = f"Gap {gap_text(size.gap, size.unit)}{spread}"
    if size.has_other_length:
        said += ", with another length or other dimensions"
    elif size.unit == "distance":
        said += f", a cosine of {_cosine(size.gap)}"
    if size.stretch and size.gap < size.stretch.gap / 2:
        answers = counted(size.stretch.responses, "answer")
        said += f", but {nats(size.stretch.gap)} in {answers}"
    if size.stretch and size.kind == "corruption":
        said += f" from token {size.stretch.begins_at:,}"
    return f"{said}; rounding is {nats(size.floor)}."


def in_full(size: Size) -> str:
    floor = "as this server's other paths show" if size.is_floor_measured else "on small models"
    places = counted(size.places, "token" if size.unit == "nats" else "item")
    said = {
        "rounding": f"It looks like rounding. {too_small(size)}",
        "corruption": f"That is beyond rounding: {BUG_OR_SETTING}.",
        "unknown": f"Whether that is rounding is unknown: {size.why}.",
    }
    return (
        f"{in_brief(size).removesuffix('.')}, {floor}. It was measured at"
        f" {places} of {counted(size.responses, 'answer')}."
        f" {said[size.kind]}"
    )


def too_small(size: Size) -> str:
    return f"A fault under {gap_text(size.resolution, size.unit)} would pass for rounding."


def retrieval_sentence(retrieval: Retrieval) -> str:
    count = f"{retrieval.changed:,}" if retrieval.changed else "none"
    if retrieval.of == "ranking":
        return f"The rank changed for {count} of {counted(retrieval.items, 'document')}."
    return f"The nearest neighbours changed for {count} of {counted(retrieval.items, 'text')}."


def _cosine(distance: float) -> str:
    """With three digits past its nines."""
    short = distance**2 / 2
    return f"{1 - short:.{min(2 - math.floor(math.log10(short)), 7)}f}" if short else "1"
