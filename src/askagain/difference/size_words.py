"""A size in words, the same for every command."""

from askagain.schema.formatting import counted
from askagain.schema.sizes import Size

BUG_OR_SETTING = "a bug, or a lossy setting such as a 4-bit cache"


def nats(value: float) -> str:
    return f"{value:.2f}" if value >= 0.01 else f"{value:.1g}"


def in_brief(size: Size) -> str:
    """A stretch leads where the typical gap would hide it."""
    spread = f" ({nats(size.ci[0])}–{nats(size.ci[1])})" if size.ci and size.gap else ""
    said = f"Gap {nats(size.gap)} nats{spread}"
    if size.stretch and size.gap < size.stretch.gap / 2:
        answers = counted(size.stretch.responses, "answer")
        said += f", but {nats(size.stretch.gap)} in {answers}"
    if size.stretch and size.kind == "corruption":
        said += f" from token {size.stretch.begins_at:,}"
    return f"{said}; rounding is {nats(size.floor)}."


def in_full(size: Size) -> str:
    floor = "as this server's other paths show" if size.is_floor_measured else "on small models"
    said = {
        "rounding": f"It looks like rounding. {too_small(size)}",
        "corruption": f"That is beyond rounding: {BUG_OR_SETTING}.",
        "unknown": f"Whether that is rounding is unknown: {size.why}.",
    }
    return (
        f"{in_brief(size).removesuffix('.')}, {floor}. It was measured at"
        f" {counted(size.places, 'token')} of {counted(size.responses, 'answer')}."
        f" {said[size.kind]}"
    )


def too_small(size: Size) -> str:
    return f"A fault under {nats(size.resolution)} nats would pass for rounding."
