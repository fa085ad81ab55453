"""Logprobs are read as each server means them."""

import math
import random

import pytest

import askagain
from askagain.difference.divergence import difference_of
from askagain.difference.judge import Allowances, judge, server_penalises
from askagain.difference.positions import positions_between
from askagain.schema.response import Response
from askagain.schema.run import Server
from askagain.schema.tokens import Tokens
from tests.support.runs import make_run
from tests.support.scripted import Scripted, streamed

WORDS = [f" w{number}x" for number in range(30)]


def logits(prompt, at):
    chance = random.Random(f"{prompt}/{at}")
    return [0, *sorted((-chance.uniform(0.5, 5) for _ in range(4)), reverse=True)]


def listed(prompt, at, temperature=1):
    scaled = [each / temperature for each in logits(prompt, at)]
    total = math.log(sum(map(math.exp, scaled)))
    word = WORDS[(prompt + at) % len(WORDS)]
    names = [word, *(f"{word}{rank}" for rank in range(4))]
    return [(name, each - total) for name, each in zip(names, scaled, strict=True)]


def fields(tops, chosen=None, text=None):
    chosen = chosen or [top[0] for top in tops]
    tokens = Tokens(text=[t for t, _ in chosen], logprob=[p for _, p in chosen], top=tops)
    content = text or "".join(tokens.text)
    return {"content": content, "tokens": tokens, "completion_tokens": content.count(" ")}


WHOLE = [listed(0, at) for at in range(30)]
DRAFTED = set(range(3, 12)) | set(range(15, 28))
SPECULATED = {
    "streamed": fields([t for at, t in enumerate(WHOLE) if at not in DRAFTED], text="".join(WORDS)),
    "plain": fields(
        [[] if at in DRAFTED else top for at, top in enumerate(WHOLE)],
        [(WORDS[at], 0.0) if at in DRAFTED else top[0] for at, top in enumerate(WHOLE)],
    ),
}


@pytest.mark.parametrize("form", SPECULATED)
def test_drafted_tokens_are_left_out_and_the_rest_line_up(form):
    a, b = Response(**fields(WHOLE)), Response(**SPECULATED[form])
    places = positions_between(a, b)
    assert [(each.gap, each.agrees) for each in places] == [(0, True)] * (30 - len(DRAFTED))
    assert not difference_of(b, a, samples=False).divergence


@pytest.mark.parametrize("form", SPECULATED)
def test_a_fork_at_a_drafted_token_is_not_weighed(form):
    other = Response(**fields([*WHOLE[:5], [(" else", -0.1), (" more", -9.0)], *WHOLE[6:]]))
    difference = difference_of(Response(**SPECULATED[form]), other, samples=False)
    assert (difference.in_text, judge(difference, Allowances())) == (True, "unknown")


def side(temperature, **more):
    answers = [[fields([listed(p, at, temperature) for at in range(30)])] * 2 for p in range(8)]
    return make_run(answers, temperature=0.6, **more)


@pytest.mark.parametrize("engine", [None, "SGLang"])
def test_equal_logits_are_no_difference_though_one_side_divides_by_the_temperature(engine):
    comparison = askagain.compare(side(1), side(0.6, server=Server(engine=engine))).comparison
    assert comparison.verdict == "rounding"
    assert comparison.gap < 1e-6


def test_lists_of_only_0_and_minus_9999_say_nothing_of_a_fork():
    def greedy(word, rival):
        return fields([[(" so", 0.0), (" if", -9999.0)], [(word, 0.0), (rival, -9999.0)]])

    usual, odd = greedy(" a", " b"), greedy(" b", " a")
    report = askagain.analyse(make_run([[usual, usual, odd]], [[usual, usual]]))
    assert (report.forks[0].reading, report.size) == ("unknown", None)
    assert "corruption" not in [each.code for each in report.warnings]


def penalised(last):
    """It passes over a repeated " the" twice, and then two tokens are level."""
    top = [(" the", -0.1), (" a", -2.5), (" an", -2.52)]
    return fields([top] * 3, [top[0], top[1], last])


def test_a_penalty_that_only_the_answers_show_is_no_corruption():
    usual, odd = penalised((" the", -0.1)), penalised((" an", -2.52))
    run = make_run([[usual, usual, odd]], [[usual, usual]])
    assert server_penalises(run)
    assert "corruption" not in [each.code for each in askagain.analyse(run).warnings]


@pytest.mark.parametrize(("version", "does"), [("0.32.9", True), ("0.32.10", False), (None, True)])
def test_ollama_has_a_default_penalty_only_before_0_32_10(version, does):
    server = Server(engine="Ollama", version=version)
    assert server_penalises(make_run([["a", "a"]], server=server)) == does


def test_llama_cpp_tells_of_its_own_penalty():
    props = {"total_slots": 1, "default_generation_settings": {"params": {"repeat_penalty": 1.1}}}
    with Scripted(routes={"/props": props}) as server:
        run = askagain.measure(server.url, ["a"], n=2, k=1)
    assert run.server.repeat_penalty == 1.1
    assert server_penalises(run)


@pytest.mark.parametrize(("pieces", "is_answer"), [(["!"] * 31, True), (WORDS, False)])
def test_a_stream_that_is_cut_for_repeating_is_an_answer(pieces, is_answer):
    def respond(body):
        return streamed(*pieces, finish=None) if "measured" in str(body) else streamed("fine")

    with Scripted(respond) as server:
        run = askagain.measure(server.url, ["measured"], n=2, k=1, control=False)
    assert [each.error is None for each in run.responses] == [is_answer] * 2


def test_ollamas_messages_route_is_known_to_drop_two_fields():
    run = make_run([["a", "a"]], api="messages", server=Server(engine="Ollama"), sealed=False)
    run.arms[0].requests[0].parameters |= {"tool_choice": {}, "output_config": {"format": {}}}
    (said,) = (w.message for w in askagain.analyse(run).warnings if w.code == "parameter_dropped")
    assert "tool_choice" in said and "output_config.format" in said
