"""Ollama's own /api/chat."""

import json
from typing import Any

from askagain.dialects import ollama_form
from askagain.dialects.dialect import CannotSendError, Certainty, Dialect
from askagain.dialects.reply import Reply
from askagain.schema.base import Json


class OllamaChat(Dialect):
    route = "/api/chat"
    is_under_v1 = False
    streams_lines = True
    nested_in = "options"
    image_mark = '"images":['
    own_settings = ("num_ctx",)

    def encode(self, body: Json) -> Json:
        try:
            return body | {"messages": [_message(message) for message in body["messages"]]}
        except (LookupError, TypeError, AttributeError, ValueError):
            raise CannotSendError(
                "a part other than text, images as data: URLs, and tool calls with JSON arguments"
            ) from None

    def recognises(self, body: Json) -> Certainty | None:
        is_own = ollama_form.has_ollama_fields(body) or ollama_form.has_images(body)
        return "certain" if is_own and "messages" in body else None

    def common_form(self, parameters: Json) -> Json:
        return ollama_form.flattened(parameters)

    def wire_form(self, fields: Json) -> Json:
        return ollama_form.nested(fields)

    def decode(self, payload: Json, reply: Reply) -> None:
        self._decode_text(payload, reply)
        reply.add_token_entries(payload.get("logprobs"))
        reply.name(model=payload.get("model"))
        if payload["done"] is True:
            reply.done = True
            reply.stop(payload.get("done_reason"))
            reply.count(
                prompt_tokens=payload.get("prompt_eval_count"),
                completion_tokens=payload.get("eval_count"),
            )

    def _decode_text(self, payload: Json, reply: Reply) -> None:
        message = payload.get("message") or {}
        reply.add_content(message.get("content") or "")
        reply.add_reasoning(message.get("thinking") or "")
        for each in message.get("tool_calls") or ():
            call = reply.begin_call(each["function"].get("name") or "", each.get("id"))
            reply.add_arguments(call, each["function"].get("arguments"))


def _message(message: Json) -> Json:
    message = dict(message)
    if isinstance(parts := message.get("content"), list):
        message["content"] = "\n".join(part["text"] for part in parts if part["type"] == "text")
        if urls := [part["image_url"]["url"] for part in parts if part["type"] != "text"]:
            message["images"] = [url.split(";base64,", 1)[1] for url in urls]
    if calls := message.get("tool_calls"):
        message["tool_calls"] = [c | {"function": _with_object(c["function"])} for c in calls]
    return message


def _with_object(function: Json) -> Json:
    arguments: Any = function.get("arguments", {})
    return function | {
        "arguments": json.loads(arguments) if isinstance(arguments, str) else arguments
    }


DIALECT = OllamaChat()
