"""A replay gives the program the very reply that it got, and a trace holds no secret of it."""

import asyncio
import json

import anthropic
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import askagain
from askagain.tracing.programs import Exit, Program
from tests.support.scripted import Reply, Scripted, completion
from tests.tracing.programs import program

SECRET = "zq8Lm4Rt9Vw2Xy7Kp3"
ASKED = {"model": "m", "messages": [{"role": "user", "content": "Hi."}], "max_tokens": 9}
EVENTS = {"Content-Type": "text/event-stream"}
JSON = {"Content-Type": "application/json"}

TEXTS = st.lists(
    st.one_of(
        st.text(max_size=4), st.sampled_from(["<think>", "</think>", "\n\n", "\u2028", SECRET])
    ),
    max_size=4,
).map("".join)
COUNTS = st.integers(0, 999)


def some(required=None, **optional):
    return st.fixed_dictionaries(required or {}, optional=optional)


def fragments(text, size):
    return [text[start : start + size] for start in range(0, len(text), size)]


def stream_of(events, *, named=False, end=""):
    lines = [
        (f"event: {e['type']}\n" if named else "") + f"data: {json.dumps(e)}\n\n" for e in events
    ]
    return Reply(("".join(lines) + end).encode(), headers=EVENTS)


CALLS = some(
    {
        "id": st.just("call_1"),
        "type": st.just("function"),
        "function": some({"name": st.just("f"), "arguments": TEXTS}),
    }
)
MESSAGES = some(
    {"role": st.just("assistant"), "content": st.none() | TEXTS},
    tool_calls=st.lists(CALLS, max_size=2),
    refusal=st.none() | TEXTS,
    reasoning=TEXTS,
    reasoning_content=TEXTS,
    annotations=st.just([]),
)
USAGE = some(
    {"prompt_tokens": COUNTS, "completion_tokens": COUNTS},
    prompt_tokens_details=some(cached_tokens=COUNTS, audio_tokens=COUNTS),
    completion_tokens_details=some(reasoning_tokens=COUNTS),
    cost=st.floats(0, 1),
)


@st.composite
def chat_replies(draw, is_streamed):
    message, usage = draw(MESSAGES), draw(USAGE)
    ending = {"index": 0, "finish_reason": draw(st.sampled_from(["stop", "length", "tool_calls"]))}
    head = {"id": "c", "model": "m", "created": 1} | draw(some(service_tier=st.just("flex")))
    if not is_streamed:
        return Reply(
            head | {"choices": [ending | {"message": message}], "usage": usage}, headers=JSON
        )
    size = draw(st.integers(1, 9))
    deltas = [
        {
            key: value
            for key, value in message.items()
            if not (value and isinstance(value, str | list))
        }
    ]
    for key in ("reasoning", "reasoning_content", "content", "refusal"):
        deltas += [{key: piece} for piece in fragments(message.get(key) or "", size)]
    for index, call in enumerate(message.get("tool_calls", ())):
        deltas.append({"tool_calls": [call | {"index": index, "function": {"name": "f"}}]})
        pieces = fragments(call["function"]["arguments"], size)
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": p}}]} for p in pieces]
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks += [{"choices": [ending | {"delta": {}}]}, {"choices": [], "usage": usage}]
    return stream_of([head | chunk for chunk in chunks], end="data: [DONE]\n\n")


BLOCKS = st.one_of(
    some({"type": st.just("text"), "text": TEXTS}, citations=st.none()),
    some({"type": st.just("thinking"), "thinking": TEXTS, "signature": st.just("c2ln")}),
    some({"type": st.just("redacted_thinking"), "data": st.just("b3BhcXVl")}),
    some(
        {
            "type": st.sampled_from(["tool_use", "server_tool_use"]),
            "id": st.just("toolu_1"),
            "name": st.just("web_search"),
            "input": some(query=TEXTS),
        }
    ),
)


@st.composite
def anthropic_replies(draw, is_streamed):
    blocks = draw(st.lists(BLOCKS, max_size=3))
    reasons = ["end_turn", "stop_sequence", "pause_turn", "refusal"]
    ending = draw(
        some({"stop_reason": st.sampled_from(reasons), "stop_sequence": st.none() | TEXTS})
    )
    usage = draw(
        some({"input_tokens": COUNTS, "output_tokens": COUNTS}, cache_read_input_tokens=COUNTS)
    )
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "usage": usage}
    if not is_streamed:
        return Reply(head | ending | {"content": blocks}, headers=JSON)
    size, events = (
        draw(st.integers(1, 9)),
        [{"type": "message_start", "message": head | {"content": []}}],
    )
    for index, block in enumerate(blocks):
        kind = block["type"]
        opening, deltas = block, []
        if kind in ("text", "thinking"):
            opening = block | {kind: ""}
            deltas = [{"type": f"{kind}_delta", kind: p} for p in fragments(block[kind], size)]
        elif "input" in block:
            opening, pieces = block | {"input": {}}, fragments(json.dumps(block["input"]), size)
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        events.append({"type": "content_block_start", "index": index, "content_block": opening})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": ending, "usage": usage}, {"type": "message_stop"}]
    return stream_of(events, named=True)


@st.composite
def responses_replies(draw, is_streamed):
    text = draw(TEXTS)
    part = {"type": "output_text", "text": text, "annotations": []}
    thought = some(
        {"type": st.just("reasoning"), "id": st.just("rs_1")}, encrypted_content=st.just("e")
    )
    items = [
        *draw(st.lists(thought, max_size=1)),
        {"type": "message", "id": "m_1", "content": [part]},
    ]
    whole = {"id": "resp_1", "status": "completed", "output": items} | draw(
        some(instructions=TEXTS)
    )
    if not is_streamed:
        return Reply(whole, headers=JSON)
    delta = {"type": "response.output_text.delta", "output_index": len(items) - 1}
    events = [delta | {"delta": piece} for piece in fragments(text, draw(st.integers(1, 9)))]
    return stream_of([*events, {"type": "response.completed", "response": whole}], named=True)


def parsed_by_the_client(api, root, is_streamed):
    if api == "messages":
        client = anthropic.Anthropic(base_url=root, api_key="none", max_retries=0)
        ask = client.messages.create
    else:
        client = openai.OpenAI(base_url=f"{root}/v1", api_key="none", max_retries=0)
        ask = client.chat.completions.create if api == "chat" else client.responses.create
    with client:
        got = ask(
            **({"model": "m", "input": "Hi."} if api == "responses" else ASKED), stream=is_streamed
        )
        return [part.to_dict(warnings=False) for part in (got if is_streamed else [got])]


def merged(parts):
    """Join the fragments of each text, since a secret that was split comes back in one piece."""
    texts = {}

    def outline(value, path):
        if isinstance(value, dict):
            return {
                key: outline(item, (*path, value.get("index"), key)) for key, item in value.items()
            }
        if isinstance(value, list):
            return [outline(item, path) for item in value]
        if isinstance(value, str):
            texts[path] = texts.get(path, "") + value
        return str if isinstance(value, str) else value

    return outline(parts, ()), texts


@pytest.fixture
def client_as_the_program(monkeypatch):
    """Call the official client in this process, where a program would take a second to start."""
    parsed = []

    class Ended:
        returncode = 0

        def __init__(self, work):
            self._done = asyncio.ensure_future(asyncio.to_thread(work))

        def poll(self):
            return 0 if self._done.done() else None

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self._done.result()

    def call(self, root, api):
        parsed.append(parsed_by_the_client(api, root, "stream" in self.command))

    async def run(self, root, api, engine):
        await asyncio.to_thread(call, self, root, api)
        return Exit(0, "", "")

    monkeypatch.setattr(Program, "run", run)
    monkeypatch.setattr(
        Program, "attached", lambda self, root, api, _: Ended(lambda: call(self, root, api))
    )
    return parsed


@pytest.mark.parametrize("mode", ["plain", "stream"])
@pytest.mark.parametrize(
    ("api", "replies"),
    [("chat", chat_replies), ("messages", anthropic_replies), ("responses", responses_replies)],
)
@settings(max_examples=25)
@given(data=st.data())
def test_an_official_client_parses_an_equal_reply(
    client_as_the_program, monkeypatch, api, replies, mode, data
):
    monkeypatch.setenv("DEPLOY_TOKEN", SECRET)
    reply = data.draw(replies(mode == "stream"))
    with Scripted(lambda _: reply) as server:
        run = askagain.trace(askagain.Endpoint(server.url, api=api), ["client", mode], n=2)
    stored = askagain.Run.model_validate_json(run.model_dump_json())
    askagain.replay(stored, ["client", mode])
    *_, recorded, replayed = client_as_the_program
    assert merged(replayed) == merged(recorded)
    if SECRET not in str(merged(recorded)):
        assert replayed == recorded
    assert SECRET not in run.model_dump_json()


def test_a_crash_on_a_null_content_crashes_again():
    command = program('ask("a")["content"].strip()')
    with Scripted(lambda _: completion(None)) as server:
        run = askagain.trace(server.url, command, n=2)
    assert askagain.replay(run, command) == 1


def test_a_reranker_gives_its_documents_again():
    results = [{"index": 0, "relevance_score": 0.1, "document": {"text": "Tents"}}]
    command = program(f"""
        body = {{"model": "m", "query": "q", "documents": ["Tents"]}}
        assert json.load(post(body, "/rerank"))["results"] == {results}
    """)
    with Scripted(lambda _: {"results": results}) as server:
        run = askagain.trace(server.url, command, n=2)
    assert askagain.replay(run, command) == 0


def test_a_stream_that_broke_breaks_again():
    cut = Reply((b'data: {"choices": []}\n\n',), headers={"Content-Length": "999"}, closes=True)
    command = program('post({"model": "m", "messages": [], "stream": True}).read()')
    with Scripted(lambda _: cut) as server:
        run = askagain.trace(server.url, command, n=2)
    assert (run.trace.runs[0].exit_code, askagain.replay(run, command)) == (1, 1)


def test_a_secret_in_fragments_bytes_or_token_ids_is_not_stored(monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", SECRET)

    def chunk(piece):
        entry = {"token": piece, "logprob": -1, "bytes": list(piece.encode()), "id": 77777}
        logprobs = {"content": [entry | {"top_logprobs": [entry]}]}
        choice = {
            "index": 0,
            "delta": {"content": piece},
            "logprobs": logprobs,
            "token_ids": [77777],
        }
        return {"choices": [choice]}

    events = [
        *map(chunk, fragments(SECRET, 6)),
        {"choices": [{"index": 0, "finish_reason": "stop"}]},
    ]
    with Scripted(lambda _: stream_of(events)) as server:
        command = program('post({"model": "m", "messages": [], "stream": True}).read()')
        body = askagain.trace(server.url, command, n=2).trace.runs[0].steps[0].reply.body
    pieces = fragments(SECRET, 6)
    spellings = [*pieces, *(str(list(piece.encode())) for piece in pieces), "77777"]
    assert [spelling for spelling in spellings if spelling in body] == []


def test_redaction_removes_the_reply():
    with Scripted(
        lambda _: completion("A private matter.", provider_note="Private too.")
    ) as server:
        run = askagain.trace(server.url, program('ask("a")'), n=2)
    assert "Private too." in run.model_dump_json()
    assert "rivate" not in askagain.redact(run).model_dump_json()
