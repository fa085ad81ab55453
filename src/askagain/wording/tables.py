"""The rows of the tables that any report may have. A row gives its cells by their headings."""

from collections.abc import Iterable, Iterator

from askagain.render.blocks import Table
from askagain.schema.formatting import clipped, percent, span, value_text
from askagain.schema.rates import Interval, LevelReport
from askagain.schema.report import Report
from askagain.wording.conditions import traits_by_arm
from askagain.wording.rates import changed_text, noisier_text, rate_text

Cells = dict[str, str]
Levels = list[tuple[Cells, LevelReport]]
"""Each level of each arm, with the cells that name it."""

NONE = "–"


def table_of(rows: Iterable[Cells]) -> Table | None:
    rows = list(rows)
    return Table(list(rows[0]), [list(row.values()) for row in rows]) if rows else None


def levels_of(report: Report, *, of_these_prompts: bool = False) -> Levels:
    levels = []
    for name, arm in report.arms.items():
        for level, each in arm.levels.items():
            own = {"ci": each.ci_fixed, "these_prompts_only": True} if of_these_prompts else {}
            levels.append(({"Arm": name, "Level": level}, each.model_copy(update=own)))
    return levels


def arms(report: Report) -> Iterator[Cells]:
    for name, traits in traits_by_arm(report).items():
        repeats = f"{report.arms[name].n:,}"
        how = ", ".join(traits) or "conditions unknown"
        yield {"Arm": name, "Repeats": repeats, "How it was sent": how}


def rates(levels: Levels) -> Iterator[Cells]:
    for named, each in levels:
        share, majority = each.r_at_n, each.mean_majority_share
        pairs = f"withheld: {each.withheld}" if each.withheld else rate_text(each)
        prompts = f"{percent(share.rate)} in {share.n} tries ({span(share.ci)})" if share else NONE
        yield named | {
            "Pairs that differ (95%)": pairs,
            "Prompts that differ (95%)": prompts,
            "Alike to the cap": f"{each.censored_pairs:,} of {each.pairs:,}",
            "Variants a prompt": _number(each.mean_variants),
            "Majority share": percent(majority) if majority else NONE,
        }


def all_intervals(levels: Levels) -> Iterator[Cells]:
    for named, each in levels:
        bound = NONE
        if upper := each.upper_bound:
            bound = f"{percent(upper.prompt)} over prompts, {percent(upper.family)} over families"
        yield named | {
            "Prompts like these (ci)": _span(each.ci),
            "Plain bootstrap": _span(each.ci_bootstrap),
            "These prompts (ci_fixed)": _span(each.ci_fixed),
            "Bound at zero": bound,
        }


def partial_rates(levels: Levels) -> Iterator[Cells]:
    for named, each in levels:
        if each.rate and each.without_first and each.uncensored:
            yield named | {
                "Without first responses": rate_text(each.without_first),
                "Without pairs alike to the cap": rate_text(each.uncensored),
            }


def curves(levels: Levels) -> Iterator[Cells]:
    for named, each in levels:
        if each.curve:
            points = ", ".join(f"{at}: {percent(share)}" for at, share in each.curve.points)
            yield named | {"Unit": each.curve.unit, "Pairs that differ by each position": points}


def outcomes(report: Report) -> Iterator[Cells]:
    for name, arm in report.arms.items():
        if each := arm.levels.get("outcome"):
            classes = ", ".join(f"{count:,} {kind}" for kind, count in each.outcome_classes.items())
            yield {
                "Arm": name,
                "Outcome classes": classes,
                "Only answered against ran out of tokens": (
                    rate_text(each.cap_only) if each.cap_only else NONE
                ),
            }


def contrasts(report: Report) -> Iterator[Cells]:
    for each in report.contrasts:
        firsts = ", first responses left out" if each.without_first else ""
        yield {
            "Contrast": f"{each.a} against {each.b}, by {each.level}{firsts}",
            "Is one less repeatable?": noisier_text(each),
            "Do they answer differently, beyond their own noise?": changed_text(each),
        }


def shares_of_arms(report: Report) -> Iterator[Cells]:
    """Each backend's responses, and those of each part of a resumed run."""
    for name, arm in report.arms.items():
        shares = [(f"backend {each.backend}", each.responses, each.text) for each in arm.backends]
        if len(arm.parts) > 1:
            shares += [(f"part {each.part + 1}", each.responses, each.text) for each in arm.parts]
        for share, count, rate in shares:
            yield {"Arm": name, "Of": share, "Responses": f"{count:,}", "Text": rate_text(rate)}


def load(report: Report) -> Iterator[Cells]:
    for name, arm in report.arms.items():
        if arm.k is None:
            continue
        latency = NONE
        if arm.latency_median is not None:
            latency = f"{arm.latency_median:.3g} s, {arm.latency_p95:.3g} s"
        yield {
            "Arm": name,
            "K": str(arm.k),
            "In flight": "unknown" if arm.is_saturated else _number(arm.in_flight_mean),
            "Generating": _number(arm.generating_mean),
            "Latency p50, p95": latency,
            "Tokens/s, with filler": _number(arm.server_tokens_per_second),
            "Sent + filler": f"{arm.requests:,} + {arm.filler_requests:,}",
            "Unscorable": f"{arm.unscorable:,}",
        }


def families(level: LevelReport, most: int) -> Iterator[Cells]:
    for each in sorted(level.per_family, key=lambda family: -family.rate)[:most]:
        spread = span(each.ci_fixed) if each.rate else f"at most {percent(each.ci_fixed[1])}"
        yield {
            "Family": each.family,
            "Prompts": f"{each.prompts:,}",
            "Pairs that differ (95%, on these prompts)": f"{percent(each.rate)} ({spread})",
        }


def prompts(level: LevelReport, most: int) -> Iterator[Cells]:
    for each in sorted(level.per_prompt, key=lambda prompt: -prompt.rate)[:most]:
        yield {
            "Prompt": each.id,
            "Responses": f"{each.responses:,}",
            "Distinct variants": f"{each.variants:,}",
            "Majority share": percent(each.majority_share),
        }


def conditions(report: Report) -> Table:
    rows = [
        [name.replace("_", " "), "unknown" if value is None else value_text(value)]
        for name, value in report.conditions.items()
        if value is not None or name in ("model", "engine")
    ]
    if fields := report.arms[report.headline.arm].parameters:
        rows.append(["request fields", clipped(value_text(fields), 600)])
    if added := dict.fromkeys(name for arm in report.arms.values() for name in arm.added_fields):
        rows.append(["fields added by askagain", ", ".join(added)])
    for change in report.preflight:
        to = f" ({change.to})" if change.to else ""
        rows.append(["preflight", f"{change.action} {change.field}{to}, shape: {change.shape}"])
    if report.outcome and report.outcome.sha256:
        rows.append(["grader sha256", report.outcome.sha256])
    return Table(["Condition", "Value"], [*rows, ["run sha256", report.run_sha256]])


def _number(value: float | None) -> str:
    return NONE if value is None else f"{value:,.1f}"


def _span(interval: Interval | None) -> str:
    return span(interval) if interval else NONE
