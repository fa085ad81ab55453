import math
import random
from statistics import fmean, stdev

import pytest

import askagain
from askagain.evaluations.scores import score_difference, score_of
from tests.support.evaluations import chances_of, graded, results, true_sd
from tests.support.runs import ERROR, make_run


def run_of(*items):
    return make_run([[{"content": str(g), "grade": g} for g in item] for item in items])


def test_the_figures_are_those_of_the_definitions():
    score = askagain.analyse(run_of([1, 1, 1, 1], [1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 0, 1])).score
    mean_d = (2 * 3 * 1 / 12 + 2 * 2 * 2 / 12) / 4
    assert (score.mean, score.always_pass) == (9 / 16, 0.25)
    assert score.run_sd == pytest.approx(math.sqrt(mean_d / 8))
    assert score.least_real_difference == pytest.approx(2.77 * score.run_sd, rel=0.001)
    assert [item.id for item in score.flaky_items] == ["p3", "p1"]


def test_the_noise_is_the_spread_of_real_runs():
    chance = random.Random(0)
    chances = chances_of(60, chance)
    scores = [score_of(results(graded(chances, chance))) for _ in range(100)]
    seen = stdev(run for score in scores for run in score.run_scores)
    assert fmean(score.run_sd for score in scores) == pytest.approx(seen, rel=0.1)
    assert seen == pytest.approx(true_sd(chances), rel=0.1)


def test_an_unchanged_score_is_rarely_called_a_difference():
    chance = random.Random(1)
    chances, shared = chances_of(60, chance), {f"p{n}": f"p{n}" for n in range(60)}
    pairs = ([results(graded(chances, chance)) for _ in "ab"] for _ in range(150))
    assert sum(score_difference(a, b, shared).beyond_noise for a, b in pairs) <= 14


def test_no_flake_seen_is_not_no_noise(cli):
    askagain.save(run_of(*[[1, 1]] * 10), "run.json")
    assert askagain.analyse("run.json").score.run_sd_at_most > 0.1
    assert "may still move by up to" in cli("report", "run.json").out


def test_errors_withhold_the_score():
    assert askagain.analyse(make_run([[{"grade": 1}, {"grade": 1}, ERROR]])).score is None


def test_runs_that_move_together_widen_the_noise():
    score = askagain.analyse(run_of(*[[1, 0, 1, 0]] * 40)).score
    assert score.runs_move_together
    assert score.least_real_difference > 5 * 2.77 * score.run_sd


def test_compare_says_whether_a_difference_is_beyond_the_noise(cli):
    chance = random.Random(2)
    chances = chances_of(80, chance)
    for name, each in {"a": chances, "same": chances, "worse": [0] * 12 + chances[12:]}.items():
        askagain.save(graded(each, chance, sealed=True), f"{name}.json")
    assert "within the noise" in cli("compare", "a.json", "same.json").out
    assert "lower, which is beyond the noise" in cli("compare", "a.json", "worse.json").out


def test_a_grader_that_returns_true_and_false_gives_a_score():
    run = make_run([["right", "right"], ["right", "wrong"]])
    assert askagain.analyse(run, grader=lambda r: r.text == "right").score.mean == 0.75
    assert askagain.analyse(run, grader=lambda r: r.text).score is None
