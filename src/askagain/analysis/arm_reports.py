"""The figures of each arm, which every kind of run reports.

An arm is one condition under which the prompts were sent. A level is the part of a response that is
compared: its outcome, text, reasoning or logprobs.
"""

from collections import Counter

from askagain.analysis import METHOD_VERSION
from askagain.analysis.arm_results import ArmResults, results_by_arm
from askagain.analysis.backends import BackendNamer, backend_rates
from askagain.analysis.conditions import arm_parameters
from askagain.analysis.divergence_points import drift_of
from askagain.analysis.drift import part_rates
from askagain.analysis.rates import level_report, mean_rate, observed
from askagain.analysis.traffic import load_of
from askagain.analysis.warnings.arms import lacks_outcomes
from askagain.schema.base import Level
from askagain.schema.rates import ArmReport, Rate
from askagain.schema.run import Figure, Figures, Run


def arm_report(results: ArmResults, namer: BackendNamer | None) -> ArmReport:
    """Build the report of one arm: its settings, load, errors and rates at each level."""
    arm = results.arm
    errors = (response.error for response in results.responses if response.error)
    reasons = Counter(error.label for error in errors)
    return ArmReport(
        **dict(load_of(results)),
        role=arm.role,
        series=arm.series,
        stage=arm.stage,
        one_token=arm.one_token,
        cap=arm.cap,
        k=arm.k,
        n=arm.n,
        mode=arm.mode,
        cache=arm.cache,
        parameters=arm_parameters(arm),
        added_fields=list(dict.fromkeys(name for group in arm.requests for name in group.added)),
        vary_seed=arm.vary_seed,
        planned=results.planned,
        requests=len(results.responses),
        unscorable=results.unscorable,
        unscorable_reasons=dict(reasons.most_common()),
        left_out=list(results.left_out),
        filtered=len(results.filtered),
        resent=len(results.resent),
        parts=part_rates(results),
        levels={level: level_report(results, level) for level in results.levels},
        backends=backend_rates(results, namer),
        drift=drift_of(results),
    )


def headline_level(arm: ArmReport) -> Level:
    """Choose the level to report first: the outcome where it is usable, otherwise the text."""
    outcome = arm.levels.get("outcome")
    is_usable = (
        outcome and not lacks_outcomes(arm) and outcome.withheld == arm.levels["text"].withheld
    )
    return "outcome" if is_usable else "text"


def figures_of(run: Run) -> Figures:
    """Return the disagreement rate of every arm at every level, with the method version."""
    rates = []
    for name, results in results_by_arm(run).items():
        for level in results.levels:
            counts = results.counts(level)
            is_withheld = results.why_no_rate(level) is not None
            rate = Rate() if is_withheld else mean_rate(observed(results, counts))
            disagreeing = sum(len(variants) > 1 for variants in counts.values())
            rates.append(
                Figure(
                    arm=name,
                    level=level,
                    rate=rate.rate,
                    ci=rate.ci,
                    ci_fixed=rate.ci_fixed,
                    prompts=len(counts),
                    prompts_disagreeing=None if is_withheld else disagreeing,
                )
            )
    return Figures(method_version=METHOD_VERSION, rates=rates)
