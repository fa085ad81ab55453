"""Ollama's older /api/embeddings, which takes one text."""

from typing import Any

from askagain.dialects.dialect import CannotSendError
from askagain.dialects.embeddings import Embeddings
from askagain.schema.base import Json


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


DIALECT = OllamaEmbeddings()
