"""Words for rates, for contrasts between them, and for the point at which answers diverge.

A rate is the share of pairs of answers to one prompt that differ. A `Contrast` compares two
conditions, and a `Fork` describes the divergence point of one prompt's answers.
"""

from dataclasses import replace

from askagain.render.summary import Bar, Example
from askagain.schema.formatting import counted, listed, p_text, percent, span
from askagain.schema.rates import Contrast, Interval, Rate
from askagain.schema.report import Fork, Reading, Report
from askagain.wording.conditions import arm_titles

_READINGS: dict[Reading, str] = {
    "near_tie": "a near tie",
    "wide_margin": "a wide margin: not rounding",
    "sampling": "sampled, so meant to differ",
}
_MAX_VARIANTS = 3


def rate_text(rate: Rate) -> str:
    """Format a rate with its interval, or a zero with its upper bound and what that rests on."""
    if rate.rate is None or rate.shown is None:
        return "no rate"
    scope = ", on these prompts only" if rate.these_prompts_only else ""
    if rate.rate:
        return f"{percent(rate.rate)} ({span(rate.shown)}{scope})"
    is_grouped = rate.families < rate.prompts
    units = counted(rate.families, "family") if is_grouped else counted(rate.prompts, "prompt")
    return f"0% (at most {percent(rate.shown[1])}{scope or f', from {units}'})"


def share_bar(label: str, share: float | None, spread: Interval | None) -> Bar:
    """Return a chart's bar for a fraction and its interval, or an empty bar if either is None."""
    if share is None or spread is None:
        return Bar(label, 0, "no rate")
    low, high = map(percent, spread)
    range_text = f"{low.removesuffix('%')}–{high}" if spread[0] else f"up to {high}"
    return Bar(label, share, percent(share), spread, range_text)


def noisier_text(contrast: Contrast) -> str:
    """Answer in words whether one side of a contrast varies more than the other.

    The test is stricter than a 95% interval, so the interval is given only where the test agrees.
    """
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
    """Answer in words whether the two sides of a contrast differ beyond their own noise."""
    p = p_text(contrast.p_value)
    if contrast.changed == "inconclusive":
        return f"These tries cannot tell: {contrast.why_inconclusive}."
    if contrast.changed == "not_seen":
        return f"No more than noise explains: {percent(contrast.cross_rate)} of pairs across ({p})."
    return (
        f"Yes: {rate_text(contrast.cross)} of pairs across the two differ, {p}. Most on:"
        f" {listed(contrast.changed_prompts)}."
    )


def divergence_example(divergence: Fork, max_variants: int | None = None) -> Example:
    """Return a divergence as an example that shows at most `max_variants` of its answers."""
    variants = divergence.variants[:max_variants]
    return Example(
        [(f"{variant.count:,}×", divergence.shared_prefix + variant.text) for variant in variants],
        divergence.prompt,
        rarer=divergence.distinct - len(variants),
    )


def first_divergence_example(report: Report) -> list[Example]:
    """Return the report's first divergence in text as a list of one example, or an empty list."""
    in_text = (divergence for divergence in report.forks if divergence.reading != "drift_only")
    divergence = min(in_text, key=lambda divergence: divergence.level == "reasoning", default=None)
    if divergence is None:
        return []
    caption = f"They diverge at item {divergence.position}." if divergence.unit == "items" else ""
    if divergence.level == "reasoning":
        caption = "This is the reasoning, and not the answer."
    if report.is_grid:
        caption = f"Under the condition {arm_titles(report)[divergence.arm]}. {caption}".strip()
    reading = "" if divergence.unit == "items" else _READINGS.get(divergence.reading, "")
    return [
        replace(divergence_example(divergence, _MAX_VARIANTS), caption=caption, reading=reading)
    ]


def divergence_text(divergence: Fork) -> str:
    """Describe where a prompt's answers diverge, and what the logprobs show there."""
    unit = (
        "logprob entry"
        if divergence.unit == "logprob entries"
        else divergence.unit.removesuffix("s")
    )
    position = f"{unit} {divergence.position}"
    if divergence.reading == "drift_only":
        drift = f"{divergence.drift or 0:.2g} nats"
        return f"The text agrees, but the logprobs drift from {position}, by up to {drift}."
    what = "variants of the reasoning" if divergence.level == "reasoning" else "variants"
    text = (
        f"{divergence.distinct} {what} in {divergence.responses} responses diverge at {position}."
    )
    if divergence.margin is not None:
        text += f" The top two tokens were {divergence.margin:.2g} nats apart."
    if divergence.reading in _READINGS:
        text += f" It is {_READINGS[divergence.reading]}."
    if divergence.drift:
        text += f" Logprobs had drifted by up to {divergence.drift:.2g} before it."
    elif divergence.drift is not None:
        text += " The logprobs before it agree."
    return text
