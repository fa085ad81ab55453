"""The dialect for Anthropic's Messages API.

That API keeps the system prompt apart from the turns, and a turn is a list of content blocks. This
file converts between it and the neutral form, which is that of chat completions, and decodes its
replies.
"""

import contextlib
import json
import re
from types import MappingProxyType
from typing import Any

from askagain.dialects import neutral
from askagain.dialects.dialect import CannotSendError, Certainty, Dialect
from askagain.dialects.neutral import SYSTEM_ROLES, less, objects_in
from askagain.dialects.ollama_fields import for_other_apis
from askagain.dialects.reply import Reply
from askagain.errors import InputError
from askagain.option_names import option_with_value
from askagain.schema.base import Json

_OWN_FIELDS = ("stop_sequences", "anthropic_version", "output_config")
_TOOL_BLOCKS = ("tool_use", "tool_result")
_SHARED_BLOCKS = ("text", "image", *_TOOL_BLOCKS)
_DATED_TOOL_TYPE = re.compile(r"_\d{8}$")
"""Matches the date that ends the type of each of Anthropic's own tools."""
_TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_STOP_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}


class Messages(Dialect):
    """Anthropic's /v1/messages."""

    route = "/messages"
    content_fields = ("messages", "system", "tools")
    image_mark = '"type":"image"'
    lacks = ("seed", "logprobs")
    headers = MappingProxyType({"anthropic-version": "2023-06-01"})

    def auth_headers(self, key: str) -> dict[str, str]:
        """Return the key in Anthropic's `x-api-key` header."""
        return {"x-api-key": key}

    def encode(self, body: Json) -> Json:
        """Convert a neutral body to a system prompt, turns of blocks and Anthropic's tools."""
        body = for_other_apis(body)
        turns = neutral.without_system(body["messages"])
        opening = body["messages"][: len(body["messages"]) - len(turns)]
        if neutral.without_system(opening):
            raise CannotSendError("a system message after the first turn")
        if body.get("functions"):
            raise CannotSendError("functions in their old form")
        content: Json = {}
        try:
            if blocks := [
                _encode_block(part)
                for turn in opening
                for part in neutral.parts_of(turn["content"])
            ]:
                content["system"] = neutral.content_from(blocks)
            content["messages"] = _encode_turns(turns)
            if body.get("tools"):
                content["tools"] = [_encode_tool(tool["function"]) for tool in body["tools"]]
        except (LookupError, TypeError, ValueError):
            raise CannotSendError(
                "a part other than text, images, and tool calls with JSON arguments"
            ) from None
        return content | less(body, "messages", "tools")

    def recognises(self, body: Json) -> Certainty | None:
        """Return "certain" if a body has Anthropic's own fields and none that only chat has."""
        if not (turns := objects_in(body.get("messages"))):
            return None
        tools = objects_in(body.get("tools"))
        is_chat = any("function" in tool for tool in tools) or any(
            turn.get("role") in (*SYSTEM_ROLES, "tool") or turn.get("tool_calls") for turn in turns
        )
        is_own = (
            (body.get("system") and ("model" in body or "max_tokens" in body))
            or any(body.get(name) for name in _OWN_FIELDS)
            or any(
                "input_schema" in tool or _DATED_TOOL_TYPE.search(str(tool.get("type")))
                for tool in tools
            )
            or any(
                "source" in block or block.get("type") in _TOOL_BLOCKS
                for block in _blocks_in(turns)
            )
        )
        return "certain" if is_own and not is_chat else None

    def neutral(self, body: Json) -> Json:
        """Convert the system prompt, turns, tools and parameters to the neutral form."""
        messages = [message for turn in body["messages"] for message in _neutral_messages(turn)]
        if system := neutral.parts_of(body.get("system")):
            messages.insert(0, {"role": "system", "content": neutral.content_from(system)})
        content = {"messages": messages}
        if body.get("tools"):
            content["tools"] = [_neutral_tool(tool) for tool in body["tools"]]
        return content | self.common_form(self.parameters_of(body))

    def exclusive_feature(self, body: Json) -> str | None:
        """Name the first block type, tool type or field that only this API accepts, if any."""
        blocks = _blocks_in(body["messages"])
        own = [block.get("type") for block in [*blocks, *_blocks_in(blocks)]]
        own = [kind for kind in own if kind not in _SHARED_BLOCKS]
        own += [
            tool.get("type") for tool in objects_in(body.get("tools")) if "input_schema" not in tool
        ]
        own += [name for name in ("thinking", "mcp_servers", "container") if body.get(name)]
        return str(own[0]) if own else None

    def with_system(self, body: Json, system: str) -> Json:
        """Return the body with its `system` field replaced."""
        return body | {"system": system}

    def common_form(self, parameters: Json) -> Json:
        """Convert stop sequences, tool choice and `output_config` to their common forms."""
        fields = {
            "stop" if key == "stop_sequences" else key: value for key, value in parameters.items()
        }
        if isinstance(choice := fields.get("tool_choice"), dict):
            if choice.get("type") == "tool":
                fields["tool_choice"] = neutral.function_tool(name=choice.get("name"))
            else:
                fields["tool_choice"] = _TOOL_CHOICES.get(str(choice.get("type")), choice)
            if choice.get("disable_parallel_tool_use"):
                fields["parallel_tool_calls"] = False
        if isinstance(output_format := neutral.take(fields, "output_config", "format"), dict):
            schema = {"name": "answer", "schema": output_format.get("schema")}
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        if effort := neutral.take(fields, "output_config", "effort"):
            fields["reasoning_effort"] = effort
        return fields

    def wire_form(self, fields: Json) -> Json:
        """Convert common parameters to Anthropic's, dropping logprobs and stream options."""
        names = {"stop": "stop_sequences", "max_completion_tokens": "max_tokens"}
        sent = less(fields, "stream_options", "logprobs", "top_logprobs")
        body = {names.get(key, key): value for key, value in sent.items()}
        if isinstance(stop := body.get("stop_sequences"), str):
            body["stop_sequences"] = [stop]
        is_serial = body.pop("parallel_tool_calls", None) is False
        if body.get("tool_choice") or is_serial:
            body["tool_choice"] = _encode_tool_choice(
                body.get("tool_choice") or "auto", is_serial=is_serial
            )
        if schema := _response_schema(body.pop("response_format", None)):
            neutral.put(body, "output_config", "format", {"type": "json_schema", "schema": schema})
        if effort := body.pop("reasoning_effort", None):
            neutral.put(body, "output_config", "effort", effort)
        return body

    def min_cap_for(self, parameters: Json) -> int:
        """Return the lowest token cap that leaves room for the requested thinking budget."""
        thinking = parameters.get("thinking")
        if isinstance(thinking, dict) and isinstance(budget := thinking.get("budget_tokens"), int):
            return max(budget + 1, self.min_cap)
        return self.min_cap

    def decode(self, payload: Json, reply: Reply) -> None:
        """Add one stream event, or a whole message, to the reply."""
        kind = payload["type"] if reply.is_streamed else None
        if kind is None:
            _begin_message(payload, reply)
            for index, block in enumerate(payload["content"]):
                _begin_block(block, index, reply)
            _end_message(payload.get("stop_reason"), reply)
        elif kind == "message_start":
            _begin_message(payload["message"], reply)
        elif kind == "content_block_start":
            _begin_block(payload["content_block"], payload.get("index"), reply)
        elif kind == "content_block_delta":
            _add_to_block(payload["delta"], payload.get("index"), reply)
        elif kind == "message_delta":
            _hold_usage(payload, reply)
            reason = (payload.get("delta") or {}).get("stop_reason")
            if reason or reply.knows("finish_reason"):
                _end_message(reason, reply)
        elif kind == "message_stop":
            reply.done = True


def _blocks_in(holders: list[Json]) -> list[Json]:
    """Return the content blocks of the given turns or blocks."""
    return [block for holder in holders for block in objects_in(holder.get("content"))]


def _encode_turns(messages: list[Json]) -> list[Json]:
    """Convert neutral messages to Anthropic's turns.

    The results of one turn's tool calls go back together, in one user turn.
    """
    turns: list[Json] = []
    follows_result = False
    for message in messages:
        role, content = message["role"], message.get("content")
        blocks = [_encode_block(part) for part in neutral.parts_of(content)]
        if role == "tool":
            result = {"type": "tool_result", "tool_use_id": message["tool_call_id"]}
            blocks = [result | {"content": neutral.content_from(blocks) or ""}]
        for call in message.get("tool_calls") or ():
            name, arguments = call["function"]["name"], call["function"].get("arguments") or {}
            given = json.loads(arguments) if isinstance(arguments, str) else arguments
            blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": given})
        if follows_result and role != "assistant":
            turns[-1]["content"] += blocks
        else:
            speaker = "user" if role == "tool" else role
            turns.append({"role": speaker, "content": neutral.content_from(blocks) or ""})
        follows_result = role == "tool"
    return turns


def _encode_block(part: Json) -> Json:
    """Convert a neutral text or image part to a content block."""
    if part["type"] == "text":
        return part
    url = part["image_url"]["url"]
    head, is_inline, data = url.partition(";base64,")
    inline = {"type": "base64", "media_type": head.removeprefix("data:"), "data": data}
    return {"type": "image", "source": inline if is_inline else {"type": "url", "url": url}}


def _encode_tool(function: Json) -> Json:
    """Convert a neutral function definition to a tool with an `input_schema`."""
    schema = function.get("parameters") or {"type": "object", "properties": {}}
    return less(function, "parameters") | {"input_schema": schema}


def _encode_tool_choice(choice: Any, *, is_serial: bool) -> Any:
    """Convert a neutral `tool_choice` to Anthropic's. `is_serial` forbids parallel calls."""
    if isinstance(choice, str):
        choice = {"type": "any" if choice == "required" else choice}
    elif isinstance(choice, dict) and isinstance(choice.get("function"), dict):
        choice = {"type": "tool", "name": choice["function"].get("name")}
    if is_serial and isinstance(choice, dict):
        return choice | {"disable_parallel_tool_use": True}
    return choice


def _response_schema(response_format: Any) -> Any:
    """Return the JSON schema of a `response_format`, or None for plain text.

    Raise InputError if it asks for JSON without a schema, which this API cannot do.
    """
    if not isinstance(response_format, dict) or response_format.get("type") == "text":
        return None
    if not isinstance(response_format.get("json_schema"), dict):
        raise InputError(
            f"{option_with_value('api', 'messages')} can ask for JSON only with a schema. Give"
            f" response_format a json_schema, or use {option_with_value('api', 'chat')}."
        )
    return response_format["json_schema"].get("schema")


def _neutral_messages(turn: Json) -> list[Json]:
    """Convert one turn to neutral messages: one for each tool result, then one for the rest."""
    messages, parts, calls = [], [], []
    for block in neutral.parts_of(turn["content"]):
        if block["type"] == "tool_result":
            result = [_neutral_part(part) for part in neutral.parts_of(block.get("content"))]
            content = neutral.content_from(result) or ""
            messages.append(
                {"role": "tool", "tool_call_id": block["tool_use_id"], "content": content}
            )
        elif block["type"] == "tool_use":
            arguments = json.dumps(block["input"], ensure_ascii=False)
            calls.append(neutral.tool_call(block["id"], block["name"], arguments))
        else:
            parts.append(_neutral_part(block))
    if parts or calls:
        message = {"role": turn["role"], "content": neutral.content_from(parts)}
        messages.append(message | ({"tool_calls": calls} if calls else {}))
    return messages


def _neutral_part(block: Json) -> Json:
    """Convert an image block to a neutral part, and return any other block as it is."""
    source = block["source"] if block["type"] == "image" else {}
    if "data" in source:
        return neutral.image_part(f"data:{source['media_type']};base64,{source['data']}")
    return neutral.image_part(source["url"]) if "url" in source else block


def _neutral_tool(tool: Json) -> Json:
    """Convert a tool with an `input_schema` to a function tool, and return others as they are."""
    if "input_schema" not in tool:
        return tool
    return neutral.function_tool(
        name=tool["name"],
        description=tool.get("description"),
        parameters=tool["input_schema"],
        strict=tool.get("strict"),
    )


def _begin_message(message: Json, reply: Reply) -> None:
    """Record the id, model and usage with which a message starts."""
    reply.name(id=message.get("id"), model=message.get("model"))
    _hold_usage(message, reply)


def _hold_usage(holder: Json, reply: Reply) -> None:
    """Keep the latest usage figures until the message ends.

    They are counted only then, since a stream that is cut off cost more than its start says.
    """
    usage = {key: count for key, count in (holder.get("usage") or {}).items() if count is not None}
    if not any(count for key, count in usage.items() if key.endswith("input_tokens")):
        # Some servers repeat the input's counts as zeros.
        usage = less(usage, *(key for key in reply.held.get("usage", ()) if "input" in key))
    reply.held["usage"] = reply.held.get("usage", {}) | usage


def _begin_block(block: Json, index: Any, reply: Reply) -> None:
    """Start a tool call for a tool-use block, or add any other block's content to the reply."""
    if block["type"].endswith("tool_use"):
        reply.begin_call(block["name"], block.get("id"), index)
        reply.held.setdefault("inputs", {})[index] = (block.get("input") or {}, [])
    else:
        _add_to_block(block, index, reply)


def _add_to_block(delta: Json, index: Any, reply: Reply) -> None:
    """Add the text, thinking, tool input or opaque data of a block or delta to the reply."""
    reply.add_content(delta.get("text") or "")
    reply.add_reasoning(delta.get("thinking") or "")
    if delta.get("partial_json"):
        _, pieces = reply.held["inputs"][index]
        pieces.append(delta["partial_json"])
    if opaque := delta.get("signature") or delta.get("data"):
        reply.keep_opaque(opaque)


def _end_message(reason: Any, reply: Reply) -> None:
    """Complete the tool calls, and record the token counts and the finish reason."""
    inputs = reply.held.pop("inputs", {})
    for call in reply.calls:
        if call.index in inputs:
            reply.add_arguments(call, _tool_input(*inputs[call.index]))
    usage = reply.held.get("usage", {})
    fresh, cached = usage.get("input_tokens"), usage.get("cache_read_input_tokens")
    stored = usage.get("cache_creation_input_tokens") or 0
    reply.count(
        prompt_tokens=None if fresh is None else fresh + (cached or 0) + stored,
        cached_tokens=cached,
        completion_tokens=usage.get("output_tokens"),
        reasoning_tokens=(usage.get("output_tokens_details") or {}).get("thinking_tokens"),
    )
    reply.stop(_STOP_REASONS.get(reason, reason))


def _tool_input(whole: Json, pieces: list[str]) -> Any:
    """Return a tool call's input as an object, or as text if its pieces are not valid JSON.

    A stream spells the input as the model did, while a plain reply has an object. Parsing the text
    makes the two agree.
    """
    text = "".join(pieces)
    with contextlib.suppress(ValueError):
        return json.loads(text) if text else whole
    return text
