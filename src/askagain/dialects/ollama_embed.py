"""Ollama's own /api/embed."""

from typing import Any

from askagain.dialects.dialect import Certainty
from askagain.dialects.embeddings import Embeddings
from askagain.schema.base import Json


class OllamaEmbed(Embeddings):
    route = "/api/embed"
    is_under_v1 = False

    def recognises(self, body: Json) -> Certainty | None:
        is_own = not {"truncate", "keep_alive", "options"}.isdisjoint(body)
        return super().recognises(body) if is_own else None

    def vectors_in(self, payload: Any) -> list[Any]:
        return list(payload["embeddings"])


DIALECT = OllamaEmbed()
