"""The score of graded responses. The grades are someone else's: no answer is judged here."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean, stdev

from askagain.analysis.arm_results import MOST_UNSCORABLE, ArmResults
from askagain.analysis.rates import FEWEST_FAMILIES
from askagain.schema.formatting import prompt_excerpt
from askagain.schema.scores import AllPass, FlakyItem, Score, Totals
from askagain.stats import score_noise, standard
from askagain.stats.intervals import Interval, mean_interval

_MOST_FLAKY, _MOST_K = 200, 32

Grades = dict[str, dict[int, float]]
"""By prompt and repeat."""


def score_of(results: ArmResults) -> Score | None:
    grades = grades_of(results)
    if not any(len(each) > 1 for each in grades.values()):
        return None
    items, runs = items_of(grades), run_scores_of(grades)
    sd = score_noise.run_sd(items)
    bound = None if sd else score_noise.run_sd_at_most(items)
    together = score_noise.moves_together(runs, sd)
    flaky = [
        FlakyItem(
            id=name,
            prompt=prompt_excerpt(results.prompts[name].text),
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
        pass_k=list(_pass_k(results, grades)),
        flaky=len(flaky),
        flaky_items=sorted(flaky, key=lambda e: abs(e.passes / e.tries - 0.5))[:_MOST_FLAKY],
    )


def why_no_score(results: ArmResults) -> str | None:
    """Where there are grades."""
    graded = sum(response.grade is not None for response in results.scorable)
    if not graded or grades_of(results):
        return None
    return (
        f"No score is given, since only {graded:,} of {len(results.responses):,} responses have an"
        " answer and a grade."
    )


def totals_of(scores: Sequence[Score]) -> Totals | None:
    if not (items := sum(each.items for each in scores)):
        return None
    return Totals(
        mean=sum(each.mean * each.items for each in scores) / items,
        items=items,
        always_pass=sum(round(each.always_pass * each.items) for each in scores),
        flaky=sum(each.flaky for each in scores),
    )


def _pass_k(results: ArmResults, grades: Grades) -> Iterator[AllPass]:
    """As far as nearly all the items have so many tries."""
    for k in range(1, _MOST_K + 1):
        by_name = {
            name: score_noise.all_pass(list(item.values()), k)
            for name, item in grades.items()
            if len(item) >= k
        }
        chances = list(by_name.values())
        if len(chances) < (1 - MOST_UNSCORABLE) * len(grades):
            return
        rate = fmean(chances)
        # Near 0 or 1 the spread of the items understates the doubt.
        ends = [*standard.wilson(round(rate * len(chances)), len(chances)), rate]
        ends += like_items_interval(results, by_name) or ()
        yield AllPass(k=k, rate=rate, ci=(max(min(ends), 0), min(max(ends), 1)))


def like_items_interval(results: ArmResults, values: dict[str, float]) -> Interval | None:
    """Of the mean of a value by prompt, on items like these. None with too few families."""
    families: dict[str, list[float]] = {}
    for name, value in values.items():
        families.setdefault(results.prompts[name].family, []).append(value)
    if len(families) < FEWEST_FAMILIES:
        return None
    return mean_interval([(math.fsum(each), len(each)) for each in families.values()])


def grades_of(results: ArmResults) -> Grades:
    """None at all where errors or missing grades could bend the score."""
    graded = [response for response in results.scorable if response.grade is not None]
    if results.too_many_errors or len(graded) < (1 - MOST_UNSCORABLE) * len(results.scorable):
        return {}
    grades: Grades = {}
    for response in graded:
        grades.setdefault(response.prompt_id, {})[response.repeat] = response.grade or 0.0
    return grades


def items_of(grades: Grades) -> list[list[float]]:
    return [list(item.values()) for item in grades.values()]


def run_scores_of(grades: Grades) -> list[float]:
    items = list(grades.values())
    repeats = sorted(set.intersection(*map(set, items)))
    return [fmean(item[repeat] for item in items) for repeat in repeats]
