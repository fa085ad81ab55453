import itertools
import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from askagain.stats import intervals
from askagain.stats.pairs import cross_rate, pair_rate
from tests.support.coverage import DESIGNS, POPULATIONS, coverage

responses = st.lists(st.integers(0, 4), min_size=2, max_size=12)
binomials = st.integers(1, 500).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n)))
FAMILIES = [(0.0, 2), (0.5, 3), (1.25, 2), (0.0, 6), (2.0, 4), (0.25, 1), (0.0, 2), (0.7, 5)]


@given(responses)
def test_pair_rate_matches_a_loop_over_pairs(values):
    differing = [a != b for a, b in itertools.combinations(values, 2)]
    assert pair_rate(Counter(values).values()) == pytest.approx(np.mean(differing))


@given(responses, responses)
def test_cross_rate_matches_a_loop_over_pairs(left, right):
    differing = [a != b for a, b in itertools.product(left, right)]
    assert cross_rate(Counter(left), Counter(right)) == pytest.approx(np.mean(differing))


@given(binomials)
def test_binomial_intervals_match_scipy(counts):
    test = stats.binomtest(*counts)
    assert intervals.clopper_pearson(*counts) == pytest.approx(
        tuple(test.proportion_ci()), abs=1e-9
    )


@pytest.mark.parametrize(("n", "bound"), [(40, 8.8), (22, 15.4), (20, 16.8), (5, 52.2)])
def test_the_published_bounds_at_zero(n, bound):
    assert round(100 * intervals.clopper_pearson(0, n)[1], 1) == bound
    assert round(100 * intervals.guarded_bootstrap([(0.0, 2)] * n)[1], 1) == bound


def test_the_fixed_interval_weighs_unequal_prompts():
    n = 3**2 / (1 / 1 + 1 / 2 + 1 / 4)
    expected = (
        stats.beta.ppf(0.025, 0.3 * n, 0.7 * n + 1),
        stats.beta.ppf(0.975, 0.3 * n + 1, 0.7 * n),
    )
    assert intervals.fixed_interval(0.3, [1, 2, 4]) == pytest.approx(expected)


def test_the_plain_bootstrap_matches_scipy():
    theirs = stats.bootstrap(
        tuple(zip(*FAMILIES, strict=True)),
        lambda sums, sizes, axis: sums.sum(axis) / sizes.sum(axis),
        paired=True,
        method="percentile",
        n_resamples=50_000,
        random_state=1,
    )
    assert intervals.plain_bootstrap(FAMILIES) == pytest.approx(
        tuple(theirs.confidence_interval), abs=0.01
    )


def test_the_guarded_bootstrap_matches_its_definition():
    sums, sizes = np.array(FAMILIES).T
    unseen = (sizes**2).sum() / sizes.sum()
    weights = np.random.default_rng(1).exponential(size=(200_000, len(sums) + 1))
    total = weights[:, 1:] @ sizes + weights[:, 0] * unseen
    low = np.quantile(weights[:, 1:] @ sums / total, 0.025)
    high = np.quantile((weights[:, 1:] @ sums + weights[:, 0] * unseen) / total, 0.975)
    assert intervals.guarded_bootstrap(FAMILIES) == pytest.approx((low, high), abs=0.01)


def test_the_guarded_bootstrap_ignores_order_and_never_collapses():
    assert intervals.guarded_bootstrap(FAMILIES) == intervals.guarded_bootstrap(FAMILIES[::-1])
    low, high = intervals.guarded_bootstrap([(0.0, size) for size in range(1, 9)])
    assert low == 0 and high > 0.3


def test_the_jackknife_of_a_mean_is_the_t_interval():
    values = np.array([0.1, 0.4, 0.35, 0.8, 0.5])
    expected = stats.t.interval(0.95, 4, values.mean(), stats.sem(values))
    assert intervals.jackknife_interval(
        values.mean(), (values.sum() - values) / 4
    ) == pytest.approx(expected)


@pytest.mark.parametrize("design", DESIGNS)
def test_the_default_interval_covers_95_percent(design):
    runs = 150
    margin = 2 * math.sqrt(0.95 * 0.05 / runs)
    covered = [
        coverage(design, each, runs, [intervals.guarded_bootstrap])[0] for each in POPULATIONS
    ]
    assert min(covered) >= 0.95 - margin
    assert np.mean(covered) >= 0.95
