"""The dialects for OpenAI's chat completions and legacy completions.

They also accept the variations in the replies of compatible servers. Chat's request bodies are
askagain's neutral form, so they need almost no conversion.
"""

import json
from typing import Any

from askagain.dialects.dialect import CannotSendError, Certainty, Dialect
from askagain.dialects.neutral import conversation, less
from askagain.dialects.ollama_fields import for_other_apis
from askagain.dialects.reply import PartialToolCall, Reply
from askagain.engines import replies
from askagain.schema.base import Json


class Chat(Dialect):
    """OpenAI's /v1/chat/completions."""

    route = "/chat/completions"
    takes_n = True

    def encode(self, body: Json) -> Json:
        """Return the body with any of Ollama's fields converted to their common names."""
        return for_other_apis(body)

    def decode(self, payload: Json, reply: Reply) -> None:
        """Add the choices, identity and usage of one chunk or whole completion to the reply."""
        for choice in (payload.get("choices") if reply.is_streamed else payload["choices"]) or ():
            if row := reply.row(choice.get("index") or 0):
                _decode_choice(choice, row)
        reply.name(
            id=payload.get("id"),
            model=payload.get("model"),
            fingerprint=payload.get("system_fingerprint"),
            provider=payload.get("provider"),
        )
        if not reply.knows("created"):
            reply.count(created=payload.get("created") or None)
        if usage := replies.usage_in(payload):
            reply.count(**usage)
            reply.charge((payload.get("usage") or {}).get("cost"))
        if not reply.knows("cached_tokens"):
            reply.count(cached_tokens=replies.cached_tokens_in_timings(payload))


def _decode_choice(choice: Json, reply: Reply) -> None:
    """Add one choice's error, message, logprobs, token ids and finish reason to its reply."""
    if choice.get("error"):
        reply.fail("server_error", replies.error_in(choice) or "")
    if message := choice.get("delta") or choice.get("message"):
        _decode_message(message, reply)
    elif text := choice.get("text"):
        reply.add_content(text)
    if logprobs := choice.get("logprobs"):
        _decode_logprobs(logprobs, reply)
    if ids := replies.token_ids_in(choice):
        reply.token_ids += map(int, ids)
    reply.stop(replies.finish_reason_in(choice))
    reply.is_whole = not reply.is_streamed and reply.has_answer


def _decode_message(message: Json, reply: Reply) -> None:
    """Add the text, refusal, reasoning and tool calls of a message or delta to the reply."""
    content = message.get("content")
    if isinstance(content, list):
        _decode_parts(content, reply)
    elif content is not None:
        reply.add_content(content)
    if len(message) == 1 and content is not None:
        return
    reply.add_content(message.get("refusal") or "")
    for text in replies.reasoning_in(message):
        reply.add_reasoning(text)
    legacy = message.get("function_call")
    for call in message.get("tool_calls") or ([{"function": legacy}] if legacy else ()):
        _decode_tool_call(call, reply)


def _decode_parts(parts: list[Any], reply: Reply, *, is_thinking: bool = False) -> None:
    """Add a list of content parts to the reply, with thinking parts as reasoning."""
    add = reply.add_reasoning if is_thinking else reply.add_content
    for part in parts:
        if part.get("type") != "thinking":
            add(part["text"] if "text" in part else json.dumps(part, sort_keys=True))
        elif isinstance(part["thinking"], list):
            _decode_parts(part["thinking"], reply, is_thinking=True)
        else:
            reply.add_reasoning(part["thinking"])


def _decode_tool_call(delta: Json, reply: Reply) -> None:
    """Add a tool call, or a streamed piece of one, to the reply."""
    function = delta.get("function") or delta.get("custom") or {}
    name, index, call_id = function.get("name") or "", delta.get("index"), delta.get("id")
    call = _continued_call(reply.calls, index, call_id, name) if reply.is_streamed else None
    if call is None:
        call = reply.begin_call(name, call_id, index)
    elif name != call.name:
        call.name += name
    reply.add_arguments(call, function.get("arguments", function.get("input")))
    if extra := delta.get(replies.OPAQUE_CALL_FIELD):
        reply.keep_opaque(extra)


def _continued_call(
    calls: list[PartialToolCall], index: Any, call_id: Any, name: str
) -> PartialToolCall | None:
    """Return the tool call that a delta adds to, or None if it starts a new one.

    Indexes may be missing or all 0, so ids count too.
    """
    for call in reversed(calls[-256:]):
        if index is not None and call.index not in (None, index):
            continue
        if call_id and call.id and call_id != call.id:
            if name:
                return None
            if index is None:
                continue
        elif name and call.name and not call_id and _is_json("".join(call.arguments)):
            return None
        return call
    return None


def _decode_logprobs(logprobs: Json, reply: Reply) -> None:
    """Add logprobs to the reply, in chat's shape or in that of legacy completions.

    Servers use either shape on either route.
    """
    if "tokens" in logprobs and not logprobs.get("content"):
        texts = logprobs["tokens"] or []
        tops = logprobs.get("top_logprobs") or [None] * len(texts)
        for text, logprob, top in zip(texts, logprobs["token_logprobs"] or [], tops, strict=True):
            reply.add_token(text, logprob, (top or {}).items())
    reply.add_token_entries(logprobs.get("content"))


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


class Completions(Chat):
    """OpenAI's legacy /v1/completions, which takes a plain prompt."""

    route = "/completions"
    list_fields = ("prompt",)

    def encode(self, body: Json) -> Json:
        """Join a system and a user message into one prompt, or raise CannotSendError."""
        body = super().encode(body)
        messages = body["messages"]
        is_text = all(isinstance(message.get("content"), str) for message in messages)
        roles = [message.get("role") for message in messages]
        if not is_text or roles not in (["user"], ["system", "user"]) or body.get("tools"):
            raise CannotSendError("several turns, images or tools")
        prompt = "\n\n".join(message["content"] for message in messages)
        return {"prompt": prompt} | less(body, "messages")

    def recognises(self, body: Json) -> Certainty | None:
        """Tell how surely a body with a model and a prompt is for this API."""
        is_chat = not {"messages", "system", "tools"}.isdisjoint(body)
        if is_chat or "model" not in body or not _is_prompt(body.get("prompt")):
            return None
        is_own = self.exclusive_feature(body) or type(body.get("logprobs")) is int
        return "certain" if is_own else "likely"

    def neutral(self, body: Json) -> Json:
        """Convert the prompt to a user message, and a count of logprobs to chat's two fields."""
        prompt = body["prompt"]
        if isinstance(prompt, list):
            prompt = "\n\n".join(prompt) if isinstance(prompt[0], str) else str(prompt)
        fields = less(body, "prompt")
        if type(count := fields.get("logprobs")) is int:
            fields |= {"logprobs": True, "top_logprobs": count}
        return {"messages": conversation(prompt)} | fields

    def exclusive_feature(self, body: Json) -> str | None:
        """Name what chat cannot express, if any: token ids, several prompts, a suffix or echo."""
        if isinstance(body["prompt"], list) and not isinstance(body["prompt"][0], str):
            return "token ids"
        if isinstance(body["prompt"], list) and body["prompt"][1:]:
            return "a list of prompts"
        return next((name for name in ("suffix", "echo") if body.get(name)), None)

    def with_system(self, body: Json, system: str) -> Json:
        """Put the system message before the prompt. Raise CannotSendError if that is a list."""
        if not isinstance(body["prompt"], str):
            raise CannotSendError("a list for its prompt")
        return body | {"prompt": f"{system}\n\n{body['prompt']}"}

    def wire_form(self, fields: Json) -> Json:
        """Replace chat's `logprobs` and `top_logprobs` with the one count that this API takes."""
        if fields.get("logprobs") is not True:
            return fields
        counted = fields | {"logprobs": fields.get("top_logprobs", 2)}
        counted.pop("top_logprobs", None)
        return counted


def _is_prompt(value: object) -> bool:
    """Tell whether a value is a text, a list of texts, or token ids."""
    if isinstance(value, list):
        # An item of another type is named when the list is checked.
        return any(type(item) in (str, int) for item in value) and dict not in map(type, value)
    return isinstance(value, str)
