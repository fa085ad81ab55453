"""Every sentence of evidence and advice holds of the server that it is about."""

import random
from itertools import count

import pytest

import askagain
from askagain.reporting.summaries import summary_of
from tests.support.clock import on_test_clock
from tests.support.commands import finding
from tests.support.working_server import answer_to, working_server

REQUEST = {"model": "m", "messages": [{"role": "user", "content": "What is a forged request?"}]}


def diagnosed(server, body=None, **options):
    with on_test_clock(server):
        return askagain.analyse(askagain.diagnose(server.url, body and [body], **options))


def with_fields(**fields):
    def answer(turn):
        is_greedy = turn.body.get("temperature") == 0
        turn.words = answer_to(turn.prompt, turn.body if is_greedy else turn.body | fields)

    return answer


def test_three_seeds_that_give_the_greedy_answer_are_an_ignored_temperature():
    report = diagnosed(working_server(with_fields(temperature=0)), only=["temperature_ignored"])
    found = finding(report, "temperature_ignored")
    assert found.status == "found"
    assert (
        "3 responses gave 1 answer, and 0 were unlike any of 2 at temperature 0" in found.evidence
    )


def test_three_seeds_that_give_one_sampled_answer_are_an_ignored_seed():
    report = diagnosed(working_server(with_fields(seed=7)), only=["seed_ignored"])
    assert finding(report, "seed_ignored").status == "found"
    assert finding(report, "temperature_ignored").status == "not_seen"


def test_nothing_is_said_of_temperature_0_when_none_was_asked_there():
    server = working_server(with_fields(temperature=0))
    with on_test_clock(server):
        run = askagain.diagnose(server.url, only=["temperature_ignored"])
    run.responses = [r for r in run.responses if run.arm(r.arm).role != "greedy"]
    found = finding(askagain.analyse(run), "temperature_ignored")
    assert (found.status, "temperature 0" in found.evidence) == ("found", False)


def test_a_response_with_cached_tokens_is_not_said_to_have_bypassed_the_cache():
    turns = count()

    def vary_once_when_cached(turn):
        turn.cached_tokens = 0 if turn.body.get("cache_prompt") is False else 5
        if turn.cached_tokens and not turn.is_ours and next(turns) == 1:
            turn.words[5] = "odd"

    server = working_server(vary_once_when_cached, engine="llama.cpp")
    alone = finding(diagnosed(server, REQUEST | {"temperature": 0}, k=1), "alone")
    assert alone.status == "found"
    assert "with the cache bypassed for" in alone.evidence


def collapse(turn):
    turn.words = [*turn.words[:3], "!" * 70]


@pytest.mark.parametrize("temperature", [0, 0.1])
def test_a_sudden_collapse_is_the_models_and_no_seed_is_blamed(temperature):
    chance = random.Random(1)
    server = working_server(lambda turn: collapse(turn) if chance.random() < 0.3 else None)
    report = diagnosed(server, REQUEST | {"temperature": temperature}, k=2)
    summary = summary_of(report)
    assert (report.symptom.kind, report.symptom.layer) == ("corruption", "model")
    assert "seed drew" not in " ".join(found.advice for found in report.findings)
    assert "sampler" not in summary.verdict


def test_a_lasting_collapse_is_corruption():
    turns = count()
    server = working_server(lambda turn: collapse(turn) if next(turns) > 45 else None)
    report = diagnosed(server, REQUEST | {"temperature": 0}, k=2)
    assert (finding(report, "lasting").kind, report.symptom.kind) == ("corruption", "corruption")


@pytest.mark.parametrize(
    ("slots", "advised"), [([{"speculative": False}], False), ([{"speculative": True}], True)]
)
def test_speculation_is_named_only_if_it_may_be_on(slots, advised):
    chance = random.Random(0)

    def vary(turn):
        if not turn.is_ours and chance.random() < 0.3:
            turn.logprob -= 0.02

    routes = {"/slots": slots, "/props": {"total_slots": 1}}
    server = working_server(vary, engine="llama.cpp", routes=routes)
    advice = finding(diagnosed(server, only=["alone"], n=8), "alone").advice
    assert ("--spec-type" in advice, "-np 1" in advice) == (advised, False)


def test_another_engine_is_given_no_advice_for_llama_server():
    server = working_server(engine="vLLM")
    with on_test_clock(server):
        run = askagain.measure(askagain.Endpoint(server.url, model="unlisted"), ["Hello."], n=2)
    (warning,) = (w for w in askagain.analyse(run).warnings if w.code == "model_not_listed")
    assert "llama" not in warning.message
