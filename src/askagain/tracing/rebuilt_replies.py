"""A reply rebuilt from a parsed response, for where a trace has no raw reply that fits.

Traces before version 4 stored none, and a program may now stream what it was sent whole, or the
reverse. A rebuilt reply has the text, reasoning, tool calls and vectors, and no other field of the
provider's.
"""

import base64
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from http import HTTPStatus
from itertools import zip_longest
from typing import Any

from askagain.schema.base import Json
from askagain.schema.response import Response, ToolCall, unpacked
from askagain.schema.traces import RawReply
from askagain.tracing.relay import error_reply

_STOP_REASONS = {"length": "max_tokens", "tool_calls": "tool_use", "content_filter": "refusal"}


def rebuilt_reply(api: str, request: Json, response: Response) -> RawReply:
    """Write a response in its API's format, streamed if the request asks for that."""
    if error := response.error:
        return error_reply(error.status or HTTPStatus.BAD_GATEWAY, error.message)
    if response.vectors:
        return _reply("application/json", json.dumps(_of_vectors(api, request, response)))
    if api not in _TEXT_APIS:
        # Ollama's stream may be one line, which is the whole.
        line = json.dumps(_ollama(response, is_chat=api == "ollama")) + "\n"
        return _reply(
            "application/x-ndjson" if request.get("stream", True) else "application/json", line
        )
    document_of, events_of = _TEXT_APIS[api]
    if not request.get("stream"):
        return _reply("application/json", json.dumps(document_of(response)))
    lines = [
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
        for event in events_of(document_of(response))
    ]
    lines += ["data: [DONE]\n\n"] if api in ("chat", "completions") else []
    return _reply("text/event-stream", "".join(lines))


def _reply(content_type: str, body: str) -> RawReply:
    return RawReply(status=HTTPStatus.OK, content_type=content_type, body=body)


def _usage(said: Response) -> Json:
    inputs, outputs = said.prompt_tokens or 0, said.completion_tokens or 0
    counts = {"prompt_tokens": inputs, "completion_tokens": outputs}
    return {"usage": counts | {"total_tokens": inputs + outputs}}


def _chat(said: Response) -> Json:
    def choice(row: Response) -> Json:
        calls = [
            {"id": call_id, "type": "function", "function": call.model_dump()}
            for call, call_id in _calls(row)
        ]
        message: Json = {"role": "assistant", "content": row.content or (None if calls else "")}
        message |= {"tool_calls": calls} if calls else {}
        message |= {"reasoning_content": row.reasoning} if row.reasoning else {}
        return {"message": message, "logprobs": row.tokens and {"content": _logprobs(row)}}

    return _with_choices(said, "chat.completion", list(map(choice, said.rows or [said])))


def _chat_events(whole: Json) -> Iterator[Json]:
    chunk = {key: whole[key] for key in ("id", "created", "model")}
    chunk["object"] = "chat.completion.chunk"
    for choice in whole["choices"]:
        delta, place = dict(choice["message"]), {"index": choice["index"], "finish_reason": None}
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [call | {"index": at} for at, call in enumerate(calls)]
        yield chunk | {"choices": [place | {"delta": delta, "logprobs": choice["logprobs"]}]}
        last: Json = place | {"delta": {}, "finish_reason": choice["finish_reason"]}
        yield chunk | {"choices": [last], "usage": whole["usage"]}


def _completion(said: Response) -> Json:
    choices = [{"text": row.content, "logprobs": None} for row in said.rows or [said]]
    return _with_choices(said, "text_completion", choices)


def _response(said: Response) -> Json:
    items: list[Json] = []
    if said.reasoning:
        items.append(
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": said.reasoning}]}
        )
    if said.content or not said.tool_calls:
        part = {"type": "output_text", "text": said.content, "annotations": []}
        items.append({"type": "message", "role": "assistant", "content": [part]})
    items += [
        {"type": "function_call", "call_id": call_id} | call.model_dump()
        for call, call_id in _calls(said)
    ]
    counts = _counts(said) | {
        "total_tokens": _usage(said)["usage"]["total_tokens"],
        "input_tokens_details": {"cached_tokens": said.cached_tokens or 0},
        "output_tokens_details": {"reasoning_tokens": said.reasoning_tokens or 0},
    }
    whole = _named(said)
    return whole | {
        "object": "response",
        "created_at": said.created or 0,
        "status": "incomplete" if said.capped else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if said.capped else None,
        "output": [
            item | {"id": f"{whole['id']}-{at}", "status": "completed"}
            for at, item in enumerate(items)
        ],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": counts,
    }


def _response_events(whole: Json) -> Iterator[Json]:
    begun: Json = {"response": whole | {"status": "in_progress", "output": []}}
    events = [("created", begun)]
    for at, item in enumerate(whole["output"]):
        events += [(kind, each | {"output_index": at}) for kind, each in _item_events(item)]
    events.append((whole["status"], {"response": whole}))
    for number, (kind, fields) in enumerate(events):
        yield {"type": f"response.{kind}", "sequence_number": number} | fields


def _item_events(item: Json) -> Iterator[tuple[str, Json]]:
    empty = {key: type(item[key])() for key in ("content", "arguments") if key in item}
    yield "output_item.added", {"item": item | empty}
    place: Json = {"item_id": item["id"]}
    if item["type"] == "function_call":
        yield "function_call_arguments.delta", place | {"delta": item["arguments"]}
        yield "function_call_arguments.done", place | {"arguments": item["arguments"]}
    for part in item.get("content", ()):
        place |= {"content_index": 0, "logprobs": []}
        yield "content_part.added", place | {"part": part | {"text": ""}}
        yield "output_text.delta", place | {"delta": part["text"]}
        yield "output_text.done", place | {"text": part["text"]}
        yield "content_part.done", place | {"part": part}
    yield "output_item.done", {"item": item}


def _message(said: Response) -> Json:
    blocks: list[Json] = []
    if said.reasoning:
        blocks.append({"type": "thinking", "thinking": said.reasoning, "signature": ""})
    blocks += [{"type": "text", "text": said.content}] if said.content else []
    blocks += [
        {"type": "tool_use", "id": call_id, "name": call.name, "input": _parsed(call)}
        for call, call_id in _calls(said)
    ]
    return _named(said) | {
        "type": "message",
        "role": "assistant",
        "content": blocks,
        "stop_reason": _STOP_REASONS.get(said.finish_reason or "", "end_turn"),
        "stop_sequence": None,
        "usage": _counts(said),
    }


def _message_events(whole: Json) -> Iterator[Json]:
    yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}
    for at, block in enumerate(whole["content"]):
        kind = block["type"]
        if kind == "tool_use":
            opening = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        else:
            opening, delta = block | {kind: ""}, {"type": f"{kind}_delta", kind: block[kind]}
        yield {"type": "content_block_start", "index": at, "content_block": opening}
        yield {"type": "content_block_delta", "index": at, "delta": delta}
        yield {"type": "content_block_stop", "index": at}
    ending = {key: whole[key] for key in ("stop_reason", "stop_sequence")}
    yield {"type": "message_delta", "delta": ending, "usage": whole["usage"]}
    yield {"type": "message_stop"}


def _ollama(said: Response, *, is_chat: bool) -> Json:
    thought = {"thinking": said.reasoning} if said.reasoning else {}
    calls = [{"function": {"name": c.name, "arguments": _parsed(c)}} for c in said.tool_calls]
    turn: Json = {"role": "assistant", "content": said.content} | thought
    turn |= {"tool_calls": calls} if calls else {}
    return {
        "model": said.model,
        "created_at": "1970-01-01T00:00:00Z",
        **({"message": turn} if is_chat else {"response": said.content} | thought),
        "done": True,
        "done_reason": "length" if said.capped else "stop",
        "prompt_eval_count": said.prompt_tokens,
        "eval_count": said.completion_tokens,
    }


def _with_choices(said: Response, kind: str, choices: list[Json]) -> Json:
    placed = [
        choice | {"index": at, "finish_reason": row.finish_reason or "stop"}
        for at, (choice, row) in enumerate(zip(choices, said.rows or [said], strict=True))
    ]
    whole = {"object": kind, "created": said.created or 0, "choices": placed}
    return _named(said) | whole | _usage(said)


def _named(said: Response) -> Json:
    return {"id": said.id or f"replayed-{said.prompt_id}", "model": said.model or ""}


def _counts(said: Response) -> Json:
    return {"input_tokens": said.prompt_tokens or 0, "output_tokens": said.completion_tokens or 0}


def _calls(said: Response) -> Iterator[tuple[ToolCall, str]]:
    for at, (call, call_id) in enumerate(zip_longest(said.tool_calls, said.call_ids)):
        yield call, call_id or f"call_{said.prompt_id}_{at}"


def _parsed(call: ToolCall) -> Any:
    with suppress(ValueError):
        return json.loads(call.arguments)
    return {}


def _logprobs(said: Response) -> list[Json]:
    assert said.tokens

    def entry(token: str, logprob: float | None) -> Json:
        return {"token": token, "logprob": logprob, "bytes": None}

    listed = zip(said.tokens.text, said.tokens.logprob, said.tokens.top, strict=False)
    return [entry(t, p) | {"top_logprobs": [entry(*each) for each in top]} for t, p, top in listed]


def _of_vectors(api: str, request: Json, response: Response) -> Any:
    values = [list(unpacked(each)) for each in response.vectors]
    if "rerank" in api:
        key = "relevance_score" if api == "rerank" else "score"
        ranked = sorted(((v[0], at) for at, v in enumerate(values) if v), reverse=True)
        results = [{"index": at, key: score} for score, at in ranked]
        return {"model": response.model, "results": results} if api == "rerank" else results
    if api == "embeddings":
        encoded = [base64.b64encode(each).decode() for each in response.vectors]
        given: list[Any] = encoded if request.get("encoding_format") == "base64" else values
        data = [{"object": "embedding", "index": at, "embedding": v} for at, v in enumerate(given)]
        return {"object": "list", "model": response.model, "data": data} | _usage(response)
    whole = {"model": response.model, "embeddings": values}
    return {"tei-embed": values, "ollama-embeddings": {"embedding": values[0]}}.get(api, whole)


_TEXT_APIS: dict[str, tuple[Callable[[Response], Json], Callable[[Json], Iterator[Json]]]] = {
    "chat": (_chat, _chat_events),
    "completions": (_completion, lambda whole: iter([whole])),
    "responses": (_response, _response_events),
    "messages": (_message, _message_events),
}
