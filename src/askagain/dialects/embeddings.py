"""The APIs that return vectors or scores and generate no text: embeddings and rerank."""

from typing import Any

from askagain.dialects.dialect import CannotSendError, Certainty, Dialect, Gives
from askagain.dialects.neutral import less, parts_of
from askagain.dialects.reply import Reply
from askagain.schema.base import Json
from askagain.schema.plan import CAP_FIELDS, SEED_FIELDS
from askagain.schema.response import from_base64, packed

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


class OllamaEmbed(Embeddings):
    route = "/api/embed"
    is_under_v1 = False

    def recognises(self, body: Json) -> Certainty | None:
        is_own = not {"truncate", "keep_alive", "options"}.isdisjoint(body)
        return super().recognises(body) if is_own else None

    def vectors_in(self, payload: Any) -> list[Any]:
        return list(payload["embeddings"])


class OllamaEmbeddings(Embeddings):
    route = "/api/embeddings"
    is_under_v1 = False
    content_fields = ("prompt",)
    list_fields = ()

    def encode(self, body: Json) -> Json:
        encoded = super().encode(body)
        if isinstance(encoded["prompt"], list):
            raise CannotSendError("several texts", "ollama-embed")
        return encoded

    def recognises(self, body: Json) -> None:
        """Only its route tells it from a request to generate."""

    def vectors_in(self, payload: Any) -> list[Any]:
        return [payload["embedding"]]


_FIELDS = {"inputs", "normalize", "truncate", "truncation_direction", "prompt_name", "dimensions"}


class TeiEmbed(Embeddings):
    route = "/embed"
    is_under_v1 = False
    content_fields = list_fields = ("inputs",)

    def recognises(self, body: Json) -> Certainty | None:
        return "certain" if "inputs" in body and body.keys() <= _FIELDS else None

    def vectors_in(self, payload: Any) -> list[Any]:
        return list(payload)


_OPTIONS = {"query", "top_n", "return_documents", "raw_scores", "return_text", "truncate"}
# For a prompt that is only a query.
_DOCUMENTS = [
    "Rivers wear down rock and carry the sand to the sea.",
    "Simmer the lentils with an onion until they are soft.",
    "The night train leaves at ten and arrives before breakfast.",
    "A sorted list can be searched by halving it again and again.",
]


class Rerank(VectorDialect):
    route = "/rerank"
    other_routes: tuple[str, ...] = ("/reranking",)
    gives = "scores"
    content_fields = ("query", "documents", "texts")
    list_fields: tuple[str, ...] = ("documents", "texts")
    is_always_a_list = True

    def encode(self, body: Json) -> Json:
        query = "\n\n".join(texts_in(body, "system") + texts_in(body, "user"))
        documents = texts_in(body, "documents") or _DOCUMENTS
        return {"query": query, self.list_fields[0]: documents} | less(body, "messages")

    def recognises(self, body: Json) -> Certainty | None:
        field = self.list_fields[0]
        is_request = "model" in body or body.keys() - _OPTIONS == {field}
        is_own = "query" in body and isinstance(body.get(field), list)
        return "certain" if is_request and is_own else None

    def neutral(self, body: Json) -> Json:
        documents = turn_of("documents", body.get("documents") or body["texts"])
        turns = [documents, turn_of("user", body["query"])]
        return {"messages": turns} | less(body, *self.content_fields)

    def items_of(self, body: Json) -> list[Json]:
        """Each needs its score, so none may be cut off the end."""
        return [less(item, "top_n") for item in super().items_of(body)]

    def decode(self, payload: Any, reply: Reply) -> None:
        results = (
            payload.get("results") or payload["data"] if isinstance(payload, dict) else payload
        )
        scores = {each["index"]: each.get("relevance_score", each.get("score")) for each in results}
        count = self.item_count(reply.request)
        if not scores or not scores.keys() <= set(range(count)) or None in scores.values():
            raise ValueError
        top_n = reply.request.get("top_n")
        due = min(top_n, count) if isinstance(top_n, int) and top_n > 0 else count
        if len(scores) < due:
            reply.fail("malformed", f"scores for only {len(scores):,} of {due:,} documents")
            return
        reply.set_scores([scores.get(index) for index in range(count)])
        note_usage(payload, reply)


class TeiRerank(Rerank):
    other_routes = ()
    is_under_v1 = False
    list_fields = ("texts", "documents")
