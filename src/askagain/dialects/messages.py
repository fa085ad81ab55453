"""Anthropic's Messages: a system prompt apart, and turns made of blocks."""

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
from askagain.option_names import option_at
from askagain.schema.base import Json

_OWN_FIELDS = ("stop_sequences", "anthropic_version", "output_config")
_TOOL_BLOCKS = ("tool_use", "tool_result")
_SHARED_BLOCKS = ("text", "image", *_TOOL_BLOCKS)
_DATED = re.compile(r"_\d{8}$")
"""The types of Anthropic's own tools."""
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_STOP_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}


class Messages(Dialect):
    route = "/messages"
    content_fields = ("messages", "system", "tools")
    image_mark = '"type":"image"'
    lacks = ("seed", "logprobs")
    headers = MappingProxyType({"anthropic-version": "2023-06-01"})

    def auth_headers(self, key: str) -> dict[str, str]:
        return {"x-api-key": key}

    def encode(self, body: Json) -> Json:
        body = for_other_apis(body)
        turns = neutral.without_system(body["messages"])
        opening = body["messages"][: len(body["messages"]) - len(turns)]
        if neutral.without_system(opening):
            raise CannotSendError("a system message after the first turn")
        if body.get("functions"):
            raise CannotSendError("functions in their old form")
        content: Json = {}
        try:
            if blocks := [_block(p) for each in opening for p in neutral.parts_of(each["content"])]:
                content["system"] = neutral.content_from(blocks)
            content["messages"] = _turns(turns)
            if body.get("tools"):
                content["tools"] = [_tool(tool["function"]) for tool in body["tools"]]
        except (LookupError, TypeError, ValueError):
            raise CannotSendError(
                "a part other than text, images, and tool calls with JSON arguments"
            ) from None
        return content | less(body, "messages", "tools")

    def recognises(self, body: Json) -> Certainty | None:
        if not (turns := objects_in(body.get("messages"))):
            return None
        tools = objects_in(body.get("tools"))
        is_chat = any("function" in tool for tool in tools) or any(
            turn.get("role") in (*SYSTEM_ROLES, "tool") or turn.get("tool_calls") for turn in turns
        )
        is_own = (
            (body.get("system") and ("model" in body or "max_tokens" in body))
            or any(body.get(name) for name in _OWN_FIELDS)
            or any("input_schema" in t or _DATED.search(str(t.get("type"))) for t in tools)
            or any("source" in b or b.get("type") in _TOOL_BLOCKS for b in _blocks_in(turns))
        )
        return "certain" if is_own and not is_chat else None

    def neutral(self, body: Json) -> Json:
        messages = [each for turn in body["messages"] for each in _neutral_messages(turn)]
        if system := neutral.parts_of(body.get("system")):
            messages.insert(0, {"role": "system", "content": neutral.content_from(system)})
        content = {"messages": messages}
        if body.get("tools"):
            content["tools"] = [_neutral_tool(tool) for tool in body["tools"]]
        return content | self.common_form(self.parameters_of(body))

    def only_here(self, body: Json) -> str | None:
        blocks = _blocks_in(body["messages"])
        own = [b.get("type") for b in [*blocks, *_blocks_in(blocks)]]
        own = [kind for kind in own if kind not in _SHARED_BLOCKS]
        own += [t.get("type") for t in objects_in(body.get("tools")) if "input_schema" not in t]
        own += [name for name in ("thinking", "mcp_servers", "container") if body.get(name)]
        return str(own[0]) if own else None

    def with_system(self, body: Json, system: str) -> Json:
        return body | {"system": system}

    def common_form(self, parameters: Json) -> Json:
        fields = {"stop" if key == "stop_sequences" else key: v for key, v in parameters.items()}
        if isinstance(choice := fields.get("tool_choice"), dict):
            if choice.get("type") == "tool":
                fields["tool_choice"] = neutral.function_tool(name=choice.get("name"))
            else:
                fields["tool_choice"] = _CHOICES.get(str(choice.get("type")), choice)
            if choice.get("disable_parallel_tool_use"):
                fields["parallel_tool_calls"] = False
        if isinstance(wanted := neutral.take(fields, "output_config", "format"), dict):
            schema = {"name": "answer", "schema": wanted.get("schema")}
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        if effort := neutral.take(fields, "output_config", "effort"):
            fields["reasoning_effort"] = effort
        return fields

    def wire_form(self, fields: Json) -> Json:
        names = {"stop": "stop_sequences", "max_completion_tokens": "max_tokens"}
        sent = less(fields, "stream_options", "logprobs", "top_logprobs")
        body = {names.get(key, key): value for key, value in sent.items()}
        if isinstance(stop := body.get("stop_sequences"), str):
            body["stop_sequences"] = [stop]
        is_serial = body.pop("parallel_tool_calls", None) is False
        if body.get("tool_choice") or is_serial:
            body["tool_choice"] = _choice(body.get("tool_choice") or "auto", is_serial=is_serial)
        if schema := _schema(body.pop("response_format", None)):
            neutral.put(body, "output_config", "format", {"type": "json_schema", "schema": schema})
        if effort := body.pop("reasoning_effort", None):
            neutral.put(body, "output_config", "effort", effort)
        return body

    def min_cap_for(self, parameters: Json) -> int:
        """A cap must leave room for the thinking that the request asks for."""
        thinking = parameters.get("thinking")
        if isinstance(thinking, dict) and isinstance(budget := thinking.get("budget_tokens"), int):
            return max(budget + 1, self.min_cap)
        return self.min_cap

    def decode(self, payload: Json, reply: Reply) -> None:
        kind = payload["type"] if reply.is_streamed else None
        if kind is None:
            _begin(payload, reply)
            for index, block in enumerate(payload["content"]):
                _begin_block(block, index, reply)
            _end(payload.get("stop_reason"), reply)
        elif kind == "message_start":
            _begin(payload["message"], reply)
        elif kind == "content_block_start":
            _begin_block(payload["content_block"], payload.get("index"), reply)
        elif kind == "content_block_delta":
            _add_to_block(payload["delta"], payload.get("index"), reply)
        elif kind == "message_delta":
            _hold_usage(payload, reply)
            reason = (payload.get("delta") or {}).get("stop_reason")
            if reason or reply.knows("finish_reason"):
                _end(reason, reply)
        elif kind == "message_stop":
            reply.done = True


def _blocks_in(holders: list[Json]) -> list[Json]:
    return [block for holder in holders for block in objects_in(holder.get("content"))]


def _turns(messages: list[Json]) -> list[Json]:
    """The results of one turn's calls go back together, in one user turn."""
    turns: list[Json] = []
    follows_result = False
    for message in messages:
        role, content = message["role"], message.get("content")
        blocks = [_block(part) for part in neutral.parts_of(content)]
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


def _block(part: Json) -> Json:
    if part["type"] == "text":
        return part
    url = part["image_url"]["url"]
    head, is_inline, data = url.partition(";base64,")
    inline = {"type": "base64", "media_type": head.removeprefix("data:"), "data": data}
    return {"type": "image", "source": inline if is_inline else {"type": "url", "url": url}}


def _tool(function: Json) -> Json:
    schema = function.get("parameters") or {"type": "object", "properties": {}}
    return less(function, "parameters") | {"input_schema": schema}


def _choice(choice: Any, *, is_serial: bool) -> Any:
    if isinstance(choice, str):
        choice = {"type": "any" if choice == "required" else choice}
    elif isinstance(choice, dict) and isinstance(choice.get("function"), dict):
        choice = {"type": "tool", "name": choice["function"].get("name")}
    if is_serial and isinstance(choice, dict):
        return choice | {"disable_parallel_tool_use": True}
    return choice


def _schema(wanted: Any) -> Any:
    if not isinstance(wanted, dict) or wanted.get("type") == "text":
        return None
    if not isinstance(wanted.get("json_schema"), dict):
        raise InputError(
            f"{option_at('api', 'messages')} can ask for JSON only with a schema. Give"
            f" response_format a json_schema, or use {option_at('api', 'chat')}."
        )
    return wanted["json_schema"].get("schema")


def _neutral_messages(turn: Json) -> list[Json]:
    messages, parts, calls = [], [], []
    for block in neutral.parts_of(turn["content"]):
        if block["type"] == "tool_result":
            result = [_neutral_part(each) for each in neutral.parts_of(block.get("content"))]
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
    source = block["source"] if block["type"] == "image" else {}
    if "data" in source:
        return neutral.image_part(f"data:{source['media_type']};base64,{source['data']}")
    return neutral.image_part(source["url"]) if "url" in source else block


def _neutral_tool(tool: Json) -> Json:
    if "input_schema" not in tool:
        return tool
    return neutral.function_tool(
        name=tool["name"],
        description=tool.get("description"),
        parameters=tool["input_schema"],
        strict=tool.get("strict"),
    )


def _begin(message: Json, reply: Reply) -> None:
    reply.name(id=message.get("id"), model=message.get("model"))
    _hold_usage(message, reply)


def _hold_usage(holder: Json, reply: Reply) -> None:
    """It is counted at the end, since a stream that is cut cost more than its start says."""
    usage = {key: count for key, count in (holder.get("usage") or {}).items() if count is not None}
    if not any(count for key, count in usage.items() if key.endswith("input_tokens")):
        # Some servers repeat the input's counts as zeros.
        usage = less(usage, *(key for key in reply.held.get("usage", ()) if "input" in key))
    reply.held["usage"] = reply.held.get("usage", {}) | usage


def _begin_block(block: Json, index: Any, reply: Reply) -> None:
    if block["type"].endswith("tool_use"):
        reply.begin_call(block["name"], block.get("id"), index)
        reply.held.setdefault("inputs", {})[index] = (block.get("input") or {}, [])
    else:
        _add_to_block(block, index, reply)


def _add_to_block(delta: Json, index: Any, reply: Reply) -> None:
    reply.add_content(delta.get("text") or "")
    reply.add_reasoning(delta.get("thinking") or "")
    if delta.get("partial_json"):
        _, pieces = reply.held["inputs"][index]
        pieces.append(delta["partial_json"])
    if opaque := delta.get("signature") or delta.get("data"):
        reply.keep_opaque(opaque)


def _end(reason: Any, reply: Reply) -> None:
    inputs = reply.held.pop("inputs", {})
    for call in reply.calls:
        if call.index in inputs:
            reply.add_arguments(call, _input(*inputs[call.index]))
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


def _input(whole: Json, pieces: list[str]) -> Any:
    """A stream spells it as the model did, and a plain reply has an object. They must agree."""
    text = "".join(pieces)
    with contextlib.suppress(ValueError):
        return json.loads(text) if text else whole
    return text
