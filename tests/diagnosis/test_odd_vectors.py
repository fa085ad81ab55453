"""Servers of embeddings and scores that go wrong in ways of their own."""

import random
from itertools import count

import numpy as np
import pytest

import askagain
from askagain.difference.size_words import in_brief
from tests.support.clock import on_test_clock
from tests.support.commands import codes, found
from tests.support.mechanisms import TEXTS
from tests.support.scripted import Reply, Scripted

LIST = {"model": "m", "input": TEXTS}
RERANK = {"model": "m", "query": "Tents", "documents": TEXTS}


def vector(text):
    chance = random.Random(text)
    values = np.array([chance.gauss(0, 1) for _ in range(16)])
    return list(values / np.linalg.norm(values))


def embedder(of):
    def respond(body):
        texts = body["input"] if isinstance(body["input"], list) else [body["input"]]
        return {"data": [{"index": at, "embedding": of(text)} for at, text in enumerate(texts)]}

    return respond


def scores(*given):
    return lambda _: {"results": [{"index": at, "relevance_score": score} for at, score in given]}


def measured(respond, body, work=askagain.measure, **how):
    with on_test_clock(Scripted(respond)) as server:
        return work(server.url, [body], k=1, **how)


def test_another_best_document_with_the_same_score_is_not_called_rounding():
    a, b = (measured(scores((at, 0.9)), RERANK | {"top_n": 1}) for at in (0, 1))
    comparison = askagain.compare(a, b).comparison
    assert (comparison.verdict, comparison.retrieval.changed) == ("undecided", 1)


def test_a_reranker_that_drops_a_document_has_not_answered():
    with pytest.raises(askagain.EndpointError, match="scores for only 2 of"):
        measured(scores((0, 0.9), (1, 0.5)), RERANK)


@pytest.mark.parametrize("value", [None, float("nan")])
def test_a_vector_of_nan_is_named(value):
    with pytest.raises(askagain.EndpointError, match="NaN in place of a number"):
        measured(embedder(lambda _: [value] * 16), LIST)


def test_a_zero_vector_now_and_then_is_no_second_backend():
    chance = random.Random(0)
    respond = embedder(lambda text: [0] * 16 if chance.random() < 0.2 else vector(text))
    assert "backends" not in found(askagain.analyse(measured(respond, LIST, askagain.diagnose)))


@pytest.mark.parametrize("at", [8, 16])
def test_other_weights_from_one_moment_on_are_lasting_and_no_noise(at):
    calls = count()
    respond = embedder(lambda text: vector(text + ("!" if next(calls) > at else "")))
    body = {"model": "m", "input": "Hello there.", "encoding_format": "float"}
    assert found(askagain.analyse(measured(respond, body, askagain.diagnose))) == {"lasting"}


def test_one_vector_for_three_texts_is_no_answer():
    run = measured(embedder(lambda _: vector("x")), LIST)
    assert "false_answers" in codes(askagain.analyse(run))


def test_vectors_that_swap_places_have_other_neighbours():
    swapped = dict(zip(TEXTS, TEXTS[::-1], strict=True))
    a, b = (
        measured(embedder(vector), LIST),
        measured(embedder(lambda t: vector(swapped.get(t, t))), LIST),
    )
    assert askagain.compare(a, b).comparison.retrieval.changed == 2


def test_longer_vectors_are_given_no_cosine():
    turns = count()
    respond = embedder(lambda text: [x * (1 + (next(turns) > 200)) for x in vector(text)])
    said = in_brief(askagain.analyse(measured(respond, LIST, n=4)).size)
    assert "another length" in said


def test_the_id_of_a_deployment_is_stored_as_a_digest():
    def respond(body):
        return Reply(embedder(vector)(body), headers={"x-litellm-model-id": "eu-secret"})

    run = measured(respond, LIST)
    assert run.responses[0].provider.startswith("deployment ")
    assert "eu-secret" not in run.model_dump_json()
