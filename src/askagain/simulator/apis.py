"""The APIs that the simulator serves. They share no code with the dialects, and so check them."""

import base64
import json
import math
import random
import struct
from abc import ABC, abstractmethod
from typing import Any

from askagain.simulator.model import Answer
from askagain.simulator.plants import Effects

Json = dict[str, Any]


class Api(ABC):
    path: str
    stream_type = "text/event-stream"

    @abstractmethod
    def as_chat(self, body: Json) -> Json:
        """So that one prompt gets one answer on every API. A bad body may raise anything."""

    @abstractmethod
    def document(self, answer: Answer) -> Json: ...

    def items(self, body: Json) -> list[Json]:
        """A chat request for each answer that the body asks for."""
        return [self.as_chat(body)]

    def joint_document(self, answers: list[Answer]) -> Json:
        return self.document(answers[0])

    def opening(self, answer: Answer) -> bytes:
        return b""

    @abstractmethod
    def piece(self, answer: Answer, start: int, end: int) -> bytes: ...

    @abstractmethod
    def ending(self, answer: Answer) -> bytes: ...

    def error(self, message: str) -> Json:
        return {"error": {"message": message}}

    def error_in_stream(self, message: str) -> bytes:
        return event(self.error(message)) + b"data: [DONE]\n\n"

    def events(self, answer: Answer, chunks: int) -> list[bytes]:
        """The content in at most `chunks` writes, then one that ends the stream."""
        size = math.ceil(len(answer.pieces) / chunks)
        first, *rest = (
            self.piece(answer, at, at + size) for at in range(0, len(answer.pieces), size)
        )
        return [self.opening(answer) + first, *rest, self.ending(answer)]


def event(payload: Json) -> bytes:
    return b"data: %s\n\n" % json.dumps(payload).encode()


def named_event(kind: str, **fields: Any) -> bytes:
    return b"event: %s\n" % kind.encode() + event({"type": kind, **fields})


def chat_messages(system: Any, turns: Any) -> list[Json]:
    """`turns` is a text or a list."""
    listed = [{"role": "user", "content": turns}] if isinstance(turns, str) else turns
    before = [{"role": "system", "content": system}] if system else []
    return [_plain(turn) for turn in before + listed]


def chat_tool(tool: Json, schema_key: str) -> Json:
    function = {key: tool[key] for key in ("name", "description") if key in tool}
    return {"type": "function", "function": function | {"parameters": tool[schema_key]}}


def _plain(turn: Json) -> Json:
    content = turn.get("content")
    if isinstance(content, list) and len(content) == 1 and "text" in content[0]:
        content = content[0]["text"]
    return {"role": turn["role"], "content": content} if "role" in turn else turn


class Chat(Api):
    path = "/v1/chat/completions"
    _whole, _chunk = "chat.completion", "chat.completion.chunk"

    def as_chat(self, body: Json) -> Json:
        return body

    def document(self, answer: Answer) -> Json:
        choice = self._choice(answer, 0, len(answer.pieces), "message")
        choice["finish_reason"] = answer.finish_reason
        return answer.identity | {
            "object": self._whole,
            "choices": [choice],
            "usage": _usage(answer),
        }

    def items(self, body: Json) -> list[Json]:
        listed = body.get("prompt")
        is_list = isinstance(listed, list) and isinstance(listed[0], str)
        bodies = [body | {"prompt": each} for each in listed or ()] if is_list else [body]
        return [self.as_chat(each) for each in bodies for _ in range(body.get("n") or 1)]

    def joint_document(self, answers: list[Answer]) -> Json:
        documents = list(map(self.document, answers))
        usage = documents[0]["usage"] | {
            name: sum(each["usage"][name] for each in documents)
            for name in ("prompt_tokens", "completion_tokens", "total_tokens")
        }
        return documents[0] | {"choices": [e["choices"][0] for e in documents], "usage": usage}

    def piece(self, answer: Answer, start: int, end: int) -> bytes:
        return self._event(answer, choices=[self._choice(answer, start, end, "delta")])

    def ending(self, answer: Answer) -> bytes:
        last = self._no_text() | {"index": answer.index, "finish_reason": answer.finish_reason}
        counts = self._event(answer, choices=[], usage=_usage(answer))
        return self._event(answer, choices=[last]) + counts + b"data: [DONE]\n\n"

    def _event(self, answer: Answer, **fields: object) -> bytes:
        return event(answer.identity | {"object": self._chunk} | fields)

    def _no_text(self) -> Json:
        return {"delta": {}}

    def _choice(self, answer: Answer, start: int, end: int, key: str) -> Json:
        text = answer.text(start, end)
        message: Json = {"reasoning" if answer.is_reasoning else "content": text}
        if answer.tool:
            opening = {} if start else {"id": answer.call_id, "type": "function"}
            function = {"arguments": text} | ({} if start else {"name": answer.tool})
            message = {"tool_calls": [{"index": 0, "function": function} | opening]}
        if not start:
            message["role"] = "assistant"
        logprobs = {"content": answer.logprobs[start:end]} if answer.logprobs else None
        return {"index": answer.index, key: message, "logprobs": logprobs, "finish_reason": None}


class Completions(Chat):
    path = "/v1/completions"
    _whole = _chunk = "text_completion"

    def as_chat(self, body: Json) -> Json:
        return body | {"messages": chat_messages(None, str(body["prompt"]))}

    def _no_text(self) -> Json:
        return {"text": ""}

    def _choice(self, answer: Answer, start: int, end: int, key: str) -> Json:
        entries = answer.logprobs[start:end]
        logprobs = {
            "tokens": [entry["token"] for entry in entries],
            "token_logprobs": [entry["logprob"] for entry in entries],
            "top_logprobs": [
                {t["token"]: t["logprob"] for t in e["top_logprobs"]} for e in entries
            ],
        }
        text = "" if answer.is_reasoning else answer.text(start, end)
        choice = {"index": answer.index, "text": text, "finish_reason": None}
        return choice | {"logprobs": logprobs if entries else None}


def _usage(answer: Answer) -> Json:
    return {
        "prompt_tokens": answer.inputs,
        "completion_tokens": len(answer.pieces),
        "total_tokens": answer.inputs + len(answer.pieces),
        "prompt_tokens_details": {"cached_tokens": answer.cached},
    }


_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}


class Messages(Api):
    path = "/v1/messages"

    def as_chat(self, body: Json) -> Json:
        return body | {
            "messages": chat_messages(body.get("system"), body["messages"]),
            "tools": [chat_tool(tool, "input_schema") for tool in body.get("tools") or ()] or None,
            "max_tokens": body["max_tokens"],
            "response_format": {"json_schema": (body.get("output_config") or {}).get("format")},
            "seed": None,
            "logprobs": False,
        }

    def document(self, answer: Answer) -> Json:
        return _message(answer, len(answer.pieces)) | {
            "content": [_block(answer, is_done=True)],
            "stop_reason": _STOP_REASONS[answer.finish_reason],
        }

    def opening(self, answer: Answer) -> bytes:
        block = _block(answer, is_done=False)
        start = named_event("message_start", message=_message(answer, 1))
        return start + named_event("content_block_start", index=0, content_block=block)

    def piece(self, answer: Answer, start: int, end: int) -> bytes:
        kind = key = "thinking" if answer.is_reasoning else "text"
        if answer.tool:
            kind, key = "input_json", "partial_json"
        delta = {"type": f"{kind}_delta", key: answer.text(start, end)}
        return named_event("content_block_delta", index=0, delta=delta)

    def ending(self, answer: Answer) -> bytes:
        delta = {"stop_reason": _STOP_REASONS[answer.finish_reason], "stop_sequence": None}
        return (
            named_event("content_block_stop", index=0)
            + named_event("message_delta", delta=delta, usage={"output_tokens": len(answer.pieces)})
            + named_event("message_stop")
        )

    def error(self, message: str) -> Json:
        return {"type": "error", "error": {"type": "api_error", "message": message}}

    def error_in_stream(self, message: str) -> bytes:
        return named_event("error", error=self.error(message)["error"])


def _message(answer: Answer, outputs: int) -> Json:
    return {
        "id": answer.identity["id"],
        "type": "message",
        "role": "assistant",
        "model": answer.identity["model"],
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": {
            "input_tokens": answer.inputs - answer.cached,
            "cache_read_input_tokens": answer.cached,
            "output_tokens": outputs,
        },
    }


def _block(answer: Answer, *, is_done: bool) -> Json:
    if answer.tool:
        given = answer.arguments() if is_done else {}
        return {"type": "tool_use", "id": answer.call_id, "name": answer.tool, "input": given}
    text = answer.text() if is_done else ""
    if answer.is_reasoning:
        return {"type": "thinking", "thinking": text, "signature": ""}
    return {"type": "text", "text": text}


class OllamaChat(Api):
    path = "/api/chat"
    stream_type = "application/x-ndjson"

    def as_chat(self, body: Json) -> Json:
        options, wanted = body.get("options") or {}, body.get("format")
        schema = {"schema": wanted} if isinstance(wanted, dict) else None
        return body | {
            "stream": body.get("stream", True),
            "temperature": options.get("temperature", 1),
            "seed": options.get("seed"),
            "max_tokens": max(options.get("num_predict", 0), 0),
            "response_format": {"json_schema": schema},
        }

    def document(self, answer: Answer) -> Json:
        return self._last(answer, 0)

    def piece(self, answer: Answer, start: int, end: int) -> bytes:
        return _line(self._payload(answer, start, end))

    def ending(self, answer: Answer) -> bytes:
        return _line(self._last(answer, len(answer.pieces)))

    def error(self, message: str) -> Json:
        return {"error": message}

    def error_in_stream(self, message: str) -> bytes:
        return _line(self.error(message))

    def _last(self, answer: Answer, start: int) -> Json:
        return self._payload(answer, start, len(answer.pieces)) | {
            "done": True,
            "done_reason": "length" if answer.finish_reason == "length" else "stop",
            "prompt_eval_count": answer.inputs,
            "eval_count": len(answer.pieces),
        }

    def _payload(self, answer: Answer, start: int, end: int) -> Json:
        fields = {"model": answer.identity["model"], "done": False}
        logprobs = {"logprobs": answer.logprobs[start:end]} if answer.logprobs else {}
        return fields | self._said(answer, start, end) | logprobs

    def _said(self, answer: Answer, start: int, end: int) -> Json:
        message: Json = {"role": "assistant", "content": ""}
        if not answer.tool:
            message["thinking" if answer.is_reasoning else "content"] = answer.text(start, end)
        elif not start:
            function = {"name": answer.tool, "arguments": answer.arguments()}
            message["tool_calls"] = [{"function": function}]
        return {"message": message}


class OllamaGenerate(OllamaChat):
    path = "/api/generate"

    def as_chat(self, body: Json) -> Json:
        messages = chat_messages(body.get("system"), str(body["prompt"]))
        return super().as_chat(body) | {"messages": messages, "tools": None}

    def _said(self, answer: Answer, start: int, end: int) -> Json:
        key = "thinking" if answer.is_reasoning else "response"
        return {"response": "", key: answer.text(start, end)}


def _line(payload: Json) -> bytes:
    return json.dumps(payload).encode() + b"\n"


_EVENTS_BEFORE_PIECES = 3


class Responses(Api):
    path = "/v1/responses"

    def as_chat(self, body: Json) -> Json:
        return body | {
            "messages": chat_messages(body.get("instructions"), body["input"]),
            "tools": [chat_tool(tool, "parameters") for tool in body.get("tools") or ()] or None,
            "max_tokens": body.get("max_output_tokens"),
            "logprobs": "message.output_text.logprobs" in (body.get("include") or ()),
            "response_format": {"json_schema": _schema_format(body)},
        }

    def document(self, answer: Answer) -> Json:
        is_capped = answer.finish_reason == "length"
        usage = {
            "input_tokens": answer.inputs,
            "input_tokens_details": {"cached_tokens": answer.cached, "cache_write_tokens": 0},
            "output_tokens": len(answer.pieces),
            "output_tokens_details": {
                "reasoning_tokens": len(answer.pieces) if answer.is_reasoning else 0
            },
            "total_tokens": answer.inputs + len(answer.pieces),
        }
        return _response(answer, "incomplete" if is_capped else "completed") | {
            "incomplete_details": {"reason": "max_output_tokens"} if is_capped else None,
            "output": [_item(answer, is_done=True)],
            "usage": usage,
        }

    def opening(self, answer: Answer) -> bytes:
        item = _item(answer, is_done=False)
        events = _event("created", 0, response=_response(answer, "in_progress"))
        events += _event("output_item.added", 1, output_index=0, item=item)
        if not answer.tool:
            events += _event("content_part.added", 2, **_place(answer), part=_part(answer, 0))
        return events

    def piece(self, answer: Answer, start: int, end: int) -> bytes:
        fields = _place(answer) | {"delta": answer.text(start, end)}
        kind = "function_call_arguments" if answer.tool else _part(answer, 0)["type"]
        if kind == "output_text":
            fields["logprobs"] = answer.logprobs[start:end]
        return _event(f"{kind}.delta", _EVENTS_BEFORE_PIECES + start, **fields)

    def ending(self, answer: Answer) -> bytes:
        response, number = self.document(answer), _EVENTS_BEFORE_PIECES + len(answer.pieces)
        done = _event("output_item.done", number, output_index=0, item=response["output"][0])
        return done + _event(response["status"], number + 1, response=response)

    def error_in_stream(self, message: str) -> bytes:
        return named_event("error", code="server_error", message=message, sequence_number=9)


def _schema_format(body: Json) -> Json | None:
    wanted = (body.get("text") or {}).get("format") or {}
    return wanted if "schema" in wanted else None


def _event(kind: str, number: int, **fields: object) -> bytes:
    return named_event(f"response.{kind}", sequence_number=number, **fields)


def _response(answer: Answer, status: str) -> Json:
    return {
        "id": answer.identity["id"],
        "object": "response",
        "created_at": answer.identity["created"],
        "model": answer.identity["model"],
        "status": status,
        "error": None,
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }


def _place(answer: Answer) -> Json:
    place = {"item_id": f"item-{answer.identity['id']}", "output_index": 0}
    return place if answer.tool else place | {"content_index": 0}


def _item(answer: Answer, *, is_done: bool) -> Json:
    item = {"id": _place(answer)["item_id"], "status": "completed" if is_done else "in_progress"}
    if answer.tool:
        call = {"type": "function_call", "call_id": answer.call_id, "name": answer.tool}
        return item | call | {"arguments": answer.text() if is_done else ""}
    content = [_part(answer, len(answer.pieces))] if is_done else []
    if answer.is_reasoning:
        return item | {"type": "reasoning", "summary": [], "content": content}
    return item | {"type": "message", "role": "assistant", "content": content}


def _part(answer: Answer, end: int) -> Json:
    text = answer.text(0, end)
    if answer.is_reasoning:
        return {"type": "reasoning_text", "text": text}
    logprobs = [
        _with_bytes(entry) | {"top_logprobs": list(map(_with_bytes, entry["top_logprobs"]))}
        for entry in answer.logprobs[:end]
    ]
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs}


def _with_bytes(entry: Json) -> Json:
    return entry | {"bytes": list(entry["token"].encode())}


_WIDTH = 32
_ROUNDING, _FAULT = 0.002, 0.6


def embedding(text: str, weights: str, effects: Effects) -> list[float]:
    """Texts that share words are near each other."""
    values = [0.0] * _WIDTH
    for word in [*text.split(), text]:
        values = _moved(values, f"{effects.weights or weights}/{word}", 1)
    values = _unit(values)
    if effects.nudges or effects.is_corrupt:
        size = _FAULT if effects.is_corrupt else _ROUNDING
        values = _unit(_moved(values, f"{text}/{effects.nudges}", size))
    return values


def texts_of(path: str, body: Json) -> list[str]:
    """A body that lacks them raises KeyError."""
    if "rerank" in path:
        return [f"{body['query']} {each}" for each in body.get("documents") or body["texts"]]
    given = body[{"/embed": "inputs", "/api/embeddings": "prompt"}.get(path, "input")]
    return [given] if isinstance(given, str) else list(map(str, given))


def reply_to(path: str, body: Json, vectors: list[list[float]], tokens: int) -> Any:
    if "rerank" in path:
        ranked = sorted(enumerate(8 * each[0] - 9 for each in vectors), key=lambda each: -each[1])
        if "texts" in body:
            return [{"index": index, "score": score} for index, score in ranked]
        results = [{"index": index, "relevance_score": score} for index, score in ranked]
        return {"results": results[: body.get("top_n")], "usage": {"prompt_tokens": tokens}}
    in_base64 = body.get("encoding_format") == "base64"
    data = [
        {"object": "embedding", "index": index, "embedding": _encoded(each) if in_base64 else each}
        for index, each in enumerate(vectors)
    ]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {
        "/embed": vectors,
        "/api/embed": {"embeddings": vectors, "prompt_eval_count": tokens},
        "/api/embeddings": {"embedding": vectors[0]},
        "/v1/embeddings": {
            "object": "list",
            "data": data,
            "model": body.get("model"),
            "usage": usage,
        },
    }[path]


PATHS = ("/v1/embeddings", "/api/embed", "/api/embeddings", "/embed", "/v1/rerank", "/rerank")


def _moved(values: list[float], seed: str, length: float) -> list[float]:
    chance = random.Random(seed)
    step = _unit([chance.gauss() for _ in values])
    return [value + length * each for value, each in zip(values, step, strict=True)]


def _unit(values: list[float]) -> list[float]:
    length = math.hypot(*values)
    return [value / length for value in values]


def _encoded(values: list[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(values)}f", *values)).decode()


APIS: tuple[Api, ...] = (
    Chat(),
    Completions(),
    Responses(),
    Messages(),
    OllamaChat(),
    OllamaGenerate(),
)
