"""Rates of disagreeing pairs, computed from the number of responses of each distinct answer."""

from collections.abc import Collection, Mapping
from typing import Any


def pair_count(size: int) -> int:
    """Return the number of unordered pairs among `size` responses."""
    return size * (size - 1) // 2


def agreeing_pairs(counts: Collection[int]) -> int:
    """Count the pairs of equal responses, given the size of each group of equal ones."""
    return sum(count * (count - 1) for count in counts) // 2


def pair_rate(counts: Collection[int]) -> float:
    """Return the share of pairs that differ, given the size of each group of equal responses.

    There must be at least two responses.
    """
    pairs = pair_count(sum(counts))
    return (pairs - agreeing_pairs(counts)) / pairs


def cross_rate(a: Mapping[Any, int], b: Mapping[Any, int]) -> float:
    """Return the share of pairs that differ, taking one response from each side."""
    pairs = sum(a.values()) * sum(b.values())
    return (pairs - sum(count * b.get(variant, 0) for variant, count in a.items())) / pairs
