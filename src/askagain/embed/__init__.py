"""Sentence vectors, from a local ONNX model or an embeddings endpoint."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"


def joined(vectors: ArrayLike, weights: Sequence[int]) -> list[float]:
    """One vector for a text that was embedded in chunks: their mean, weighted by length."""
    chunks = np.asarray(vectors, float)
    lengths = np.linalg.norm(chunks, axis=1, keepdims=True)
    mean: list[float] = np.average(
        chunks / np.where(lengths > 0, lengths, 1), axis=0, weights=weights
    ).tolist()
    return mean
