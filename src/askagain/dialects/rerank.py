"""Rerank in the shape of Cohere, Jina, vLLM and llama.cpp. The text is model-written."""

from typing import Any

from askagain.dialects.dialect import Certainty
from askagain.dialects.neutral import less
from askagain.dialects.reply import Reply
from askagain.dialects.vectors import VectorDialect, note_usage, texts_in, turn_of
from askagain.schema.base import Json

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


DIALECT = Rerank()
