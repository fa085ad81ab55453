"""A response as each text API gives it whole, and that whole as the events of a stream."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from typing import Any

from askagain.schema.base import Json
from askagain.schema.response import Response, ToolCall

_STOP_REASONS = {"length": "max_tokens", "tool_calls": "tool_use", "content_filter": "refusal"}


def usage(said: Response) -> Json:
    inputs, outputs = said.prompt_tokens or 0, said.completion_tokens or 0
    counts = {"prompt_tokens": inputs, "completion_tokens": outputs}
    return {"usage": counts | {"total_tokens": inputs + outputs}}


def chat(said: Response) -> Json:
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


def chat_events(whole: Json) -> Iterator[Json]:
    chunk = {key: whole[key] for key in ("id", "created", "model")}
    chunk["object"] = "chat.completion.chunk"
    for choice in whole["choices"]:
        delta, place = dict(choice["message"]), {"index": choice["index"], "finish_reason": None}
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [call | {"index": at} for at, call in enumerate(calls)]
        yield chunk | {"choices": [place | {"delta": delta, "logprobs": choice["logprobs"]}]}
        last: Json = place | {"delta": {}, "finish_reason": choice["finish_reason"]}
        yield chunk | {"choices": [last], "usage": whole["usage"]}


def completion(said: Response) -> Json:
    choices = [{"text": row.content, "logprobs": None} for row in said.rows or [said]]
    return _with_choices(said, "text_completion", choices)


def response(said: Response) -> Json:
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
        "total_tokens": usage(said)["usage"]["total_tokens"],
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


def response_events(whole: Json) -> Iterator[Json]:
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


def message(said: Response) -> Json:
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


def message_events(whole: Json) -> Iterator[Json]:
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


def ollama(said: Response, *, is_chat: bool) -> Json:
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
    return _named(said) | whole | usage(said)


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
