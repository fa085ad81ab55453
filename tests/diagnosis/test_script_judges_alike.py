"""repro.py stands alone, so it has its own measure of a divergence, which must be the judge's."""

import random
import struct
from collections import Counter
from dataclasses import replace

import pytest

from askagain.diagnosis import repro_script
from askagain.difference.divergence import difference_of
from askagain.difference.floor import NO_FLOOR
from askagain.difference.judge import limits_for_a_script, scale_for_a_script
from askagain.difference.leaks import CANARY
from askagain.schema.divergence import Severity
from askagain.schema.response import Response
from askagain.schema.tokens import Tokens
from tests.difference.test_size import DENSE, MIXTURE, floor_of


@pytest.fixture(autouse=True)
def plan(monkeypatch):
    plan = {"limits": limits_for_a_script(), "marks": {"canary": CANARY}}
    monkeypatch.setattr(repro_script, "PLAN", plan)


def answer(tops):
    """The same greedy answer, as askagain holds it and as the script does."""
    tops = [sorted(top.items(), key=lambda pair: -pair[1]) for top in tops]
    words = [top[0][0] for top in tops]
    tokens = Tokens(text=words, logprob=[top[0][1] for top in tops], top=tops)
    listed = [(top[0][0], dict(top)) for top in tops]
    text = "".join(words)
    return Response(content=text, tokens=tokens), repro_script.Answer(text, listed, 0)


def pair_of_answers(chance):
    """A reference, and an answer whose logprobs are moved from some position on."""
    reference = [
        {f" w{position}r{rank}": -chance.uniform(0, 6) for rank in range(5)}
        for position in range(20)
    ]
    noise, start = chance.choice([0, 0.001, 0.03, 0.1, 0.3, 1, 4]), chance.randrange(20)
    moved = [
        {
            token: value - (chance.uniform(0, noise) if position >= start else 0)
            for token, value in top.items()
        }
        for position, top in enumerate(reference)
    ]
    if chance.random() < 0.3:
        # A shift of every token leaves the choices alone, so the answers stay alike for long.
        moved = [{token: value - noise for token, value in top.items()} for top in reference]
    ending = chance.choice(["", "", "", "other words", "!!!!", "loop"])
    if ending == "other words":
        moved[start] = {token + "x": value for token, value in moved[start].items()}
    elif ending:
        word = "!" if ending == "!!!!" else " round and round it goes"
        moved += [{word: -0.1, " no": -3.0}] * 10
        reference += [{f" end{count}": -0.1, word: -chance.choice([0.2, 3])} for count in range(10)]
        moved[20] = {word: -0.1, " end0": -0.3}
    return answer(moved), answer(reference)


def assert_alike(ours, theirs, floor=NO_FLOOR, max_stretch=None):
    (response, script_answer), (reference, script_reference) = ours, theirs
    difference = difference_of(response, reference, samples=False, floor=floor)
    difference = replace(difference, max_stretch=max_stretch)
    found = repro_script.divergence(script_answer, script_reference, scale_for_a_script(difference))
    assert found.severity == difference.divergence.severity.name.lower()
    return difference.divergence, found


def test_the_script_knows_the_same_severities():
    assert [severity.name.lower() for severity in Severity] == repro_script.SEVERITIES


@pytest.mark.parametrize(
    ("own", "max_stretch"), [(0, None), (DENSE, None), (MIXTURE, None), (0, 0.6)]
)
def test_the_script_measures_answers_as_the_judge_does(own, max_stretch):
    chance, seen = random.Random(0), Counter()
    floor = floor_of(own, own)
    for _ in range(600):
        judged, found = assert_alike(*pair_of_answers(chance), floor, max_stretch)
        assert found.nats == pytest.approx(judged.nats, abs=1e-5)
        seen[judged.severity] += 1
    assert set(seen) == set(Severity) - {Severity.PARSER, Severity.LEAK}
    assert min(seen.values()) >= 20


def vector(values):
    packed = struct.pack(f"<{len(values)}f", *values)
    values = struct.unpack(f"<{len(values)}f", packed)
    return Response(vectors=(packed,)), repro_script.Answer(str(values), [], 0, values)


@pytest.mark.parametrize(
    "values", [[0.6, -0.3, 0.7], [0.3], [4.0]], ids=["embedding", "probability", "logit"]
)
def test_the_script_measures_vectors_and_scores_as_the_judge_does(values):
    moves = [0, 0.001, 0.02, 0.05, 0.1, 0.2, 0.3, 0.6]
    seen = {
        assert_alike(vector([values[0] + move, *values[1:]]), vector(values))[0].severity
        for move in moves
    }
    assert seen == {Severity.NONE, Severity.TEXT, Severity.BEYOND_ROUNDING}


@pytest.mark.parametrize(("own", "severity"), [(DENSE, "beyond_rounding"), (MIXTURE, "logprobs")])
def test_the_script_follows_the_servers_own_rounding(own, severity):
    reference = [{f" a{at}": -0.1, " b": -3.0, " c": -4.0, " d": -5.0} for at in range(20)]
    moved = [{token: value - 0.3 for token, value in top.items()} for top in reference]
    _, found = assert_alike(answer(moved), answer(reference), floor_of(own, own))
    assert found.severity == severity
