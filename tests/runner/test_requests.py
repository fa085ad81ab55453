"""What is sent, and what the preflight changes."""

import json

import pytest

import askagain
from askagain import Endpoint, EndpointError, InputError
from tests.support.commands import codes
from tests.support.scripted import (
    Reply,
    Scripted,
    completion,
    last_text,
    ollama_completion,
    refusal,
)

QUICK = {"n": 2, "k": 1, "control": False}
MESSAGES = [{"role": "user", "content": "mine"}]
TOOLS = [
    {
        "type": "function",
        "function": {"name": "f", "parameters": {"properties": {"z": {}, "a": {}}}},
    }
]
IMAGE = [
    {"type": "text", "text": "mine"},
    {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
]


def sent(prompt="mine", respond=lambda _: completion(), api="chat", server=None, **settings):
    with Scripted(respond, **server or {}) as scripted:
        run = askagain.measure(Endpoint(scripted.url, api=api), [prompt], **QUICK | settings)
    first, second = scripted.sent("mine")
    assert first | {"cache_salt": 0} == second | {"cache_salt": 0}
    return first, run


def test_the_defaults_are_sent_and_listed():
    body, run = sent()
    added = {
        "temperature": 0,
        "max_tokens": 256,
        "stream": True,
        "stream_options": {"include_usage": True},
        "logprobs": True,
        "top_logprobs": 2,
    }
    assert body == {"model": "m", "messages": MESSAGES} | added
    assert set(askagain.analyse(run).arms["main"].added_fields) == set(added)


def test_a_body_is_replayed_whole_and_without_logprobs():
    whole = {
        "messages": [{"role": "user", "content": IMAGE}],
        "tools": TOOLS,
        "tool_choice": "required",
        "response_format": {"type": "json_object"},
        "stop": ["x"],
        "temperature": 0.7,
        "max_completion_tokens": 9,
        "stream": False,
        "unknown": {"deep": [1]},
    }
    body, _ = sent(whole | {"model": "not-served"})
    assert body == whole | {"model": "m"}
    assert json.dumps(body["tools"]) == json.dumps(TOOLS)


def test_an_option_wins_over_the_body():
    whole = {
        "model": "b",
        "messages": [{"role": "system", "content": "old"}, *MESSAGES],
        "temperature": 0.7,
        "seed": 1,
        "max_completion_tokens": 9,
        "stop": "x",
    }
    body, _ = sent(
        whole,
        server={"models": ["a", "b"]},
        temperature=None,
        seed=2,
        max_tokens=5,
        system="new",
        stream=False,
        extra_body={"stop": None, "top_k": 3},
    )
    assert body == {
        "model": "b",
        "messages": [{"role": "system", "content": "new"}, *MESSAGES],
        "seed": 2,
        "max_completion_tokens": 5,
        "top_k": 3,
        "stream": False,
    }


def test_legacy_completions():
    body, _ = sent(api="completions", system="Be brief.", stream=False)
    assert body == {
        "model": "m",
        "prompt": "Be brief.\n\nmine",
        "temperature": 0,
        "max_tokens": 256,
        "logprobs": 2,
        "stream": False,
    }
    with pytest.raises(InputError, match="Use api='chat'"):
        sent({"messages": MESSAGES, "tools": TOOLS}, api="completions")


def test_ollamas_own_api_takes_options():
    whole = {
        "model": "m",
        "messages": [{"role": "user", "content": IMAGE}],
        "options": {"temperature": 0.5, "num_predict": 7, "num_gpu": 0},
        "response_format": {"type": "json_object"},
    }
    body, _ = sent(
        whole, lambda _: ollama_completion(), api="ollama", seed=3, num_ctx=2048, max_tokens=5
    )
    assert body == {
        "model": "m",
        "messages": [{"role": "user", "content": "mine", "images": ["AAAA"]}],
        "stream": True,
        "format": "json",
        "options": {"temperature": 0.5, "seed": 3, "num_ctx": 2048, "num_predict": 5, "num_gpu": 0},
    }


def refusing(field, message, status=400):
    return lambda body: (
        refusal(message, status) if body.get(field) not in (None, False) else completion()
    )


@pytest.mark.parametrize(
    ("field", "message", "gone"),
    [
        ("logprobs", "logprobs is not supported with tools + stream", {"logprobs", "top_logprobs"}),
        ("stream_options", "Unknown parameter: 'stream_options'", {"stream_options"}),
        ("stream_options", "invalid request", {"stream_options"}),
        ("stream", "Streaming is not supported", {"stream_options"}),
        ("top_k", 'Unknown name "top_k"', {"top_k"}),
    ],
)
def test_a_refused_optional_field_is_dropped_and_nothing_else(field, message, gone):
    accepted, _ = sent(top_k=1)
    body, run = sent(respond=refusing(field, message), top_k=1)
    assert set(accepted) - set(body) == gone and not body.get(field)
    assert [(change.field, change.action) for change in run.preflight] == [(field, "dropped")]
    assert "parameter_dropped" in codes(askagain.analyse(run))


def test_only_the_shape_that_was_refused_loses_its_logprobs():
    with Scripted(
        lambda b: (
            refusal("no logprobs with tools")
            if b.get("tools") and b.get("logprobs")
            else completion()
        )
    ) as server:
        askagain.measure(server.url, ["plain one", {"messages": MESSAGES, "tools": TOOLS}], **QUICK)
    assert server.sent("plain one")[0]["logprobs"] and "logprobs" not in server.sent("mine")[0]


def test_openais_newer_token_cap():
    said = (
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use"
        " 'max_completion_tokens' instead."
    )
    body, _ = sent(respond=refusing("max_tokens", said), max_tokens=9)
    assert body["max_completion_tokens"] == 9 and "max_tokens" not in body


def test_mistrals_spellings():
    def mistral(body):
        extra = [
            {"type": "extra_forbidden", "loc": ["body", name]}
            for name in ("seed", "stream_options")
            if name in body
        ]
        if extra:
            return Reply({"object": "error", "message": {"detail": extra}}, 422)
        return (
            completion()
            if body.get("top_p") == 1
            else refusal("top_p must be 1 when using greedy sampling")
        )

    body, _ = sent(respond=mistral, seed=7)
    assert (body["random_seed"], body["top_p"], body["logprobs"]) == (7, 1, True)


def test_a_cap_that_ollama_would_ignore_is_respelled():
    ollama = {"routes": {"/api/version": {"version": "0.24.0"}}}
    body, run = sent(
        {"model": "m", "messages": MESSAGES, "max_completion_tokens": 9}, server=ollama, top_k=1
    )
    assert body["max_tokens"] == 9
    assert "Ollama ignores top_k" in str(askagain.analyse(run).warnings)


@pytest.mark.parametrize(
    ("field", "remedy"),
    [("temperature", "temperature=None"), ("seed", "seed=None"), ("tools", "refuses tools")],
)
def test_a_refusal_that_would_change_the_question_stops_the_run(field, remedy):
    with pytest.raises(EndpointError, match=remedy):
        sent(
            {"messages": MESSAGES, "tools": TOOLS},
            refusing(field, f"does not support {field}"),
            temperature=0.5,
            seed=1,
        )


def test_vllm_gets_a_fresh_salt_and_is_asked_for_token_ids():
    with Scripted(routes={"/v1/models": {"data": [{"id": "m", "owned_by": "vllm"}]}}) as server:
        askagain.measure(server.url, ["mine"], cache="bypass", **QUICK)
    first, second = server.sent("mine")
    assert first["cache_salt"] != second["cache_salt"] and first["cache_salt"].isalnum()
    assert first["return_token_ids"] is True


def test_an_unknown_server_has_a_cache_switch_only_if_its_counts_prove_it():
    def counting(body):
        cached = 0 if "cache_salt" in body else 4
        return completion(
            last_text(body),
            usage={"completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": cached}},
        )

    body, run = sent(respond=counting, cache="bypass")
    assert "cache_salt" in body and "cache_not_bypassed" not in codes(askagain.analyse(run))
    body, run = sent(cache="bypass")
    assert "cache_salt" not in body and "cache_not_bypassed" in codes(askagain.analyse(run))


def test_a_model_that_the_server_answers_for_but_does_not_list_is_not_reported_as_served():
    with Scripted(lambda _: completion(model="m")) as server:
        report = askagain.analyse(askagain.measure(Endpoint(server.url, "typo"), ["a"], **QUICK))
    assert report.conditions["model"] == "m" and "model_not_listed" in codes(report)


def test_an_option_replaces_every_spelling_and_an_extra_field_is_literal():
    whole = {"model": "m", "messages": MESSAGES, "max_tokens": 900, "max_completion_tokens": 900}
    for settings, expected in (
        ({"max_tokens": 5}, {"max_completion_tokens": 5}),
        (
            {"extra_body": {"max_tokens": None, "max_completion_tokens": 7}},
            {"max_completion_tokens": 7},
        ),
    ):
        body, _ = sent(whole, **settings)
        assert {key: value for key, value in body.items() if key.startswith("max")} == expected


def test_openais_other_refusals():
    def openai(body):
        if body.get("logprobs"):
            return refusal("You are not allowed to request logprobs from this model", 403)
        if body["max_tokens"] < 100:
            return refusal("max_tokens or model output limit was reached")
        is_trial = "connection test" in last_text(body)
        return (
            refusal("must contain 'json'")
            if is_trial and "JSON" not in last_text(body)
            else completion()
        )

    body, run = sent(respond=openai, extra_body={"response_format": {"type": "json_object"}})
    assert body["stream"] and [change.field for change in run.preflight] == ["logprobs"]


def test_a_temperature_that_only_some_bodies_have_is_tried_first():
    bodies = [{"prompt": f"mine {n}", "temperature": value} for n, value in enumerate([1, 0, 1])]
    with Scripted(
        lambda b: completion() if b["temperature"] else refusal("temperature must be 1")
    ) as server:
        with pytest.raises(EndpointError, match="temperature=None"):
            askagain.measure(server.url, bodies, **QUICK)
        assert server.sent("mine") == []
