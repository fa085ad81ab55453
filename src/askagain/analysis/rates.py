"""The disagreement rates of one arm at one level, each with its confidence intervals.

A prompt's rate is the share of pairs of its responses that differ, and an arm's rate is the mean
over its prompts. A level is the part of a response that is compared, such as its text. A family is
a group of related prompts, which the bootstrap resamples together.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from askagain.analysis.arm_results import ArmResults, Counts
from askagain.analysis.divergence_points import divergence_curve
from askagain.schema.base import Level
from askagain.schema.rates import (
    FamilyRate,
    LevelReport,
    PromptRate,
    Rate,
    Share,
    Unusual,
    UpperBound,
)
from askagain.stats import intervals
from askagain.stats.intervals import wilson
from askagain.stats.pairs import agreeing_pairs, pair_count, pair_rate

# With fewer families, an interval holds only for the prompts that were measured.
MIN_FAMILIES = 5


class Observation(NamedTuple):
    """One prompt's share of differing pairs."""

    family: str
    rate: float
    independent_pairs: int


def observed(results: ArmResults, counts: Mapping[str, Counts]) -> list[Observation]:
    """Return an observation for each prompt in `counts`."""
    return [
        observation(results.prompts[prompt_id].family, variants)
        for prompt_id, variants in counts.items()
    ]


def observation(family: str, counts: Counts) -> Observation:
    """Return the observation for one prompt, given its variant counts."""
    return Observation(
        family, pair_rate(counts.values()) if len(counts) > 1 else 0.0, counts.total() // 2
    )


def by_family(observations: Iterable[Observation]) -> dict[str, list[Observation]]:
    """Group the observations by prompt family."""
    families: dict[str, list[Observation]] = {}
    for member in observations:
        families.setdefault(member.family, []).append(member)
    return families


def fixed_rate(observations: Sequence[Observation]) -> tuple[float, intervals.Interval]:
    """Return the mean rate, and an interval that holds for these prompts only."""
    rate = math.fsum(prompt.rate for prompt in observations) / len(observations)
    return rate, intervals.fixed_interval(
        rate, [prompt.independent_pairs for prompt in observations]
    )


def mean_rate(observations: Sequence[Observation]) -> Rate:
    """Return the mean rate with its intervals, or an empty `Rate` if there are no observations."""
    if not observations:
        return Rate()
    rate, fixed = fixed_rate(observations)
    families = [
        (math.fsum(member.rate for member in members), len(members))
        for members in by_family(observations).values()
    ]
    is_few = len(families) < MIN_FAMILIES
    bound = UpperBound(
        prompt=intervals.clopper_pearson(0, len(observations))[1],
        family=intervals.clopper_pearson(0, len(families))[1],
    )
    return Rate(
        rate=rate,
        ci=fixed if is_few else intervals.guarded_bootstrap(families),
        ci_bootstrap=intervals.plain_bootstrap(families),
        ci_fixed=fixed,
        these_prompts_only=is_few,
        prompts=len(observations),
        families=len(families),
        upper_bound=None if rate else bound,
    )


def level_report(results: ArmResults, level: Level) -> LevelReport:
    """Build all the figures of one arm at one level, or say why it has no rate."""
    counts = results.counts(level)
    classes = (
        Counter(str(response.outcome_class) for response in results.scorable)
        if level == "outcome"
        else {}
    )
    if reason := results.why_no_rate(level):
        return LevelReport(withheld=reason, prompts=len(counts), outcome_classes=classes)
    observations = observed(results, counts)
    rate = mean_rate(observations)
    per_prompt = [
        PromptRate(
            id=prompt_id,
            responses=(size := variants.total()),
            variants=len(variants),
            majority_share=max(variants.values()) / size,
            rate=observed_rate.rate,
        )
        for (prompt_id, variants), observed_rate in zip(counts.items(), observations, strict=True)
    ]
    disagreeing = sum(prompt.variants > 1 for prompt in per_prompt)
    censored, uncensored = _censoring(results, level)
    uncensored_rate = mean_rate(uncensored) if censored else rate
    later = mean_rate(observed(results, results.counts(level, without_first=True)))
    return LevelReport(
        **dict(rate),
        prompts_disagreeing=disagreeing,
        r_at_n=Share(
            n=max(prompt.responses for prompt in per_prompt),
            rate=disagreeing / len(counts),
            ci=wilson(disagreeing, len(counts)),
        ),
        unusual=_unusual(*counts.values()) if len(counts) == 1 else None,
        pairs=sum(pair_count(prompt.responses) for prompt in per_prompt),
        censored_pairs=censored,
        rate_uncensored=uncensored_rate.rate,
        uncensored=uncensored_rate,
        rate_without_first=later.rate,
        without_first=later,
        cap_only=_cap_only(results) if level == "outcome" else None,
        outcome_classes=dict(sorted(classes.items())),
        mean_variants=sum(prompt.variants for prompt in per_prompt) / len(counts),
        mean_majority_share=math.fsum(prompt.majority_share for prompt in per_prompt) / len(counts),
        curve=divergence_curve(results, level),
        per_family=[_family_rate(*item) for item in by_family(observations).items()],
        per_prompt=per_prompt,
    )


def _unusual(counts: Counts) -> Unusual:
    """Count a single prompt's responses that are not its most common one, with an interval."""
    total, most_common = counts.total(), max(counts.values())
    if most_common == total:
        return Unusual(count=0, responses=total, ci=(0, intervals.unusual_at_most(total)))
    low, high = intervals.clopper_pearson(total - most_common, total)
    # Some response is always the most common, even where no two are equal.
    return Unusual(
        count=total - most_common, responses=total, ci=(low, high if most_common > 1 else 1)
    )


def _family_rate(family: str, members: list[Observation]) -> FamilyRate:
    rate, ci = fixed_rate(members)
    return FamilyRate(family=family, prompts=len(members), rate=rate, ci_fixed=ci)


def _censoring(results: ArmResults, level: Level) -> tuple[int, list[Observation]]:
    """Count the pairs that agree up to the token cap, and give each prompt's rate without them."""
    censored, observations = 0, []
    for prompt_id, counts in results.counts(level).items():
        capped = [response for response in results.by_prompt[prompt_id] if response.capped]
        capped_pairs = agreeing_pairs(results.count(level, capped).values()) if capped else 0
        censored += capped_pairs
        size = counts.total()
        if remaining := pair_count(size) - capped_pairs:
            differing = pair_count(size) - agreeing_pairs(counts.values())
            family = results.prompts[prompt_id].family
            observations.append(
                Observation(family, differing / remaining, min(size // 2, remaining))
            )
    return censored, observations


def _cap_only(results: ArmResults) -> Rate:
    """Return the rate of pairs in which one response answered and the other ran out of tokens."""
    observations = []
    for prompt_id, counts in results.counts("outcome").items():
        responses = results.by_prompt[prompt_id]
        answered = sum(response.outcome_class == "answered" for response in responses)
        cut = sum(
            response.capped and response.outcome_class not in ("answered", "grader_error")
            for response in responses
        )
        size, family = counts.total(), results.prompts[prompt_id].family
        observations.append(Observation(family, answered * cut / pair_count(size), size // 2))
    return mean_rate(observations)
