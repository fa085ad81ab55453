"""The sentences that every format shares."""

from askagain.options import sent_settings
from askagain.render import distances, variation, verdicts
from askagain.schema.base import Json
from askagain.schema.formatting import counted, listed, p_text, percent, span, value_text
from askagain.schema.plan import SEED_FIELDS
from askagain.schema.rates import ArmReport, Contrast, Delta, Rate
from askagain.schema.report import Fork, Report, RunWarning

STATUS = {
    "found": "found",
    "inconclusive": "inconclusive",
    "not_seen": "not seen",
    "untested": "untested",
}
SIMULATED = "Simulated: these figures come from askagain's simulator, not from a real model."
BURST = (
    "Burst mode sends a prompt's copies together. It is a different experiment from a sweep, and"
    " the rates are not comparable."
)

_WARNING_TITLES = {
    "mostly_censored": "answers cut at the token cap",
    "unscorable": "failed requests",
    "replayed": "a response cache",
    "queued": "a queue at the server",
    "prompt_tokens_differ": "another chat template or tokenizer",
    "penalty_differs": "another repetition penalty",
    "first_response_differs": "a first response that stands alone",
    "low_concurrency": "less load than was asked for",
    "digest_mismatch": "an altered run file",
}
_READINGS = {
    "near_tie": "a near tie, which suggests rounding",
    "wide_margin": "a wide margin, which suggests something other than rounding",
    "sampling": "not at temperature 0, so sampling is expected to differ",
}


def answer(report: Report, *, with_doubts: bool = True, with_labels: bool = True) -> str:
    """The result, in a line or two of plain words."""
    if report.comparison:
        said = distances.verdict(report)
    else:
        said = verdicts.verdict(report) if report.findings else variation.verdict(report)
    findings = {finding.code for finding in report.findings}
    doubts = {w.doubt: None for w in report.warnings if w.doubt and w.code not in findings}
    if report.findings:
        doubts.pop(next((w.doubt for w in report.warnings if w.code == "leak"), None) or "", None)
    if not with_doubts or (not (report.findings or report.comparison) and report.lead.rate is None):
        doubts = {}
    return (
        "".join(f"[{label}] " for label in labels(report) if with_labels)
        + said
        + (f" But {' and '.join(doubts)}: see the warnings." if doubts else "")
    )


def warning_title(warning: RunWarning) -> str:
    return _WARNING_TITLES.get(warning.code, warning.code.replace("_", " "))


def labels(report: Report) -> list[str]:
    is_partial = any(warning.code == "partial_run" for warning in report.warnings)
    marks = {
        "Simulated": report.simulated,
        "Partial run": is_partial,
        "Burst mode": is_burst(report),
    }
    return [label for label, applies in marks.items() if applies]


def is_burst(report: Report) -> bool:
    other = report.comparison.conditions.get("mode") if report.comparison else None
    return other == "burst" or any(
        arm.mode == "burst" and arm.k != 1 for arm in report.arms.values()
    )


def rate_text(rate: Rate) -> str:
    """A rate with its one interval, or a zero with its labelled bound."""
    if rate.rate is None or rate.shown is None:
        return "no rate"
    return f"{percent(rate.rate)} ({interval_text(rate)})"


def interval_text(rate: Rate) -> str:
    if rate.shown is None:
        return "withheld"
    scope = ", on these prompts only" if rate.these_prompts_only else ""
    if rate.rate:
        return span(rate.shown) + scope
    return f"at most {percent(rate.shown[1])}{scope or f', from {_units(rate)}'}"


def _units(rate: Rate) -> str:
    """What the bound at zero counts."""
    is_grouped = rate.families < rate.prompts
    return counted(rate.families, "family") if is_grouped else counted(rate.prompts, "prompt")


def explanation(report: Report) -> str:
    """What the headline counts, and its rate."""
    arm, lead = report.arms[report.headline.arm], report.lead
    if report.trace:
        return "Two runs differ in path when they call other tools, or call them in another order."
    if report.headline.level == "outcome" and report.outcome:
        said = f"Two responses differ when their outcomes ({report.outcome.name}) do."
    else:
        said = "Two responses differ when their text differs at all."
        said += " The outcomes are too few to lead." if report.outcome else ""
    if lead.rate is None:
        return said
    said += f" That was so in {rate_text(lead)} of {counted(lead.pairs, 'pair')}"
    if report.headline.level == "outcome":
        said += f", and the text differed in {rate_text(arm.levels['text'])}"
    return f"{said}."


def arm_conditions(arm: ArmReport) -> str:
    return schedule_text(
        arm.parameters | {"k": arm.k, "n": arm.n, "mode": arm.mode, "cache": arm.cache}, arm.cap
    )


def schedule_text(values: Json, cap: int | str | None) -> str:
    if values.get("k") is None:
        return f"N={values.get('n')}, other conditions unknown"
    parts = [
        f"K={values['k']}",
        f"N={values['n']}",
        f"{values['mode']} mode" if values["mode"] else "no set order",
        f"temperature {value_text(values.get('temperature'))}",
    ]
    parts += [
        f"{name} {value_text(values[name])}"
        for name in (
            *SEED_FIELDS,
            *(n for n, each in sent_settings().items() if each.option.may_drop),
        )
        if name in values
    ]
    parts += [f"max tokens {cap}" if cap else "no token cap"]
    if values.get("cache") == "bypass":
        parts.append("cache bypass asked for")
    return ", ".join(parts)


def lead_contrast(report: Report) -> Contrast | None:
    level = report.comparison.level if report.comparison else report.headline.level
    matching = (
        c
        for c in report.contrasts
        if c.level == level and (report.comparison or c.a == report.headline.arm)
    )
    return next(matching, None)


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
        return f"No more than their own noise explains ({p})."
    return (
        f"Yes: {rate_text(contrast.cross)} of pairs across the two differ, {p}. Most on:"
        f" {listed(contrast.changed_prompts)}."
    )


def speed_text(latency: Delta | None, tokens: Delta | None) -> str:
    if latency is None:
        return "Unknown: a run has no timings."
    said = (
        f"A response took {latency.a:.3g} s on A and {latency.b:.3g} s on B; A minus B is "
        f"{latency.difference:+.3g} s ({latency.ci[0]:+.3g} to {latency.ci[1]:+.3g})."
    )
    if tokens:
        said += (
            f" Tokens per second per request: {tokens.a:.1f} and {tokens.b:.1f}, a difference of"
            f" {tokens.difference:+.1f} ({tokens.ci[0]:+.1f} to {tokens.ci[1]:+.1f})."
        )
    return said


def fork_text(fork: Fork) -> str:
    place = (
        f"{'logprob entry' if fork.unit == 'logprob entries' else fork.unit.removesuffix('s')}"
        f" {fork.position}"
    )
    if fork.reading == "drift_only":
        return (
            f"The text agrees, but the logprobs drift from {place}, by up to {fork.drift or 0:.2g}"
            " nats."
        )
    what = "variants of the reasoning" if fork.level == "reasoning" else "variants"
    said = f"{fork.distinct} {what} in {fork.responses} responses part at {place}."
    if fork.margin is not None:
        said += f" The top two tokens were {fork.margin:.2g} nats apart: {_READINGS[fork.reading]}."
    elif fork.reading == "sampling":
        said += f" The request was {_READINGS['sampling']}."
    if fork.drift is not None:
        said += (
            f" Logprobs had drifted by up to {fork.drift:.2g} before it."
            if fork.drift
            else " The logprobs before it agree."
        )
    return said
