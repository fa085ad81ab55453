"""Building one response from the bytes of a body, in any dialect, streamed or not."""

import json
import re
from typing import Any

import pydantic_core

from askagain.endpoint.faults import error_in, error_text
from askagain.endpoint.framing import Framer
from askagain.engines import FAILED_FINISH_REASONS
from askagain.schema.base import Json
from askagain.schema.plan import Api
from askagain.schema.response import Failure, Reason, Response, Tokens, ToolCall

# What OpenAI and vLLM send for minus infinity.
_LOGPROB_FLOOR = -9999.0
_THINK = re.compile(r"\s*<think>(.*?)(?:</think>|\Z)|(.*?)\n</think>", re.DOTALL)
_IDENTITY = {
    "id": "id",
    "model": "model",
    "system_fingerprint": "fingerprint",
    "provider": "provider",
}


class Assembly:
    """Feed it the body of a 200 reply. It raises nothing: a fault becomes the response's error."""

    def __init__(self, api: Api) -> None:
        self.generating = False
        self.done = False
        """The server has said that the stream is over."""
        self.failure: Failure | None = None
        self._framer = Framer(json_lines=api == "ollama")
        self._fields: Json = {}
        self._content: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[Json] = []
        self._tokens: dict[str, list[Any]] = {"text": [], "logprob": [], "top": [], "ids": []}
        self._choice_ids: list[int] = []
        self._whole_message = False

    def feed(self, chunk: bytes) -> None:
        for payload in self._framer.feed(chunk):
            self._take(payload)

    def fail(self, reason: Reason, message: str, status: int | None = None) -> None:
        """The first fault is the cause; later ones follow from it."""
        self.failure = self.failure or Failure(reason=reason, message=message, status=status)

    def finish(self) -> Response:
        for payload in self._framer.finish():
            self._take(payload)
        finish_reason = self._fields.get("finish_reason")
        if finish_reason in FAILED_FINISH_REASONS:
            self.fail("server_error", f"the server ended the response with {finish_reason!r}")
        elif not finish_reason and not self._whole_message:
            self.fail("no_finish_reason", "the response ended without a finish reason")
        content, reasoning = "".join(self._content), "".join(self._reasoning)
        if "think>" in content and (think := _THINK.match(content)):
            is_opened = think[1] is not None
            if is_opened or not (reasoning or "<think>" in think[2]):
                content, reasoning = content[think.end() :], reasoning or think[1] or think[2] or ""
        calls = tuple(
            ToolCall.model_construct(name=call["name"], arguments="".join(call["arguments"]))
            for call in self._calls
        )
        self._tokens["ids"] = self._choice_ids or self._tokens["ids"]
        tokens = (
            Tokens.model_construct(None, **self._tokens) if any(self._tokens.values()) else None
        )
        # Not validated: text may hold half a surrogate pair until it is scrubbed.
        return Response().model_copy(
            update=self._fields
            | {"content": content, "reasoning": reasoning, "tool_calls": calls}
            | {"tokens": tokens, "error": self.failure}
        )

    def _take(self, payload: bytes) -> None:
        if payload == b"[DONE]":
            self.done = True
            return
        try:
            chunk = _parse(payload)
        except (ValueError, RecursionError):
            self.fail("malformed", f"expected JSON and got {error_text(payload[:20_000])}")
            return
        try:
            if (error := error_in(chunk)) is not None:
                self.fail("server_error", error)
            elif "done" in chunk and "choices" not in chunk:
                self._native(chunk)
            else:
                self._openai(chunk)
        except (AttributeError, TypeError, ValueError, LookupError, OverflowError, RecursionError):
            self.fail(
                "malformed", f"not a completion: {payload[:20_000].decode('utf-8', 'replace')}"
            )

    def _openai(self, chunk: Json) -> None:
        is_document = self._framer.framing != "events"
        for choice in (chunk["choices"] if is_document else chunk.get("choices")) or ():
            if choice.get("index"):
                continue
            if choice.get("error"):
                self.fail("server_error", error_in(choice) or "")
            message = choice.get("delta") or choice.get("message")
            if message:
                self._message(message, is_delta=not is_document)
            elif text := choice.get("text"):
                self._add(self._content, text)
            if logprobs := choice.get("logprobs"):
                self._logprobs(logprobs)
            if ids := choice.get("token_ids") or choice.get("response_token_ids"):
                self._choice_ids += map(int, ids)
            reason = choice.get("finish_reason")
            if reason and self._fields.get("finish_reason") not in FAILED_FINISH_REASONS:
                self._fields["finish_reason"] = str(reason)
            self._whole_message = is_document and bool(self._content or self._calls)
        self._identity(chunk)
        if usage := chunk.get("usage") or (chunk.get("x_groq") or {}).get("usage"):
            cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
            self._counts(
                prompt_tokens=usage.get("prompt_tokens"),
                completion_tokens=usage.get("completion_tokens"),
                cached_tokens=usage.get("prompt_cache_hit_tokens") if cached is None else cached,
                reasoning_tokens=(usage.get("completion_tokens_details") or {}).get(
                    "reasoning_tokens"
                ),
            )
        if (timings := chunk.get("timings")) and "cached_tokens" not in self._fields:
            self._counts(cached_tokens=timings.get("cache_n"))

    def _native(self, chunk: Json) -> None:
        self._message(chunk.get("message") or {}, is_delta=False)
        self._logprobs({"content": chunk.get("logprobs")})
        self._identity(chunk)
        if chunk["done"] is True:
            self.done = True
            self._fields["finish_reason"] = str(chunk.get("done_reason") or "")
            self._counts(
                prompt_tokens=chunk.get("prompt_eval_count"),
                completion_tokens=chunk.get("eval_count"),
            )

    def _identity(self, chunk: Json) -> None:
        fields = self._fields
        for theirs, ours in _IDENTITY.items():
            if ours not in fields and (value := chunk.get(theirs)) and isinstance(value, str):
                fields[ours] = value
        if "created" not in fields and chunk.get("created"):
            self._counts(created=chunk["created"])

    def _counts(self, **counts: Any) -> None:
        for name, count in counts.items():
            if isinstance(count, int | float) and 0 <= count < 2**62:
                self._fields[name] = int(count)

    def _message(self, message: Json, *, is_delta: bool) -> None:
        content = message.get("content")
        if isinstance(content, list):
            self._parts(content, self._content)
        elif content is not None:
            self._add(self._content, content)
        if len(message) == 1 and content is not None:
            return
        self._add(self._content, message.get("refusal") or "")
        # Some servers send the same text under two of these names.
        reasoning = (
            message.get("reasoning_content") or message.get("reasoning") or message.get("thinking")
        )
        if reasoning:
            self._add(self._reasoning, reasoning)
        else:
            for detail in message.get("reasoning_details") or ():
                self._add(self._reasoning, detail.get("text") or detail.get("summary") or "")
        legacy = message.get("function_call")
        for call in message.get("tool_calls") or ([{"function": legacy}] if legacy else ()):
            self._tool_call(call, is_delta=is_delta)

    def _parts(self, parts: list[Any], into: list[str]) -> None:
        for part in parts:
            if part.get("type") != "thinking":
                self._add(
                    into, part["text"] if "text" in part else json.dumps(part, sort_keys=True)
                )
            elif isinstance(part["thinking"], list):
                self._parts(part["thinking"], self._reasoning)
            else:
                self._add(self._reasoning, part["thinking"])

    def _add(self, into: list[str], text: Any) -> None:
        if not isinstance(text, str):
            raise TypeError
        if text:
            into.append(text)
            self.generating = True

    def _tool_call(self, delta: Json, *, is_delta: bool) -> None:
        function = delta.get("function") or delta.get("custom") or {}
        name, arguments = (
            function.get("name") or "",
            function.get("arguments", function.get("input")),
        )
        if not isinstance(name, str):
            raise TypeError
        call = self._continued(delta.get("index"), delta.get("id"), name) if is_delta else None
        if call is None:
            call = {"index": delta.get("index"), "id": delta.get("id"), "name": "", "arguments": []}
            self._calls.append(call)
        if name != call["name"]:
            call["name"] += name
        if arguments is not None:
            is_text = isinstance(arguments, str)
            self._add(
                call["arguments"],
                arguments if is_text else json.dumps(arguments, ensure_ascii=False),
            )
        self.generating = True

    def _continued(self, index: Any, call_id: Any, name: str) -> Json | None:
        """The call that a delta adds to. Indexes may be missing or all 0, so ids count too."""
        for call in reversed(self._calls[-256:]):
            if index is not None and call["index"] not in (None, index):
                continue
            if call_id and call["id"] and call_id != call["id"]:
                if name:
                    return None
                if index is None:
                    continue
            elif name and call["name"] and not call_id and _is_json("".join(call["arguments"])):
                return None
            return call
        return None

    def _logprobs(self, logprobs: Json) -> None:
        if "tokens" in logprobs and not logprobs.get("content"):
            texts = logprobs["tokens"] or []
            tops = logprobs.get("top_logprobs") or [None] * len(texts)
            for text, logprob, top in zip(
                texts, logprobs["token_logprobs"] or [], tops, strict=True
            ):
                self._token(text, logprob, list((top or {}).items()))
        for entry in logprobs.get("content") or ():
            top = [(other["token"], other["logprob"]) for other in entry.get("top_logprobs") or ()]
            self._token(entry["token"], entry["logprob"], top)
            if isinstance(entry.get("id"), int):
                self._tokens["ids"].append(entry["id"])

    def _token(self, text: Any, logprob: Any, top: list[tuple[Any, Any]]) -> None:
        ranked = sorted((-_finite(value), str(other)) for other, value in top)[:2]
        value = _finite(logprob)
        self._tokens["text"].append(str(text))
        self._tokens["logprob"].append(value)
        self._tokens["top"].append([(other, 0.0 - negated) for negated, other in ranked])
        self.generating = True


def _parse(payload: bytes) -> Any:
    try:
        return pydantic_core.from_json(payload)
    except ValueError:
        # Slower, but it takes lone surrogates, and a token cut inside a character.
        return json.loads(payload.decode("utf-8", "replace"))


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def _finite(logprob: Any) -> float:
    value = _LOGPROB_FLOOR if logprob is None else float(logprob)
    # Adding zero turns −0.0 into 0.0, which would otherwise be written as another value.
    return value + 0.0 if abs(value) < 1e99 else _LOGPROB_FLOOR
