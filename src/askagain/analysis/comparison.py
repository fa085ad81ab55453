"""Two runs side by side. It says how they differ, never which is better."""

import math
from collections.abc import Callable
from statistics import fmean

from askagain.analysis.arm_results import ArmResults
from askagain.analysis.conditions import (
    comparable_conditions,
    differences,
    run_conditions,
)
from askagain.analysis.contrasts import Pairing, contrast, paired_interval
from askagain.analysis.matching import content_keys, matches
from askagain.errors import InputError
from askagain.schema.base import Level
from askagain.schema.rates import Contrast, Difference
from askagain.schema.report import Comparison, Report
from askagain.schema.response import Response
from askagain.schema.run import OutcomeFunction
from askagain.stats.intervals import difference_interval, plain_bootstrap

Speed = Callable[[Response], float | None]


def same_outcome(a: OutcomeFunction | None, b: OutcomeFunction | None) -> bool:
    return a is not None and b is not None and (a.sha256 or a.name) == (b.sha256 or b.name)


def compared(a: ArmResults, b: ArmResults, report_a: Report, report_b: Report) -> Report:
    """The report of A, with its contrasts replaced by those of A with B."""
    if a.run.redacted or b.run.redacted:
        raise InputError("A redacted run has no prompts to match. Compare the original run files.")
    shared = matches(content_keys(a.prompts.values()), content_keys(b.prompts.values()))
    if not shared:
        raise InputError(
            "The two runs have no prompt in common; prompts are matched by content, system "
            "message included. Measure both endpoints with the same prompts."
        )
    contrasts = [c for level in a.levels if (c := _contrast(a, b, shared, level))]
    is_outcome = report_a.headline.level == report_b.headline.level == "outcome"
    conditions_a = comparable_conditions(a.run, a.arm, report_a.options.model_label)
    conditions_b = comparable_conditions(b.run, b.arm, report_b.options.model_label)
    comparison = Comparison(
        run_sha256=report_b.run_sha256,
        arm_a=a.arm.name,
        arm_b=b.arm.name,
        level="outcome" if is_outcome and any(c.level == "outcome" for c in contrasts) else "text",
        prompts=len(shared),
        only_in_a=len(a.prompts) - len(shared),
        only_in_b=len(b.prompts) - len(shared),
        conditions=run_conditions(b.run) | conditions_b,
        cap_b=b.arm.cap,
        differences=differences(conditions_a, conditions_b),
        latency=_speed(a, b, shared, _latency),
        tokens_per_second=_speed(a, b, shared, _tokens_per_second),
    )
    warnings = [
        w.model_copy(
            update={"message": f"Run {side}: {w.message}", "evidence": f"Run {side}: {w.evidence}"}
        )
        for side, report in (("A", report_a), ("B", report_b))
        for w in report.warnings
    ]
    details = [
        detail.model_copy(update={"title": f"{side}: {detail.title}"})
        for side, report in (("A", report_a), ("B", report_b))
        for detail in report.details[:1]
    ]
    notes = list(report_a.notes)
    if not any(prompt.body for prompt in a.prompts.values()):
        notes.append("The imports hold no prompt text, so their prompts were matched by id.")
    return report_a.model_copy(
        update={
            "simulated": report_a.simulated or report_b.simulated,
            "contrasts": contrasts,
            "comparison": comparison,
            "warnings": warnings,
            "details": details,
            "notes": notes,
        }
    )


def _contrast(
    a: ArmResults, b: ArmResults, shared: dict[str, str], level: Level
) -> Contrast | None:
    if not a.can_contrast_with(b, level):
        return None
    if level == "outcome" and not same_outcome(a.run.outcome, b.run.outcome):
        return None
    ours, theirs = a.counts(level), b.counts(level)
    pairings = [
        Pairing(in_a, a.prompts[in_a].family, ours[in_a], theirs[in_b])
        for in_a, in_b in shared.items()
        if in_a in ours and in_b in theirs
    ]
    return contrast("A", "B", level, pairings) if pairings else None


def _speed(a: ArmResults, b: ArmResults, shared: dict[str, str], speed: Speed) -> Difference | None:
    def values(results: ArmResults, prompt_id: str) -> list[float]:
        return [v for r in results.by_prompt[prompt_id] if (v := speed(r)) is not None]

    rows = [(a.prompts[p].family, values(a, p), values(b, q)) for p, q in shared.items()]
    rows = [row for row in rows if row[1] and row[2]]
    if not rows:
        return None
    mean_a, mean_b = fmean(fmean(row[1]) for row in rows), fmean(fmean(row[2]) for row in rows)
    ci = paired_interval([(family, fmean(ours) - fmean(theirs)) for family, ours, theirs in rows])
    if ci is None:
        # Too few families: resample the responses, each centred on its own prompt's mean.
        spreads = [
            plain_bootstrap(
                [
                    (mean + (v - fmean(vs)) * math.sqrt(len(vs) / max(len(vs) - 1, 1)), 1)
                    for vs in side
                    for v in vs
                ]
            )
            for mean, side in (
                (mean_a, [row[1] for row in rows]),
                (mean_b, [row[2] for row in rows]),
            )
        ]
        ci = difference_interval(mean_a, spreads[0], mean_b, spreads[1])
    return Difference(a=mean_a, b=mean_b, difference=mean_a - mean_b, ci=ci)


def _latency(response: Response) -> float | None:
    return None if response.start is None or response.end is None else response.end - response.start


def _tokens_per_second(response: Response) -> float | None:
    latency = _latency(response)
    return response.completion_tokens / latency if latency and response.completion_tokens else None
