"""How far apart two servers are, in words and as bars."""

from askagain.difference.size_words import gap_text
from askagain.render.summary import Bar, Chart, Example
from askagain.schema.comparisons import ChangedAnswer, Distance, ForkReading, Sameness
from askagain.schema.formatting import counted, p_text, percent

HEADS: dict[Sameness, str] = {
    "identical": "Identical",
    "rounding": "Only rounding",
    "different": "Different",
    "undecided": "Undecided",
}
_READINGS: dict[ForkReading, str] = {
    "near_tie": "a near tie",
    "not_rounding": "beyond what rounding could tip",
    "unknown": "",
}
_LEGEND = "The gap is how far the logprobs of the same tokens typically moved."
_VECTOR_LEGEND = "The gap is how far a vector moved, as a share of its length, or a score."


def sentence(distance: Distance) -> str:
    head, asked = HEADS[distance.verdict], counted(distance.answered, "prompt")
    if distance.verdict == "identical":
        return f"{head} on {asked}. {distance.why}"
    if distance.changed and not distance.is_sampled:
        return f"{head}: the answer changed on {distance.changed:,} of {asked}. {distance.why}"
    sampled = " whose answers are sampled" if distance.is_sampled else ""
    return f"{head}, on {asked}{sampled}. {distance.why}"


def gap_chart(distances: dict[str, Distance], origin: str) -> Chart | None:
    """Each one's gap from the origin, and last the most that rounding gives any of them."""
    floors = [each.floor for each in distances.values() if each.floor]
    if not floors or not any(each.gap for each in distances.values()):
        return None
    first, *others = distances.values()
    unit = first.size.unit if first.size else "nats"
    bars = [
        Bar(name, each.gap, gap_text(each.gap, unit), each.gap_ci, _range(each))
        for name, each in distances.items()
        if each.gap is not None
    ]
    bars.append(Bar("rounding alone", max(floors), gap_text(max(floors), unit)))
    if unit != "nats":
        return Chart(f"gap from {origin}", bars, legend=_VECTOR_LEGEND)
    return Chart(f"gap from {origin}", bars, "" if others else _sizes(first), _LEGEND)


def figures(distance: Distance) -> dict[str, str]:
    """Those that were measured, by name."""
    gaps = {
        "gap": distance.gap,
        "gap of rounding alone": distance.floor,
        "gap of the first side from itself": distance.floor_a,
        "gap of the other side from itself": distance.floor_b,
    }
    unit = distance.size.unit if distance.size else "nats"
    known = {name: gap_text(gap, unit) for name, gap in gaps.items() if gap is not None}
    if distance.basis == "logprobs":
        known |= {"95% range of the gap": _range(distance), "agreement": _sizes(distance)}
    if distance.kernel_p is not None:
        known["kernel test of the words"] = p_text(distance.kernel_p)
    return known


def change_example(change: ChangedAnswer, labels: tuple[str, str]) -> Example:
    """A baseline of digests has no earlier answer to show."""
    texts = zip(labels, (change.a, change.b), strict=True)
    return Example(
        [(label, text) for label, text in texts if text is not None],
        change.prompt or change.prompt_id,
        change.prompt_id,
        caption=f"Outcome: {' → '.join(change.outcomes)}." if change.outcomes else "",
        reading=_READINGS[change.reading],
    )


def _range(distance: Distance) -> str:
    if not distance.gap_ci:
        return ""
    low, high = distance.gap_ci
    return f"{low:.2f}–{high:.2f}" if high >= 0.01 else f"{low:.1g}–{high:.1g}"


def _sizes(distance: Distance) -> str:
    said = f"The likeliest token is the same at {percent(distance.top1_agreement or 0)} of places"
    return said + ("." if distance.kl is None else f"; KL at least {distance.kl:.2g}.")
