import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from askagain import analyse
from askagain.dialects import dialect_named
from askagain.endpoint.assembly import Assembly
from askagain.engines.replies import error_text
from askagain.schema.response import Response
from askagain.secrecy.scrubber import Scrubber
from tests.support.runs import make_run

STOP = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
SCRUBBER = Scrubber()


def parsed(body, api="chat"):
    assembly = Assembly(dialect_named(api))
    assembly.feed(body if isinstance(body, bytes) else json.dumps(body).encode())
    response = assembly.finish()
    SCRUBBER.clean(response)
    return response


def stream(*chunks, end=b"data: [DONE]\n\n"):
    return b"".join(b"data: %s\n\n" % json.dumps(chunk).encode() for chunk in chunks) + end


def delta(**fields):
    return {"choices": [{"delta": fields}]}


def call(name=None, arguments=None, **more):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **more}])


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"message": "boom", "type": "invalid_request_error", "param": None}},
        {"object": "error", "message": "boom", "code": 400},
        {"error": "boom", "error_type": "validation"},
        [{"error": {"code": 400, "message": "boom", "status": "INVALID_ARGUMENT"}}],
        {"object": "error", "message": {"detail": [{"type": "boom", "loc": ["body", "seed"]}]}},
        {"choices": [{"finish_reason": "stop"}], "x_groq": {"error": "boom"}},
        {"choices": [{"finish_reason": "stop", "error": {"message": "boom"}}]},
    ],
)
def test_every_error_shape_is_an_error_even_with_status_200(body):
    assert "boom" in error_text(json.dumps(body).encode())
    for response in (parsed(body), parsed(stream(delta(content="so far"), body, STOP))):
        assert response.error.reason == "server_error" and "boom" in response.error.message


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (stream(delta(content="a")), "no_finish_reason"),
        (stream(delta(content="a"), delta(content=""), end=b""), "no_finish_reason"),
        (b"", "no_finish_reason"),
        ({"choices": []}, "no_finish_reason"),
        (stream({"choices": [{"finish_reason": "abort"}]}, STOP), "server_error"),
        (stream({"choices": [{"finish_reason": "insufficient_system_resource"}]}), "server_error"),
        (stream(STOP, end=b"event: error\ndata: overloaded\n\n"), "server_error"),
        (stream(STOP, end=b'data: {"error": "cut'), "malformed"),
        (b"data: {oops\n\n" + stream(STOP), "malformed"),
        (stream(delta(content=5), STOP), "malformed"),
        (b"<html><title>Sign in</title></html>", "malformed"),
        ({"status": "ok"}, "malformed"),
    ],
)
def test_an_unfinished_or_foreign_body_is_unscorable(body, reason):
    assert parsed(body).error.reason == reason


def test_comments_empty_choices_and_unicode_line_breaks_do_no_harm():
    text = "a\u2028b\x85c"
    raw = b"data: %s\n\n" % json.dumps(delta(content=text), ensure_ascii=False).encode()
    opening = b"\xef\xbb\xbf: keep-alive\n\n:\n\n" + stream(
        {"choices": [], "id": "", "model": ""}, end=b""
    )
    response = parsed(
        opening + raw + stream({"choices": [{"index": 0}]}, STOP | {"model": "m"}, end=b"")
    )
    assert (response.content, response.model, response.error) == (text, "m", None)


@pytest.mark.parametrize(
    "deltas",
    [
        [
            call("f", '{"a"', index=0, id="1"),
            call("g", "{", index=1, id="2"),
            call(None, ": 1}", index=0),
            call(None, "}", index=1),
        ],
        [call("f", '{"a"', id="1"), call(None, ": 1}"), call("g", "{}", id="2")],
        [call("f", '{"a": 1}', index=0, id="1"), call("g", "{}", index=0, id="2")],
        [call("f", '{"a": 1}'), call("g", "{}")],
        [
            call("f", '{"a"', index=0, id="1"),
            call("f", ": 1}", index=0, id="1"),
            call("g", {}, index=1),
        ],
    ],
)
def test_tool_deltas_join_with_or_without_an_index(deltas):
    assert parsed(stream(*deltas, STOP)).text == 'f({"a": 1})\ng({})'


@pytest.mark.parametrize(
    "deltas",
    [
        [delta(reasoning="hm"), delta(content="yes")],
        [delta(reasoning_content="hm", reasoning="hm"), delta(content="yes")],
        [delta(reasoning="hm", reasoning_details=[{"text": "hm"}]), delta(content="yes")],
        [delta(content="<thi"), delta(content="nk>hm</think>yes")],
        [delta(content="hm\n</think>yes")],
        [
            delta(
                content=[
                    {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]},
                    {"type": "text", "text": "yes"},
                ]
            )
        ],
        [delta(thinking="hm"), delta(content=None, refusal="yes")],
    ],
)
def test_reasoning_is_kept_apart_from_the_visible_text(deltas):
    response = parsed(stream(*deltas, STOP))
    assert (response.reasoning, response.content) == ("hm", "yes")


def test_an_unclosed_think_block_is_all_reasoning_and_a_mention_is_not():
    assert parsed(stream(delta(content="<think>hm"), STOP)).empty
    assert parsed(stream(delta(content="Write <think>\n</think>"), STOP)).reasoning == ""


def test_ollamas_own_lines():
    lines = [
        {
            "message": {"content": "The"},
            "done": False,
            "logprobs": [{"token": "The", "logprob": -2.3}],
        },
        {
            "message": {"tool_calls": [{"function": {"name": "f", "arguments": {"a": 1}}}]},
            "done": False,
        },
        {
            "model": "smol",
            "message": {"content": ""},
            "done": True,
            "done_reason": "length",
            "eval_count": 2,
        },
    ]
    body = [json.dumps(line).encode() + b"\n" for line in lines]
    response = parsed(b"".join(body), "ollama")
    assert (response.text, response.capped, response.completion_tokens) == (
        'The\nf({"a": 1})',
        True,
        2,
    )
    assert response.tokens.logprob == [-2.3]
    assert parsed(body[0], "ollama").error.reason == "no_finish_reason"
    assert (
        parsed(body[0] + b'{"error":"out of memory"}\n', "ollama").error.message == "out of memory"
    )


def test_infinite_logprobs_and_half_characters_can_be_stored():
    entry = {
        "token": "\ud83d",
        "logprob": float("-inf"),
        "top_logprobs": [{"token": "x", "logprob": None}],
    }
    first = {"choices": [{"delta": {"content": "\ud83c"}, "logprobs": {"content": [entry]}}]}
    response = parsed(stream(first, delta(content="\udf0d\ud800"), STOP))
    assert (response.content, response.tokens.logprob) == ("🌍\\ud800", [-9999])
    assert Response.model_validate_json(response.model_dump_json()) == response


KEYS = st.sampled_from(
    [
        "choices",
        "delta",
        "message",
        "content",
        "tool_calls",
        "function",
        "name",
        "arguments",
        "logprobs",
        "token",
        "logprob",
        "top_logprobs",
        "tokens",
        "token_logprobs",
        "token_ids",
        "usage",
        "completion_tokens",
        "finish_reason",
        "error",
        "id",
        "created",
        "done",
        "index",
        "timings",
        "x_groq",
    ]
)
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)
CHUNKS = VALUES | st.builds(
    lambda fields: {"choices": [fields]}, st.dictionaries(KEYS, VALUES, max_size=3)
)


@given(st.lists(CHUNKS, max_size=3), st.binary(max_size=20), st.sampled_from(["chat", "ollama"]))
def test_arbitrary_input_gives_a_response_that_can_be_stored(chunks, noise, api):
    for body in (
        stream(*chunks, STOP, end=noise),
        noise,
        *(json.dumps(chunk).encode() for chunk in chunks),
    ):
        response = parsed(body, api)
        assert Response.model_validate_json(response.model_dump_json()) == response


def test_call_ids_and_signatures_are_kept_and_never_compared():
    def answer(mark):
        signature = {"google": {"thought_signature": mark}}
        return parsed(stream(call("f", "{}", id=f"call-{mark}", extra_content=signature), STOP))

    first, second = answer("a"), answer("b")
    assert first.call_ids == ("call-a",)
    assert first.opaque == ('{"google":{"thought_signature":"a"}}',)
    run = make_run([[each.model_dump(exclude_defaults=True) for each in (first, second)]])
    assert analyse(run, outcome="tool_calls").lead.rate == analyse(run).lead.rate == 0
