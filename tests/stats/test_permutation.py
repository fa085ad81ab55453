import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import stats

from askagain.stats import permutation
from askagain.stats.permutation import splits

side = st.lists(st.integers(0, 2), min_size=2, max_size=4)


def within(values):
    return np.mean([a != b for a, b in itertools.combinations(values, 2)])


def every_split(a, b):
    """The score and the gap of each way to relabel one prompt; the first is the observed one."""
    pooled, excesses, gaps = a + b, [], []
    for chosen in itertools.combinations(range(len(pooled)), len(a)):
        left = [pooled[i] for i in chosen]
        right = [value for i, value in enumerate(pooled) if i not in chosen]
        cross = np.mean([x != y for x in left for y in right])
        excesses.append(cross - (within(left) + within(right)) / 2)
        gaps.append(within(left) - within(right))
    sd = np.std(excesses)
    return np.maximum(np.array(excesses) / sd, 0) ** 2 if sd > 1e-9 else np.zeros(
        len(gaps)
    ), np.array(gaps)


@settings(max_examples=40)
@given(side, side, side, side)
def test_p_values_match_every_permutation(a1, b1, a2, b2):
    (scores1, gaps1), (scores2, gaps2) = every_split(a1, b1), every_split(a2, b2)
    scores, gaps = np.add.outer(scores1, scores2), np.add.outer(gaps1, gaps2)
    test = permutation.two_arm_test([(Counter(a1), Counter(b1)), (Counter(a2), Counter(b2))])
    assert test.p_changed == pytest.approx(np.mean(scores >= scores[0, 0] - 1e-9), abs=0.02)
    assume(test.p_changed > 0.05)
    assert test.p_a_noisier == pytest.approx(np.mean(gaps >= gaps[0, 0] - 1e-9), abs=0.02)
    assert test.p_b_noisier == pytest.approx(np.mean(gaps <= gaps[0, 0] + 1e-9), abs=0.02)
    assert test.prompt_ps[0] == pytest.approx(np.mean(scores1 >= scores1[0] - 1e-9))


def test_many_like_prompts_follow_the_binomial():
    apart, mixed = (Counter("aa"), Counter("bb")), (Counter("ab"), Counter("ab"))
    test = permutation.two_arm_test([apart] * 14 + [mixed] * 16)
    assert test.p_changed == pytest.approx(stats.binom.sf(13, 30, 1 / 3), abs=0.01)


def test_a_large_prompt_is_sampled_and_agrees_with_chi_square():
    a, b = [260, 240, 250, 250], [225, 275, 262, 238]
    test = permutation.two_arm_test([(dict(enumerate(a)), dict(enumerate(b)))])
    assert test.p_changed == pytest.approx(stats.chi2_contingency([a, b]).pvalue, abs=0.02)


def test_equally_noisy_sides_with_different_answers_are_not_called_noisier():
    random = np.random.RandomState(0)

    def side(name):
        return Counter((name, flip) for flip in random.rand(4) < 0.05)

    trials = [[(side("a"), side("b")) for _ in range(12)] for _ in range(200)]
    assert sum(permutation.two_arm_test(trial).p_noisier <= 0.01 for trial in trials) <= 4
    assert permutation.two_arm_test([(Counter("aabc"), Counter("dddd"))] * 12).p_noisier < 0.001


def test_identical_responses_give_a_p_of_one():
    test = permutation.two_arm_test([(Counter("aaaa"), Counter("aa"))] * 5)
    assert (test.p_changed, test.p_noisier) == (1, 1)


def test_the_smallest_p_knows_what_a_sample_could_show():
    def smallest(a, b, copies, if_all_new=True):
        return permutation.smallest_p([(Counter(a), Counter(b))] * copies, if_all_new=if_all_new)

    assert smallest("aaaa", "aaaa", 1) == pytest.approx(2 / 70)
    assert smallest("abcd", "efgh", 40) == pytest.approx(1)
    assert smallest("aaab", "aaaa", 40) < 0.001
    assert smallest("aaab", "aaaa", 40, if_all_new=False) == pytest.approx(1)


def test_first_responses_follow_the_binomial():
    assert permutation.first_response_p([0.25] * 10 + [0], 6) == pytest.approx(
        stats.binom.sf(5, 10, 0.25)
    )


@pytest.mark.parametrize(
    ("shared", "singles", "size_a"),
    [([2] * 70, 0, 70), ([2] * 40 + [3] * 30 + [9], 11, 50), ([3] * 65, 0, 193)],
)
def test_many_variants_are_split_as_a_shuffle_splits_them(shared, singles, size_a):
    labels = np.repeat(np.arange(len(shared) + singles), shared + [1] * singles)
    chance, shuffled = np.random.RandomState(1), []
    for _ in range(4000):
        sides = map(np.bincount, np.split(chance.permutation(labels), [size_a]))
        shuffled.append([(counts * (counts - 1) // 2).sum() for counts in sides])
    in_a, in_b, weights = splits(shared, singles, size_a)
    expected = np.array(shuffled).T
    assert [weights @ in_a, weights @ in_b] == pytest.approx(expected.mean(axis=1), abs=0.25)
    assert np.cov([in_a, in_b], aweights=weights, ddof=0) == pytest.approx(
        np.cov(expected), rel=0.1, abs=0.1
    )
