"""Anthropic's Messages. An answer is one block."""

from askagain.simulator.apis.api import Api, Json, chat_messages, chat_tool, named_event
from askagain.simulator.model import Answer

_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}


class Messages(Api):
    path = "/v1/messages"

    def as_chat(self, body: Json) -> Json:
        return body | {
            "messages": chat_messages(body.get("system"), body["messages"]),
            "tools": [chat_tool(tool, "input_schema") for tool in body.get("tools") or ()] or None,
            "max_tokens": body["max_tokens"],
            "response_format": {"json_schema": (body.get("output_config") or {}).get("format")},
            "seed": None,
            "logprobs": False,
        }

    def document(self, answer: Answer) -> Json:
        return _message(answer, len(answer.pieces)) | {
            "content": [_block(answer, is_done=True)],
            "stop_reason": _STOP_REASONS[answer.finish_reason],
        }

    def opening(self, answer: Answer) -> bytes:
        block = _block(answer, is_done=False)
        start = named_event("message_start", message=_message(answer, 1))
        return start + named_event("content_block_start", index=0, content_block=block)

    def piece(self, answer: Answer, start: int, end: int) -> bytes:
        kind = key = "thinking" if answer.is_reasoning else "text"
        if answer.tool:
            kind, key = "input_json", "partial_json"
        delta = {"type": f"{kind}_delta", key: answer.text(start, end)}
        return named_event("content_block_delta", index=0, delta=delta)

    def ending(self, answer: Answer) -> bytes:
        delta = {"stop_reason": _STOP_REASONS[answer.finish_reason], "stop_sequence": None}
        return (
            named_event("content_block_stop", index=0)
            + named_event("message_delta", delta=delta, usage={"output_tokens": len(answer.pieces)})
            + named_event("message_stop")
        )

    def error(self, message: str) -> Json:
        return {"type": "error", "error": {"type": "api_error", "message": message}}

    def error_in_stream(self, message: str) -> bytes:
        return named_event("error", error=self.error(message)["error"])


def _message(answer: Answer, outputs: int) -> Json:
    return {
        "id": answer.identity["id"],
        "type": "message",
        "role": "assistant",
        "model": answer.identity["model"],
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": {
            "input_tokens": answer.inputs - answer.cached,
            "cache_read_input_tokens": answer.cached,
            "output_tokens": outputs,
        },
    }


def _block(answer: Answer, *, is_done: bool) -> Json:
    if answer.tool:
        given = answer.arguments() if is_done else {}
        return {"type": "tool_use", "id": answer.call_id, "name": answer.tool, "input": given}
    text = answer.text() if is_done else ""
    if answer.is_reasoning:
        return {"type": "thinking", "thinking": text, "signature": ""}
    return {"type": "text", "text": text}
