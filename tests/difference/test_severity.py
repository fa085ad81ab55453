"""A divergence is a severity and a size, and a threshold never crosses into another severity."""

import math
import random

import pytest

from askagain.difference.divergence import AnswerDifference, threshold_over
from askagain.difference.gaps import Series
from askagain.schema.batches import Probe
from askagain.schema.divergence import ONLY_TEXT, Divergence, Severity
from askagain.schema.upgrades import _threshold_from_3


def corrupted_by(nats):
    return AnswerDifference(True, series=Series("p", tuple((index, nats) for index in range(8))))


MILDEST_FIRST = [
    AnswerDifference(False),
    AnswerDifference(False, gap=40),
    AnswerDifference(True, gap=90),
    AnswerDifference(True, is_reparsed=True),
    corrupted_by(9),
    AnswerDifference(True, repetition="collapse"),
    AnswerDifference(True, leaked=("word",)),
]


def probe_with(threshold):
    return Probe(number=1, factor="load", purpose="screen", anchors=[], floor=threshold)


def test_each_severity_has_its_difference():
    assert [difference.divergence.severity for difference in MILDEST_FIRST] == list(Severity)


@pytest.mark.parametrize("index", range(len(MILDEST_FIRST) - 1))
def test_no_noise_however_large_hides_a_worse_kind_of_difference(index):
    noise, *worse = MILDEST_FIRST[index:]
    threshold = threshold_over([noise])
    assert noise.divergence <= threshold
    assert all(difference.divergence > threshold for difference in worse)


def test_a_larger_corruption_stands_out_from_a_large_one():
    assert corrupted_by(16).divergence > threshold_over([corrupted_by(5)])


@pytest.mark.parametrize("threshold", [Divergence(), ONLY_TEXT, Divergence(Severity.TEXT, 0.5)])
def test_a_threshold_comes_back_from_a_file(threshold):
    stored = probe_with(threshold).model_dump_json()
    assert "Infinity" not in stored
    assert Probe.model_validate_json(stored).floor == threshold


def as_in_version_3(divergence):
    """The one number that stood for a divergence."""
    severity, nats = divergence
    return [0, min(nats, 0.99), 1 + min(nats, 20), 21, 30 + min(nats, 10), 50, 100][severity]


def test_a_stored_threshold_lets_the_same_responses_pass_as_it_did():
    chance = random.Random(0)

    def any_divergence():
        severity = chance.choice(list(Severity))
        has_a_size = severity in (Severity.LOGPROBS, Severity.TEXT, Severity.BEYOND_ROUNDING)
        return Divergence(severity, math.exp(chance.uniform(-6, 2.9)) if has_a_size else 0)

    divergences = [any_divergence() for _ in range(200)]
    for floor in [0.99, 41, 49, 99, *map(as_in_version_3, divergences)]:
        threshold = probe_with(_threshold_from_3(floor)).floor
        for divergence in divergences:
            assert (divergence > threshold) == (as_in_version_3(divergence) > floor)
