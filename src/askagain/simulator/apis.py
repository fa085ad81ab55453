"""The wire formats that the simulator serves: text generation, embeddings and reranking.

Each `Api` turns its requests into chat requests, and writes an `Answer` as a JSON document or a
stream. None shares code with the client's parsers in `askagain.dialects`, so each is an independent
check of them.
"""

import base64
import json
import math
import random
import struct
from abc import ABC, abstractmethod
from typing import Any

from askagain.simulator.model import Answer
from askagain.simulator.plants import Behaviour, Effects
from askagain.simulator.rounding import ROUNDING_DISTANCES

Json = dict[str, Any]

# The Messages API's name for each of chat's finish reasons.
_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}

# The Responses API numbers its events, and its opening takes the numbers 0 to 2.
_EVENTS_BEFORE_PIECES = 3

EMBEDDING_PATHS = (
    "/v1/embeddings",
    "/api/embed",
    "/api/embeddings",
    "/embed",
    "/v1/rerank",
    "/rerank",
)

_DIMENSIONS = 32
# How far a rounding difference, and a corruption, move a unit vector.
_ROUNDING_NOISE, _CORRUPTION_NOISE = 0.002, 0.6


class Api(ABC):
    """One text generation API: how to read its requests and how to write its replies."""

    path: str
    stream_type = "text/event-stream"

    @abstractmethod
    def as_chat(self, body: Json) -> Json:
        """Convert a request body to its chat form, so one prompt gets one answer on every API.

        A malformed body may raise any exception.
        """

    @abstractmethod
    def document(self, answer: Answer) -> Json:
        """Return the body of a reply that is not streamed."""

    def items(self, body: Json) -> list[Json]:
        """Return one chat request for each answer that the body asks for."""
        return [self.as_chat(body)]

    def joint_document(self, answers: list[Answer]) -> Json:
        """Return the body of one reply that is not streamed, given all of a request's answers."""
        return self.document(answers[0])

    def opening(self, answer: Answer) -> bytes:
        """Return the stream events that come before any content."""
        return b""

    @abstractmethod
    def piece(self, answer: Answer, start: int, end: int) -> bytes:
        """Return the stream event that carries the tokens from `start` up to `end`."""

    @abstractmethod
    def ending(self, answer: Answer) -> bytes:
        """Return the events that end a stream."""

    def error(self, message: str) -> Json:
        """Return the body of an error reply."""
        return {"error": {"message": message}}

    def error_in_stream(self, message: str) -> bytes:
        """Return the events that report an error after a stream has begun."""
        return event(self.error(message)) + b"data: [DONE]\n\n"

    def events(self, answer: Answer, chunks: int) -> list[bytes]:
        """Split a stream into at most `chunks` writes of content, and one more that ends it."""
        size = math.ceil(len(answer.pieces) / chunks)
        first, *rest = (
            self.piece(answer, start, start + size) for start in range(0, len(answer.pieces), size)
        )
        return [self.opening(answer) + first, *rest, self.ending(answer)]


def event(payload: Json) -> bytes:
    """Encode a payload as a server-sent event."""
    return b"data: %s\n\n" % json.dumps(payload).encode()


def named_event(kind: str, **fields: Any) -> bytes:
    """Encode a server-sent event whose name and `type` field are both `kind`."""
    return b"event: %s\n" % kind.encode() + event({"type": kind, **fields})


def chat_messages(system: Any, turns: Any) -> list[Json]:
    """Build chat messages from a system prompt and `turns`, which is a text or a list."""
    listed = [{"role": "user", "content": turns}] if isinstance(turns, str) else turns
    before = [{"role": "system", "content": system}] if system else []
    return [_plain_turn(turn) for turn in before + listed]


def chat_tool(tool: Json, schema_key: str) -> Json:
    """Convert a tool to its chat form. `schema_key` names the key that holds its JSON schema."""
    function = {key: tool[key] for key in ("name", "description") if key in tool}
    return {"type": "function", "function": function | {"parameters": tool[schema_key]}}


def _plain_turn(turn: Json) -> Json:
    """Reduce a turn to its role and content, and unwrap content that is a single text part."""
    content = turn.get("content")
    if isinstance(content, list) and len(content) == 1 and "text" in content[0]:
        content = content[0]["text"]
    return {"role": turn["role"], "content": content} if "role" in turn else turn


class Chat(Api):
    """OpenAI's Chat Completions API."""

    path = "/v1/chat/completions"
    _whole_object, _chunk_object = "chat.completion", "chat.completion.chunk"

    def as_chat(self, body: Json) -> Json:
        return body

    def document(self, answer: Answer) -> Json:
        choice = self._choice(answer, 0, len(answer.pieces), "message")
        choice["finish_reason"] = answer.finish_reason
        return answer.identity | {
            "object": self._whole_object,
            "choices": [choice],
            "usage": _usage(answer),
        }

    def items(self, body: Json) -> list[Json]:
        prompts = body.get("prompt")
        is_list = isinstance(prompts, list) and isinstance(prompts[0], str)
        bodies = [body | {"prompt": prompt} for prompt in prompts or ()] if is_list else [body]
        return [self.as_chat(item) for item in bodies for _ in range(body.get("n") or 1)]

    def joint_document(self, answers: list[Answer]) -> Json:
        documents = list(map(self.document, answers))
        usage = documents[0]["usage"] | {
            name: sum(document["usage"][name] for document in documents)
            for name in ("prompt_tokens", "completion_tokens", "total_tokens")
        }
        return documents[0] | {
            "choices": [document["choices"][0] for document in documents],
            "usage": usage,
        }

    def piece(self, answer: Answer, start: int, end: int) -> bytes:
        return self._event(answer, choices=[self._choice(answer, start, end, "delta")])

    def ending(self, answer: Answer) -> bytes:
        last = self._no_text() | {"index": answer.index, "finish_reason": answer.finish_reason}
        counts = self._event(answer, choices=[], usage=_usage(answer))
        return self._event(answer, choices=[last]) + counts + b"data: [DONE]\n\n"

    def _event(self, answer: Answer, **fields: object) -> bytes:
        return event(answer.identity | {"object": self._chunk_object} | fields)

    def _no_text(self) -> Json:
        """Return the content fields of a choice that carries no text."""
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
    """OpenAI's legacy Completions API."""

    path = "/v1/completions"
    _whole_object = _chunk_object = "text_completion"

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
                {top["token"]: top["logprob"] for top in entry["top_logprobs"]} for entry in entries
            ],
        }
        text = "" if answer.is_reasoning else answer.text(start, end)
        choice = {"index": answer.index, "text": text, "finish_reason": None}
        return choice | {"logprobs": logprobs if entries else None}


def _usage(answer: Answer) -> Json:
    usage: Json = {
        "prompt_tokens": answer.inputs,
        "completion_tokens": answer.outputs,
        "total_tokens": answer.inputs + answer.outputs,
        "prompt_tokens_details": {"cached_tokens": answer.cached},
    }
    if answer.thought and answer.counts_thought:
        usage["completion_tokens_details"] = {"reasoning_tokens": answer.thought}
    return usage | ({} if answer.cost is None else {"cost": answer.cost})


class Messages(Api):
    """Anthropic's Messages API."""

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
        return _message(answer, answer.outputs) | {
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
            + named_event("message_delta", delta=delta, usage={"output_tokens": answer.outputs})
            + named_event("message_stop")
        )

    def error(self, message: str) -> Json:
        return {"type": "error", "error": {"type": "api_error", "message": message}}

    def error_in_stream(self, message: str) -> bytes:
        return named_event("error", error=self.error(message)["error"])


def _message(answer: Answer, outputs: int) -> Json:
    """Return a Messages API message with no content, whose usage counts `outputs` tokens."""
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
    """Return the answer's content block for the Messages API. It is empty until `is_done`."""
    if answer.tool:
        arguments = answer.arguments() if is_done else {}
        return {"type": "tool_use", "id": answer.call_id, "name": answer.tool, "input": arguments}
    text = answer.text() if is_done else ""
    if answer.is_reasoning:
        return {"type": "thinking", "thinking": text, "signature": ""}
    return {"type": "text", "text": text}


class OllamaChat(Api):
    """Ollama's own chat API, which streams lines of JSON."""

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
        return self._final_payload(answer, 0)

    def piece(self, answer: Answer, start: int, end: int) -> bytes:
        return _line(self._payload(answer, start, end))

    def ending(self, answer: Answer) -> bytes:
        return _line(self._final_payload(answer, len(answer.pieces)))

    def error(self, message: str) -> Json:
        return {"error": message}

    def error_in_stream(self, message: str) -> bytes:
        return _line(self.error(message))

    def _final_payload(self, answer: Answer, start: int) -> Json:
        return self._payload(answer, start, len(answer.pieces)) | {
            "done": True,
            "done_reason": "length" if answer.finish_reason == "length" else "stop",
            "prompt_eval_count": answer.inputs,
            "eval_count": len(answer.pieces),
        }

    def _payload(self, answer: Answer, start: int, end: int) -> Json:
        fields = {"model": answer.identity["model"], "done": False}
        logprobs = {"logprobs": answer.logprobs[start:end]} if answer.logprobs else {}
        return fields | self._content_fields(answer, start, end) | logprobs

    def _content_fields(self, answer: Answer, start: int, end: int) -> Json:
        message: Json = {"role": "assistant", "content": ""}
        if not answer.tool:
            message["thinking" if answer.is_reasoning else "content"] = answer.text(start, end)
        elif not start:
            function = {"name": answer.tool, "arguments": answer.arguments()}
            message["tool_calls"] = [{"function": function}]
        return {"message": message}


class OllamaGenerate(OllamaChat):
    """Ollama's own API for a single prompt."""

    path = "/api/generate"

    def as_chat(self, body: Json) -> Json:
        messages = chat_messages(body.get("system"), str(body["prompt"]))
        return super().as_chat(body) | {"messages": messages, "tools": None}

    def _content_fields(self, answer: Answer, start: int, end: int) -> Json:
        key = "thinking" if answer.is_reasoning else "response"
        return {"response": "", key: answer.text(start, end)}


def _line(payload: Json) -> bytes:
    return json.dumps(payload).encode() + b"\n"


class Responses(Api):
    """OpenAI's Responses API."""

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
            "output_tokens": answer.outputs,
            "output_tokens_details": {
                "reasoning_tokens": answer.outputs if answer.is_reasoning else answer.thought
            },
            "total_tokens": answer.inputs + answer.outputs,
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
            events += _event(
                "content_part.added", 2, **_item_location(answer), part=_part(answer, 0)
            )
        return events

    def piece(self, answer: Answer, start: int, end: int) -> bytes:
        fields = _item_location(answer) | {"delta": answer.text(start, end)}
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
    """Return the output format of a Responses API request, if it has a JSON schema."""
    wanted = (body.get("text") or {}).get("format") or {}
    return wanted if "schema" in wanted else None


def _event(kind: str, number: int, **fields: object) -> bytes:
    """Encode a Responses API event with its sequence number."""
    return named_event(f"response.{kind}", sequence_number=number, **fields)


def _response(answer: Answer, status: str) -> Json:
    """Return a Responses API response object with no output."""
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


def _item_location(answer: Answer) -> Json:
    """Return the fields that say which output item a Responses API event belongs to."""
    location = {"item_id": f"item-{answer.identity['id']}", "output_index": 0}
    return location if answer.tool else location | {"content_index": 0}


def _item(answer: Answer, *, is_done: bool) -> Json:
    """Return the answer's output item for the Responses API. It is empty until `is_done`."""
    item = {
        "id": _item_location(answer)["item_id"],
        "status": "completed" if is_done else "in_progress",
    }
    if answer.tool:
        call = {"type": "function_call", "call_id": answer.call_id, "name": answer.tool}
        return item | call | {"arguments": answer.text() if is_done else ""}
    content = [_part(answer, len(answer.pieces))] if is_done else []
    if answer.is_reasoning:
        return item | {"type": "reasoning", "summary": [], "content": content}
    return item | {"type": "message", "role": "assistant", "content": content}


def _part(answer: Answer, end: int) -> Json:
    """Return a Responses API content part that holds the first `end` tokens."""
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


def embedding(text: str, behaviour: Behaviour, effects: Effects) -> list[float]:
    """Return a unit vector for a text. Texts that share words get nearby vectors."""
    values = [0.0] * _DIMENSIONS
    for word in [*text.split(), text]:
        values = _random_step(values, f"{effects.weights or behaviour.weights}/{word}", 1)
    values = _unit_vector(values)
    if effects.nudges or effects.is_corrupt:
        size = _CORRUPTION_NOISE if effects.is_corrupt else _ROUNDING_NOISE
        values = _unit_vector(_random_step(values, f"{text}/{effects.nudges}", size))
    if behaviour.rounding and effects.path:
        size = ROUNDING_DISTANCES[behaviour.rounding]
        values = _unit_vector(_random_step(values, f"{text}/{effects.path}", size))
    return values


def texts_to_embed(path: str, body: Json) -> list[str]:
    """Return the texts of an embedding or rerank request. Raise KeyError if it lacks them."""
    if "rerank" in path:
        return [
            f"{body['query']} {document}" for document in body.get("documents") or body["texts"]
        ]
    inputs = body[{"/embed": "inputs", "/api/embeddings": "prompt"}.get(path, "input")]
    return [inputs] if isinstance(inputs, str) else list(map(str, inputs))


def embedding_reply(path: str, body: Json, vectors: list[list[float]], tokens: int) -> Any:
    """Return the body of the reply to an embedding or rerank request, in that path's format."""
    if "rerank" in path:
        ranked = sorted(
            enumerate(8 * vector[0] - 9 for vector in vectors), key=lambda pair: -pair[1]
        )
        if "texts" in body:
            return [{"index": index, "score": score} for index, score in ranked]
        results = [{"index": index, "relevance_score": score} for index, score in ranked]
        return {"results": results[: body.get("top_n")], "usage": {"prompt_tokens": tokens}}
    in_base64 = body.get("encoding_format") == "base64"
    data = [
        {
            "object": "embedding",
            "index": index,
            "embedding": _as_base64(vector) if in_base64 else vector,
        }
        for index, vector in enumerate(vectors)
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


def _random_step(values: list[float], seed: str, length: float) -> list[float]:
    """Move a vector by `length`, in a direction that depends only on the seed."""
    rng = random.Random(seed)
    step = _unit_vector([rng.gauss() for _ in values])
    return [value + length * component for value, component in zip(values, step, strict=True)]


def _unit_vector(values: list[float]) -> list[float]:
    length = math.hypot(*values)
    return [value / length for value in values]


def _as_base64(values: list[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(values)}f", *values)).decode()


APIS: tuple[Api, ...] = (
    Chat(),
    Completions(),
    Responses(),
    Messages(),
    OllamaChat(),
    OllamaGenerate(),
)
