"""Measuring how far apart two responses' embeddings, or their rerank scores, are.

A score is stored as a vector of one value. It is saturated if it is a probability next to 0 or 1.
"""

import math
from collections.abc import Iterable

import numpy as np

from askagain.difference.floor import LOGITS_A_PROBABILITY
from askagain.difference.gaps import Series
from askagain.schema.response import Response
from askagain.stats import Floats

_MAX_DISTANCE, _MAX_DOUBTFUL_GAP = 2.0, 0.2
_LENGTH_TOLERANCE = 0.02
_SATURATED = 1e-6, 0.999
_NEAR_AN_END = 0.01
_FLOAT32_RANGE = 1e-38, 1 - 2**-25
# The significant bits of bfloat16, float16 and float32.
_PRECISIONS = (8, 11, 24)


def values_of(vector: bytes) -> Floats:
    """Decode a stored vector of little-endian float32 values."""
    return np.frombuffer(vector, "<f4").astype(float)


def series_between(a: Response, b: Response) -> Series | None:
    """Return the gap of each item's embedding or score, or None unless both have vectors.

    In the series, an item's index takes the place of a token position.
    """
    pairs = [
        (index, _values_at(a, index, theirs), _values_at(b, index, ours))
        for index, (ours, theirs) in enumerate(zip(a.vectors, b.vectors, strict=False))
        if (ours or theirs) and any(a.vectors) and any(b.vectors)
    ]
    if not pairs:
        return None
    if any(len(ours) > 1 for _, ours, _ in pairs):
        gaps = tuple((index, _relative_distance(ours, theirs)) for index, ours, theirs in pairs)
        is_unlike = any(_differ_in_length(ours, theirs) for _, ours, theirs in pairs)
        return Series(a.prompt_id, gaps, unit="distance", has_other_length=is_unlike)
    # Scores from 0 to 1 may be probabilities, or logits that happen to be small.
    is_doubtful = all(0 <= value[0] <= 1 for _, *both in pairs for value in both)
    is_partial = list(map(bool, a.vectors)) != list(map(bool, b.vectors))
    if is_doubtful and not is_partial:
        scores_a, scores_b = np.array([(ours[0], theirs[0]) for _, ours, theirs in pairs]).T
        if (
            _are_saturated(scores_a)
            and _are_saturated(scores_b)
            and _rank_differently(scores_a, scores_b)
        ):
            moves = _logit_moves(scores_a, scores_b) / LOGITS_A_PROBABILITY
            gaps = tuple((pair[0], float(move)) for pair, move in zip(pairs, moves, strict=True))
            return Series(a.prompt_id, gaps, unit="score")
    gaps = tuple(
        (index, _score_gap(ours[0], theirs[0], is_doubtful)) for index, ours, theirs in pairs
    )
    return Series(a.prompt_id, gaps, is_narrow=is_doubtful, unit="score", is_partial=is_partial)


def has_a_zero_vector(vectors: Iterable[bytes]) -> bool:
    """Tell whether any embedding is all zeros. A score of 0 does not count."""
    return any(len(values) > 1 and not values.any() for values in map(values_of, vectors))


def _differ_in_length(ours: Floats, theirs: Floats) -> bool:
    """Tell whether two vectors differ in their number of dimensions or in their norm."""
    lengths = np.linalg.norm(ours), np.linalg.norm(theirs)
    return len(ours) != len(theirs) or not math.isclose(*lengths, rel_tol=_LENGTH_TOLERANCE)


def _values_at(response: Response, index: int, other: bytes) -> Floats:
    """Return an item's values, or an upper bound on its score if the response left it out.

    A document that was left out scored at most the lowest of those that came back.
    """
    if vector := response.vectors[index]:
        return values_of(vector)
    return min((values_of(stored) for stored in (other, *response.vectors) if stored), key=sum)


def _score_gap(ours: float, theirs: float, is_doubtful: bool) -> float:
    """Return the gap between two scores, on the scale of a probability.

    `is_doubtful` says that they may be probabilities. Otherwise they are taken for logits.
    """
    if not is_doubtful:
        return float(abs(ours - theirs)) / LOGITS_A_PROBABILITY
    # Probabilities near 0 or 1 hide a move. Read as logits, it can raise a doubt but prove nothing.
    odds = [score / (1 - score) for score in np.clip([ours, theirs], *_SATURATED)]
    in_logits = abs(np.log(odds[0] / odds[1])) / LOGITS_A_PROBABILITY
    return float(max(abs(ours - theirs), min(in_logits, _MAX_DOUBTFUL_GAP)))


def _are_saturated(scores: Floats) -> bool:
    """Tell whether most scores are next to 0 or 1, where only probabilities gather."""
    near_an_end = int((np.minimum(scores, 1 - scores) < _NEAR_AN_END).sum())
    return near_an_end >= max(2, len(scores) / 2)


def _rank_differently(ours: Floats, theirs: Floats) -> bool:
    """Tell whether two sets of scores put the documents in different orders."""
    return bool((np.diff(theirs[np.lexsort((theirs, ours))]) < 0).any())


def _logit_moves(ours: Floats, theirs: Floats) -> Floats:
    """Return the least by which each probability's logit can have moved.

    Next to 0 or 1, one step of a coarse number format is a large step of the logit, so each score
    is taken to be as near to the other as its format allows.
    """
    both = np.concatenate([ours, theirs])
    low, high = np.minimum(ours, theirs), np.maximum(ours, theirs)
    low = np.clip(low + _half_step(low, both), *_FLOAT32_RANGE)
    high = np.clip(high - _half_step(high, both), *_FLOAT32_RANGE)
    moves = np.log(high / (1 - high)) - np.log(low / (1 - low))
    # Any change stays a change, however small.
    return np.asarray(np.maximum(moves, np.abs(ours - theirs)))


def _half_step(scores: Floats, seen: Floats) -> Floats:
    """Return half a step, at each score, of the coarsest binary format that holds all `seen`."""
    mantissas, _ = np.frexp(seen)
    bits = next(bits for bits in _PRECISIONS if not (mantissas * 2**bits % 1).any())
    half_step = np.ldexp(0.5, np.frexp(np.minimum(scores, _FLOAT32_RANGE[1]))[1] - bits)
    # A score of exactly 0 was rounded down, from no more than the smallest that was seen.
    return np.asarray(np.where(scores > 0, half_step, seen[seen > 0].min(initial=1) / 2))


def _relative_distance(ours: Floats, theirs: Floats) -> float:
    """Return the distance between two vectors, over the length of the longer.

    For vectors of length 1, that is √(2 − 2 cos).
    """
    if len(ours) != len(theirs):
        return _MAX_DISTANCE
    length = max(np.linalg.norm(ours), np.linalg.norm(theirs))
    return float(np.linalg.norm(ours - theirs) / length) if length else 0.0
