"""Responses of several items: lists of prompts, choices, embeddings and rerank."""

import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import askagain
from askagain.simulator import Behaviour, Simulator
from askagain.simulator.server import MODEL
from tests.support.clock import on_test_clock, simulated
from tests.support.commands import codes, finding, found
from tests.support.mechanisms import MECHANISMS, TEXTS
from tests.support.scripted import Scripted, completion, last_text
from tests.support.summaries import verdict_of

MANY = [
    f"{thing} {verb} today"
    for thing in ("Boots", "Tents", "Ropes")
    for verb in "ship sell fit".split()
]
BODIES = {
    "embeddings": {"model": MODEL, "input": TEXTS, "encoding_format": "base64"},
    "ollama-embed": {"model": MODEL, "input": TEXTS, "truncate": True},
    "tei-embed": {"inputs": TEXTS},
    "rerank": {"model": MODEL, "query": "Returns", "documents": TEXTS, "top_n": 2},
    "tei-rerank": {"query": "Returns", "texts": TEXTS},
}
LIST = {"model": MODEL, "prompt": ["A history of lighthouses:"] * 3, "temperature": 0}


def planted(plant="", **more):
    return Behaviour(plant.split(), **{"seconds": 0.03, "chunks": 2} | more)


def on(behaviour, work, *given, api=None, **how):
    def endpoint(url):
        return askagain.Endpoint(url, api=api) if api else url

    return simulated(behaviour, lambda url: work(endpoint(url), *given, **how))


@pytest.mark.parametrize("api", BODIES)
def test_a_body_finds_its_route_and_each_item_is_set_against_itself_alone(api):
    run, log = on(planted("wrong_rows"), askagain.diagnose_async, [BODIES[api]], k=2)
    report = askagain.analyse(run)
    assert (run.api, found(report), report.symptom.kind) == (api, {"rows"}, "corruption")
    assert "temperature" not in log[0].body
    assert askagain.verify(run).problems == []


def test_the_first_request_is_the_list_as_written():
    _, log = on(planted(), askagain.diagnose_async, [LIST], k=1, only=["rows"])
    assert log[0].body == LIST


def test_the_gap_of_an_embedding_is_the_distance_that_numpy_gives():
    run, _ = MECHANISMS["embedding in a list"].diagnose()
    vectors = {
        (each.arm, each.prompt_id): np.frombuffer(each.vectors[0], "<f4") for each in run.responses
    }
    gaps = [
        np.linalg.norm(vectors["written", p] - vectors["reference", p]) for p in ("p1/2", "p1/3")
    ]
    assert min(gaps) <= finding(askagain.analyse(run), "rows").size.gap + 1e-6 <= max(gaps) + 0.1


def test_a_url_that_ends_in_embeddings_measures_them(cli):
    with on_test_clock(Simulator(planted("load"))) as simulator:
        out = cli("run", "--base-url", f"{simulator.url}/embeddings", "--limit", 6).out
    report = askagain.analyse("run.json")
    assert (report.size.kind, report.size.unit, report.retrieval.items) == (
        "rounding",
        "distance",
        6,
    )
    assert "nearest neighbours" in out


def test_a_vector_is_stored_once_and_redaction_drops_it():
    run, _ = on(planted(), askagain.measure_async, MANY, api="embeddings", out="run.json")
    assert Path("run.json").read_text().count('"vectors":') == len(MANY)
    assert askagain.load("run.json").responses == run.responses
    assert not any(each.vectors for each in askagain.redact(run).responses)


@cache
def baseline(api):
    return on(planted(), askagain.pin_endpoint_async, MANY, api=api)[0]


@pytest.mark.parametrize("api", ["embeddings", "ollama-embeddings", "rerank"])
@pytest.mark.parametrize(
    ("behaviour", "verdict", "code"),
    [
        (planted(), "identical", 0),
        (planted("restart", flip=0.9), "rounding", 0),
        (planted(weights="b"), "different", 1),
    ],
)
def test_a_gate_weighs_vectors(api, behaviour, verdict, code):
    result, _ = on(behaviour, askagain.check_endpoint_async, baseline=baseline(api))
    assert (result.distance.verdict, result.exit_code) == (verdict, code)


def test_a_comparison_says_whether_the_neighbours_changed():
    with on_test_clock(a := Simulator(planted()), b := Simulator(planted(weights="b"))):
        sides = [
            askagain.Endpoint(a.url, api="embeddings"),
            askagain.Endpoint(b.url, api="tei-embed"),
        ]
        report = askagain.compare(*askagain.measure_alike(sides, MANY))
    assert report.comparison.retrieval.changed == len(MANY)
    assert "nearest neighbours changed for 9 of 9" in verdict_of(report)


@pytest.mark.parametrize("data", [[[0.1, float("nan")]], [[]], [[0.1], [0.2]], [["a"]], [[1e300]]])
def test_a_vector_that_is_none_is_an_error(data):
    reply = json.dumps({"data": [{"embedding": each} for each in data]}).encode()
    with Scripted(lambda _: reply) as server, pytest.raises(askagain.EndpointError):
        askagain.measure(askagain.Endpoint(server.url, api="embeddings"), ["a"], n=2)


def test_an_embeddings_body_is_not_sent_as_a_chat():
    with pytest.raises(askagain.InputError, match="a request for vectors"):
        askagain.plan(askagain.Endpoint("localhost:1", api="chat"), [BODIES["embeddings"]])


@pytest.mark.parametrize("stream", [True, False])
def test_an_audit_of_a_list_sees_that_equal_items_differ(stream):
    run, _ = on(planted("rows"), askagain.measure_async, [LIST], n=3, k=1, stream=stream)
    assert [len(each.rows) for each in run.responses] == [3] * 3
    assert "rows_differ" in codes(askagain.analyse(run))
    assert askagain.check(run, max_rate=0).exit_code != 0


def test_repeat_compares_every_choice():
    seconds = iter(["b", "b", "c"])

    def call():
        return {
            "choices": [
                {"index": i, "message": {"content": t}} for i, t in enumerate(["a", next(seconds)])
            ]
        }

    assert askagain.analyse(askagain.repeat(call, n=3)).lead.rate > 0


def traced(plant, path, body):
    program = (
        "import json, os, urllib.request as u;"
        f" url = os.environ['OPENAI_BASE_URL'] + {path!r};"
        f" u.urlopen(u.Request(url, {json.dumps(body).encode()!r}))"
    )
    with Simulator(planted(plant, seconds=0, flip=0.5)) as simulator:
        return askagain.trace(simulator.url, [sys.executable, "-c", program], n=6)


def test_a_trace_keeps_every_choice():
    run = traced("", "/completions", LIST)
    assert len(run.trace.runs[0].steps[0].response.rows) == 3


def test_a_trace_takes_an_embedding_for_a_call():
    report = askagain.analyse(traced("alone", "/embeddings", BODIES["embeddings"]))
    assert (report.trace.calls, report.trace.split.cause) == (6, "endpoint")
    assert (report.trace.split.size.kind, report.trace.split.retrieval.items) == ("rounding", 3)


@pytest.mark.parametrize(
    ("name", "plant"),
    [
        ("embedding in a list", "wrong_rows"),
        ("equal prompts in a list", "rows"),
        ("several choices", "rows"),
    ],
)
def test_the_script_and_the_recheck_compare_the_item(name, plant):
    run, _ = MECHANISMS[name].diagnose()
    askagain.write_report(askagain.analyse(run), "out")
    results = []
    for behaviour in (planted(plant), planted()):
        again, _ = on(behaviour, askagain.diagnose_async, against=run)
        with Simulator(behaviour) as simulator:
            script = subprocess.run(
                [sys.executable, "-I", "out/repro.py", simulator.url], capture_output=True
            )
        results.append((askagain.analyse(again).against.verdict, script.returncode))
    assert results == [("not_fixed", 1), ("fixed", 0)]


def test_choices_that_are_sampled_are_not_set_against_each_other():
    def respond(body):
        texts = [
            f"Draw {body.get('seed', 0) + i}: {last_text(body)}" for i in range(body.get("n", 1))
        ]
        choices = [completion(text)["choices"][0] | {"index": i} for i, text in enumerate(texts)]
        return completion() | {"choices": choices}

    body = {"model": "m", "messages": [{"role": "user", "content": "A river?"}], "n": 3}
    with on_test_clock(Scripted(respond)) as server:
        run = askagain.diagnose(server.url, [body | {"temperature": 0.8, "seed": 1}], k=1)
    assert not askagain.analyse(run).symptom.seen


def reranker(scores):
    def respond(body):
        own = scores if body["query"] == "Returns" else [0.3] * len(body["documents"])
        ranked = sorted(enumerate(own), key=lambda each: -each[1])[: body.get("top_n")]
        return {"results": [{"index": i, "relevance_score": score} for i, score in ranked]}

    return Scripted(respond)


@pytest.mark.parametrize(
    ("before", "after", "more", "code"),
    [
        ([0.8, 0.5, 0.1, 0.05], [0.8, 0.01, 0.79, 0.05], {"top_n": 2}, 1),
        ([0.03, 0.002, 0.001, 0.0001], [0.0001, 0.001, 0.002, 0.03], {}, 1),
        ([0.8, 0.5, 0.1, 0.05], [0.801, 0.499, 0.101, 0.05], {"top_n": 2}, 0),
    ],
    ids=["another document comes back", "small scores are reversed", "rounding"],
)
def test_a_ranking_that_changed_does_not_pass(before, after, more, code):
    bodies = [{"model": "m", "query": "Returns", "documents": list("abcd")} | more]
    with reranker(before) as server:
        pinned = askagain.pin_endpoint(server.url, bodies)
    with reranker(after) as server:
        assert askagain.check_endpoint(server.url, baseline=pinned).exit_code == code


@pytest.mark.parametrize("vector", [[0.0, 0.0], [0.6, 0.8]])
def test_one_vector_for_every_text_of_a_list_is_not_pinned(vector):
    server = Scripted(lambda body: {"data": [{"embedding": vector}] * np.size(body["input"])})
    with server, pytest.raises(askagain.EndpointError, match="one vector"):
        askagain.pin_endpoint(server.url, [{"model": "m", "input": MANY}])


@pytest.mark.parametrize(
    ("texts", "warning"), [(["!" * 40, "Well said."], "false_answers"), (["Alone."], "rows_differ")]
)
def test_an_item_that_collapsed_or_never_came_is_seen(texts, warning):
    choices = [{"index": i, "text": t, "finish_reason": "stop"} for i, t in enumerate(texts)]
    with Scripted(lambda _: completion() | {"choices": choices}) as server:
        run = askagain.measure(server.url, [{"model": "m", "prompt": ["One", "Two"]}], n=3, k=1)
    assert warning in codes(askagain.analyse(run))


def test_repeat_weighs_an_embeddings_reply():
    values = iter([0.6, 0.6000001, 0.6, 0.6000002])
    run = askagain.repeat(lambda: {"data": [{"embedding": [next(values), 0.8]}]}, n=4)
    assert askagain.analyse(run).size.kind == "rounding"


def test_prompts_that_rightly_share_one_answer_are_pinned_and_pass():
    prompts = [f"Is note {number} safe?" for number in range(6)]
    with Scripted(lambda body: completion("safe" if "note" in last_text(body) else "Cork")) as s:
        pinned = askagain.pin_endpoint(s.url, prompts)
        assert askagain.check_endpoint(s.url, baseline=pinned).exit_code == 0
