"""The dialect for OpenAI's Responses API.

That API's input and output are lists of items, such as messages, function calls and reasoning. This
file converts between it and the neutral form, which is that of chat completions, and decodes its
replies.
"""

from typing import Any

from askagain.dialects import neutral
from askagain.dialects.dialect import CannotSendError, Certainty, Dialect
from askagain.dialects.neutral import less, objects_in
from askagain.dialects.ollama_fields import for_other_apis
from askagain.dialects.reply import PartialToolCall, Reply
from askagain.engines.replies import error_in
from askagain.schema.base import Json
from askagain.schema.plan import CAP_FIELDS

_LOGPROBS = "message.output_text.logprobs"
_OWN_FIELDS = ("instructions", "previous_response_id", "include", "store", "truncation")
_TEXT_PARTS = ("input_text", "output_text")
_TEXT_DELTAS = ("response.output_text.delta", "response.refusal.delta")
_REASONING_DELTAS = ("response.reasoning_text.delta", "response.reasoning_summary_text.delta")
_CALL_DELTAS = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class Responses(Dialect):
    """OpenAI's /v1/responses."""

    route = "/responses"
    content_fields = ("input", "instructions", "tools", "previous_response_id")
    image_mark = '"type":"input_image"'
    min_cap = 16

    def encode(self, body: Json) -> Json:
        """Convert a neutral body to instructions, input items and flat function tools."""
        body = for_other_apis(body)
        messages, content = body["messages"], {}
        if messages[0].get("role") == "system" and isinstance(messages[0].get("content"), str):
            content["instructions"], messages = messages[0]["content"], messages[1:]
        try:
            content["input"] = [item for message in messages for item in _encode_items(message)]
            if body.get("tools"):
                # Unlike in chat, a function is strict unless it says otherwise.
                content["tools"] = [
                    {"type": "function", "strict": False} | tool["function"]
                    for tool in body["tools"]
                ]
        except (LookupError, TypeError):
            raise CannotSendError("a part other than text, images and function calls") from None
        if body.get("functions"):
            raise CannotSendError("functions in their old form")
        return content | less(body, "messages", "tools")

    def recognises(self, body: Json) -> Certainty | None:
        """Tell how surely a body with an `input` is for this API, judging by its other fields."""
        if "input" not in body or "messages" in body or isinstance(body.get("prompt"), str):
            return None
        if "max_output_tokens" in body and "system" not in body:
            return "certain"
        if "model" not in body:
            return "likely" if body.keys() - {"temperature"} == {"input", "instructions"} else None
        is_own = (
            any(name in body for name in _OWN_FIELDS)
            or any(isinstance(body.get(name), dict) for name in ("text", "reasoning"))
            or any("function" not in tool for tool in objects_in(body.get("tools")))
            or objects_in(body["input"])
        )
        if is_own:
            return "certain"
        return "likely" if "temperature" in body and "system" not in body else None

    def neutral(self, body: Json) -> Json:
        """Convert the instructions, input items, tools and parameters to the neutral form."""
        items = body["input"]
        messages: list[Json] = []
        if body.get("instructions"):
            messages.append({"role": "system", "content": body["instructions"]})
        for item in neutral.conversation(items) if isinstance(items, str) else items:
            _add_message(item, messages)
        content = {"messages": messages}
        if body.get("tools"):
            content["tools"] = [_neutral_tool(tool) for tool in body["tools"]]
        return content | self.common_form(less(body, "input", "instructions", "tools"))

    def exclusive_feature(self, body: Json) -> str | None:
        """Name the first item, tool, part or field that only this API accepts, if any."""
        items = objects_in(body["input"])
        parts = [
            part
            for item in items
            for key in ("content", "output")
            for part in objects_in(item.get(key))
        ]
        kinds = [entry.get("type", "message") for entry in [*items, *objects_in(body.get("tools"))]]
        kinds += ["file_id" if part.get("file_id") else part.get("type") for part in parts]
        kinds += [name for name in ("previous_response_id", "prompt") if body.get(name)]
        shared = ("message", "function", "function_call", "function_call_output", "input_image")
        return next(
            (str(kind) for kind in kinds if kind not in (*shared, *_TEXT_PARTS, "text")), None
        )

    def with_system(self, body: Json, system: str) -> Json:
        """Return the body with these instructions, and with no system messages in its input."""
        items = body["input"]
        rest = items if isinstance(items, str) else neutral.without_system(items)
        return body | {"instructions": system, "input": rest}

    def common_form(self, parameters: Json) -> Json:
        """Convert the cap, logprobs, format, effort and tool choice to their common forms."""
        fields = {
            "max_tokens" if key == "max_output_tokens" else key: value
            for key, value in parameters.items()
        }
        if isinstance(include := fields.get("include"), list) and _LOGPROBS in include:
            others = [entry for entry in fields.pop("include") if entry != _LOGPROBS]
            fields |= {"logprobs": True} | ({"include": others} if others else {})
        if isinstance(text_format := neutral.take(fields, "text", "format"), dict):
            is_schema = text_format.get("type") == "json_schema"
            schema = {"type": "json_schema", "json_schema": less(text_format, "type")}
            fields["response_format"] = schema if is_schema else text_format
        if effort := neutral.take(fields, "reasoning", "effort"):
            fields["reasoning_effort"] = effort
        if isinstance(choice := fields.get("tool_choice"), dict) and _is_flat_function(choice):
            fields["tool_choice"] = neutral.function_tool(name=choice["name"])
        return fields

    def wire_form(self, fields: Json) -> Json:
        """Move the cap, logprobs, format, effort and tool choice to where this API wants them."""
        body = {
            "max_output_tokens" if key in CAP_FIELDS else key: value
            for key, value in fields.items()
        }
        neutral.take(body, "stream_options", "include_usage")
        if body.pop("logprobs", None):
            body["include"] = [*(body.get("include") or ()), _LOGPROBS]
        if isinstance(response_format := body.pop("response_format", None), dict):
            flat = less(response_format, "json_schema") | dict(
                response_format.get("json_schema") or {}
            )
            neutral.put(body, "text", "format", flat)
        if effort := body.pop("reasoning_effort", None):
            neutral.put(body, "reasoning", "effort", effort)
        if isinstance(choice := body.get("tool_choice"), dict) and "function" in choice:
            body["tool_choice"] = {"type": "function", **choice["function"]}
        return body

    def decode(self, payload: Json, reply: Reply) -> None:
        """Add one stream event, or a whole response, to the reply."""
        kind = payload["type"] if reply.is_streamed else None
        if kind is None:
            _end_response(payload, payload["output"], reply)
        elif kind in _TEXT_DELTAS:
            reply.add_content(payload["delta"])
            reply.add_token_entries(payload.get("logprobs"))
        elif kind in _REASONING_DELTAS:
            reply.add_reasoning(payload["delta"])
        elif kind in _CALL_DELTAS:
            call = _find_call(reply, payload.get("item_id")) or reply.calls[-1]
            reply.add_arguments(call, payload["delta"])
        elif kind == "response.output_item.added" and _is_call(payload["item"]):
            _begin_call(payload["item"], reply)
        elif kind == "response.output_item.done" and _is_call(payload["item"]):
            _end_call(payload["item"], reply)
        elif kind in _LAST_EVENTS:
            response = {"status": kind.removeprefix("response.")} | payload["response"]
            _end_response(response, response.get("output") or [], reply)
            reply.done = True


def _encode_items(message: Json) -> list[Json]:
    """Convert a neutral message to input items: its content, its calls or its tool result."""
    role, content = message["role"], message.get("content")
    if isinstance(content, list):
        content = [_encode_part(part, role) for part in content]
    if role == "tool":
        call_id = message["tool_call_id"]
        return [{"type": "function_call_output", "call_id": call_id, "output": content}]
    items = [{"type": "message", "role": role, "content": content}] if content else []
    for call in message.get("tool_calls") or ():
        items.append({"type": "function_call", "call_id": call["id"]} | call["function"])
    return items


def _encode_part(part: Json, role: str) -> Json:
    """Convert a neutral text or image part to this API's form."""
    if part["type"] == "text":
        return {
            "type": "output_text" if role == "assistant" else "input_text",
            "text": part["text"],
        }
    image = part["image_url"]
    return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}


def _add_message(item: Json, messages: list[Json]) -> None:
    """Add an input item to the neutral messages, putting a function call in an assistant turn."""
    kind = item.get("type", "message")
    if kind == "message":
        messages.append({"role": item["role"], "content": _neutral_content(item["content"])})
    elif kind == "function_call_output":
        content = _neutral_content(item["output"])
        messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": content})
    elif kind == "function_call":
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": None})
        call = neutral.tool_call(item["call_id"], item["name"], item["arguments"])
        messages[-1].setdefault("tool_calls", []).append(call)
    else:
        messages.append({"role": "assistant", "content": [item]})


def _neutral_content(content: Any) -> Any:
    """Convert a string or a list of parts to a neutral message's content."""
    if isinstance(content, str):
        return content
    return neutral.content_from([_neutral_part(part) for part in content])


def _neutral_part(part: Json) -> Json:
    """Convert a text or image URL part to the neutral form, and return others as they are."""
    if part["type"] in _TEXT_PARTS:
        return {"type": "text", "text": part["text"]}
    if part["type"] == "input_image" and part.get("image_url"):
        detail = {} if part.get("detail", "auto") == "auto" else {"detail": part["detail"]}
        return neutral.image_part(part["image_url"], **detail)
    return part


def _neutral_tool(tool: Json) -> Json:
    """Convert a flat function tool to the neutral form, and return others as they are."""
    if not _is_flat_function(tool):
        return tool
    return neutral.function_tool(**less(tool, "type") | {"strict": tool.get("strict") or None})


def _is_flat_function(value: Json) -> bool:
    """Tell whether a tool or tool choice names its function at the top level."""
    return value.get("type") == "function" and "name" in value


def _is_call(item: Json) -> bool:
    """Tell whether an output item is a call to any kind of tool."""
    return str(item.get("type")).endswith("_call")


def _find_call(reply: Reply, *ids: Any) -> PartialToolCall | None:
    """Return the latest tool call whose item id or call id is among `ids`, if any.

    llama.cpp's items have only the call id.
    """
    matches = (
        call
        for call in reversed(reply.calls)
        for id_ in ids
        if id_ and id_ in (call.index, call.id)
    )
    return next(matches, None)


def _begin_call(item: Json, reply: Reply) -> PartialToolCall:
    """Start a tool call from an output item, noting whether the client must supply its result."""
    # Any other call is to one of the server's own tools, after which it goes on.
    if item["type"] in ("function_call", "custom_tool_call"):
        reply.held["awaits_result"] = True
    return reply.begin_call(item.get("name") or item["type"], item.get("call_id"), item.get("id"))


def _end_call(item: Json, reply: Reply) -> None:
    """Complete a tool call, taking its arguments from the item if no event brought them.

    Calls end in the order in which they began, so one whose ids match no call is matched by that
    order.
    """
    ended = reply.held["ended"] = reply.held.get("ended", 0) + 1
    call = _find_call(reply, item.get("id"), item.get("call_id"))
    if call is None:
        call = reply.calls[ended - 1] if ended <= len(reply.calls) else _begin_call(item, reply)
    if not call.arguments:
        reply.add_arguments(call, _arguments(item))


def _arguments(item: Json) -> Any:
    """Return a call's arguments, from whichever field its kind of tool uses."""
    return item.get("arguments", item.get("input", item.get("action")))


def _end_response(response: Json, items: list[Json], reply: Reply) -> None:
    """Record a finished response's remaining output, identity, usage and finish reason."""
    _take_output(items, reply)
    reply.name(id=response.get("id"), model=response.get("model"))
    usage = response.get("usage") or {}
    reply.charge(usage.get("cost"))
    reply.count(
        created=response.get("created_at") or None,
        prompt_tokens=usage.get("input_tokens"),
        completion_tokens=usage.get("output_tokens"),
        cached_tokens=(usage.get("input_tokens_details") or {}).get("cached_tokens"),
        reasoning_tokens=(usage.get("output_tokens_details") or {}).get("reasoning_tokens"),
    )
    status, cap = response.get("status"), reply.request.get("max_output_tokens")
    if status == "incomplete":
        reason = (response.get("incomplete_details") or {}).get("reason") or "max_output_tokens"
        reply.stop("length" if reason == "max_output_tokens" else reason)
    elif status not in ("completed", None):
        reply.fail("server_error", error_in(response) or f"the response's status is {status!r}")
    elif isinstance(cap, int) and 0 < cap <= (usage.get("output_tokens") or 0):
        # llama.cpp and Ollama call a capped response completed.
        reply.stop("length")
    elif status or reply.has_answer:
        reply.stop("tool_calls" if reply.held.get("awaits_result") else "stop")


def _take_output(items: list[Json], reply: Reply) -> None:
    """Add the output items to the reply, except for what stream events already brought.

    The last event of a stream repeats the whole output.
    """
    parts = [part for item in items if item["type"] == "message" for part in item["content"]]
    thoughts = [item for item in items if item["type"] == "reasoning"]
    if not reply.has_content:
        for part in parts:
            reply.add_content(part["refusal"] if part.get("type") == "refusal" else part["text"])
    if not reply.has_tokens:
        for part in parts:
            reply.add_token_entries(part.get("logprobs"))
    if not reply.has_reasoning:
        for item in thoughts:
            for part in [*(item.get("content") or ()), *(item.get("summary") or ())]:
                reply.add_reasoning(part["text"])
    for number, item in enumerate(filter(_is_call, items)):
        call = reply.calls[number] if number < len(reply.calls) else _begin_call(item, reply)
        if not call.arguments:
            reply.add_arguments(call, _arguments(item))
    for item in thoughts:
        if item.get("encrypted_content"):
            reply.keep_opaque(item["encrypted_content"])
