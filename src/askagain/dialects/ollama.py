"""The dialects for Ollama's own /api/chat and /api/generate.

They convert between those APIs and the neutral form, which is that of chat completions.
"""

import json
from typing import Any

from askagain.dialects.dialect import CannotSendError, Certainty, Dialect
from askagain.dialects.neutral import conversation, less
from askagain.dialects.ollama_fields import (
    flatten_options,
    has_images,
    has_ollama_fields,
    nest_options,
)
from askagain.dialects.reply import Reply
from askagain.schema.base import Json


class OllamaChat(Dialect):
    """Ollama's /api/chat, which streams JSON Lines and takes sampling values under `options`."""

    route = "/api/chat"
    is_under_v1 = False
    streams_lines = True
    nested_in = "options"
    image_mark = '"images":['
    own_settings = ("num_ctx",)

    def encode(self, body: Json) -> Json:
        """Convert neutral messages to Ollama's, or raise CannotSendError."""
        try:
            return body | {"messages": [_encode_message(message) for message in body["messages"]]}
        except (LookupError, TypeError, AttributeError, ValueError):
            raise CannotSendError(
                "a part other than text, images as data: URLs, and tool calls with JSON arguments"
            ) from None

    def recognises(self, body: Json) -> Certainty | None:
        """Return "certain" if a body has messages, and Ollama's own fields or images."""
        is_own = has_ollama_fields(body) or has_images(body)
        return "certain" if is_own and "messages" in body else None

    def common_form(self, parameters: Json) -> Json:
        """Move the values in `options` to the top level, under their common names."""
        return flatten_options(parameters)

    def wire_form(self, fields: Json) -> Json:
        """Move the sampling values into `options`, under Ollama's names."""
        return nest_options(fields)

    def decode(self, payload: Json, reply: Reply) -> None:
        """Add one streamed line, or a whole reply, with the usage if it is the last."""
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
        """Add the payload's text, thinking and tool calls to the reply."""
        message = payload.get("message") or {}
        reply.add_content(message.get("content") or "")
        reply.add_reasoning(message.get("thinking") or "")
        for tool_call in message.get("tool_calls") or ():
            call = reply.begin_call(tool_call["function"].get("name") or "", tool_call.get("id"))
            reply.add_arguments(call, tool_call["function"].get("arguments"))


def _encode_message(message: Json) -> Json:
    """Convert a neutral message to Ollama's form, with its text and images in separate fields."""
    message = dict(message)
    if isinstance(parts := message.get("content"), list):
        message["content"] = "\n".join(part["text"] for part in parts if part["type"] == "text")
        if urls := [part["image_url"]["url"] for part in parts if part["type"] != "text"]:
            message["images"] = [url.split(";base64,", 1)[1] for url in urls]
    if calls := message.get("tool_calls"):
        message["tool_calls"] = [
            call | {"function": _with_parsed_arguments(call["function"])} for call in calls
        ]
    return message


def _with_parsed_arguments(function: Json) -> Json:
    """Return a function call with its arguments as an object instead of JSON text."""
    arguments: Any = function.get("arguments", {})
    return function | {
        "arguments": json.loads(arguments) if isinstance(arguments, str) else arguments
    }


class OllamaGenerate(OllamaChat):
    """Ollama's /api/generate, which takes one prompt instead of messages."""

    route = "/api/generate"
    content_fields = ("prompt", "system", "images", "suffix", "context")
    chat_api = "ollama"

    def encode(self, body: Json) -> Json:
        """Convert one user turn and any system message to `prompt`, `system` and `images`."""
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
        """Tell how surely a body with a text prompt is for this API, by its other fields."""
        if "messages" in body or not isinstance(body.get("prompt"), str):
            return None
        own = self.exclusive_feature(body)
        if has_ollama_fields(body):
            return "certain" if own or body.get("images") else "likely"
        # Completions have a suffix too, and a data set may have keys of these names.
        is_own = own not in (None, "suffix") or bool(body.get("images"))
        return "certain" if is_own and "model" in body else None

    def neutral(self, body: Json) -> Json:
        """Convert the prompt, system message and images to messages."""
        messages = conversation(body["prompt"], body.get("system"))
        if body.get("images"):
            messages[-1]["images"] = body["images"]
        return {"messages": messages} | less(body, "prompt", "system", "images")

    def exclusive_feature(self, body: Json) -> str | None:
        """Name the first of `raw`, `template`, `context` and `suffix` that the body uses."""
        found = {
            "raw": body.get("raw") is True,
            "template": "{{" in str(body.get("template")),
            "context": isinstance(context := body.get("context"), list)
            and {type(token) for token in context} == {int},
            "suffix": bool(body.get("suffix")),
        }
        return next((name for name, is_there in found.items() if is_there), None)

    def with_system(self, body: Json, system: str) -> Json:
        """Replace the `system` field. Raise CannotSendError for a raw prompt."""
        if body.get("raw") is True:
            raise CannotSendError("raw")
        return body | {"system": system}

    def _decode_text(self, payload: Json, reply: Reply) -> None:
        reply.add_content(payload["response"])
        reply.add_reasoning(payload.get("thinking") or "")
