"""Rates, their contrasts, and the place where answers diverge, in words."""

from dataclasses import replace

from askagain.render.summary import Bar, Example
from askagain.schema.formatting import counted, listed, p_text, percent, span
from askagain.schema.rates import Contrast, Interval, Rate
from askagain.schema.report import Fork, Reading, Report
from askagain.wording.conditions import arm_titles


def rate_text(rate: Rate) -> str:
    """A rate with its one interval, or a zero with its labelled bound."""
    if rate.rate is None or rate.shown is None:
        return "no rate"
    scope = ", on these prompts only" if rate.these_prompts_only else ""
    if rate.rate:
        return f"{percent(rate.rate)} ({span(rate.shown)}{scope})"
    is_grouped = rate.families < rate.prompts
    units = counted(rate.families, "family") if is_grouped else counted(rate.prompts, "prompt")
    return f"0% (at most {percent(rate.shown[1])}{scope or f', from {units}'})"


def share_bar(label: str, share: float | None, spread: Interval | None) -> Bar:
    if share is None or spread is None:
        return Bar(label, 0, "no rate")
    low, high = map(percent, spread)
    ranged = f"{low.removesuffix('%')}–{high}" if spread[0] else f"up to {high}"
    return Bar(label, share, percent(share), spread, ranged)


def noisier_text(contrast: Contrast) -> str:
    """The test is stricter than a 95% interval, so one is given only where the test agrees."""
    gap, p = contrast.rate_difference, p_text(contrast.p_noisier)
    figures = f"{contrast.a} {percent(gap.a)}, {contrast.b} {percent(gap.b)}"
    if contrast.noisier == "inconclusive":
        return f"These tries cannot tell: {figures}."
    if contrast.noisier == "not_seen":
        return f"Too close to say: {figures} ({p})."
    return (
        f"Yes, {contrast.a if gap.difference > 0 else contrast.b} varies more: {figures}. The"
        f" difference is {100 * gap.difference:+.1f} points ({100 * gap.ci[0]:+.1f} to"
        f" {100 * gap.ci[1]:+.1f}, {p})."
    )


def changed_text(contrast: Contrast) -> str:
    p = p_text(contrast.p_value)
    if contrast.changed == "inconclusive":
        return f"These tries cannot tell: {contrast.why_inconclusive}."
    if contrast.changed == "not_seen":
        return f"No more than noise explains: {percent(contrast.cross_rate)} of pairs across ({p})."
    return (
        f"Yes: {rate_text(contrast.cross)} of pairs across the two differ, {p}. Most on:"
        f" {listed(contrast.changed_prompts)}."
    )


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
