"""The place where answers to one prompt part."""

from dataclasses import replace

from askagain.render.summary import Example
from askagain.schema.report import Fork, Reading, Report
from askagain.wording.conditions import arm_titles

_READINGS: dict[Reading, str] = {
    "near_tie": "a near tie",
    "wide_margin": "a wide margin: not rounding",
    "sampling": "sampled, so meant to differ",
}
_VARIANTS = 3


def fork_example(fork: Fork, most: int | None = None) -> Example:
    variants = fork.variants[:most]
    return Example(
        [(f"{each.count:,}×", fork.shared_prefix + each.text) for each in variants],
        fork.prompt,
        rarer=fork.distinct - len(variants),
    )


def first_fork(report: Report) -> list[Example]:
    """As the example of a summary, if any answers parted."""
    fork = next((each for each in report.forks if each.reading != "drift_only"), None)
    if fork is None:
        return []
    caption = f"They part at item {fork.position}." if fork.unit == "items" else ""
    if report.is_grid:
        caption = f"Under the condition {arm_titles(report)[fork.arm]}. {caption}".strip()
    reading = "" if fork.unit == "items" else _READINGS.get(fork.reading, "")
    return [replace(fork_example(fork, _VARIANTS), caption=caption, reading=reading)]


def fork_text(fork: Fork) -> str:
    unit = "logprob entry" if fork.unit == "logprob entries" else fork.unit.removesuffix("s")
    place = f"{unit} {fork.position}"
    if fork.reading == "drift_only":
        drift = f"{fork.drift or 0:.2g} nats"
        return f"The text agrees, but the logprobs drift from {place}, by up to {drift}."
    what = "variants of the reasoning" if fork.level == "reasoning" else "variants"
    said = f"{fork.distinct} {what} in {fork.responses} responses part at {place}."
    if fork.margin is not None:
        said += f" The top two tokens were {fork.margin:.2g} nats apart."
    if fork.reading in _READINGS:
        said += f" It is {_READINGS[fork.reading]}."
    if fork.drift:
        said += f" Logprobs had drifted by up to {fork.drift:.2g} before it."
    elif fork.drift is not None:
        said += " The logprobs before it agree."
    return said
