import math
import random

import pytest

import askagain
from askagain.schema.response import Failure
from askagain.schema.run import Server
from askagain.schema.tokens import Tokens
from askagain.stats.kernel import kernel_p
from tests.support.runs import ERROR, make_run, steady


def response(*places, **fields):
    """Each place lists its tokens with their logprobs, the chosen one first."""
    top = [list(place.items()) for place in places]
    tokens = Tokens(text=[t[0][0] for t in top], logprob=[t[0][1] for t in top], top=top)
    return {"content": "".join(tokens.text), "tokens": tokens} | fields


def side(shift=0.0, fork=None, prompts=12, sealed=True, **fields):
    """`fork` replaces the last place of the first prompt."""

    def answer(number):
        moved = shift * (1 + number % 3 / 10)
        last = fork if fork and not number else {"a": -0.7 - moved, "b": -0.8 - moved}
        return response({f"{number} ": -0.2 - moved, "x": -3 - moved}, last, **fields)

    return make_run([[answer(number)] * 2 for number in range(prompts)], sealed=sealed)


def verdict(a, b):
    return askagain.compare(a, b, details=False).comparison


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (side(), "identical"),
        (side(0.001), "rounding"),
        (side(0.04), "rounding"),
        (side(0.127), "undecided"),
        (side(1), "different"),
        (side(0.02, {"b": -0.72, "a": -0.78}), "rounding"),
        (side(0.02, {"b": -0.01, "a": -5}), "different"),
        (side(0.02, {"c": -0.01, "d": -5}), "different"),
    ],
    ids=["same", "tiny", "small", "borderline", "large", "near tie", "wide margin", "unlisted"],
)
def test_the_verdict(other, expected):
    assert (verdict(side(), other).verdict, verdict(other, side()).verdict) == (expected, expected)


def test_the_figures_are_those_of_the_definitions():
    p, q = (0.6, 0.3), (0.5, 0.45)
    a, b = (make_run([[response({"x": math.log(x), "y": math.log(y)})] * 2] * 1) for x, y in (p, q))
    cells = list(zip([*p, 0.1], [*q, 0.05], strict=True))
    both_ways = sum(x * math.log(x / y) + y * math.log(y / x) for x, y in cells)
    found = verdict(a, b)
    assert found.gap == pytest.approx((math.log(0.6 / 0.5) + math.log(0.45 / 0.3)) / 2)
    assert found.kl == pytest.approx(both_ways / 2)
    assert (found.top1_agreement, found.floor, found.floor_a) == (1, None, 0)


def test_agreement_pools_the_places_of_all_prompts():
    assert verdict(side(), side(0, {"b": -0.7, "a": -0.8})).top1_agreement == pytest.approx(23 / 24)


def test_equal_text_without_logprobs_is_never_identical():
    found = verdict(make_run(steady(40)), make_run(steady(40)))
    assert (found.verdict, found.gap, found.floor) == ("undecided", None, None)


def test_errors_and_empty_answers_are_no_agreement():
    for answer in (ERROR, ""):
        assert (
            verdict(make_run([[answer] * 4] * 9), make_run([[answer] * 4] * 9)).verdict
            == "undecided"
        )


def sampled(chance, words):
    answers = [[" ".join(chance.choices(words, k=12)) for _ in range(10)] for _ in range(10)]
    return make_run(answers, temperature=1)


def test_sampled_text_gets_a_verdict_though_no_answer_repeats():
    chance = random.Random(0)
    a, b, other = (sampled(chance, words) for words in ("aaabcdefg", "aaabcdefg", "abcdefggg"))
    assert (verdict(a, other).verdict, verdict(a, b).verdict) == ("different", "undecided")


def test_the_kernel_test_holds_its_level():
    chance = random.Random(1)

    def draw():
        return [chance.choices("aabc", k=chance.randint(1, 6)) for _ in range(4)]

    ps = [kernel_p((draw(), draw()) for _ in range(5)) for _ in range(200)]
    assert 3 <= sum(p <= 0.05 for p in ps) <= 18


def test_confounds_are_named():
    report = askagain.compare(
        side(prompt_tokens=40, fingerprint="b1"), side(0.3, prompt_tokens=19, fingerprint="b2")
    )
    (warning,) = (each for each in report.warnings if each.code == "prompt_tokens_differ")
    assert "21 tokens shorter on B" in warning.message
    assert [(e.name, e.a, e.b) for e in report.comparison.confounds] == [
        ("fingerprint", "b1", "b2")
    ]


@pytest.mark.parametrize(
    ("other", "named"),
    [
        (Server(engine="Ollama", weights="3723df", quantisation="Q8_0"), ["engine"]),
        (Server(engine="llama.cpp", weights="90 bytes", slots=1), ["slots", "weights"]),
    ],
)
def test_what_two_servers_do_not_tell_alike_is_not_said_to_differ(other, named):
    a, b = side(sealed=False), side(0.3, sealed=False)
    a.server, b.server = Server(engine="llama.cpp", weights="143 bytes", slots=8), other
    assert [each.name for each in askagain.compare(a, b).comparison.confounds] == named


@pytest.mark.parametrize(
    ("penalty", "fork", "is_named"),
    [
        (1.1, {"b": -2.0, "a": -0.7}, True),
        (1, {"b": -2.0, "a": -0.7}, False),
        (1.1, {"b": -0.7, "a": -0.8}, False),
        (1.1, {"b": -2.0, "c": -0.7, "a": -0.8}, False),
    ],
)
def test_a_penalty_is_named_where_it_displaced_the_other_sides_token(penalty, fork, is_named):
    penalised = side(fork=fork, sealed=False)
    penalised.arms[0].requests[0].parameters["repeat_penalty"] = penalty
    for runs, name in (((side(), penalised), "B"), ((penalised, side()), "A")):
        warnings = askagain.compare(*runs).warnings
        said = [each.message for each in warnings if each.code == "penalty_differs"]
        assert len(said) == is_named
        assert all(f"In 1 of 1 changed answer, {name} passed over" in each for each in said)


def test_a_series_says_in_which_run_each_prompt_changed():
    tipped = side(0.02, {"b": -0.72, "a": -0.78})
    report = askagain.compare(side(), side(), tipped, tipped, side(1))
    assert [each.verdict for each in report.comparisons] == [
        "identical",
        "rounding",
        "rounding",
        "different",
    ]
    assert [(each.prompt_id, each.changed_in) for each in report.history] == [("p0", ["C", "E"])]


def test_prompts_that_one_side_refuses_keep_it_from_being_identical():
    refusing = side()
    for each in refusing.responses[:4]:
        each.error = Failure(reason="http_error", status=400)
    found = verdict(side(), refusing)
    assert found.verdict == "undecided" and "Only one side answered 2 more prompts" in found.why
