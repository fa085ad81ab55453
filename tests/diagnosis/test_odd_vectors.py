"""Servers of embeddings and scores that go wrong in ways of their own."""

import json
import random
import time
from itertools import count

import numpy as np
import pytest

import askagain
from askagain.analysis.retrieval import retrieval_of
from askagain.difference.size_words import in_brief
from askagain.schema.response import Response
from tests.support.clock import on_test_clock
from tests.support.commands import codes, finding, found
from tests.support.mechanisms import TEXTS
from tests.support.scripted import Reply, Scripted, refusal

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


@pytest.mark.parametrize("mode", ["live", "file"])
def test_nan_in_one_vector_of_25_fails_a_check(mode):
    bodies = [{"model": "m", "input": f"Text {n}", "encoding_format": "float"} for n in range(25)]
    broken = embedder(lambda text: [float("nan")] * 16 if text == "Text 7" else vector(text))
    with Scripted(embedder(vector)) as sound, Scripted(broken) as server:
        if mode == "live":
            result = askagain.check_endpoint(
                server.url, baseline=askagain.pin_endpoint(sound.url, bodies)
            )
        else:
            result = askagain.check(askagain.measure(server.url, bodies, n=4, k=1), max_rate=0.9)
        with pytest.raises(askagain.EndpointError, match="NaN"):
            askagain.pin_endpoint(server.url, bodies)
    assert [gate.name for gate in result.gates if gate.status == "fail"] == ["not_finite"]


def check_of_scores(pinned, now):
    bodies = [RERANK | {"query": f"Tents {n}", "documents": TEXTS[: len(pinned)]} for n in range(3)]

    def scoring(values):
        def respond(body):
            is_ours = body["query"].startswith("Tents")
            return scores(*enumerate(values if is_ours else [0.5] * len(body["documents"])))(body)

        return Scripted(respond)

    with scoring(pinned) as before, scoring(now) as after:
        return askagain.check_endpoint(
            after.url, baseline=askagain.pin_endpoint(before.url, bodies)
        )


@pytest.mark.parametrize(
    "values", [[9e-7, 3e-7, 1e-7], [4e-4, 2e-4, 1e-4], [0.99999, 0.9999, 0.9995]]
)
def test_a_reversed_ranking_fails_however_near_the_scores_are_to_0_or_1(values):
    assert check_of_scores(values, values[::-1]).status == "fail"


@pytest.mark.parametrize(
    ("pinned", "now"),
    [
        ([3.01e-7, 3e-7, 1e-7], [3e-7, 3.02e-7, 1.01e-7]),
        ([1.0, 1 - 2**-11, 1 - 2**-9], [1 - 2**-11, 1.0, 1 - 2**-9]),
    ],
    ids=["a near tie", "one step of float16"],
)
def test_rounding_near_0_or_1_is_not_accused(pinned, now):
    assert check_of_scores(pinned, now).status == "pass"


@pytest.mark.parametrize(
    "body",
    [
        {"model": "m", "input": ["Shipping is free.", None, "How do I return a tent?"]},
        {"model": "m", "input": ["a", 5]},
        {"model": "m", "input": [[1, 2], []]},
        {"model": "m", "query": "q", "documents": ["a", None]},
        {"inputs": ["a", False]},
        {"model": "m", "prompt": ["a", None]},
    ],
)
def test_an_item_that_is_no_text_is_named(body):
    with pytest.raises(askagain.InputError, match="item 2 of"):
        askagain.diagnose("localhost:1", [body])


def test_a_list_that_is_reordered_only_under_load_is_found():
    ends = []

    def respond(body):
        now = time.monotonic()
        ends[:] = [end for end in ends if end > now] + [now + 0.03]
        is_reordered = len(ends) > 1 and isinstance(body["input"], list)
        reply = embedder(vector)({"input": body["input"][::-1]} if is_reordered else body)
        return Reply((0.03, json.dumps(reply).encode()))

    with on_test_clock(Scripted(respond)) as server:
        report = askagain.analyse(askagain.diagnose(server.url, [LIST], k=4))
    rows = finding(report, "rows")
    assert (rows.status, rows.only_with, rows.kind) == ("found", ["load"], "corruption")


@pytest.mark.parametrize("as_one_list", [False, True])
def test_no_list_is_longer_than_tei_takes(as_one_list):
    texts = [f"Text number {n}." for n in range(40)]

    def respond(body):
        if isinstance(body["input"], list) and len(body["input"]) > 32:
            return refusal("batch size 40 > maximum allowed batch size 32", 422)
        return embedder(vector)(body)

    info = {"model_type": {"embedding": {}}, "version": "1.8.0", "max_client_batch_size": 32}
    with on_test_clock(Scripted(respond, routes={"/info": info})) as server:
        endpoint = askagain.Endpoint(server.url, api="embeddings")
        run = askagain.diagnose(endpoint, [LIST | {"input": texts}] if as_one_list else texts, k=1)
    assert [response.error for response in run.responses if response.error] == []
    assert finding(askagain.analyse(run), "rows").status == "not_seen"


def test_neighbours_are_those_of_a_plain_search_and_take_a_few_matrix_products(monkeypatch):
    chance = np.random.default_rng(0)
    usual = chance.normal(size=(300, 8)).astype("<f4")
    moved = (usual + chance.normal(size=usual.shape) * 0.01).astype("<f4")
    unit, moved_unit = (
        m / np.linalg.norm(m.astype(float), axis=1)[:, None] for m in (usual, moved)
    )

    def nearest(query, own):
        return [row for row in np.argsort(-unit @ query) if row != own][:5]

    expected = sum(nearest(unit[n], n) != nearest(moved_unit[n], n) for n in range(300))
    copies, delete = [], np.delete
    monkeypatch.setattr(np, "delete", lambda *a, **k: copies.append(1) or delete(*a, **k))
    before, after = (Response(prompt_id="p", vectors=tuple(map(bytes, m))) for m in (usual, moved))
    assert retrieval_of({"p": before}, [after], []).changed == expected > 0
    assert copies == []
