import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial import distance

from askagain.stats import similarity


@given(st.lists(st.frozensets(st.sampled_from("abcdefgh")), min_size=1, max_size=8))
def test_jaccard_matches_sets(sets):
    expected = [[len(a & b) / len(a | b) if a | b else 1 for b in sets] for a in sets]
    assert similarity.jaccard_matrix(sets) == pytest.approx(np.array(expected))


def test_jaccard_holds_for_a_vocabulary_wider_than_one_block():
    sets = [set(map(str, range(start, start + 9000))) for start in (0, 3000)]
    assert similarity.jaccard_matrix(sets)[0, 1] == 0.5


def test_cosine_and_the_chance_of_a_higher_value_match_scipy():
    random = np.random.RandomState(0)
    vectors, a, b = random.randn(6, 5), random.rand(40).round(1), random.rand(70).round(1) * 0.8
    assert similarity.cosine_matrix(vectors) == pytest.approx(
        1 - distance.cdist(vectors, vectors, "cosine")
    )
    assert similarity.probability_higher(a, b) == pytest.approx(
        stats.mannwhitneyu(a, b).statistic / 2800
    )


def test_shuffled_labels_are_significant_about_one_time_in_twenty():
    random, trials = np.random.RandomState(0), 400
    topics = np.repeat(random.randn(5, 8), 6, axis=0)
    matrix = similarity.cosine_matrix(topics + 0.5 * random.randn(30, 8))
    labels = np.repeat(np.arange(5), 6)
    left, right = np.nonzero(np.triu(labels[:, None] == labels, 1))
    assert similarity.label_permutation_p(matrix, left, right, 499) == 1 / 500
    orders = (random.permutation(30) for _ in range(trials))
    ps = [
        similarity.label_permutation_p(matrix[np.ix_(order, order)], left, right, 499)
        for order in orders
    ]
    assert 0.025 <= np.mean(np.array(ps) < 0.05) <= 0.08


def test_an_interval_over_pairs_that_all_agree_does_not_collapse():
    units = np.arange(40)
    assert similarity.mean_interval(np.ones(40), units, units, 0) == pytest.approx(
        (0.912, 1), abs=0.001
    )
