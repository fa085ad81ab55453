"""Every API, from the request to the report."""

import json

import pytest

import askagain
from askagain import Endpoint
from askagain.dialects import dialect_named
from askagain.endpoint.assembly import Assembly
from askagain.schema.failures import diverged_failures
from askagain.simulator import Behaviour, Simulator
from askagain.simulator.server import MODEL
from tests.support.commands import TEXT_APIS, codes
from tests.support.scripted import Reply, Scripted, refusal

NEW = ["responses", "messages", "ollama-generate"]
SMALL = {"n": 2, "k": 2, "control": False}
MESSAGE = {"content": [{"type": "text", "text": "hi"}], "stop_reason": "end_turn"}


def simulated(api, prompts, behaviour=None, **settings):
    with Simulator(behaviour or Behaviour(seconds=0)) as simulator:
        return askagain.measure(Endpoint(simulator.url, api=api), prompts, **SMALL | settings)


def answers(run):
    return sorted(
        (r.prompt_id, r.text, r.finish_reason, r.completion_tokens) for r in run.responses
    )


def decoded(api, *payloads, request=None):
    assembly = Assembly(dialect_named(api), request)
    for payload in payloads:
        text = json.dumps(payload).encode()
        assembly.feed(b"data: %s\n\n" % text if len(payloads) > 1 else text)
    return assembly.finish()


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("api", TEXT_APIS)
def test_an_api_gives_the_answers_and_counts_of_chat(api, stream):
    run = simulated(api, ["a", "b"], stream=stream, max_tokens=20)
    assert answers(run) == answers(simulated("chat", ["a", "b"], max_tokens=20))
    assert {r.prompt_tokens for r in run.responses} == {
        len('[[{"role": "user", "content": "a"}], null]') // 4
    }
    assert all(bool(r.tokens) == (api != "messages") for r in run.responses)
    assert not any(each.error for each in run.filler)
    assert askagain.verify(run).problems == []


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("api", ["responses", "messages"])
def test_tool_calls_and_reasoning_come_back(api, stream):
    prompts = askagain.load_prompts("agent40", limit=3)
    assert answers(simulated(api, prompts, stream=stream)) == answers(simulated("chat", prompts))
    run = simulated(api, ["a"], Behaviour(["empty"], seconds=0), stream=stream, max_tokens=99)
    assert {(len(r.reasoning.split()), r.content, r.capped) for r in run.responses} == {
        (24, "", True)
    }


@pytest.mark.parametrize("fault", ["500", "reset", "error_then_done", "no_finish", "html"])
@pytest.mark.parametrize("api", NEW)
def test_an_error_is_never_an_answer(api, fault):
    behaviour = Behaviour(seconds=0, fault=fault, fault_every=5)
    run = simulated(api, ["a"], behaviour, n=10, k=1)
    assert any(r.error for r in [*run.responses, *run.resent])
    assert len({r.text for r in run.responses if not r.error}) == 1


@pytest.mark.parametrize("api", NEW)
def test_two_apis_of_one_server_are_compared(cli, api):
    with Simulator(Behaviour(seconds=0)) as simulator:
        options = f"--limit 3 --n 2 --k 1 --system Hi --compare-api {api}".split()
        cli("run", "--base-url", simulator.url, "--compare-endpoint", simulator.url, *options)
    report = askagain.compare("run.json", "run.compare.json")
    assert (report.comparison.prompts, report.contrasts[0].cross_rate) == (3, 0)


@pytest.mark.parametrize("api", NEW)
def test_a_diagnosis_finds_what_is_planted(api):
    with Simulator(Behaviour(["stream"], seconds=0)) as simulator:
        run = askagain.diagnose(Endpoint(simulator.url, api=api), ["a"], k=2)
    statuses = {each.code: each.status for each in askagain.analyse(run).findings}
    assert statuses["stream"] == "found"
    assert statuses["seed_ignored"] == ("untested" if api == "messages" else "not_seen")
    if api == "responses":
        assert min(each.body["max_output_tokens"] for each in simulator.log) == 16


def test_the_recheck_command_keeps_an_api_that_overrode_the_bodys(tmp_path):
    (tmp_path / "body.json").write_text(json.dumps({"model": MODEL, "prompt": "a"}))
    with Simulator(Behaviour(["stream"], seconds=0)) as simulator:
        run = askagain.diagnose(Endpoint(simulator.url, api="chat"), "body.json", k=2)
    assert "--api chat" in askagain.analyse(run).model_dump_json()


def test_messages_takes_its_key_in_its_own_header(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-secret-key")
    with Scripted(lambda _: MESSAGE) as server:
        run = askagain.measure(Endpoint(server.url, api="messages"), ["a"], seed=1, **SMALL)
    sent = {(h["x-api-key"], h["anthropic-version"], h["Authorization"]) for h in server.headers}
    assert sent == {("the-secret-key", "2023-06-01", None)}
    assert not {"logprobs", "stream_options"} & {key for body in server.bodies for key in body}
    assert "parameter_dropped" in codes(askagain.analyse(run))


def test_a_server_that_wants_a_bearer_token_on_messages_gets_one(monkeypatch):
    class WantsBearer(Scripted):
        def reply_to(self, path, headers, data):
            if headers["Authorization"] == "Bearer the-secret-key":
                return super().reply_to(path, headers, data)
            return refusal("Unauthorized", 401)

    monkeypatch.setenv("OPENAI_API_KEY", "the-secret-key")
    with WantsBearer(lambda _: Reply(MESSAGE)) as server:
        run = askagain.measure(Endpoint(server.url, api="messages"), ["a"], **SMALL)
    assert [r.content for r in run.responses] == ["hi", "hi"]


def test_filler_leaves_room_for_a_thinking_budget_and_drops_what_binds_the_answer():
    body = {"system": "s", "messages": [{"role": "user", "content": "mine"}], "max_tokens": 2000}
    body |= {"thinking": {"type": "enabled", "budget_tokens": 1900}, "stop_sequences": ["."]}
    with Scripted(lambda _: MESSAGE) as server:
        askagain.measure(server.url, [body], n=2, k=4, control=False)
    assert min(each["max_tokens"] for each in server.bodies) > 1900
    assert {"stop_sequences" in each for each in server.sent("Describe at length")} == {False}


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ({"status": "completed", "usage": {"output_tokens": 8}}, "stop"),
        ({"status": "completed", "usage": {"output_tokens": 9}}, "length"),
        (
            {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}},
            "content_filter",
        ),
        ({"status": "failed", "error": {"message": "no"}}, "server_error"),
        ({"status": "cancelled"}, "server_error"),
        ({"status": "in_progress"}, "server_error"),
    ],
)
@pytest.mark.parametrize("stream", [True, False])
def test_how_a_response_ends(ending, expected, stream):
    item = {"type": "message", "content": [{"type": "output_text", "text": "hi"}]}
    payloads = [ending | {"output": [item]}]
    if stream:
        delta = {"type": "response.output_text.delta", "delta": "hi"}
        payloads = [delta, {"type": "response.completed", "response": payloads[0]}]
    response = decoded("responses", *payloads, request={"max_output_tokens": 9})
    assert (response.error.reason if response.error else response.finish_reason) == expected
    assert response.error or response.content == "hi"


def test_calls_whose_pieces_interleave_stay_apart():
    added = [
        {
            "type": "response.output_item.added",
            "item": {"type": "function_call", "id": n, "name": n},
        }
        for n in "ab"
    ]
    pieces = [
        {"type": "response.function_call_arguments.delta", "item_id": name, "delta": text}
        for name, text in ("a[", "b{", "a]", "b}")
    ]
    response = decoded("responses", *added, *pieces, {"type": "response.completed", "response": {}})
    assert [(call.name, call.arguments) for call in response.tool_calls] == [
        ("a", "[]"),
        ("b", "{}"),
    ]


def test_a_messages_call_reads_the_same_streamed_plain_and_cut():
    block = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
    usage = {"input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300}
    events = [
        {"type": "message_start", "message": {"usage": usage | {"output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "ping"},
        {"type": "content_block_delta", "index": 0, "delta": {"partial_json": '{\n"é" :1}'}},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use"},
            "usage": {"output_tokens": 7},
        },
    ]
    whole = {"content": [block | {"input": {"é": 1}}], "stop_reason": "tool_use"}
    streamed, cut = decoded("messages", *events), decoded("messages", *events[:-1])
    assert streamed == decoded("messages", whole | {"usage": usage | {"output_tokens": 7}})
    assert (streamed.prompt_tokens, streamed.cached_tokens, streamed.completion_tokens) == (
        321,
        20,
        7,
    )
    assert (cut.error.reason, cut.completion_tokens) == ("no_finish_reason", None)
    assert diverged_failures([streamed, cut], is_redacted=False) == []


def test_a_messages_refusal_is_a_filtered_response():
    assert decoded("messages", MESSAGE | {"stop_reason": "refusal"}).filtered


@pytest.mark.parametrize("api", NEW)
def test_another_apis_reply_is_malformed(api):
    assert decoded(api, {"choices": [{"message": {"content": "hi"}}]}).error.reason == "malformed"


def test_one_cap_in_two_spellings_is_no_difference_of_conditions():
    a, b = (simulated(api, ["a"], max_tokens=20) for api in ("chat", "responses"))
    assert [each.name for each in askagain.compare(a, b).comparison.differences] == ["api"]


def test_a_streamed_response_equals_the_plain_one_where_only_its_end_has_the_arguments():
    thought = {"type": "reasoning", "content": [{"text": "R"}], "summary": [{"text": "S"}]}
    call = {"type": "function_call", "name": "f", "arguments": "[1]"}
    whole = {"status": "completed", "output": [thought, call]}
    streamed = decoded(
        "responses",
        {"type": "response.reasoning_text.delta", "delta": "R"},
        {"type": "response.reasoning_summary_text.delta", "delta": "S"},
        {"type": "response.output_item.added", "item": call | {"arguments": ""}},
        {"type": "response.completed", "response": whole},
    )
    assert streamed == decoded("responses", whole)
    assert (streamed.text, streamed.finish_reason) == ("f([1])", "tool_calls")


@pytest.mark.parametrize(
    "later", [{"input_tokens": 0}, {"input_tokens": 0, "cache_read_input_tokens": 9}]
)
def test_messages_usage_that_is_corrected_or_repeated_after_the_stop(later):
    response = decoded(
        "messages",
        {"type": "message_start", "message": {"usage": {"input_tokens": 9, "output_tokens": 1}}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
        {"type": "message_delta", "usage": later | {"output_tokens": 5}},
    )
    assert (response.prompt_tokens, response.completion_tokens) == (9, 5)
