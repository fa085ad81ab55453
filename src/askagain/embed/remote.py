"""Embedding texts through any OpenAI-compatible embeddings endpoint."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from askagain.embed import mean_of_chunks
from askagain.endpoint.client import Client
from askagain.endpoint.discovery import choose_model, list_models
from askagain.endpoint.target import Endpoint
from askagain.errors import EndpointError
from askagain.option_names import cli_or_python
from askagain.schema.response import Failure

# Short enough for a 512-token model, which some servers would truncate without a word.
_CHUNK_CHARACTERS = 500
# Text Embeddings Inference takes no more inputs in a request.
_BATCH_SIZE = 32


async def embed_remotely(
    endpoint: Endpoint, texts: Sequence[str], advance: Callable[[int], None]
) -> tuple[str, list[list[float]]]:
    """Return the model's name and a vector for each text.

    After each batch, `advance` is called with an estimate of the number of texts that are done.
    """
    async with Client(endpoint) as client:
        model_option = cli_or_python("--embedder-model", "the Endpoint's `model`")
        model = choose_model(await list_models(client), endpoint.model, set(), model_option)
        chunked = [_chunks(text) for text in texts]
        inputs = [chunk for chunks in chunked for chunk in chunks]
        rows: list[list[float]] = []
        for start in range(0, len(inputs), _BATCH_SIZE):
            batch = inputs[start : start + _BATCH_SIZE]
            answer = await client.fetch(
                client.base_path + "/embeddings",
                {"model": model, "input": batch},
                seconds=endpoint.first_byte_timeout,
            )
            rows += _parse_vectors(answer, len(batch), len(rows[0]) if rows else None)
            advance(len(texts) * len(rows) // len(inputs))
    unused = iter(rows)
    vectors = [
        mean_of_chunks([next(unused) for _ in chunks], list(map(len, chunks))) for chunks in chunked
    ]
    return model, vectors


def _chunks(text: str) -> list[str]:
    return [
        text[start : start + _CHUNK_CHARACTERS] for start in range(0, len(text), _CHUNK_CHARACTERS)
    ]


def _parse_vectors(answer: Any, count: int, width: int | None) -> list[list[float]]:
    """Return a reply's `count` finite vectors of one width in order, or raise EndpointError."""
    remedy = cli_or_python(
        "Check --embedder, --embedder-model and --embedder-api-key-env.",
        "Check the embedder's URL, `model` and `api_key_env`.",
    )
    if isinstance(answer, Failure):
        raise EndpointError(f"The embeddings request failed ({answer.message}). {remedy}")
    try:
        ordered = sorted(answer["data"], key=lambda item: item.get("index", 0))
        rows = [[float(value) for value in item["embedding"]] for item in ordered]
        width = width or len(rows[0])
        if (
            width
            and len(rows) == count
            and all(len(row) == width and math.isfinite(sum(row)) for row in rows)
        ):
            return rows
    except (LookupError, TypeError, ValueError, AttributeError):
        pass
    raise EndpointError(
        f"The embeddings endpoint did not return one vector for each text. {remedy}"
    )
