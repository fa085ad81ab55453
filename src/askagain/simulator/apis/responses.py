"""OpenAI's Responses. An answer is one output item."""

from askagain.simulator.apis.api import Api, Json, chat_messages, chat_tool, named_event
from askagain.simulator.model import Answer

_EVENTS_BEFORE_PIECES = 3


class Responses(Api):
    path = "/v1/responses"

    def as_chat(self, body: Json) -> Json:
        return body | {
            "messages": chat_messages(body.get("instructions"), body["input"]),
            "tools": [chat_tool(tool, "parameters") for tool in body.get("tools") or ()] or None,
            "max_tokens": body.get("max_output_tokens"),
            "logprobs": "message.output_text.logprobs" in (body.get("include") or ()),
            "response_format": {"json_schema": _schema_format(body)},
        }

    def document(self, answer: Answer) -> Json:
        is_capped = answer.finish_reason == "length"
        usage = {
            "input_tokens": answer.inputs,
            "input_tokens_details": {"cached_tokens": answer.cached, "cache_write_tokens": 0},
            "output_tokens": len(answer.pieces),
            "output_tokens_details": {
                "reasoning_tokens": len(answer.pieces) if answer.is_reasoning else 0
            },
            "total_tokens": answer.inputs + len(answer.pieces),
        }
        return _response(answer, "incomplete" if is_capped else "completed") | {
            "incomplete_details": {"reason": "max_output_tokens"} if is_capped else None,
            "output": [_item(answer, is_done=True)],
            "usage": usage,
        }

    def opening(self, answer: Answer) -> bytes:
        item = _item(answer, is_done=False)
        events = _event("created", 0, response=_response(answer, "in_progress"))
        events += _event("output_item.added", 1, output_index=0, item=item)
        if not answer.tool:
            events += _event("content_part.added", 2, **_place(answer), part=_part(answer, 0))
        return events

    def piece(self, answer: Answer, start: int, end: int) -> bytes:
        fields = _place(answer) | {"delta": answer.text(start, end)}
        kind = "function_call_arguments" if answer.tool else _part(answer, 0)["type"]
        if kind == "output_text":
            fields["logprobs"] = answer.logprobs[start:end]
        return _event(f"{kind}.delta", _EVENTS_BEFORE_PIECES + start, **fields)

    def ending(self, answer: Answer) -> bytes:
        response, number = self.document(answer), _EVENTS_BEFORE_PIECES + len(answer.pieces)
        done = _event("output_item.done", number, output_index=0, item=response["output"][0])
        return done + _event(response["status"], number + 1, response=response)

    def error_in_stream(self, message: str) -> bytes:
        return named_event("error", code="server_error", message=message, sequence_number=9)


def _schema_format(body: Json) -> Json | None:
    wanted = (body.get("text") or {}).get("format") or {}
    return wanted if "schema" in wanted else None


def _event(kind: str, number: int, **fields: object) -> bytes:
    return named_event(f"response.{kind}", sequence_number=number, **fields)


def _response(answer: Answer, status: str) -> Json:
    return {
        "id": answer.identity["id"],
        "object": "response",
        "created_at": answer.identity["created"],
        "model": answer.identity["model"],
        "status": status,
        "error": None,
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }


def _place(answer: Answer) -> Json:
    place = {"item_id": f"item-{answer.identity['id']}", "output_index": 0}
    return place if answer.tool else place | {"content_index": 0}


def _item(answer: Answer, *, is_done: bool) -> Json:
    item = {"id": _place(answer)["item_id"], "status": "completed" if is_done else "in_progress"}
    if answer.tool:
        call = {"type": "function_call", "call_id": answer.call_id, "name": answer.tool}
        return item | call | {"arguments": answer.text() if is_done else ""}
    content = [_part(answer, len(answer.pieces))] if is_done else []
    if answer.is_reasoning:
        return item | {"type": "reasoning", "summary": [], "content": content}
    return item | {"type": "message", "role": "assistant", "content": content}


def _part(answer: Answer, end: int) -> Json:
    text = answer.text(0, end)
    if answer.is_reasoning:
        return {"type": "reasoning_text", "text": text}
    logprobs = [
        _with_bytes(entry) | {"top_logprobs": list(map(_with_bytes, entry["top_logprobs"]))}
        for entry in answer.logprobs[:end]
    ]
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs}


def _with_bytes(entry: Json) -> Json:
    return entry | {"bytes": list(entry["token"].encode())}
