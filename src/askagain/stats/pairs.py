"""Pair-disagreement from variant counts."""

from collections.abc import Collection, Mapping
from typing import Any


def pair_count(size: int) -> int:
    return size * (size - 1) // 2


def agreeing_pairs(counts: Collection[int]) -> int:
    return sum(count * (count - 1) for count in counts) // 2


def pair_rate(counts: Collection[int]) -> float:
    """The share of pairs that differ, among at least two responses in variants of these sizes."""
    pairs = pair_count(sum(counts))
    return (pairs - agreeing_pairs(counts)) / pairs


def cross_rate(a: Mapping[Any, int], b: Mapping[Any, int]) -> float:
    """The share of pairs, one response from each side, that differ."""
    pairs = sum(a.values()) * sum(b.values())
    return (pairs - sum(count * b.get(variant, 0) for variant, count in a.items())) / pairs
