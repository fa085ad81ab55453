"""The /embed of Text Embeddings Inference."""

from typing import Any

from askagain.dialects.dialect import Certainty
from askagain.dialects.embeddings import Embeddings
from askagain.schema.base import Json

_FIELDS = {"inputs", "normalize", "truncate", "truncation_direction", "prompt_name", "dimensions"}


class TeiEmbed(Embeddings):
    route = "/embed"
    is_under_v1 = False
    content_fields = list_fields = ("inputs",)

    def recognises(self, body: Json) -> Certainty | None:
        return "certain" if "inputs" in body and body.keys() <= _FIELDS else None

    def vectors_in(self, payload: Any) -> list[Any]:
        return list(payload)


DIALECT = TeiEmbed()
