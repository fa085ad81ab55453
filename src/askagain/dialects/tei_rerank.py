"""The /rerank of Text Embeddings Inference, beside /v1. llama.cpp and vLLM have that route too."""

from askagain.dialects.rerank import Rerank


class TeiRerank(Rerank):
    other_routes = ()
    is_under_v1 = False
    list_fields = ("texts", "documents")


DIALECT = TeiRerank()
