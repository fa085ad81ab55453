"""Which API a run speaks, and what a body becomes on another."""

import json
from pathlib import Path

import pytest

import askagain
from askagain import Endpoint, InputError
from tests.prompts.test_files import user
from tests.prompts.test_shared_requests import first_body

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
PICTURE = "data:image/png;base64,AAAA"
CALL = {"name": "weather", "arguments": '{"city": "Oslo"}'}
ONE_REQUEST = {
    "chat": {
        "messages": [
            {"role": "system", "content": "Be brief."},
            user(
                [
                    {"type": "text", "text": "Where?"},
                    {"type": "image_url", "image_url": {"url": PICTURE}},
                ]
            ),
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": "c", "type": "function", "function": CALL}],
            },
            {"role": "tool", "tool_call_id": "c", "content": "Rain."},
        ],
        "tools": [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "answer", "schema": SCHEMA},
        },
        "reasoning_effort": "low",
        "max_tokens": 20,
    },
    "responses": {
        "instructions": "Be brief.",
        "input": [
            {"type": "message"}
            | user(
                [
                    {"type": "input_text", "text": "Where?"},
                    {"type": "input_image", "image_url": PICTURE, "detail": "auto"},
                ]
            ),
            {"type": "function_call", "call_id": "c", **CALL},
            {"type": "function_call_output", "call_id": "c", "output": "Rain."},
        ],
        "tools": [{"type": "function", "name": "weather", "parameters": SCHEMA, "strict": False}],
        "tool_choice": {"type": "function", "name": "weather"},
        "text": {"format": {"type": "json_schema", "name": "answer", "schema": SCHEMA}},
        "reasoning": {"effort": "low"},
        "max_output_tokens": 20,
    },
    "messages": {
        "system": "Be brief.",
        "messages": [
            user(
                [
                    {"type": "text", "text": "Where?"},
                    {
                        "type": "image",
                        "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"},
                    },
                ]
            ),
            {
                "role": "assistant",
                "content": [
                    {"type": "tool_use", "id": "c", "name": "weather", "input": {"city": "Oslo"}}
                ],
            },
            user([{"type": "tool_result", "tool_use_id": "c", "content": "Rain."}]),
        ],
        "tools": [{"name": "weather", "input_schema": SCHEMA}],
        "tool_choice": {"type": "tool", "name": "weather"},
        "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}, "effort": "low"},
        "max_tokens": 20,
    },
}
COMMON = {"model": "m", "temperature": 0.5, "stream": False}


def planned(*bodies, api=None, url="localhost", **settings):
    endpoint = Endpoint(url, "m", api) if api else Endpoint(url, "m")
    return askagain.plan(endpoint, list(bodies), **settings).run


@pytest.mark.parametrize("api", ONE_REQUEST)
def test_a_body_finds_its_route_and_is_sent_as_written(api):
    run = planned(COMMON | ONE_REQUEST[api])
    assert (run.api, first_body(run)) == (api, COMMON | ONE_REQUEST[api])


@pytest.mark.parametrize("target", ONE_REQUEST)
@pytest.mark.parametrize("source", ONE_REQUEST)
def test_the_api_option_puts_it_in_that_apis_words(source, target):
    run = planned(COMMON | ONE_REQUEST[source], api=target)
    assert first_body(run) == COMMON | ONE_REQUEST[target]


@pytest.mark.parametrize(
    ("body", "api"),
    [
        ({"messages": [user("a")], "thinking": {"type": "enabled"}, "top_k": 1}, "chat"),
        ({"messages": [user("a")], "keep_alive": "5m"}, "chat"),
        ({"prompt": "a", "system": "s"}, "chat"),
        ({"prompt": "a", "images": []}, "chat"),
        ({"messages": [user("a")], "stop_sequences": None}, "chat"),
        ({"messages": [user("a")], "tools": [{"type": "web_search_20250305"}]}, "messages"),
        ({"prompt": "a", "context": "A passage.", "format": "markdown"}, "chat"),
        ({"input": "a", "temperature": 0}, "chat"),
        ({"messages": [user("a")], "stop_sequences": ["."]}, "messages"),
        ({"input": [user("a")]}, "responses"),
        ({"input": "a", "instructions": "s"}, "responses"),
        ({"messages": [user("a")], "format": "json"}, "ollama"),
        ({"prompt": "a", "raw": True}, "ollama-generate"),
        ({"prompt": "a", "suffix": "b", "options": {}}, "ollama-generate"),
        ({"prompt": "a", "suffix": "b"}, "completions"),
        ({"prompt": "a", "logprobs": 5}, "completions"),
        ({"prompt": [1, 2, 3]}, "completions"),
    ],
)
def test_only_a_field_that_one_api_has_moves_an_audit(body, api):
    assert planned({"model": "m"} | body).api == api


def test_a_batch_lines_url_wins_over_its_fields_and_a_lost_system_prompt_is_noted():
    body = {"model": "m", "system": "s", "messages": [user("a")]}
    run = planned({"url": "/v1/chat/completions", "body": body})
    assert run.api == "chat"
    assert "most servers ignore it" in run.notes[0]
    assert planned({"custom_id": "a", "params": {"messages": [user("a")]}}).api == "messages"


def test_ollamas_options_get_their_common_names_on_chat():
    body = {"model": "m", "prompt": "a", "format": "json", "options": {"num_predict": 5, "seed": 1}}
    sent = first_body(planned(body, api="chat"))
    assert (sent["max_tokens"], sent["seed"]) == (5, 1)
    assert sent["response_format"] == {"type": "json_object"}
    assert "options" not in sent


@pytest.mark.parametrize(
    ("body", "own", "what"),
    [
        ({"input": "a", "previous_response_id": "r"}, "responses", "previous_response_id"),
        ({"input": "a", "tools": [{"type": "web_search"}]}, "responses", "web_search"),
        ({"system": "s", "messages": [user("a")], "thinking": {"a": 1}}, "messages", "thinking"),
        ({"messages": [user([{"type": "document", "source": {}}])]}, "messages", "document"),
        ({"prompt": "a", "raw": True}, "ollama-generate", "raw"),
        ({"messages": [user("a")], "options": {"num_ctx": 9}}, "ollama", "num_ctx"),
        ({"prompt": [1, 2]}, "completions", "token ids"),
    ],
)
def test_what_another_api_cannot_say_is_refused_and_the_advice_works(body, own, what):
    with pytest.raises(InputError, match=f"{what}, which api='chat' cannot send. Use api='{own}'"):
        planned({"model": "m"} | body, api="chat")
    assert planned({"model": "m"} | body, api=own).api == own


@pytest.mark.parametrize(
    ("body", "key"),
    [
        ({"input": [{"role": "developer", "content": "old"}, user("a")]}, "instructions"),
        ({"system": "old", "messages": [user("a")]}, "system"),
        ({"system": "old", "prompt": "a", "images": ["AAAA"]}, "system"),
    ],
)
def test_the_system_option_replaces_a_bodys_own(body, key):
    sent = first_body(planned({"model": "m"} | body, system="new"))
    assert sent[key] == "new"
    assert "old" not in json.dumps(sent)


def test_bodies_for_two_apis_need_a_choice():
    bodies = [COMMON | ONE_REQUEST["messages"], {"model": "m", "input": "a", "store": False}]
    with pytest.raises(InputError, match="p1 is for /v1/messages and p2 is for /v1/responses"):
        planned(*bodies)
    assert len(planned(*bodies, api="chat").prompts) == 2


def test_a_request_that_changes_its_own_conversation_is_refused():
    with pytest.raises(InputError, match="no two would be the same"):
        planned({"model": "m", "input": "a", "conversation": "conv_1"})


def test_a_route_pasted_with_the_url():
    assert planned("a", url="localhost/v1/messages").api == "messages"
    run = planned("a", url="localhost/v1/completions")
    assert run.api == "chat"
    assert "api='completions' sends them there" in run.notes[0]


@pytest.mark.parametrize("route", ["/v1/rerank", "/v1/reranking", "/reranking"])
def test_each_route_of_a_reranker_is_measured_as_one(route):
    assert planned("a", url=f"localhost{route}").api == "rerank"


def test_an_endpoint_with_no_api_still_reads_as_chat():
    assert Endpoint("localhost").api == "chat"


def test_the_plan_names_the_route_and_what_is_added(cli):
    Path("body.json").write_text('{"model": "m", "input": "a", "max_output_tokens": 20}')
    shown = " ".join(cli("run", "--dry-run", "--set", "body.json").out.split())
    assert "at /v1/responses" in shown
    assert "Added by askagain: temperature, stream." in shown


@pytest.mark.parametrize("name", ["open40", "agent40", "math40", "long24"])
@pytest.mark.parametrize("api", ["responses", "messages", "ollama-generate"])
def test_a_built_in_set_goes_to_each_api_that_can_express_it(name, api):
    endpoint = Endpoint("localhost", api=api)
    if (name, api) == ("agent40", "ollama-generate"):
        with pytest.raises(InputError, match=r"tools.*Use api='ollama'"):
            askagain.plan(endpoint, name)
    else:
        prompts = askagain.plan(endpoint, name).run.prompts
        assert [p.text for p in prompts] == [p.text for p in askagain.load_prompts(name).prompts]


def test_a_field_in_the_wrong_place_is_named():
    run = planned({"url": "/api/generate", "body": {"prompt": "a", "seed": 1}})
    assert first_body(run)["options"]["seed"] == 1
    assert "ignore or refuse them: seed." in run.notes[0]


def test_a_body_with_think_can_still_go_to_chat_as_written():
    body = COMMON | {"messages": [user("a")], "think": False, "max_tokens": 5}
    assert first_body(planned(body, api="chat")) == body
