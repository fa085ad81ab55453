"""Ollama's own /api/chat."""

import json
from typing import Any

from askagain.dialects.dialect import CannotSendError, Dialect
from askagain.dialects.reply import Reply
from askagain.errors import InputError
from askagain.schema.base import Json
from askagain.schema.plan import CAP_FIELDS

# Those that have the same name at the top of a chat completion request.
_OPTIONS = frozenset(
    "temperature seed top_p top_k min_p stop num_ctx num_predict presence_penalty"
    " frequency_penalty repeat_penalty".split()
)
_SPELLED_OTHERWISE = ("stream_options", "response_format", *CAP_FIELDS)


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

    def common_form(self, parameters: Json) -> Json:
        fields = dict(parameters)
        options = fields.pop("options", None) or {}
        if not isinstance(options, dict):
            raise InputError("`options` must be a JSON object. Mend it.")
        fields |= {key if key in _OPTIONS else f"options.{key}": v for key, v in options.items()}
        if "num_predict" in fields:
            fields["max_tokens"] = fields.pop("num_predict")
        return fields

    def wire_form(self, fields: Json) -> Json:
        body: Json = {}
        options: Json = {}
        for key, value in fields.items():
            if key in _OPTIONS or key.startswith("options."):
                is_one_stop = key == "stop" and isinstance(value, str)
                options[key.removeprefix("options.")] = [value] if is_one_stop else value
            elif key not in _SPELLED_OTHERWISE:
                body[key] = value
        if (cap := fields.get("max_tokens", fields.get("max_completion_tokens"))) is not None:
            options["num_predict"] = cap
        wanted = fields.get("response_format")
        if isinstance(wanted, dict) and wanted.get("type") in ("json_object", "json_schema"):
            schema = wanted.get("json_schema")
            body["format"] = schema.get("schema", "json") if isinstance(schema, dict) else "json"
        return body | {"options": options}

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
