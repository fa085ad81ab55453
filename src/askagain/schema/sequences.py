"""Where texts, or lists of tokens, part."""

from collections.abc import Sequence
from typing import Any


def shared_length(sequences: Sequence[Sequence[Any]]) -> int:
    """Of the prefix that all share, which is that of the first and last in sorted order."""
    first, last = min(sequences), max(sequences)  # type: ignore[type-var]
    pairs = enumerate(zip(first, last, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(last)))
