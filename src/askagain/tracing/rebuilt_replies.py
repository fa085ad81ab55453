"""Rebuild a provider's reply from a parsed response, where a trace has no raw reply that fits.

Traces before version 4 stored none, and a replayed program may ask for a stream where it was sent a
whole reply, or the reverse. A rebuilt reply has the text, reasoning, tool calls and vectors, and no
other field of the provider's.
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
from askagain.tracing.captured import error_reply

_STOP_REASONS = {"length": "max_tokens", "tool_calls": "tool_use", "content_filter": "refusal"}


def rebuilt_reply(api: str, request: Json, response: Response) -> RawReply:
    """Write a response in its API's format, streamed if the request asks for that."""
    if error := response.error:
        return error_reply(error.status or HTTPStatus.BAD_GATEWAY, error.message)
    if response.vectors:
        return _reply("application/json", json.dumps(_vector_reply(api, request, response)))
    if api not in _TEXT_APIS:
        # Ollama's stream may be one line, which is the whole reply.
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


def _usage(response: Response) -> Json:
    """Build the `usage` field of the chat, completions and embeddings APIs."""
    inputs, outputs = response.prompt_tokens or 0, response.completion_tokens or 0
    counts = {"prompt_tokens": inputs, "completion_tokens": outputs}
    return {"usage": counts | {"total_tokens": inputs + outputs}}


def _chat(response: Response) -> Json:
    """Build a Chat Completions reply."""

    def choice(row: Response) -> Json:
        calls = [
            {"id": call_id, "type": "function", "function": call.model_dump()}
            for call, call_id in _calls(row)
        ]
        message: Json = {"role": "assistant", "content": row.content or (None if calls else "")}
        message |= {"tool_calls": calls} if calls else {}
        message |= {"reasoning_content": row.reasoning} if row.reasoning else {}
        return {"message": message, "logprobs": row.tokens and {"content": _logprobs(row)}}

    return _with_choices(
        response, "chat.completion", list(map(choice, response.rows or [response]))
    )


def _chat_events(document: Json) -> Iterator[Json]:
    """Yield a Chat Completions reply as the chunks of a stream."""
    chunk = {key: document[key] for key in ("id", "created", "model")}
    chunk["object"] = "chat.completion.chunk"
    for choice in document["choices"]:
        delta, common = dict(choice["message"]), {"index": choice["index"], "finish_reason": None}
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(calls)]
        yield chunk | {"choices": [common | {"delta": delta, "logprobs": choice["logprobs"]}]}
        last: Json = common | {"delta": {}, "finish_reason": choice["finish_reason"]}
        yield chunk | {"choices": [last], "usage": document["usage"]}


def _completion(response: Response) -> Json:
    """Build a reply of the Completions API."""
    choices = [{"text": row.content, "logprobs": None} for row in response.rows or [response]]
    return _with_choices(response, "text_completion", choices)


def _response(response: Response) -> Json:
    """Build a reply of the Responses API."""
    items: list[Json] = []
    if response.reasoning:
        items.append(
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": response.reasoning}]}
        )
    if response.content or not response.tool_calls:
        part = {"type": "output_text", "text": response.content, "annotations": []}
        items.append({"type": "message", "role": "assistant", "content": [part]})
    items += [
        {"type": "function_call", "call_id": call_id} | call.model_dump()
        for call, call_id in _calls(response)
    ]
    counts = _counts(response) | {
        "total_tokens": _usage(response)["usage"]["total_tokens"],
        "input_tokens_details": {"cached_tokens": response.cached_tokens or 0},
        "output_tokens_details": {"reasoning_tokens": response.reasoning_tokens or 0},
    }
    document = _id_and_model(response)
    return document | {
        "object": "response",
        "created_at": response.created or 0,
        "status": "incomplete" if response.capped else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if response.capped else None,
        "output": [
            item | {"id": f"{document['id']}-{index}", "status": "completed"}
            for index, item in enumerate(items)
        ],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": counts,
    }


def _response_events(document: Json) -> Iterator[Json]:
    """Yield a reply of the Responses API as the events of a stream."""
    begun: Json = {"response": document | {"status": "in_progress", "output": []}}
    events = [("created", begun)]
    for index, item in enumerate(document["output"]):
        events += [(kind, fields | {"output_index": index}) for kind, fields in _item_events(item)]
    events.append((document["status"], {"response": document}))
    for number, (kind, fields) in enumerate(events):
        yield {"type": f"response.{kind}", "sequence_number": number} | fields


def _item_events(item: Json) -> Iterator[tuple[str, Json]]:
    """Yield the type and the fields of each event that streams one output item."""
    empty = {key: type(item[key])() for key in ("content", "arguments") if key in item}
    yield "output_item.added", {"item": item | empty}
    location: Json = {"item_id": item["id"]}
    if item["type"] == "function_call":
        yield "function_call_arguments.delta", location | {"delta": item["arguments"]}
        yield "function_call_arguments.done", location | {"arguments": item["arguments"]}
    for part in item.get("content", ()):
        location |= {"content_index": 0, "logprobs": []}
        yield "content_part.added", location | {"part": part | {"text": ""}}
        yield "output_text.delta", location | {"delta": part["text"]}
        yield "output_text.done", location | {"text": part["text"]}
        yield "content_part.done", location | {"part": part}
    yield "output_item.done", {"item": item}


def _message(response: Response) -> Json:
    """Build a reply of Anthropic's Messages API."""
    blocks: list[Json] = []
    if response.reasoning:
        blocks.append({"type": "thinking", "thinking": response.reasoning, "signature": ""})
    blocks += [{"type": "text", "text": response.content}] if response.content else []
    blocks += [
        {"type": "tool_use", "id": call_id, "name": call.name, "input": _parsed_arguments(call)}
        for call, call_id in _calls(response)
    ]
    return _id_and_model(response) | {
        "type": "message",
        "role": "assistant",
        "content": blocks,
        "stop_reason": _STOP_REASONS.get(response.finish_reason or "", "end_turn"),
        "stop_sequence": None,
        "usage": _counts(response),
    }


def _message_events(document: Json) -> Iterator[Json]:
    """Yield a reply of the Messages API as the events of a stream."""
    yield {"type": "message_start", "message": document | {"content": [], "stop_reason": None}}
    for index, block in enumerate(document["content"]):
        kind = block["type"]
        if kind == "tool_use":
            opening = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        else:
            opening, delta = block | {kind: ""}, {"type": f"{kind}_delta", kind: block[kind]}
        yield {"type": "content_block_start", "index": index, "content_block": opening}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {key: document[key] for key in ("stop_reason", "stop_sequence")}
    yield {"type": "message_delta", "delta": ending, "usage": document["usage"]}
    yield {"type": "message_stop"}


def _ollama(response: Response, *, is_chat: bool) -> Json:
    """Build a reply of Ollama's chat or generate API."""
    thought = {"thinking": response.reasoning} if response.reasoning else {}
    calls = [
        {"function": {"name": call.name, "arguments": _parsed_arguments(call)}}
        for call in response.tool_calls
    ]
    turn: Json = {"role": "assistant", "content": response.content} | thought
    turn |= {"tool_calls": calls} if calls else {}
    return {
        "model": response.model,
        "created_at": "1970-01-01T00:00:00Z",
        **({"message": turn} if is_chat else {"response": response.content} | thought),
        "done": True,
        "done_reason": "length" if response.capped else "stop",
        "prompt_eval_count": response.prompt_tokens,
        "eval_count": response.completion_tokens,
    }


def _with_choices(response: Response, kind: str, choices: list[Json]) -> Json:
    """Wrap the choices in a reply of the given kind, each with its index and finish reason."""
    numbered = [
        choice | {"index": index, "finish_reason": row.finish_reason or "stop"}
        for index, (choice, row) in enumerate(
            zip(choices, response.rows or [response], strict=True)
        )
    ]
    document = {"object": kind, "created": response.created or 0, "choices": numbered}
    return _id_and_model(response) | document | _usage(response)


def _id_and_model(response: Response) -> Json:
    """Build a reply's `id` and `model` fields."""
    return {"id": response.id or f"replayed-{response.prompt_id}", "model": response.model or ""}


def _counts(response: Response) -> Json:
    """Build the token counts of the Responses and Messages APIs."""
    return {
        "input_tokens": response.prompt_tokens or 0,
        "output_tokens": response.completion_tokens or 0,
    }


def _calls(response: Response) -> Iterator[tuple[ToolCall, str]]:
    """Yield each tool call with its id, which is made up if none was stored."""
    for index, (call, call_id) in enumerate(zip_longest(response.tool_calls, response.call_ids)):
        yield call, call_id or f"call_{response.prompt_id}_{index}"


def _parsed_arguments(call: ToolCall) -> Any:
    """Parse a tool call's arguments, or return an empty object if they are not JSON."""
    with suppress(ValueError):
        return json.loads(call.arguments)
    return {}


def _logprobs(response: Response) -> list[Json]:
    """Build the logprob entries of a chat choice."""
    assert response.tokens

    def entry(token: str, logprob: float | None) -> Json:
        return {"token": token, "logprob": logprob, "bytes": None}

    listed = zip(response.tokens.text, response.tokens.logprob, response.tokens.top, strict=False)
    return [
        entry(token, logprob) | {"top_logprobs": [entry(*alternative) for alternative in top]}
        for token, logprob, top in listed
    ]


def _vector_reply(api: str, request: Json, response: Response) -> Any:
    """Build the reply of an embedding or reranking API."""
    values = [list(unpacked(vector)) for vector in response.vectors]
    if "rerank" in api:
        key = "relevance_score" if api == "rerank" else "score"
        ranked = sorted(
            ((vector[0], index) for index, vector in enumerate(values) if vector), reverse=True
        )
        results = [{"index": index, key: score} for score, index in ranked]
        return {"model": response.model, "results": results} if api == "rerank" else results
    if api == "embeddings":
        encoded = [base64.b64encode(vector).decode() for vector in response.vectors]
        given: list[Any] = encoded if request.get("encoding_format") == "base64" else values
        data = [
            {"object": "embedding", "index": index, "embedding": vector}
            for index, vector in enumerate(given)
        ]
        return {"object": "list", "model": response.model, "data": data} | _usage(response)
    document = {"model": response.model, "embeddings": values}
    return {"tei-embed": values, "ollama-embeddings": {"embedding": values[0]}}.get(api, document)


_TEXT_APIS: dict[str, tuple[Callable[[Response], Json], Callable[[Json], Iterator[Json]]]] = {
    "chat": (_chat, _chat_events),
    "completions": (_completion, lambda document: iter([document])),
    "responses": (_response, _response_events),
    "messages": (_message, _message_events),
}
