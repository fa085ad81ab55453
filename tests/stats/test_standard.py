"""These come from scipy, so the expected values come from print, by hand or by brute force."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from askagain.stats.intervals import discoveries, ks_statistic, welch_half_width, welch_t, wilson

samples = st.lists(st.integers(0, 9), min_size=1, max_size=12)

# Student's sleep data (1908), as R's t.test(extra ~ group, sleep) reports on it.
DRUG_1 = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
DRUG_2 = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]


@pytest.mark.parametrize(
    ("x", "n", "interval"),
    [
        (81, 263, (0.2553, 0.3662)),
        (15, 148, (0.0624, 0.1605)),
        (0, 20, (0, 0.1611)),
        (1, 29, (0.0061, 0.1718)),
    ],
)
def test_wilson_matches_newcombes_examples_of_1998(x, n, interval):
    assert wilson(x, n) == pytest.approx(interval, abs=5e-5)


@settings(deadline=None)
@given(samples, samples)
def test_ks_is_the_largest_gap_between_the_shares_at_or_below_a_value(a, b):
    a, b = np.array(a, float), np.array(b, float)
    gaps = [abs(np.mean(a <= value) - np.mean(b <= value)) for value in range(10)]
    assert ks_statistic(a, b) == pytest.approx(max(gaps))


def test_welchs_t_matches_r():
    assert welch_t(np.array(DRUG_1), np.array(DRUG_2)) == pytest.approx(-1.8608, abs=5e-5)


def test_welchs_interval_matches_r():
    assert welch_half_width(DRUG_1, DRUG_2) == pytest.approx((0.2054832 + 3.3654832) / 2)


def test_one_steady_side_gives_a_t_and_no_warning():
    assert welch_t(np.ones(3), np.array([0.25, 0.75])) == pytest.approx(2)


@pytest.mark.parametrize(("a", "b"), [([0.1] * 3, [0.7] * 3), ([1.0], [0.0, 0.5])])
def test_t_is_undefined_without_a_spread_or_a_second_value(a, b):
    assert welch_t(np.array(a), np.array(b)) is None


def test_two_steady_sides_have_an_interval_of_no_width():
    assert welch_half_width([0.5, 0.5], [1.0, 1.0, 1.0]) == 0


def test_discoveries_match_benjamini_and_hochbergs_example_of_1995():
    ps = [1, 0.7590, 0.6528, 0.5719, 0.4262, 0.3240, 0.0459, 0.0344, 0.0298, 0.0278, 0.0201]
    ps += [0.0095, 0.0019, 0.0004, 0.0001]
    assert discoveries(ps, 0.05) == [14, 13, 12, 11]


@pytest.mark.parametrize(
    ("ps", "chosen"), [([], []), ([0.01], [0]), ([0.04, 0.03], [1, 0]), ([1 + 1e-15, 0.01], [1])]
)
def test_discoveries_at_the_edges(ps, chosen):
    assert discoveries(ps, 0.05) == chosen
