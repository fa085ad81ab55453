"""A recorded response on the wire again, in its API's words, plain or streamed."""

import base64
import json
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Any

from askagain.schema.base import Json
from askagain.schema.response import Response
from askagain.schema.vectors import unpacked
from askagain.tracing.relay import Canned
from askagain.tracing.replaying import generated

_Events = Callable[[Json], Iterator[Json]]
_TEXT: dict[str, tuple[Callable[[Response], Json], _Events]] = {
    "chat": (generated.chat, generated.chat_events),
    "completions": (generated.completion, lambda whole: iter([whole])),
    "responses": (generated.response, generated.response_events),
    "messages": (generated.message, generated.message_events),
}


def reply_of(api: str, request: Json, response: Response) -> Canned:
    if error := response.error:
        return error_reply(error.status or HTTPStatus.BAD_GATEWAY, error.message)
    if response.vectors:
        return _plain(_of_vectors(api, request, response))
    if api not in _TEXT:
        # Ollama's stream may be one line, which is the whole.
        line = json.dumps(generated.ollama(response, is_chat=api == "ollama")).encode() + b"\n"
        kind = "x-ndjson" if request.get("stream", True) else "json"
        return Canned(HTTPStatus.OK, f"application/{kind}", line)
    document, events = _TEXT[api]
    if not request.get("stream"):
        return _plain(document(response))
    lines = [
        (f"event: {each['type']}\n" if "type" in each else "") + f"data: {json.dumps(each)}\n\n"
        for each in events(document(response))
    ]
    lines += ["data: [DONE]\n\n"] if api in ("chat", "completions") else []
    return Canned(HTTPStatus.OK, "text/event-stream", "".join(lines).encode())


def error_reply(status: int, message: str) -> Canned:
    error = {"type": "error", "error": {"type": "api_error", "message": message}}
    return _plain(error)._replace(status=status)


def _plain(document: Any) -> Canned:
    return Canned(HTTPStatus.OK, "application/json", json.dumps(document).encode())


def _of_vectors(api: str, request: Json, response: Response) -> Any:
    values = [list(unpacked(each)) for each in response.vectors]
    if "rerank" in api:
        key = "relevance_score" if api == "rerank" else "score"
        ranked = sorted(((v[0], at) for at, v in enumerate(values) if v), reverse=True)
        results = [{"index": at, key: score} for score, at in ranked]
        return {"model": response.model, "results": results} if api == "rerank" else results
    if api == "embeddings":
        encoded = [base64.b64encode(each).decode() for each in response.vectors]
        given: list[Any] = encoded if request.get("encoding_format") == "base64" else values
        data = [{"object": "embedding", "index": at, "embedding": v} for at, v in enumerate(given)]
        return {"object": "list", "model": response.model, "data": data} | generated.usage(response)
    whole = {"model": response.model, "embeddings": values}
    return {"tei-embed": values, "ollama-embeddings": {"embedding": values[0]}}.get(api, whole)
