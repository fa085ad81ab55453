"""The report's tables, as text cells."""

from collections.abc import Iterator

from askagain.render.blocks import Table
from askagain.render.variation import points, score_noise
from askagain.render.wording import arm_conditions, rate_text
from askagain.schema.base import Level
from askagain.schema.comparisons import Comparison
from askagain.schema.formatting import clipped, p_text, percent, span, value_text
from askagain.schema.rates import Interval, LevelReport, Verdict
from askagain.schema.report import Report, Similarity

NONE = "–"


def rates(report: Report) -> Table:
    rows = []
    for name, level, each in levels(report):
        share = each.r_at_n
        rows.append(
            [
                name,
                level,
                f"withheld: {each.withheld}" if each.withheld else rate_text(each),
                f"{percent(share.rate)} in {share.n} tries ({span(share.ci)})" if share else NONE,
                f"{each.censored_pairs:,} of {each.pairs:,}" if each.pairs else NONE,
            ]
        )
    return Table(
        [
            "Arm",
            "Level",
            "Pairs that differ (95%)",
            "Prompts that differ (95%)",
            "Alike to the cap",
        ],
        rows,
    )


def all_intervals(report: Report) -> Table:
    """Not for a diagnosis, which speaks only of its own prompts."""
    rows = [
        [
            name,
            level,
            *map(_span, (each.ci, each.ci_bootstrap, each.ci_fixed)),
            (
                f"{percent(b.prompt)} over prompts, {percent(b.family)} over families"
                if (b := each.upper_bound)
                else NONE
            ),
        ]
        for name, level, each in levels(report)
        if not report.findings
    ]
    return Table(
        [
            "Arm",
            "Level",
            "Prompts like these (ci)",
            "Plain bootstrap",
            "These prompts (ci_fixed)",
            "Bound at zero",
        ],
        rows,
    )


def partial_rates(report: Report) -> Table:
    rows = [
        [name, level, rate_text(each.without_first), rate_text(each.uncensored)]
        for name, level, each in levels(report)
        if each.rate and each.without_first and each.uncensored
    ]
    return Table(
        ["Arm", "Level", "Without first responses", "Without pairs alike to the cap"], rows
    )


def grid(report: Report) -> Table:
    rows = []
    for name, arm in report.arms.items():
        each = arm.levels.get(report.headline.level, arm.levels["text"])
        share = NONE if each.mean_majority_share is None else percent(each.mean_majority_share)
        rows.append([name, rate_text(each), _number(each.mean_variants), share])
    return Table(
        ["Condition", "Pairs that differ (95%)", "Distinct variants per prompt", "Majority share"],
        rows,
    )


def scores(report: Report) -> Table:
    by_arm = report.scores or ({report.headline.arm: report.score} if report.score else {})
    rows = [
        [
            name,
            percent(score.mean),
            score_noise(score),
            points(score.least_real_difference),
            f"{percent(score.always_pass)} ({span(score.always_pass_ci)})",
            f"{score.flaky:,} of {score.items:,}",
        ]
        for name, score in by_arm.items()
    ]
    header = [
        "Arm",
        "Score",
        "From run to run",
        "Least real difference",
        "Always pass (95%)",
        "Flake",
    ]
    return Table(header, rows)


def contrasts(report: Report) -> Table:
    rows = [
        [
            f"{c.a} against {c.b}",
            c.level,
            *(percent(each.rate or 0) for each in (c.within_a, c.within_b)),
            rate_text(c.cross) if c.changed == "found" else percent(c.cross_rate),
            _verdict(c.changed, c.p_value),
            _verdict(c.noisier, c.p_noisier),
        ]
        for c in report.contrasts
    ]
    return Table(
        [
            "Contrast",
            "Level",
            "Within the first",
            "Within the second",
            "Across",
            "Changed",
            "Noisier",
        ],
        rows,
    )


def load(report: Report) -> Table:
    rows = [
        [
            name,
            value_text(arm.k),
            "unknown" if arm.is_saturated else _number(arm.in_flight_mean),
            _number(arm.generating_mean),
            (
                NONE
                if arm.latency_median is None
                else f"{arm.latency_median:.3g} s, {arm.latency_p95:.3g} s"
            ),
            _number(arm.server_tokens_per_second),
            f"{arm.requests:,} + {arm.filler_requests:,}",
            f"{arm.unscorable:,}",
        ]
        for name, arm in report.arms.items()
        if arm.k is not None
    ]
    return Table(
        [
            "Arm",
            "K",
            "In flight",
            "Generating",
            "Latency p50, p95",
            "Tokens/s, with filler",
            "Sent + filler",
            "Unscorable",
        ],
        rows,
    )


def curves(report: Report) -> Table:
    rows = [
        [
            name,
            level,
            each.curve.unit,
            ", ".join(f"{at}: {percent(y)}" for at, y in each.curve.points),
        ]
        for name, level, each in levels(report)
        if each.curve
    ]
    return Table(["Arm", "Level", "Unit", "Pairs that differ by each position"], rows)


def outcome_classes(report: Report) -> Table:
    rows = [
        [
            name,
            ", ".join(f"{count:,} {kind}" for kind, count in each.outcome_classes.items()),
            rate_text(each.cap_only) if each.cap_only else NONE,
        ]
        for name, level, each in levels(report)
        if level == "outcome"
    ]
    return Table(["Arm", "Outcome classes", "Only answered against ran out of tokens"], rows)


def backends(report: Report) -> Table:
    rows = [
        [name, b.backend, f"{b.responses:,}", rate_text(b.text)]
        for name, arm in report.arms.items()
        for b in arm.backends
    ]
    return Table(["Arm", "Backend", "Responses", "Text rate within it"], rows)


def parts(report: Report) -> Table:
    rows = [
        [name, str(each.part + 1), f"{each.responses:,}", rate_text(each.text)]
        for name, arm in report.arms.items()
        for each in arm.parts
        if len(arm.parts) > 1
    ]
    return Table(["Arm", "Part", "Responses", "Text rate within it"], rows)


def families(level: LevelReport, most: int) -> Table:
    ranked = sorted(level.per_family, key=lambda family: -family.rate)[:most]
    rows = [
        [
            f.family,
            f"{f.prompts:,}",
            (
                f"{percent(f.rate)}"
                f" ({span(f.ci_fixed) if f.rate else f'at most {percent(f.ci_fixed[1])}'})"
            ),
        ]
        for f in ranked
    ]
    return Table(["Family", "Prompts", "Pairs that differ (95%, on these prompts)"], rows)


def prompts(level: LevelReport, most: int) -> Table:
    ranked = sorted(level.per_prompt, key=lambda prompt: -prompt.rate)[:most]
    rows = [
        [p.id, f"{p.responses:,}", f"{p.variants:,}", percent(p.majority_share)] for p in ranked
    ]
    return Table(["Prompt", "Responses", "Distinct variants", "Majority share"], rows)


def similarity(found: dict[str, Similarity]) -> Table:
    rows = [
        [
            name,
            pairs,
            f"{d.pairs:,}",
            f"{d.mean:.3f} ({d.ci[0]:.3f} to {d.ci[1]:.3f})",
            ", ".join(f"{q:.2f}" for q in d.quantiles.values()),
        ]
        for name, each in found.items()
        for pairs, d in (
            ("same prompt", each.same_prompt),
            ("different prompts", each.different_prompts),
        )
        if d
    ]
    return Table(["Measure", "Pairs", "Count", "Mean (95%)", "Quantiles 5, 25, 50, 75, 95%"], rows)


def condition_differences(comparison: Comparison) -> Table:
    rows = [
        [each.name, *(NONE if v is None else clipped(value_text(v), 80) for v in (each.a, each.b))]
        for each in {e.name: e for e in [*comparison.differences, *comparison.confounds]}.values()
    ]
    return Table(["Condition", "A", "B"], rows)


def conditions(report: Report) -> Table:
    rows = [
        [name.replace("_", " "), "unknown" if value is None else value_text(value)]
        for name, value in report.conditions.items()
        if value is not None or name in ("model", "engine")
    ]
    for name, arm in report.arms.items():
        seeds = ", another seed for each repeat" if arm.vary_seed else ""
        rows.append([f"arm {name}", arm_conditions(arm) + seeds])
    lead = report.arms[report.headline.arm]
    if lead.parameters:
        rows.append(["request fields", clipped(value_text(lead.parameters), 600)])
    added = dict.fromkeys(name for arm in report.arms.values() for name in arm.added_fields)
    rows += [["fields added by askagain", ", ".join(added)]] if added else []
    rows += [
        [
            "preflight",
            f"{c.action} {c.field}" + (f" ({c.to})" if c.to else "") + f", shape: {c.shape}",
        ]
        for c in report.preflight
    ]
    if report.outcome and report.outcome.sha256:
        rows.append(["grader sha256", report.outcome.sha256])
    rows.append(["run sha256", report.run_sha256])
    rows += [["run B sha256", report.comparison.run_sha256]] if report.comparison else []
    return Table(["Condition", "Value"], rows)


def levels(report: Report) -> Iterator[tuple[str, Level, LevelReport]]:
    for name, arm in report.arms.items():
        for level, each in arm.levels.items():
            # A diagnosis's findings are of its own prompts, and its tables must agree with them.
            own = {"ci": each.ci_fixed, "these_prompts_only": True} if report.findings else {}
            yield name, level, each.model_copy(update=own)


def _span(interval: Interval | None) -> str:
    return span(interval) if interval else NONE


def _number(value: float | None) -> str:
    return NONE if value is None else f"{value:,.1f}"


def _verdict(verdict: Verdict, p: float) -> str:
    return (
        verdict
        if verdict == "inconclusive"
        else f"{'yes' if verdict == 'found' else 'not seen'}, {p_text(p)}"
    )
