"""The report that compares two or more runs. It says how they differ, never which is better.

Each run is a side, named A, B and so on, and every later side is compared with A.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean
from string import ascii_uppercase
from typing import NamedTuple

from askagain.analysis.arm_results import ArmResults, results_by_arm
from askagain.analysis.blind_spots import BlindSpot, Observed, blind_spot, max_lengths_of
from askagain.analysis.conditions import (
    comparable_conditions,
    differences,
    run_conditions,
)
from askagain.analysis.contrasts import Pairing, contrast, paired_interval
from askagain.analysis.page import add_compared_page
from askagain.analysis.server_paths import own_gap, paths_in
from askagain.comparison.answers import AnswerPair, Answers, answers_of, used_cache
from askagain.comparison.matching import content_keys, matches
from askagain.comparison.verdict import confound_warnings, confounds_of, distance_of, floor_between
from askagain.errors import InputError
from askagain.evaluations.scores import Pair, score_difference, total_difference
from askagain.schema.base import Level
from askagain.schema.checks import failed
from askagain.schema.comparisons import Comparison, PromptHistory
from askagain.schema.formatting import counted, prompt_excerpt
from askagain.schema.rates import Contrast, Difference
from askagain.schema.report import Report
from askagain.schema.response import Response
from askagain.schema.run import OutcomeFunction, Run
from askagain.stats.intervals import difference_interval, plain_bootstrap

Speed = Callable[[Response], float | None]


def same_outcome(a: OutcomeFunction | None, b: OutcomeFunction | None) -> bool:
    """Tell whether two runs took their outcomes with the same function."""
    return a is not None and b is not None and (a.sha256 or a.name) == (b.sha256 or b.name)


class Side(NamedTuple):
    """One run of a comparison: the results of its compared arm, and its own report."""

    results: ArmResults
    report: Report


def compared(sides: Sequence[Side], *, with_details: bool) -> Report:
    """Compare each later side with the first, and return the first's report with the results.

    The report's own contrasts are replaced by those between the first side and the second.
    """
    if any(side.results.run.redacted for side in sides):
        raise InputError("A redacted run has no prompts to match. Compare the original run files.")
    if (
        len(
            {
                any(response.vectors for response in side.results.scorable)
                for side in sides
                if side.results.scorable
            }
        )
        > 1
    ):
        raise InputError("One run holds vectors and another text. Compare runs of one kind.")
    first, named = sides[0], list(zip(ascii_uppercase, sides, strict=False))
    answers = [answers_of(side.results) for side in sides]
    matched = [_shared_prompts(first.results, side.results, name) for name, side in named]
    warnings = [
        warning.model_copy(
            update={
                key: f"Run {name}: {getattr(warning, key)}"
                for key in ("message", "evidence", "summary")
            }
        )
        for name, side in named
        for warning in side.report.warnings
    ]
    # After a leak, any answer may hold text from someone else's request.
    quotes = all(warning.code != "leak" for warning in warnings)
    checks = [
        check.model_copy(
            update={key: f"Run {name}: {getattr(check, key)}" for key in ("evidence", "summary")}
        )
        for name, side in named
        for check in failed(side.report.checks)
    ]
    comparisons, all_contrasts = [], []
    paths_a = paths_in(first.results.run, first.results.arm)
    for (name, side), theirs, shared in list(zip(named, answers, matched, strict=True))[1:]:
        a, b = first.results, side.results
        paths_b = paths_in(b.run, b.arm)
        floor = floor_between(paths_a, paths_b)
        pairs = [
            AnswerPair(answers[0][in_a], theirs[in_b], floor)
            for in_a, in_b in shared.items()
            if in_a in answers[0] and in_b in theirs
        ]
        all_contrasts.append(
            [found for level in a.levels if (found := _contrast(a, b, shared, level))]
        )
        comparisons.append(_comparison(first, side, shared, pairs, all_contrasts[-1]))
        comparisons[-1].side = name
        if comparisons[-1].size:
            comparisons[-1].floor_a, comparisons[-1].floor_b = own_gap(paths_a), own_gap(paths_b)
        comparisons[-1].changes = comparisons[-1].changes if quotes else []
        warnings[:0] = confound_warnings(pairs, "A", name, b.run.server.engine)
    notes = list(first.report.notes)
    if first.report.kind == "import" and not any(
        prompt.body for prompt in first.results.prompts.values()
    ):
        notes.append("The imports hold no prompt text, so their prompts were matched by id.")
    is_series = len(sides) > 2
    report = first.report.model_copy(
        update={
            "simulated": any(side.report.simulated for side in sides),
            "contrasts": all_contrasts[0],
            "comparison": comparisons[0],
            "comparisons": comparisons if is_series else [],
            "history": list(_history(answers, matched)) if is_series else [],
            "warnings": warnings,
            "checks": checks if quotes else [check.unquoted() for check in checks],
            "details": [],
            "notes": notes,
        }
    )
    if with_details:
        add_compared_page(report, [side.results for side in sides], matched, quotes=quotes)
    return report


def add_conditions(comparison: Comparison, a: Run, b: Run) -> None:
    """Add the score difference in each condition that two imports share, and over all of them.

    Nothing is added unless at least two conditions have a score on both sides.
    """
    pairs, in_b = {}, results_by_arm(b)
    for name, ours in results_by_arm(a).items():
        if (theirs := in_b.get(name)) is None:
            continue
        shared = matches(content_keys(ours.prompts.values()), content_keys(theirs.prompts.values()))
        pairs[name] = Pair(ours, theirs, shared)
    scores = {name: score for name, pair in pairs.items() if (score := score_difference(*pair))}
    if len(scores) > 1:
        comparison.scores, comparison.score = scores, total_difference(pairs)
        names = dict.fromkeys(arm.name for arm in [*a.arms, *b.arms])
        comparison.unscored_conditions = [name for name in names if name not in scores]


def _shared_prompts(a: ArmResults, b: ArmResults, name: str) -> dict[str, str]:
    """Map the ids of A's prompts to those of the same prompts in `b`, or raise if none match."""
    shared = matches(content_keys(a.prompts.values()), content_keys(b.prompts.values()))
    if not shared:
        raise InputError(
            f"Runs A and {name} have no prompt in common; prompts are matched by content, system "
            "message included. Measure both endpoints with the same prompts."
        )
    return shared


def _comparison(
    first: Side,
    other: Side,
    shared: dict[str, str],
    pairs: list[AnswerPair],
    contrasts: list[Contrast],
) -> Comparison:
    """Compare one side with the first: the verdict, the conditions, the speed and the score."""
    (a, report_a), (b, report_b) = first, other
    distance = distance_of(pairs, used_cache=used_cache(a.run, a.arm) or used_cache(b.run, b.arm))
    score = score_difference(a, b, shared)
    if score and score.beyond_noise and distance.verdict != "different":
        distance.verdict, distance.why = "different", "The score moved beyond its noise."
    is_other_path = any(
        found.level == "outcome" and found.changed == "found" for found in contrasts
    )
    if report_a.trace and report_b.trace and is_other_path:
        distance.verdict = "different"
        distance.why = "The paths differ more between the sides than within them."
    one_sided = sum(
        bool(a.by_prompt[in_a]) != bool(b.by_prompt[in_b]) for in_a, in_b in shared.items()
    )
    if one_sided and distance.verdict in ("identical", "rounding"):
        distance.why = f"Only one side answered {counted(one_sided, 'more prompt')}. {distance.why}"
        distance.verdict = "undecided"
    if distance.verdict in ("identical", "rounding") and (
        blind := _blind_spot_of(first) or _blind_spot_of(other)
    ):
        distance.verdict, distance.why = "undecided", f"On one side, {blind.evidence}."
    if doubt := _why_no_verdict(first) or _why_no_verdict(other):
        distance.verdict, distance.why = "undecided", doubt
    is_outcome = report_a.headline.level == report_b.headline.level == "outcome"
    conditions_a = comparable_conditions(a.run, a.arm, report_a.options.model_label)
    conditions_b = comparable_conditions(b.run, b.arm, report_b.options.model_label)
    differing = differences(conditions_a, conditions_b)
    ours, theirs = (side.report.arms[side.results.arm.name] for side in (first, other))
    speeds = ours.server_tokens_per_second, theirs.server_tokens_per_second
    return Comparison(
        **dict(distance),
        run_sha256=report_b.run_sha256,
        arm_a=a.arm.name,
        arm_b=b.arm.name,
        level="outcome"
        if is_outcome and any(found.level == "outcome" for found in contrasts)
        else "text",
        prompts=len(shared),
        stopped_when_sure="decided" in (a.run.ending, b.run.ending),
        only_in_a=len(a.prompts) - len(shared),
        only_in_b=len(b.prompts) - len(shared),
        conditions=run_conditions(b.run) | conditions_b,
        cap_b=b.arm.cap,
        differences=differing,
        confounds=confounds_of(pairs, differing),
        latency=_speed(a, b, shared, lambda response: response.seconds),
        tokens_per_second=_speed(a, b, shared, _tokens_per_second),
        throughput=(speeds[0], speeds[1]) if speeds[0] and speeds[1] else None,
        rates=(ours.levels["text"].rate, theirs.levels["text"].rate),
        rendered=_rendered(a.run, b.run, shared),
        score=score,
        trace=report_b.trace,
        reach=max_lengths_of(response for pair in pairs for response in pair.b.main),
    )


def _rendered(a: Run, b: Run, shared: dict[str, str]) -> tuple[str, str] | None:
    """Return one prompt as each server's chat template renders it, if the two differ."""
    if not (a.server.rendered and b.server.rendered):
        return None
    (in_a, ours), (in_b, theirs) = a.server.rendered, b.server.rendered
    return (ours, theirs) if shared.get(in_a) == in_b and ours != theirs else None


def _blind_spot_of(side: Side) -> BlindSpot | None:
    """Return why a difference might not have shown on this side, or None.

    Another answer to the same prompt stands in for a lost one, unless that had already diverged.
    """
    observed = Observed.of(side.results)
    has_diverged = any(warning.code == "cut_responses" for warning in side.report.warnings)
    whole = replace(observed, responses=observed.answers, resent=())
    return blind_spot(observed if has_diverged else whole)


def _why_no_verdict(side: Side) -> str | None:
    """Return why this side's answers cannot support a verdict, or None."""
    if why := side.results.too_many_errors:
        return f"On one side, {why}."
    if any(warning.code == "replayed" for warning in side.report.warnings):
        return "On one side a response cache answered, so the engine was not measured."
    return None


def _history(
    answers: list[dict[str, Answers]], matched: list[dict[str, str]]
) -> Iterator[PromptHistory]:
    """Yield the prompts whose answer changed, comparing each run with the last that answered."""
    for prompt_id, first in answers[0].items():
        answered = [
            (name, theirs[shared[prompt_id]])
            for name, theirs, shared in zip(ascii_uppercase, answers, matched, strict=False)
            if shared.get(prompt_id) in theirs
        ]
        changed = [name for (_, a), (name, b) in pairwise(answered) if AnswerPair(a, b).has_changed]
        if changed and not first.is_sampled:
            prompt = prompt_excerpt(first.prompt.text)
            yield PromptHistory(prompt_id=prompt_id, prompt=prompt, changed_in=changed)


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
    """Return the difference in mean speed over the shared prompts, with its interval."""

    def values(results: ArmResults, prompt_id: str) -> list[float]:
        return [
            value
            for response in results.by_prompt[prompt_id]
            if (value := speed(response)) is not None
        ]

    rows = [
        (a.prompts[in_a].family, values(a, in_a), values(b, in_b)) for in_a, in_b in shared.items()
    ]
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
                    (
                        mean
                        + (value - fmean(prompt_values))
                        * math.sqrt(len(prompt_values) / max(len(prompt_values) - 1, 1)),
                        1,
                    )
                    for prompt_values in side
                    for value in prompt_values
                ]
            )
            for mean, side in (
                (mean_a, [row[1] for row in rows]),
                (mean_b, [row[2] for row in rows]),
            )
        ]
        ci = difference_interval(mean_a, spreads[0], mean_b, spreads[1])
    return Difference(a=mean_a, b=mean_b, difference=mean_a - mean_b, ci=ci)


def _tokens_per_second(response: Response) -> float | None:
    latency = response.seconds
    return response.completion_tokens / latency if latency and response.completion_tokens else None
