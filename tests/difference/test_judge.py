import pytest

import askagain
from askagain.difference.divergence import difference_of
from askagain.difference.judge import Allowances, judge
from askagain.schema.response import Response
from askagain.schema.tokens import Tokens
from tests.difference.test_size import DENSE, MIXTURE, floor_of
from tests.support.commands import ROOT
from tests.support.runs import make_run


def answer(*places):
    """Each place lists its tokens with their logprobs, the chosen one first."""
    top = [list(place.items()) for place in places]
    tokens = Tokens(text=[t[0][0] for t in top], logprob=[t[0][1] for t in top], top=top)
    return Response(content="".join(tokens.text), tokens=tokens)


def five(*tokens):
    return {token: -1 - rank / 20 for rank, token in enumerate(tokens)}


TIE_A, TIE_B = {"a": -0.7, "b": -0.8}, {"b": -0.7, "a": -0.8}
BANGS = [{"!": -0.1, "?": -3}] * 9
PLAIN = Allowances()
PAIRS = {
    "a near tie": ([TIE_A], [TIE_B], PLAIN, "rounding"),
    "a wide margin": ([TIE_A], [{"b": -0.01, "a": -5}], PLAIN, "corruption"),
    "a margin in between": ([TIE_A], [{"b": -0.4, "a": -1.2}], PLAIN, "unknown"),
    "two middling margins that add up": (
        [{"a": -0.3, "b": -1.4}],
        [{"b": -0.3, "a": -1.4}],
        PLAIN,
        "corruption",
    ),
    "rivals that short lists leave out": ([TIE_A], [{"c": -0.7, "d": -0.8}], PLAIN, "unknown"),
    "rivals that full lists leave out": ([five(*"abcde")], [five(*"vwxyz")], PLAIN, "corruption"),
    "an end at a near tie": ([TIE_A], [TIE_A, TIE_B], PLAIN, "rounding"),
    "an end at a wide margin": ([TIE_A], [TIE_A, {"b": -0.01, "": -5}], PLAIN, "corruption"),
    "a collapse after a near tie": ([TIE_A], [TIE_B, *BANGS], PLAIN, "corruption"),
    "the same, from a model that loops": (
        [TIE_A],
        [TIE_B, *BANGS],
        Allowances(loops=True),
        "rounding",
    ),
    "an unlikely token": ([{"a": -0.1, "b": -3}], [{"b": -3, "a": -0.1}], PLAIN, "corruption"),
    "the same, under a penalty": (
        [{"a": -0.1, "b": -3}],
        [{"b": -3, "a": -0.1}],
        Allowances(has_penalty=True),
        "rounding",
    ),
    "the same, when sampled": (
        [{"a": -0.1, "b": -3}],
        [{"b": -3, "a": -0.1}],
        Allowances(samples=True),
        "sampling",
    ),
    "logprobs that move a little": ([TIE_A], [{"a": -0.72, "b": -0.8}], PLAIN, "rounding"),
    "logprobs that move a lot": ([TIE_A], [{"a": -0.1, "b": -3}], PLAIN, "unknown"),
}


@pytest.mark.parametrize(("usual", "odd", "allowed", "kind"), PAIRS.values(), ids=PAIRS)
def test_the_kind_of_a_pair(usual, odd, allowed, kind):
    difference = difference_of(
        answer(*odd), answer(*usual), samples=allowed.samples, floor=floor_of(DENSE, DENSE)
    )
    assert judge(difference, allowed) == kind


@pytest.mark.parametrize(
    ("margin", "on_a_dense_model", "on_a_mixture", "with_no_floor"),
    [
        (0.50000006, "rounding", "rounding", "rounding"),
        (1.25, "unknown", "rounding", "unknown"),
        (2.2, "corruption", "unknown", "unknown"),
        (4.6, "corruption", "corruption", "corruption"),
    ],
)
def test_a_margin_is_judged_by_the_floor(margin, on_a_dense_model, on_a_mixture, with_no_floor):
    odd, usual = answer({"b": -0.1, "a": -0.1 - margin}), answer(TIE_A)
    floors = (floor_of(own, own) for own in (DENSE, MIXTURE, 0))
    kinds = [judge(difference_of(odd, usual, samples=False, floor=f), PLAIN) for f in floors]
    assert kinds == [on_a_dense_model, on_a_mixture, with_no_floor]


def test_without_logprobs_it_cannot_tell():
    difference = difference_of(Response(content="a"), Response(content="b"), samples=False)
    assert judge(difference, PLAIN) == "unknown"


def real_pairs():
    """The first two variants of each prompt that varied on a real llama.cpp."""
    run = askagain.load(ROOT / "tests/store/frozen/examples/llama-audit.run.json.gz")
    variants = {}
    for response in (each for each in run.responses if each.arm == "main"):
        variants.setdefault(response.prompt_id, {}).setdefault(response.text, response)
    return [list(each.values())[:2] for each in variants.values() if len(each) > 1]


def test_every_command_reads_a_real_pair_alike():
    words = {
        "rounding": ("near_tie", "near_tie"),
        "unknown": ("unknown", "unknown"),
        "corruption": ("wide_margin", "not_rounding"),
    }
    pairs = real_pairs()
    assert len(pairs) > 3
    for pair in pairs:
        a, b = ({"content": each.content, "tokens": each.tokens} for each in pair)
        (fork,) = askagain.analyse(make_run([[a, b]])).forks
        (change,) = askagain.compare(make_run([[a, a]]), make_run([[b, b]])).comparison.changes
        kind = judge(difference_of(*pair, samples=False), PLAIN)
        assert (fork.reading, change.reading) == words[kind]
