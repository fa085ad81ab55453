"""Choosing an embedder and running it over distinct texts."""

from collections.abc import Callable

from askagain.analysis.similarity import Embedded
from askagain.api.blocking import wait_for
from askagain.embed import DEFAULT_MODEL
from askagain.embed.local import LocalEmbedder
from askagain.embed.remote import embed_remotely
from askagain.endpoint.target import Endpoint


def embed(
    texts: list[str], embedder: str | Endpoint, on_embedded: Callable[[int, int], None]
) -> Embedded:
    """Embed each text with a local model or at an endpoint. A blank text gets a zero vector.

    `on_embedded` is called with the number of texts that are done and the total.
    """
    nonblank = [text for text in texts if text.strip()]
    if isinstance(embedder, str) and "://" in embedder:
        embedder = Endpoint(embedder, api_key_env=None)
    if isinstance(embedder, Endpoint):
        revision = None
        model, vectors = wait_for(
            embed_remotely(embedder, nonblank, lambda done: on_embedded(done, len(nonblank)))
        )
    else:
        local = LocalEmbedder(DEFAULT_MODEL if embedder == "default" else embedder)
        model, revision, vectors = local.model, local.revision, []
        for text in nonblank:
            vectors.append(local.embed(text))
            on_embedded(len(vectors), len(nonblank))
    zeros = [0.0] * (len(vectors[0]) if vectors else 1)
    return Embedded(
        model, revision, dict.fromkeys(texts, zeros) | dict(zip(nonblank, vectors, strict=True))
    )
