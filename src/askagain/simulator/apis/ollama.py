"""Ollama's own /api/chat and /api/generate."""

import json

from askagain.simulator.apis.api import Api, Json, chat_messages
from askagain.simulator.model import Answer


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
