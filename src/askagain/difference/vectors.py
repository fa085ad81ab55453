"""How far apart two embeddings, or two scores, are."""

import math
from collections.abc import Iterable

import numpy as np

from askagain.difference.size import LOGITS_A_PROBABILITY, Series
from askagain.schema.response import Response
from askagain.stats import Floats

_UNLIKE, _A_DOUBT = 2.0, 0.2
_SAME_LENGTH = 0.02
_SATURATED = 1e-6, 0.999


def values_of(vector: bytes) -> Floats:
    return np.frombuffer(vector, "<f4").astype(float)


def series_between(a: Response, b: Response) -> Series | None:
    """A place is one item. None unless both have vectors."""
    pairs = [
        (at, _values_at(a, at, theirs), _values_at(b, at, ours))
        for at, (ours, theirs) in enumerate(zip(a.vectors, b.vectors, strict=False))
        if (ours or theirs) and any(a.vectors) and any(b.vectors)
    ]
    if not pairs:
        return None
    if any(len(ours) > 1 for _, ours, _ in pairs):
        gaps = tuple((at, _relative(ours, theirs)) for at, ours, theirs in pairs)
        is_unlike = any(_differ_in_length(ours, theirs) for _, ours, theirs in pairs)
        return Series(a.prompt_id, gaps, unit="distance", has_other_length=is_unlike)
    # Scores from 0 to 1 may be probabilities, or logits that happen to be small.
    is_doubtful = all(0 <= value[0] <= 1 for _, *both in pairs for value in both)
    gaps = tuple((at, _score_gap(ours[0], theirs[0], is_doubtful)) for at, ours, theirs in pairs)
    is_partial = list(map(bool, a.vectors)) != list(map(bool, b.vectors))
    return Series(a.prompt_id, gaps, is_narrow=is_doubtful, unit="score", is_partial=is_partial)


def has_a_zero_vector(vectors: Iterable[bytes]) -> bool:
    return any(len(values) > 1 and not values.any() for values in map(values_of, vectors))


def _differ_in_length(ours: Floats, theirs: Floats) -> bool:
    lengths = np.linalg.norm(ours), np.linalg.norm(theirs)
    return len(ours) != len(theirs) or not math.isclose(*lengths, rel_tol=_SAME_LENGTH)


def _values_at(response: Response, at: int, other: bytes) -> Floats:
    """A document that was left out scored at most the lowest of those that came."""
    if vector := response.vectors[at]:
        return values_of(vector)
    return min((values_of(each) for each in (other, *response.vectors) if each), key=sum)


def _score_gap(ours: float, theirs: float, is_doubtful: bool) -> float:
    if not is_doubtful:
        return float(abs(ours - theirs)) / LOGITS_A_PROBABILITY
    # Probabilities near 0 or 1 hide a move. Read as logits, it raises a doubt and cannot accuse.
    odds = [each / (1 - each) for each in np.clip([ours, theirs], *_SATURATED)]
    in_logits = abs(np.log(odds[0] / odds[1])) / LOGITS_A_PROBABILITY
    return float(max(abs(ours - theirs), min(in_logits, _A_DOUBT)))


def _relative(ours: Floats, theirs: Floats) -> float:
    """For vectors of length 1, that is √(2 − 2 cos)."""
    if len(ours) != len(theirs):
        return _UNLIKE
    length = max(np.linalg.norm(ours), np.linalg.norm(theirs))
    return float(np.linalg.norm(ours - theirs) / length) if length else 0.0
