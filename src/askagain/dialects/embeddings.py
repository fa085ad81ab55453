"""The dialects for APIs that return vectors or scores and generate no text: embeddings and rerank.

In the neutral form, which is that of chat completions, the texts to embed or the query are a user
turn, and the documents to rank are a turn with the role `documents`. TEI is Hugging Face's Text
Embeddings Inference.
"""

from typing import Any

from askagain.dialects.dialect import CannotSendError, Certainty, Dialect, Gives
from askagain.dialects.neutral import less, parts_of
from askagain.dialects.reply import Reply
from askagain.schema.base import Json
from askagain.schema.plan import CAP_FIELDS, SEED_FIELDS
from askagain.schema.response import from_base64, packed

_GENERATION_FIELDS = (
    *CAP_FIELDS,
    *SEED_FIELDS,
    *"temperature top_p top_k min_p stream stream_options logprobs top_logprobs".split(),
    *"return_token_ids response_format".split(),
)

_TEI_EMBED_FIELDS = {
    "inputs",
    "normalize",
    "truncate",
    "truncation_direction",
    "prompt_name",
    "dimensions",
}

_RERANK_OPTIONS = {"query", "top_n", "return_documents", "raw_scores", "return_text", "truncate"}
# The documents to rank when a prompt is only a query.
_DEFAULT_DOCUMENTS = [
    "Rivers wear down rock and carry the sand to the sea.",
    "Simmer the lentils with an onion until they are soft.",
    "The night train leaves at ten and arrives before breakfast.",
    "A sorted list can be searched by halving it again and again.",
]


class VectorDialect(Dialect):
    """The base of the dialects that return vectors or scores."""

    gives: Gives = "vectors"
    lacks = ("logprobs", "seed", "temperature", "stream")

    def with_system(self, body: Json, system: str) -> Json:
        """Raise CannotSendError, since these APIs have no system message."""
        raise CannotSendError("no place for one")

    def wire_form(self, fields: Json) -> Json:
        """Drop the parameters that apply only to generating text."""
        return less(fields, *_GENERATION_FIELDS)

    def cap(self, parameters: Json) -> int:
        """Return 1. No token is generated, so the cap only gives the cost a bound."""
        return 1


def texts_in(body: Json, role: str) -> list[str]:
    """Return the texts of a neutral body's turn in that role.

    Raise CannotSendError if there are several such turns, images or tools.
    """
    turns = [turn for turn in body["messages"] if turn.get("role") == role]
    parts = [part for turn in turns for part in parts_of(turn.get("content"))]
    if len(turns) > 1 or body.get("tools") or any("text" not in part for part in parts):
        raise CannotSendError("several turns, images or tools")
    return [part["text"] for part in parts]


def turn_of(role: str, texts: Any) -> Json:
    """Build a neutral turn from one text or several. Token ids are spelled out as text."""
    if isinstance(texts, str) or isinstance(texts[0], int):
        return {"role": role, "content": str(texts)}
    return {"role": role, "content": [{"type": "text", "text": str(text)} for text in texts]}


def record_usage(payload: Any, reply: Reply) -> None:
    """Record the prompt token count and the model, if the payload gives them."""
    if isinstance(payload, dict):
        counted = (payload.get("usage") or {}).get("prompt_tokens")
        reply.count(prompt_tokens=counted or payload.get("prompt_eval_count"))
        reply.name(model=payload.get("model"))


class Embeddings(VectorDialect):
    """OpenAI's /v1/embeddings."""

    route = "/embeddings"
    content_fields: tuple[str, ...] = ("input",)
    list_fields: tuple[str, ...] = ("input",)

    def encode(self, body: Json) -> Json:
        """Convert each user text to an input, with any system message before it."""
        texts = ["\n\n".join([*texts_in(body, "system"), text]) for text in texts_in(body, "user")]
        return {self.content_fields[0]: texts if texts[1:] else texts[0]} | less(body, "messages")

    def recognises(self, body: Json) -> Certainty | None:
        """Return "certain" for a model with a list input or with an embeddings option."""
        given = body.get("input")
        is_list = isinstance(given, list) and bool(given) and not isinstance(given[0], dict)
        is_own = is_list or "encoding_format" in body or "dimensions" in body
        return "certain" if is_own and "model" in body and "input" in body else None

    def neutral(self, body: Json) -> Json:
        """Convert the inputs to one user turn."""
        field = self.content_fields[0]
        return {"messages": [turn_of("user", body[field])]} | less(body, field)

    def exclusive_feature(self, body: Json) -> str | None:
        """Return "token ids" if the input is not text, and otherwise None."""
        given = body[self.content_fields[0]]
        return None if isinstance(given[0], str) else "token ids"

    def decode(self, payload: Any, reply: Reply) -> None:
        """Store the vectors. Raise ValueError unless each input has one that is not empty."""
        vectors = [
            from_base64(vector) if isinstance(vector, str) else packed(vector)
            for vector in self.vectors_in(payload)
        ]
        if len(vectors) != self.item_count(reply.request) or not all(vectors):
            raise ValueError
        reply.set_vectors(vectors)
        record_usage(payload, reply)

    def vectors_in(self, payload: Any) -> list[Any]:
        """Return the payload's vectors in input order, as lists of numbers or as base64."""
        rows = sorted(payload["data"], key=lambda row: row.get("index", 0))
        return [row["embedding"] for row in rows]


class OllamaEmbed(Embeddings):
    """Ollama's /api/embed."""

    route = "/api/embed"
    is_under_v1 = False

    def recognises(self, body: Json) -> Certainty | None:
        """Recognise an embeddings body only if it also has one of Ollama's fields."""
        is_own = not {"truncate", "keep_alive", "options"}.isdisjoint(body)
        return super().recognises(body) if is_own else None

    def vectors_in(self, payload: Any) -> list[Any]:
        """Return the vectors under `embeddings`."""
        return list(payload["embeddings"])


class OllamaEmbeddings(Embeddings):
    """Ollama's /api/embeddings, which takes a single text."""

    route = "/api/embeddings"
    is_under_v1 = False
    content_fields = ("prompt",)
    list_fields = ()

    def encode(self, body: Json) -> Json:
        """Convert one text to a prompt. Raise CannotSendError if there are several."""
        encoded = super().encode(body)
        if isinstance(encoded["prompt"], list):
            raise CannotSendError("several texts", "ollama-embed")
        return encoded

    def recognises(self, body: Json) -> None:
        """Return None, since only its route tells such a body from a request to generate."""

    def vectors_in(self, payload: Any) -> list[Any]:
        """Return the single vector in a list."""
        return [payload["embedding"]]


class TeiEmbed(Embeddings):
    """TEI's /embed."""

    route = "/embed"
    is_under_v1 = False
    content_fields = list_fields = ("inputs",)

    def recognises(self, body: Json) -> Certainty | None:
        """Return "certain" if a body has `inputs` and only fields that TEI accepts."""
        return "certain" if "inputs" in body and body.keys() <= _TEI_EMBED_FIELDS else None

    def vectors_in(self, payload: Any) -> list[Any]:
        """Return the payload itself, which is a list of vectors."""
        return list(payload)


class Rerank(VectorDialect):
    """The /v1/rerank API, which scores documents against a query."""

    route = "/rerank"
    other_routes: tuple[str, ...] = ("/reranking",)
    gives = "scores"
    content_fields = ("query", "documents", "texts")
    list_fields: tuple[str, ...] = ("documents", "texts")
    is_always_a_list = True

    def encode(self, body: Json) -> Json:
        """Convert a neutral body to a query and its documents, or built-in ones if it has none."""
        query = "\n\n".join(texts_in(body, "system") + texts_in(body, "user"))
        documents = texts_in(body, "documents") or _DEFAULT_DOCUMENTS
        return {"query": query, self.list_fields[0]: documents} | less(body, "messages")

    def recognises(self, body: Json) -> Certainty | None:
        """Return "certain" for a query and documents, with a model or only rerank options."""
        field = self.list_fields[0]
        is_request = "model" in body or body.keys() - _RERANK_OPTIONS == {field}
        is_own = "query" in body and isinstance(body.get(field), list)
        return "certain" if is_request and is_own else None

    def neutral(self, body: Json) -> Json:
        """Convert the documents and the query to one turn each."""
        documents = turn_of("documents", body.get("documents") or body["texts"])
        turns = [documents, turn_of("user", body["query"])]
        return {"messages": turns} | less(body, *self.content_fields)

    def items_of(self, body: Json) -> list[Json]:
        """Return one body for each document, without `top_n`, since each needs its score."""
        return [less(item, "top_n") for item in super().items_of(body)]

    def decode(self, payload: Any, reply: Reply) -> None:
        """Store the scores in document order, or fail the reply if there are too few."""
        results = (
            payload.get("results") or payload["data"] if isinstance(payload, dict) else payload
        )
        scores = {
            result["index"]: result.get("relevance_score", result.get("score"))
            for result in results
        }
        count = self.item_count(reply.request)
        if not scores or not scores.keys() <= set(range(count)) or None in scores.values():
            raise ValueError
        top_n = reply.request.get("top_n")
        expected = min(top_n, count) if isinstance(top_n, int) and top_n > 0 else count
        if len(scores) < expected:
            reply.fail("malformed", f"scores for only {len(scores):,} of {expected:,} documents")
            return
        reply.set_scores([scores.get(index) for index in range(count)])
        record_usage(payload, reply)


class TeiRerank(Rerank):
    """TEI's /rerank, which calls the documents `texts`."""

    other_routes = ()
    is_under_v1 = False
    list_fields = ("texts", "documents")
