"""The score of graded responses, its noise, and whether two scores differ by more than that.

An item is a prompt with its grades, each from 0 to 1, and it is flaky if they vary. A run here is
one repeat of all the items. A family is a group of related prompts, which do not count as
independent. In a comparison, A and B are the two sides.
"""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from askagain.analysis.arm_results import MAX_UNSCORABLE, ArmResults
from askagain.analysis.rates import MIN_FAMILIES
from askagain.schema.formatting import prompt_excerpt
from askagain.schema.scores import AllPass, FlakyItem, Flip, Score, ScoreDifference, Totals
from askagain.stats import TAIL, score_noise
from askagain.stats.intervals import Interval, mean_interval, welch_half_width, wilson

_MAX_FLAKY, _MAX_K = 200, 32
_MAX_FLIPS = 400

Grades = dict[str, dict[int, float]]
"""Grades by prompt id, and then by repeat number."""

_Items = list[list[float]]


def score_of(results: ArmResults) -> Score | None:
    """Compute an arm's score and its noise, or return None if no item has two grades."""
    grades = grades_of(results)
    if not any(len(item) > 1 for item in grades.values()):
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
        always_pass_ci=wilson(always, len(items)),
        least_real_difference=score_noise.Z * math.sqrt(2) * spread,
        items=len(items),
        repeats=max(map(len, items)),
        run_scores=runs,
        observed_sd=stdev(runs) if runs[1:] else None,
        runs_move_together=together,
        pass_k=list(_pass_k(results, grades)),
        flaky=len(flaky),
        flaky_items=sorted(flaky, key=lambda item: abs(item.passes / item.tries - 0.5))[
            :_MAX_FLAKY
        ],
    )


def why_no_score(results: ArmResults) -> str | None:
    """Explain why an arm that has grades gets no score, or return None if that is not so."""
    graded = sum(response.grade is not None for response in results.scorable)
    if not graded or grades_of(results):
        return None
    return (
        f"No score is given, since only {graded:,} of {len(results.responses):,} responses have an"
        " answer and a grade."
    )


def totals_of(scores: Sequence[Score]) -> Totals | None:
    """Total the scores of several conditions, weighting each by its number of items."""
    if not (items := sum(score.items for score in scores)):
        return None
    return Totals(
        mean=sum(score.mean * score.items for score in scores) / items,
        items=items,
        always_pass=sum(round(score.always_pass * score.items) for score in scores),
        flaky=sum(score.flaky for score in scores),
    )


def _pass_k(results: ArmResults, grades: Grades) -> Iterator[AllPass]:
    """Yield pass^k, the chance that k tries all pass, while nearly all items have k tries."""
    for k in range(1, _MAX_K + 1):
        by_name = {
            name: score_noise.all_pass(list(item.values()), k)
            for name, item in grades.items()
            if len(item) >= k
        }
        chances = list(by_name.values())
        if len(chances) < (1 - MAX_UNSCORABLE) * len(grades):
            return
        rate = fmean(chances)
        # Near 0 or 1 the spread of the items understates the doubt.
        bounds = [*wilson(round(rate * len(chances)), len(chances)), rate]
        bounds += like_items_interval(results, by_name) or ()
        yield AllPass(k=k, rate=rate, ci=(max(min(bounds), 0), min(max(bounds), 1)))


def like_items_interval(results: ArmResults, values: dict[str, float]) -> Interval | None:
    """Return a confidence interval for the mean of a per-prompt value, on items like these.

    Return None if there are too few families.
    """
    families: dict[str, list[float]] = {}
    for name, value in values.items():
        families.setdefault(results.prompts[name].family, []).append(value)
    if len(families) < MIN_FAMILIES:
        return None
    return mean_interval([(math.fsum(family), len(family)) for family in families.values()])


def grades_of(results: ArmResults) -> Grades:
    """Return an arm's grades, or none at all if errors or missing grades could bias the score."""
    graded = [response for response in results.scorable if response.grade is not None]
    if results.too_many_errors or len(graded) < (1 - MAX_UNSCORABLE) * len(results.scorable):
        return {}
    grades: Grades = {}
    for response in graded:
        grades.setdefault(response.prompt_id, {})[response.repeat] = response.grade or 0.0
    return grades


def items_of(grades: Grades) -> list[list[float]]:
    """Return a list of grades for each item."""
    return [list(item.values()) for item in grades.values()]


def run_scores_of(grades: Grades) -> list[float]:
    """Return the mean grade of each repeat in which every item was graded."""
    items = list(grades.values())
    repeats = sorted(set.intersection(*map(set, items)))
    return [fmean(item[repeat] for item in items) for repeat in repeats]


class Pair(NamedTuple):
    """The results of the two sides of a comparison, and how their prompts correspond."""

    a: ArmResults
    b: ArmResults
    shared: dict[str, str]
    """The id of B's prompt for each of A's prompt ids."""


def score_difference(
    a: ArmResults, b: ArmResults, shared: dict[str, str]
) -> ScoreDifference | None:
    """Compare B's score with A's on the items that both have graded, or return None if none."""
    grades_a, grades_b = _matched_grades(Pair(a, b, shared))
    if not grades_a:
        return None
    result = difference_between(
        grades_a, grades_b, {name: a.prompts[name].text for name in grades_a}
    )
    changes = {
        name: fmean(grades_b[name].values()) - fmean(grades_a[name].values()) for name in grades_a
    }
    if interval := like_items_interval(a, changes):
        # Other items cannot be known better than these.
        result.ci_like_items = min(interval[0], result.ci[0]), max(interval[1], result.ci[1])
    return result


def total_difference(pairs: dict[str, Pair]) -> ScoreDifference | None:
    """Compare the scores over the items of several conditions, or return None without any.

    Each item's id is prefixed with the name of its condition.
    """
    grades_a: Grades = {}
    grades_b: Grades = {}
    texts = {}
    for condition, pair in pairs.items():
        a, b = _matched_grades(pair)
        for name in a:
            item = f"{condition}: {name}"
            grades_a[item], grades_b[item], texts[item] = (
                a[name],
                b[name],
                pair.a.prompts[name].text,
            )
    return difference_between(grades_a, grades_b, texts) if grades_a else None


def _matched_grades(pair: Pair) -> tuple[Grades, Grades]:
    """Return each side's grades for the items that both have graded, under A's ids."""
    grades_a, grades_b = grades_of(pair.a), grades_of(pair.b)
    shared = {
        id_a: id_b for id_a, id_b in pair.shared.items() if id_a in grades_a and id_b in grades_b
    }
    return {id_a: grades_a[id_a] for id_a in shared}, {
        id_a: grades_b[id_b] for id_a, id_b in shared.items()
    }


def difference_between(
    grades_a: Grades, grades_b: Grades, texts: dict[str, str]
) -> ScoreDifference:
    """Compare two sides' grades, by a paired test if a side has one run and else by their noise."""
    items = [items_of(grades_a), items_of(grades_b)]
    before, after = ([fmean(item) for item in side] for side in items)
    changes = [mean_b - mean_a for mean_a, mean_b in zip(before, after, strict=True)]
    result = ScoreDifference(
        a=fmean(before),
        b=fmean(after),
        difference=fmean(after) - fmean(before),
        items=len(grades_a),
        ci=(-1, 1),
        ci_like_items=None,
        beyond_noise=False,
        runs_move_together=False,
        is_single=not all(any(item[1:] for item in side) for side in items),
        gained=sum(change > 0 for change in changes),
        lost=sum(change < 0 for change in changes),
    )
    if result.is_single:
        sds = _test_paired(result, items, changes)
    else:
        sds = _test_against_noise(result, items, [run_scores_of(grades_a), run_scores_of(grades_b)])
    if result.is_single or result.beyond_noise:
        flips = (
            Flip(id=name, prompt=prompt_excerpt(texts[name]), a=mean_a, b=mean_b)
            for name, mean_a, mean_b in zip(grades_a, before, after, strict=True)
            if mean_a != mean_b
        )
        # The items that explain a rise come first there, and otherwise the losses do.
        has_risen = result.beyond_noise and result.difference > 0 and not result.is_single
        result.flips = sorted(flips, key=lambda f: f.b - f.a, reverse=has_risen)[:_MAX_FLIPS]
    if not result.beyond_noise:
        result.sought = max(abs(result.difference), 1 / len(grades_a))
        result.runs_needed = score_noise.runs_to_find(result.sought, *sds)
    return result


def _test_against_noise(result: ScoreDifference, items: list[_Items], runs: _Items) -> list[float]:
    """Set the interval and the verdict of `result` from the noise between repeats.

    Return the standard deviation of one run's score on each side.
    """
    half_width = score_noise.Z * math.hypot(*map(score_noise.error_of_mean, items))
    sds = list(map(score_noise.run_sd, items))
    has_runs = min(map(len, runs)) > 1
    result.runs_move_together = has_runs and any(map(score_noise.moves_together, runs, sds))
    is_hinted = has_runs and score_noise.may_move_together(list(zip(runs, sds, strict=True)))
    sds = [sd or score_noise.run_sd_at_most(side) for sd, side in zip(sds, items, strict=True)]
    if is_hinted or result.runs_move_together:
        half_width = max(half_width, welch_half_width(*runs))
        sds = [max(sd, stdev(scores)) for sd, scores in zip(sds, runs, strict=True)]
    result.ci = result.difference - half_width, result.difference + half_width
    result.beyond_noise = abs(result.difference) > half_width
    return sds


def _test_paired(result: ScoreDifference, items: list[_Items], changes: list[float]) -> list[float]:
    """Set the p-value, the interval and the verdict of `result` by a test paired by item.

    Every change is taken for noise, since one run cannot show that any is not. Return the standard
    deviation of one run's score on each side.
    """
    # With no change at all, noise of three items' worth could still have gone unseen.
    error = math.sqrt(sum(change**2 for change in changes) or 3) / len(changes)
    half_width = score_noise.Z * error
    has_repeats = any(item[1:] for side in items for item in side)
    if has_repeats or len({abs(change) for change in changes if change}) > 1:
        result.p_value = math.erfc(abs(result.difference) / error / math.sqrt(2))
    else:
        # Where every flip is of one size, only their number matters, and that test is exact.
        result.p_value = score_noise.sign_test(result.gained, result.lost)
    result.beyond_noise = result.p_value < 2 * TAIL and abs(result.difference) > half_width
    half_width = half_width if result.beyond_noise else max(half_width, abs(result.difference))
    result.ci = result.difference - half_width, result.difference + half_width
    repeats = [fmean(1 / len(item) for item in side) for side in items]
    return [error / math.sqrt(sum(repeats))] * 2
