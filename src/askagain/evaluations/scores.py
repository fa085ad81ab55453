"""The score of graded responses, its noise, and whether two scores differ by more than that."""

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
        always_pass_ci=wilson(always, len(items)),
        least_real_difference=score_noise.Z * math.sqrt(2) * spread,
        items=len(items),
        repeats=max(map(len, items)),
        run_scores=runs,
        observed_sd=stdev(runs) if runs[1:] else None,
        runs_move_together=together,
        pass_k=list(_pass_k(results, grades)),
        flaky=len(flaky),
        flaky_items=sorted(flaky, key=lambda e: abs(e.passes / e.tries - 0.5))[:_MAX_FLAKY],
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
        ends = [*wilson(round(rate * len(chances)), len(chances)), rate]
        ends += like_items_interval(results, by_name) or ()
        yield AllPass(k=k, rate=rate, ci=(max(min(ends), 0), min(max(ends), 1)))


def like_items_interval(results: ArmResults, values: dict[str, float]) -> Interval | None:
    """Of the mean of a value by prompt, on items like these. None with too few families."""
    families: dict[str, list[float]] = {}
    for name, value in values.items():
        families.setdefault(results.prompts[name].family, []).append(value)
    if len(families) < MIN_FAMILIES:
        return None
    return mean_interval([(math.fsum(each), len(each)) for each in families.values()])


def grades_of(results: ArmResults) -> Grades:
    """None at all where errors or missing grades could bend the score."""
    graded = [response for response in results.scorable if response.grade is not None]
    if results.too_many_errors or len(graded) < (1 - MAX_UNSCORABLE) * len(results.scorable):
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


_MAX_FLIPS = 400

_Items = list[list[float]]


class Pair(NamedTuple):
    a: ArmResults
    b: ArmResults
    shared: dict[str, str]
    """B's prompt for each of A's."""


def score_difference(
    a: ArmResults, b: ArmResults, shared: dict[str, str]
) -> ScoreDifference | None:
    ours, theirs = _matched(Pair(a, b, shared))
    if not ours:
        return None
    result = _difference(ours, theirs, {name: a.prompts[name].text for name in ours})
    changes = {name: fmean(theirs[name].values()) - fmean(ours[name].values()) for name in ours}
    if like := like_items_interval(a, changes):
        # Other items cannot be known better than these.
        result.ci_like_items = min(like[0], result.ci[0]), max(like[1], result.ci[1])
    return result


def total_difference(pairs: dict[str, Pair]) -> ScoreDifference | None:
    """Over the items of several conditions, each under its condition's name."""
    ours: Grades = {}
    theirs: Grades = {}
    texts = {}
    for condition, pair in pairs.items():
        a, b = _matched(pair)
        for name in a:
            item = f"{condition}: {name}"
            ours[item], theirs[item], texts[item] = a[name], b[name], pair.a.prompts[name].text
    return _difference(ours, theirs, texts) if ours else None


def _matched(pair: Pair) -> tuple[Grades, Grades]:
    """Of the items that both have graded, under A's names."""
    ours, theirs = grades_of(pair.a), grades_of(pair.b)
    shared = {p: q for p, q in pair.shared.items() if p in ours and q in theirs}
    return {p: ours[p] for p in shared}, {p: theirs[q] for p, q in shared.items()}


def _difference(ours: Grades, theirs: Grades, texts: dict[str, str]) -> ScoreDifference:
    items = [items_of(ours), items_of(theirs)]
    before, after = ([fmean(item) for item in side] for side in items)
    changes = [y - x for x, y in zip(before, after, strict=True)]
    result = ScoreDifference(
        a=fmean(before),
        b=fmean(after),
        difference=fmean(after) - fmean(before),
        items=len(ours),
        ci=(-1, 1),
        ci_like_items=None,
        beyond_noise=False,
        runs_move_together=False,
        is_single=not all(any(item[1:] for item in side) for side in items),
        gained=sum(each > 0 for each in changes),
        lost=sum(each < 0 for each in changes),
    )
    if result.is_single:
        sds = _paired(result, items, changes)
        flips = (
            Flip(id=name, prompt=prompt_excerpt(texts[name]), a=x, b=y)
            for name, x, y in zip(ours, before, after, strict=True)
            if x != y
        )
        result.flips = sorted(flips, key=lambda each: each.b - each.a)[:_MAX_FLIPS]
    else:
        sds = _by_noise(result, items, [run_scores_of(ours), run_scores_of(theirs)])
    if not result.beyond_noise:
        result.sought = max(abs(result.difference), 1 / len(ours))
        result.runs_needed = score_noise.runs_to_find(result.sought, *sds)
    return result


def _by_noise(result: ScoreDifference, items: list[_Items], runs: _Items) -> list[float]:
    """Returns the spread of one run's score on each side."""
    half = score_noise.Z * math.hypot(*map(score_noise.error_of_mean, items))
    sds = list(map(score_noise.run_sd, items))
    has_runs = min(map(len, runs)) > 1
    result.runs_move_together = has_runs and any(map(score_noise.moves_together, runs, sds))
    is_hinted = has_runs and score_noise.may_move_together(list(zip(runs, sds, strict=True)))
    sds = [sd or score_noise.run_sd_at_most(side) for sd, side in zip(sds, items, strict=True)]
    if is_hinted or result.runs_move_together:
        half = max(half, welch_half_width(*runs))
        sds = [max(sd, stdev(scores)) for sd, scores in zip(sds, runs, strict=True)]
    result.ci = result.difference - half, result.difference + half
    result.beyond_noise = abs(result.difference) > half
    return sds


def _paired(result: ScoreDifference, items: list[_Items], changes: list[float]) -> list[float]:
    """Every change is taken for noise, since one run cannot show that any is not."""
    # With no change at all, noise of three items' worth could still have gone unseen.
    error = math.sqrt(sum(each**2 for each in changes) or 3) / len(changes)
    half = score_noise.Z * error
    has_repeats = any(item[1:] for side in items for item in side)
    if has_repeats or len({abs(each) for each in changes if each}) > 1:
        result.p_value = math.erfc(abs(result.difference) / error / math.sqrt(2))
    else:
        # Where every flip is of one size, only their number matters, and that test is exact.
        result.p_value = score_noise.sign_test(result.gained, result.lost)
    result.beyond_noise = result.p_value < 2 * TAIL and abs(result.difference) > half
    half = half if result.beyond_noise else max(half, abs(result.difference))
    result.ci = result.difference - half, result.difference + half
    repeats = [fmean(1 / len(item) for item in side) for side in items]
    return [error / math.sqrt(sum(repeats))] * 2
