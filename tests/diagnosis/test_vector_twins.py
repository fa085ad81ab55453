"""Caches in front of an embedding model or a reranker, whose keys miss part of the request."""

import random

import pytest

import askagain
from tests.diagnosis.test_odd_vectors import embedder, measured, vector
from tests.support.clock import on_test_clock
from tests.support.commands import found
from tests.support.scripted import Scripted

SHORT = "The night train leaves at ten and arrives by seven."
LONG = "Rivers wear down rock. They carry the sand to the sea. " * 20


def diagnosed(respond, body):
    return askagain.analyse(measured(respond, {"model": "m"} | body, askagain.diagnose))


def previous_in(report):
    return next(each for each in report.findings if each.code == "previous")


@pytest.mark.parametrize("given", [SHORT, [SHORT, "Simmer the lentils."]])
def test_a_key_made_of_the_opening_gives_one_vector_for_two_texts(given):
    kept = {}
    respond = embedder(lambda text: kept.setdefault(text[:40], vector(text)))
    report = diagnosed(respond, {"input": given, "encoding_format": "float"})
    assert (found(report), previous_in(report).kind) == ({"previous"}, "corruption")


@pytest.mark.parametrize(("key", "verdict"), [(slice(40), "not_fixed"), (slice(None), "fixed")])
def test_a_mended_key_is_confirmed(key, verdict):
    body = {"model": "m", "input": [SHORT, "Simmer the lentils."]}
    before = measured(embedder(lambda text: vector(text[:40])), body, askagain.diagnose)
    with on_test_clock(Scripted(embedder(lambda text: vector(text[key])))) as server:
        after = askagain.diagnose(server.url, against=before)
    assert askagain.analyse(after).against.verdict == verdict


def test_a_model_that_cuts_a_long_text_off_is_not_blamed():
    respond = embedder(lambda text: vector(text[:500]))
    report = diagnosed(respond, {"input": LONG, "encoding_format": "float"})
    assert found(report) == set()
    assert "nearly identical requests" in previous_in(report).evidence


def test_an_instruction_that_stays_for_the_next_request_is_named():
    last = {"task": "query"}

    def respond(body):
        task, last["task"] = last["task"], body.get("task")
        return embedder(lambda text: vector(f"{task}: {text}"))(body)

    report = diagnosed(respond, {"input": SHORT, "encoding_format": "float", "task": "query"})
    assert (found(report), previous_in(report).twin) == ({"previous"}, "without task")


def test_a_reranker_that_keeps_a_like_query_from_the_request_before_is_caught():
    last = {"query": ""}

    def respond(body):
        is_like = last["query"][:20] == body["query"][:20]
        query, last["query"] = last["query"] if is_like else body["query"], body["query"]
        scores = [random.Random(query + text).uniform(-8, 8) for text in body["documents"]]
        return {"results": [{"index": at, "relevance_score": s} for at, s in enumerate(scores)]}

    report = diagnosed(respond, {"query": "When does the night train leave?", "documents": [SHORT]})
    assert (found(report), previous_in(report).twin) == ({"previous"}, "with another last sentence")


def reranker(key_of):
    kept = {}

    def respond(body):
        keys = [(key_of(body["query"], text), body["query"] + text) for text in body["documents"]]
        scores = [kept.setdefault(key, random.Random(pair).random()) for key, pair in keys]
        return {"results": [{"index": at, "relevance_score": s} for at, s in enumerate(scores)]}

    return respond


@pytest.mark.parametrize("documents", [[SHORT], [SHORT, "Simmer the lentils."]])
def test_a_rerank_cache_whose_key_lacks_the_query_is_found_and_its_fix_confirmed(documents):
    body = {"model": "m", "query": "When does the train leave?", "documents": documents}
    before = measured(reranker(lambda query, text: text), body, askagain.diagnose)
    assert previous_in(askagain.analyse(before)).kind == "corruption"
    with on_test_clock(Scripted(reranker(lambda query, text: (query, text)))) as server:
        assert found(askagain.analyse(askagain.diagnose(server.url, [body], k=1))) == set()
        after = askagain.diagnose(server.url, against=before)
    assert askagain.analyse(after).against.verdict == "fixed"
