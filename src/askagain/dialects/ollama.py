"""Ollama's own /api/chat and /api/generate."""

import json
from typing import Any

from askagain.dialects.dialect import CannotSendError, Certainty, Dialect
from askagain.dialects.neutral import conversation, less
from askagain.dialects.ollama_fields import flattened, has_images, has_ollama_fields, nested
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
        is_own = has_ollama_fields(body) or has_images(body)
        return "certain" if is_own and "messages" in body else None

    def common_form(self, parameters: Json) -> Json:
        return flattened(parameters)

    def wire_form(self, fields: Json) -> Json:
        return nested(fields)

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


class OllamaGenerate(OllamaChat):
    route = "/api/generate"
    content_fields = ("prompt", "system", "images", "suffix", "context")
    chat_api = "ollama"

    def encode(self, body: Json) -> Json:
        messages = super().encode(body)["messages"]
        roles = [message.get("role") for message in messages]
        if roles not in (["user"], ["system", "user"]) or body.get("tools"):
            raise CannotSendError("several turns or tools", "ollama")
        content = {"prompt": messages[-1].get("content") or ""}
        if len(messages) > 1:
            content["system"] = messages[0].get("content")
        if images := messages[-1].get("images"):
            content["images"] = images
        return content | less(body, "messages")

    def recognises(self, body: Json) -> Certainty | None:
        if "messages" in body or not isinstance(body.get("prompt"), str):
            return None
        own = self.only_here(body)
        if has_ollama_fields(body):
            return "certain" if own or body.get("images") else "likely"
        # Completions have a suffix too, and a data set may have keys of these names.
        is_own = own not in (None, "suffix") or bool(body.get("images"))
        return "certain" if is_own and "model" in body else None

    def neutral(self, body: Json) -> Json:
        messages = conversation(body["prompt"], body.get("system"))
        if body.get("images"):
            messages[-1]["images"] = body["images"]
        return {"messages": messages} | less(body, "prompt", "system", "images")

    def only_here(self, body: Json) -> str | None:
        found = {
            "raw": body.get("raw") is True,
            "template": "{{" in str(body.get("template")),
            "context": isinstance(context := body.get("context"), list)
            and {type(token) for token in context} == {int},
            "suffix": bool(body.get("suffix")),
        }
        return next((name for name, is_there in found.items() if is_there), None)

    def with_system(self, body: Json, system: str) -> Json:
        if body.get("raw") is True:
            raise CannotSendError("raw")
        return body | {"system": system}

    def _decode_text(self, payload: Json, reply: Reply) -> None:
        reply.add_content(payload["response"])
        reply.add_reasoning(payload.get("thinking") or "")
