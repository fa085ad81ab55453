"""The rows of the tables that any report may have.

A row maps each column's heading to its cell. An arm is one condition of sending, and a level is
what was compared: outcome, text, reasoning or logprobs. The cap is the limit on an answer's tokens.
"""

from collections.abc import Iterable, Iterator

from askagain.render.blocks import Table
from askagain.schema.formatting import clipped, percent, span, value_text
from askagain.schema.rates import Interval, LevelReport
from askagain.schema.report import Report
from askagain.wording.conditions import traits_by_arm
from askagain.wording.rates import changed_text, noisier_text, rate_text

Cells = dict[str, str]
Levels = list[tuple[Cells, LevelReport]]
"""The figures for each level of each arm, with the cells that name that arm and level."""

NONE = "–"


def table_of(rows: Iterable[Cells]) -> Table | None:
    """Return the rows as a table with the first row's keys as its header, or None if empty."""
    rows = list(rows)
    return Table(list(rows[0]), [list(row.values()) for row in rows]) if rows else None


def levels_of(report: Report, *, of_these_prompts: bool = False) -> Levels:
    """Return the figures for each level of each arm.

    With `of_these_prompts`, each interval covers only the prompts that were sent.
    """
    levels = []
    for name, arm in report.arms.items():
        for level, level_report in arm.levels.items():
            update = (
                {"ci": level_report.ci_fixed, "these_prompts_only": True}
                if of_these_prompts
                else {}
            )
            levels.append(
                ({"Condition": name, "Compared by": level}, level_report.model_copy(update=update))
            )
    return levels


def arms(report: Report) -> Iterator[Cells]:
    """Yield a row for each arm, with its number of repeats and how it was sent."""
    for name, traits in traits_by_arm(report).items():
        repeats = f"{report.arms[name].n:,}"
        how = ", ".join(traits) or "conditions unknown"
        yield {"Condition": name, "Repeats": repeats, "How it was sent": how}


def rates(levels: Levels) -> Iterator[Cells]:
    """Yield a row for each level, with the shares of pairs and of prompts that differ."""
    for name_cells, level in levels:
        share, majority = level.r_at_n, level.mean_majority_share
        pairs = f"withheld: {level.withheld}" if level.withheld else rate_text(level)
        prompts = f"{percent(share.rate)} in {share.n} tries ({span(share.ci)})" if share else NONE
        yield name_cells | {
            "Pairs that differ (95%)": pairs,
            "Prompts that differ (95%)": prompts,
            "Pairs alike until the token cap": f"{level.censored_pairs:,} of {level.pairs:,}",
            "Distinct answers a prompt": _number(level.mean_variants),
            "Majority share": percent(majority) if majority else NONE,
        }


def all_intervals(levels: Levels) -> Iterator[Cells]:
    """Yield a row for each level, with every kind of interval for its rate."""
    for name_cells, level in levels:
        bound = NONE
        if upper := level.upper_bound:
            bound = f"{percent(upper.prompt)} over prompts, {percent(upper.family)} over families"
        yield name_cells | {
            "Prompts like these (ci)": _span(level.ci),
            "Plain bootstrap": _span(level.ci_bootstrap),
            "These prompts (ci_fixed)": _span(level.ci_fixed),
            "Bound at zero": bound,
        }


def partial_rates(levels: Levels) -> Iterator[Cells]:
    """Yield each nonzero rate without first responses, and without pairs alike up to the cap."""
    for name_cells, level in levels:
        if level.rate and level.without_first and level.uncensored:
            yield name_cells | {
                "Without first responses": rate_text(level.without_first),
                "Without pairs alike to the cap": rate_text(level.uncensored),
            }


def curves(levels: Levels) -> Iterator[Cells]:
    """Yield a row for each divergence curve: the share of pairs that differ by each position."""
    for name_cells, level in levels:
        if level.curve:
            points = ", ".join(
                f"{position}: {percent(share)}" for position, share in level.curve.points
            )
            yield name_cells | {
                "Unit": level.curve.unit,
                "Pairs that differ by each position": points,
            }


def outcomes(report: Report) -> Iterator[Cells]:
    """Yield a row for each arm that has outcomes, with the count of each class of outcome."""
    for name, arm in report.arms.items():
        if level := arm.levels.get("outcome"):
            classes = ", ".join(
                f"{count:,} {kind}" for kind, count in level.outcome_classes.items()
            )
            yield {
                "Condition": name,
                "Outcome classes": classes,
                "Only answered against ran out of tokens": (
                    rate_text(level.cap_only) if level.cap_only else NONE
                ),
            }


def contrasts(report: Report) -> Iterator[Cells]:
    """Yield a row for each contrast between two arms, with the answers of its two tests."""
    for contrast in report.contrasts:
        firsts = ", first responses left out" if contrast.without_first else ""
        yield {
            "Contrast": f"{contrast.a} against {contrast.b}, by {contrast.level}{firsts}",
            "Is one less repeatable?": noisier_text(contrast),
            "Do they answer differently, beyond their own noise?": changed_text(contrast),
        }


def rates_by_backend_and_part(report: Report) -> Iterator[Cells]:
    """Yield the text rate within each backend, and within each part of a resumed run."""
    for name, arm in report.arms.items():
        groups = [
            (f"backend {backend.backend}", backend.responses, backend.text)
            for backend in arm.backends
        ]
        if len(arm.parts) > 1:
            groups += [(f"part {part.part + 1}", part.responses, part.text) for part in arm.parts]
        for group, count, rate in groups:
            yield {
                "Condition": name,
                "Of": group,
                "Responses": f"{count:,}",
                "Text": rate_text(rate),
            }


def load(report: Report) -> Iterator[Cells]:
    """Yield a row of concurrency, latency and throughput for each arm whose load is known."""
    for name, arm in report.arms.items():
        if arm.k is None:
            continue
        latency = NONE
        if arm.latency_median is not None:
            latency = f"{arm.latency_median:.3g} s, {arm.latency_p95:.3g} s"
        yield {
            "Condition": name,
            "Requests at once": str(arm.k),
            "In flight": "unknown" if arm.is_saturated else _number(arm.in_flight_mean),
            "Generating": _number(arm.generating_mean),
            "Latency p50, p95": latency,
            "Tokens/s, in all": _number(arm.server_tokens_per_second),
            "Measured + background requests": f"{arm.requests:,} + {arm.filler_requests:,}",
            "Failed": f"{arm.unscorable:,}",
        }


def families(level: LevelReport, max_rows: int) -> Iterator[Cells]:
    """Yield a row for each family of prompts, the highest rate first, up to `max_rows`."""
    for family in sorted(level.per_family, key=lambda family: -family.rate)[:max_rows]:
        spread = span(family.ci_fixed) if family.rate else f"at most {percent(family.ci_fixed[1])}"
        yield {
            "Family": family.family,
            "Prompts": f"{family.prompts:,}",
            "Pairs that differ (95%, on these prompts)": f"{percent(family.rate)} ({spread})",
        }


def prompts(level: LevelReport, max_rows: int) -> Iterator[Cells]:
    """Yield a row for each prompt, the highest rate first, up to `max_rows`."""
    for prompt in sorted(level.per_prompt, key=lambda prompt: -prompt.rate)[:max_rows]:
        yield {
            "Prompt": prompt.id,
            "Responses": f"{prompt.responses:,}",
            "Distinct answers": f"{prompt.variants:,}",
            "Majority share": percent(prompt.majority_share),
        }


def conditions(report: Report) -> Table:
    """Return a table of what was measured: the server, the request fields and the digests."""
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
        rows.append(
            [
                "changed after a trial request",
                f"{change.action} {change.field}{to}, shape: {change.shape}",
            ]
        )
    if report.outcome and report.outcome.sha256:
        rows.append(["grader sha256", report.outcome.sha256])
    return Table(["Setting", "Value"], [*rows, ["run sha256", report.run_sha256]])


def _number(value: float | None) -> str:
    return NONE if value is None else f"{value:,.1f}"


def _span(interval: Interval | None) -> str:
    return span(interval) if interval else NONE
