"""Converting the `options`, `format` and `images` of Ollama's own routes.

A neutral body, which otherwise has the form of chat completions, may hold these fields. Common
names are the names that chat completions gives to parameters.
"""

import re

from askagain.dialects.dialect import CannotSendError
from askagain.dialects.neutral import less, objects_in
from askagain.errors import InputError
from askagain.schema.base import Json
from askagain.schema.plan import CAP_FIELDS

_COMMON_OPTIONS = (
    "temperature seed top_p top_k min_p stop presence_penalty frequency_penalty".split()
)
_OPTIONS = frozenset({*_COMMON_OPTIONS, "num_ctx", "num_predict", "repeat_penalty"})
_SPELLED_OTHERWISE = ("stream_options", "response_format", *CAP_FIELDS)


def has_ollama_fields(body: Json) -> bool:
    """Tell whether a body has `options`, `format` or `think` in the sense that Ollama gives them.

    A data set's rows may have `options` and `format` too, in another sense.
    """
    options, output_format = body.get("options"), body.get("format")
    if "model" not in body:
        return isinstance(options, dict) and not _OPTIONS.isdisjoint(options)
    return (
        (isinstance(options, dict) and all(re.fullmatch("[a-z0-9_]{2,}", key) for key in options))
        or isinstance(output_format, dict)
        or output_format == "json"
        or body.get("think") in (True, False, "low", "medium", "high")
    )


def has_images(body: Json) -> bool:
    """Tell whether any message has Ollama's `images` field."""
    return any("images" in message for message in objects_in(body.get("messages")))


def flatten_options(parameters: Json) -> Json:
    """Move the values in `options` to the top level, under their common names.

    An option that is not known here gets the key `options.NAME`.
    """
    fields = dict(parameters)
    options = fields.pop("options", None) or {}
    if not isinstance(options, dict):
        raise InputError("`options` must be a JSON object. Fix it.")
    fields |= {
        key if key in _OPTIONS else f"options.{key}": value for key, value in options.items()
    }
    if "num_predict" in fields:
        fields["max_tokens"] = fields.pop("num_predict")
    return fields


def nest_options(fields: Json) -> Json:
    """Move sampling values and the token cap into `options`, and `response_format` to `format`."""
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
    response_format = fields.get("response_format")
    if isinstance(response_format, dict) and response_format.get("type") in (
        "json_object",
        "json_schema",
    ):
        schema = response_format.get("json_schema")
        body["format"] = schema.get("schema", "json") if isinstance(schema, dict) else "json"
    return body | {"options": options}


def for_other_apis(body: Json) -> Json:
    """Return the body with Ollama's fields under their common names.

    Raise CannotSendError if it has something that only Ollama accepts.
    """
    if has_images(body):
        raise CannotSendError("images in Ollama's own form", "ollama")
    if not has_ollama_fields(body):
        return body
    own = [key for key in body.get("options") or () if key not in (*_COMMON_OPTIONS, "num_predict")]
    if own or ("think" in body and "options" in body):
        raise CannotSendError(f"Ollama's {', '.join(own) or 'think'}", "ollama")
    fields = less(flatten_options(body), "format", "keep_alive")
    if isinstance(cap := fields.get("max_tokens"), int) and cap < 0:
        fields["max_tokens"] = None
    if isinstance(schema := body.get("format"), dict):
        json_schema = {"name": "answer", "schema": schema}
        fields["response_format"] = {"type": "json_schema", "json_schema": json_schema}
    elif schema:
        fields["response_format"] = {"type": "json_object"}
    return fields
