"""Chat completions, and legacy completions."""

from askagain.simulator.apis.api import Api, Json, chat_messages, event
from askagain.simulator.model import Answer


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
