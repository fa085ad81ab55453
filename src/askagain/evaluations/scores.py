"""The score of graded responses. The grades are someone else's: no answer is judged here."""

import math
from collections.abc import Iterable
from statistics import fmean, stdev

from askagain.analysis.arm_results import MOST_UNSCORABLE, ArmResults
from askagain.analysis.rates import FEWEST_FAMILIES
from askagain.schema.formatting import clipped
from askagain.schema.scores import FlakyItem, Score, ScoreDifference
from askagain.stats import score_noise, standard
from askagain.stats.intervals import mean_interval

_MOST_FLAKY = 200
_PROMPT_SHOWN = 200

_Grades = dict[str, dict[int, float]]
"""By prompt and repeat."""


def score_of(results: ArmResults) -> Score | None:
    if not (grades := _grades(results)):
        return None
    items, runs = _items(grades, grades), _run_scores(grades, grades)
    sd = score_noise.run_sd(items)
    bound = None if sd else score_noise.run_sd_at_most(items)
    together = score_noise.moves_together(runs, sd)
    flaky = [
        FlakyItem(
            id=name,
            prompt=clipped(results.prompts[name].text, _PROMPT_SHOWN),
            passes=math.fsum(item),
            tries=len(item),
        )
        for name, item in zip(grades, items, strict=True)
        if len(set(item)) > 1
    ]
    always = sum(min(item) == 1 for item in items)
    spread = stdev(runs) if together else bound or sd
    return Score(
        mean=fmean(map(fmean, items)),
        run_sd=sd,
        run_sd_at_most=bound,
        always_pass=always / len(items),
        always_pass_ci=standard.wilson(always, len(items)),
        least_real_difference=score_noise.Z * math.sqrt(2) * spread,
        items=len(items),
        repeats=max(map(len, items)),
        run_scores=runs,
        observed_sd=stdev(runs) if runs[1:] else None,
        runs_move_together=together,
        flaky=len(flaky),
        flaky_items=sorted(flaky, key=lambda e: abs(e.passes / e.tries - 0.5))[:_MOST_FLAKY],
    )


def why_no_score(results: ArmResults) -> str | None:
    """Where there are grades."""
    graded = sum(response.grade is not None for response in results.scorable)
    if not graded or _grades(results):
        return None
    return (
        f"No score is given, since only {graded:,} of {len(results.responses):,} responses have an"
        " answer and a grade."
    )


def score_difference(
    a: ArmResults, b: ArmResults, shared: dict[str, str]
) -> ScoreDifference | None:
    """`shared` gives B's prompt for each of A's."""
    ours, theirs = _grades(a), _grades(b)
    shared = {p: q for p, q in shared.items() if p in ours and q in theirs}
    sides = [(ours, list(shared)), (theirs, list(shared.values()))]
    items = [_items(*side) for side in sides]
    if not all(any(item[1:] for item in side) for side in items):
        return None
    runs = [_run_scores(*side) for side in sides]
    mean_a, mean_b = (fmean(map(fmean, side)) for side in items)
    half = score_noise.Z * math.hypot(*map(score_noise.error_of_mean, items))
    sds = map(score_noise.run_sd, items)
    together = any(map(score_noise.moves_together, runs, sds)) and min(map(len, runs)) > 1
    if together:
        half = max(half, standard.welch_half_width(*runs))
    families: dict[str, list[float]] = {}
    for name, before, after in zip(shared, *items, strict=True):
        families.setdefault(a.prompts[name].family, []).append(fmean(after) - fmean(before))
    like = None
    if len(families) >= FEWEST_FAMILIES:
        like = mean_interval([(math.fsum(each), len(each)) for each in families.values()])
    difference = mean_b - mean_a
    return ScoreDifference(
        a=mean_a,
        b=mean_b,
        difference=difference,
        items=len(shared),
        ci=(difference - half, difference + half),
        # Other items cannot be known better than these.
        ci_like_items=like and (min(like[0], difference - half), max(like[1], difference + half)),
        beyond_noise=abs(difference) > half,
        runs_move_together=together,
    )


def _grades(results: ArmResults) -> _Grades:
    """None at all where errors or missing grades could bend the score."""
    graded = [response for response in results.scorable if response.grade is not None]
    if results.too_many_errors or len(graded) < (1 - MOST_UNSCORABLE) * len(results.scorable):
        return {}
    grades: _Grades = {}
    for response in graded:
        grades.setdefault(response.prompt_id, {})[response.repeat] = response.grade or 0.0
    return grades if any(len(each) > 1 for each in grades.values()) else {}


def _items(grades: _Grades, names: Iterable[str]) -> list[list[float]]:
    return [list(grades[name].values()) for name in names]


def _run_scores(grades: _Grades, names: Iterable[str]) -> list[float]:
    items = [grades[name] for name in names]
    repeats = sorted(set.intersection(*map(set, items)))
    return [fmean(item[repeat] for item in items) for repeat in repeats]
