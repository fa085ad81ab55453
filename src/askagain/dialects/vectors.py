"""What the APIs for embeddings and for rerank share: no text is generated, and nothing samples."""

from typing import Any

from askagain.dialects.dialect import CannotSendError, Dialect, Gives
from askagain.dialects.neutral import less, parts_of
from askagain.dialects.reply import Reply
from askagain.schema.base import Json
from askagain.schema.plan import CAP_FIELDS, SEED_FIELDS

_FOR_GENERATING = (
    *CAP_FIELDS,
    *SEED_FIELDS,
    *"temperature top_p top_k min_p stream stream_options logprobs top_logprobs".split(),
    *"return_token_ids response_format".split(),
)


class VectorDialect(Dialect):
    gives: Gives = "vectors"
    lacks = ("logprobs", "seed", "temperature", "stream")

    def with_system(self, body: Json, system: str) -> Json:
        raise CannotSendError("no place for one")

    def wire_form(self, fields: Json) -> Json:
        return less(fields, *_FOR_GENERATING)

    def cap(self, parameters: Json) -> int:
        """No token is generated, so this only gives the cost a bound."""
        return 1


def texts_in(body: Json, role: str) -> list[str]:
    """Of a neutral body's turns in that role."""
    turns = [turn for turn in body["messages"] if turn.get("role") == role]
    parts = [part for turn in turns for part in parts_of(turn.get("content"))]
    if len(turns) > 1 or body.get("tools") or any("text" not in part for part in parts):
        raise CannotSendError("several turns, images or tools")
    return [part["text"] for part in parts]


def turn_of(role: str, texts: Any) -> Json:
    """One text or several, in the neutral form. Token ids are spelled out."""
    if isinstance(texts, str) or isinstance(texts[0], int):
        return {"role": role, "content": str(texts)}
    return {"role": role, "content": [{"type": "text", "text": str(each)} for each in texts]}


def note_usage(payload: Any, reply: Reply) -> None:
    if isinstance(payload, dict):
        counted = (payload.get("usage") or {}).get("prompt_tokens")
        reply.count(prompt_tokens=counted or payload.get("prompt_eval_count"))
        reply.name(model=payload.get("model"))
