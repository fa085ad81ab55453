"""Ways of particular servers, and of keys."""

import json
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest

import askagain
from askagain.engines.catalogue import advice_for
from tests.support.runs import make_run
from tests.support.scripted import Reply, Scripted, completion, last_text, refusal

QUICK = {"n": 2, "k": 1, "control": False}


def response_to(reply, url="{}"):
    with Scripted(lambda body: reply if last_text(body) == "mine" else completion()) as server:
        return askagain.measure(url.format(server.url), ["mine"], **QUICK).responses[0]


@pytest.mark.parametrize(
    "beside",
    [
        {"provider_specific_fields": {"native_finish_reason": "abort"}},
        {"native_finish_reason": "error"},
    ],
)
def test_an_abort_that_a_proxy_calls_a_stop_is_no_answer(beside):
    reply = completion("half an ans")
    reply["choices"][0] |= beside
    assert response_to(reply).error.reason == "server_error"


@pytest.mark.parametrize(
    ("sent", "reasoning", "content"),
    [
        ("Let me see.</think>4", "Let me see.", "4"),
        ('It says "four"</think>4', 'It says "four"', "4"),
        ("</think>4", "", "4"),
        ("Close it with `</think>`.", "", "Close it with `</think>`."),
    ],
)
def test_reasoning_that_the_template_opened(sent, reasoning, content):
    response = response_to(completion(sent))
    assert (response.reasoning, response.content) == (reasoning, content)


def test_the_providers_own_cause_behind_openrouter():
    metadata = {
        "provider_name": "Acme",
        "raw": json.dumps({"error": {"message": "over the context"}}),
    }
    reply = Reply({"error": {"message": "Provider returned error", "metadata": metadata}}, 400)
    assert response_to(reply).error.message == "Provider returned error: Acme: over the context"


def test_koboldcpp_is_not_taken_for_llama_server():
    routes = {
        "/v1/models": {"data": [{"id": "m", "owned_by": "koboldcpp"}]},
        "/props": {"total_slots": 1},
        "/api/version": {"version": "0.7.0"},
    }
    with Scripted(routes=routes) as server:
        run = askagain.measure(server.url, ["a"], cache="bypass", **QUICK)
    assert (run.server.engine, run.server.slots, run.server.cache_switch) == ("KoboldCpp", 1, None)
    assert "-np" not in advice_for("queued", run.server.engine)


@pytest.mark.parametrize("served", ["/api", "/api/v1", "/v1"])
def test_a_base_url_that_ends_in_api(served):
    page = Reply(b"<html></html>")
    routes = {"/v1/models": page, "/api/models": page, f"{served}/models": {"data": [{"id": "m"}]}}
    with Scripted(routes=routes) as server:
        askagain.measure(f"127.0.0.1:{server.port}/api/", ["a"], **QUICK)
    assert server.paths[-1] == f"{served}/chat/completions"


def test_no_embeddings_request_has_over_32_inputs():
    def respond(body):
        return {"data": [{"embedding": [len(text), 1]} for text in body["input"]]}

    run = make_run([[f"{p} {r} " + "long " * 2000 for r in range(2)] for p in range(5)])
    with Scripted(respond) as server:
        report = askagain.analyse(run, embedder=server.url)
    assert max(len(body["input"]) for body in server.bodies) == 32
    assert report.similarity["cosine"].same_prompt.pairs == 5


KEY = "Zm9v+YmFy/c2VjcmV0+a2V5=="


@pytest.mark.parametrize(
    ("written", "echoed"),
    [
        (KEY, KEY),
        (KEY, quote_plus(KEY)),
        (KEY, KEY.replace("+", " ")),
        (quote_plus(KEY), KEY),
        (quote_plus(KEY), quote(KEY)),
    ],
)
def test_a_query_key_with_a_plus_is_hidden_however_it_comes_back(written, echoed):
    for reply in (completion(f"key {echoed}"), refusal(f"key {echoed}")):
        stored = response_to(reply, f"{{}}?code={written}").model_dump_json()
        assert not any(part in stored for part in ("Zm9v", "YmFy", "a2V5"))


def test_a_version_is_no_secret():
    with Scripted(lambda _: completion("Due on 2024-10-21 or 2023-06-01")) as server:
        headers = {"anthropic-version": "2023-06-01"}
        endpoint = askagain.Endpoint(f"{server.url}?api-version=2024-10-21", headers=headers)
        run = askagain.measure(endpoint, ["a"], **QUICK)
    assert run.responses[0].content == "Due on 2024-10-21 or 2023-06-01"


@pytest.mark.parametrize("key", ["sk-abcdef123456", "ABCDEF123456"])
@pytest.mark.parametrize(
    "options",
    [
        ["--header", "Authorization:Bearer"],
        ["--api-key-env"],
        ["--api-key"],
        ["--api"],
        ["--compare-endpoint", "localhost:1", "--compare-api-key-env"],
    ],
)
def test_a_misplaced_key_is_not_printed(cli, options, key):
    with Scripted() as server:
        result = cli("run", "--base-url", server.url, *options, key, code=2)
    assert key not in result.out + result.err


def test_redaction_drops_a_users_cache_salt():
    with Scripted() as server:
        run = askagain.measure(server.url, ["a"], extra_body={"cache_salt": "my tenant"}, **QUICK)
    askagain.save(askagain.redact(run), "shared.json")
    assert "my tenant" not in Path("shared.json").read_text()
