"""OpenAI's embeddings, which vLLM, llama.cpp, Ollama and TEI serve too."""

from typing import Any

from askagain.dialects.dialect import Certainty
from askagain.dialects.neutral import less
from askagain.dialects.reply import Reply
from askagain.dialects.vectors import VectorDialect, note_usage, texts_in, turn_of
from askagain.schema.base import Json
from askagain.schema.vectors import from_base64, packed


class Embeddings(VectorDialect):
    route = "/embeddings"
    content_fields: tuple[str, ...] = ("input",)
    list_fields: tuple[str, ...] = ("input",)

    def encode(self, body: Json) -> Json:
        texts = ["\n\n".join([*texts_in(body, "system"), text]) for text in texts_in(body, "user")]
        return {self.content_fields[0]: texts if texts[1:] else texts[0]} | less(body, "messages")

    def recognises(self, body: Json) -> Certainty | None:
        given = body.get("input")
        is_list = isinstance(given, list) and bool(given) and not isinstance(given[0], dict)
        is_own = is_list or "encoding_format" in body or "dimensions" in body
        return "certain" if is_own and "model" in body and "input" in body else None

    def neutral(self, body: Json) -> Json:
        field = self.content_fields[0]
        return {"messages": [turn_of("user", body[field])]} | less(body, field)

    def only_here(self, body: Json) -> str | None:
        given = body[self.content_fields[0]]
        return None if isinstance(given[0], str) else "token ids"

    def decode(self, payload: Any, reply: Reply) -> None:
        vectors = [
            from_base64(each) if isinstance(each, str) else packed(each)
            for each in self.vectors_in(payload)
        ]
        if len(vectors) != self.item_count(reply.request) or not all(vectors):
            raise ValueError
        reply.set_vectors(vectors)
        note_usage(payload, reply)

    def vectors_in(self, payload: Any) -> list[Any]:
        rows = sorted(payload["data"], key=lambda each: each.get("index", 0))
        return [each["embedding"] for each in rows]


DIALECT = Embeddings()
