"""Spelling a request for chat completions, legacy completions or Ollama's own API."""

import json
from typing import Any

from askagain.errors import InputError
from askagain.schema.base import Json
from askagain.schema.plan import Api, Prompt

_OLLAMA_OPTIONS = frozenset(
    [
        "temperature",
        "seed",
        "top_p",
        "top_k",
        "min_p",
        "stop",
        "num_ctx",
        "num_predict",
        "presence_penalty",
        "frequency_penalty",
        "repeat_penalty",
    ]
)
_NOT_IN_OLLAMA = ("stream_options", "response_format", "max_tokens", "max_completion_tokens")


def in_dialect(prompt: Prompt, api: Api, system: str | None) -> Prompt:
    """The prompt with the system message set, and its content as this API takes it."""
    messages = prompt.body.get("messages")
    if not isinstance(messages, list):
        raise InputError(f"Prompt {prompt.id} has no messages. Give it some.")
    if system is not None:
        rest = [m for m in messages if m.get("role") not in ("system", "developer")]
        messages = [{"role": "system", "content": system}, *rest]
    body = prompt.body | {"messages": messages}
    if api == "completions":
        is_plain = all(isinstance(m.get("content"), str) for m in messages)
        roles = [m.get("role") for m in messages]
        if not is_plain or roles not in (["user"], ["system", "user"]) or body.get("tools"):
            raise InputError(
                f"Prompt {prompt.id} has several turns, images or tools, which --api completions "
                "cannot send. Use --api chat."
            )
        body = {"prompt": "\n\n".join(m["content"] for m in body.pop("messages"))} | body
    elif api == "ollama":
        body["messages"] = [_ollama_message(message, prompt.id) for message in messages]
    elif "options" in body or any("images" in message for message in messages):
        raise InputError(
            f"Prompt {prompt.id} is in Ollama's own form, whose options and images other routes "
            "ignore. Use --api ollama."
        )
    return prompt.model_copy(update={"body": body})


def common_form(fields: Json, api: Api) -> Json:
    """Parameters under OpenAI's names, so that one source can override another."""
    fields = dict(fields)
    if api == "ollama":
        options = fields.pop("options", None) or {}
        if not isinstance(options, dict):
            raise InputError("`options` must be a JSON object.")
        fields |= {
            key if key in _OLLAMA_OPTIONS else f"options.{key}": v for key, v in options.items()
        }
        if "num_predict" in fields:
            fields["max_tokens"] = fields.pop("num_predict")
    return fields


def wire_form(fields: Json, api: Api) -> Json:
    """The reverse of `common_form`."""
    if api == "completions" and fields.get("logprobs") is True:
        fields = fields | {"logprobs": fields.get("top_logprobs", 2)}
        fields.pop("top_logprobs", None)
    if api != "ollama":
        return fields
    body: Json = {}
    options: Json = {}
    for key, value in fields.items():
        if key in _OLLAMA_OPTIONS or key.startswith("options."):
            is_one_stop = key == "stop" and isinstance(value, str)
            options[key.removeprefix("options.")] = [value] if is_one_stop else value
        elif key not in _NOT_IN_OLLAMA:
            body[key] = value
    if (cap := fields.get("max_tokens", fields.get("max_completion_tokens"))) is not None:
        options["num_predict"] = cap
    wanted = fields.get("response_format")
    if isinstance(wanted, dict) and wanted.get("type") in ("json_object", "json_schema"):
        schema = wanted.get("json_schema")
        body["format"] = schema.get("schema", "json") if isinstance(schema, dict) else "json"
    return body | {"options": options}


def unscored_content(text: str, api: Api) -> Json:
    """The content fields of a filler or trial request."""
    if api == "completions":
        return {"prompt": text}
    return {"messages": [{"role": "user", "content": text}]}


def _ollama_message(message: Json, prompt_id: str) -> Json:
    message = dict(message)
    try:
        if isinstance(parts := message.get("content"), list):
            message["content"] = "\n".join(p["text"] for p in parts if p["type"] == "text")
            urls = [p["image_url"]["url"] for p in parts if p["type"] != "text"]
            if urls:
                message["images"] = [url.split(";base64,", 1)[1] for url in urls]
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [c | {"function": _with_object(c["function"])} for c in calls]
    except (LookupError, TypeError, AttributeError, ValueError):
        raise InputError(
            f"Prompt {prompt_id} has a part that --api ollama cannot send: it takes text, images "
            "as data: URLs, and tool calls with JSON arguments. Use --api chat."
        ) from None
    return message


def _with_object(function: Json) -> Json:
    arguments: Any = function.get("arguments", {})
    return function | {
        "arguments": json.loads(arguments) if isinstance(arguments, str) else arguments
    }
