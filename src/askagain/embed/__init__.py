"""Sentence vectors, from a local ONNX model or an embeddings endpoint."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"


def mean_of_chunks(vectors: ArrayLike, weights: Sequence[int]) -> list[float]:
    """Return one vector for a text that was embedded in chunks.

    It is the mean of the chunks' normalised vectors, weighted by the lengths in `weights`.
    """
    chunks = np.asarray(vectors, float)
    lengths = np.linalg.norm(chunks, axis=1, keepdims=True)
    mean: list[float] = np.average(
        chunks / np.where(lengths > 0, lengths, 1), axis=0, weights=weights
    ).tolist()
    return mean
