"""What a difference between vectors does to a search: other neighbours, or another ranking."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress, islice

import numpy as np
from numpy.typing import NDArray

from askagain.difference.vectors import values_of
from askagain.schema.plan import Prompt
from askagain.schema.response import Response
from askagain.schema.sizes import Retrieval
from askagain.stats import Floats

NEIGHBOURS = 5
# Of two texts, each is the other's neighbour whatever its vector.
_TEXTS_FOR_NEIGHBOURS = 3
_A_TIE, _EQUAL = 1e-6, 1e-12
_TRIED_AT_ONCE = 256
_MAX_TEXTS, _MAX_TRIED = 5000, 2000

Key = tuple[str, int]
"""A prompt, and the place of an item in it."""


def retrieval_of(
    usual: Mapping[str, Response], others: Iterable[Response], prompts: Sequence[Prompt]
) -> Retrieval | None:
    """Each other vector is put in the place of its usual one. `usual` is by prompt."""
    items = ((p, at, v) for p, each in usual.items() for at, v in enumerate(each.vectors) if v)
    corpus = {(p, at): values_of(v) for p, at, v in islice(items, _MAX_TEXTS)}
    sizes = {len(values) for values in corpus.values()}
    if len(sizes) != 1 or (sizes != {1} and len(corpus) < _TEXTS_FOR_NEIGHBOURS):
        return None
    moved = dict.fromkeys(
        ((response.prompt_id, at), vector)
        for response in others
        for at, vector in enumerate(response.vectors)
        if (response.prompt_id, at) in corpus and vector != usual[response.prompt_id].vectors[at]
    )
    tried = [(key, values_of(vector)) for key, vector in islice(moved, _MAX_TRIED) if vector]
    if sizes == {1}:
        changed = _reranked(tried, corpus, {prompt.id: prompt.text for prompt in prompts})
        changed |= {key for key, score in moved if not score}
        return Retrieval(of="ranking", items=len(corpus), changed=len(changed))
    changed = {key for key, vector in tried if len(vector) not in sizes or not vector.any()}
    changed |= _with_other_neighbours([pair for pair in tried if pair[0] not in changed], corpus)
    return Retrieval(of="neighbours", items=len(corpus), changed=len(changed))


def _reranked(
    tried: Sequence[tuple[Key, Floats]], corpus: Mapping[Key, Floats], queries: Mapping[str, str]
) -> set[Key]:
    """Find the documents whose other score takes them past another document of their query."""
    by_query: dict[str, list[float]] = {}
    for (prompt_id, _), score in corpus.items():
        by_query.setdefault(queries[prompt_id], []).append(score[0])
    for scores in by_query.values():
        scores.sort()
    changed = set()
    for key, score in tried:
        scores, usual = by_query[queries[key[0]]], corpus[key][0]
        # The document's own usual score is in the list, and is no rival.
        if bisect_right(scores, score[0]) + (usual > score[0]) != bisect_right(scores, usual):
            changed.add(key)
    return changed


def _with_other_neighbours(
    tried: Sequence[tuple[Key, Floats]], corpus: Mapping[Key, Floats]
) -> set[Key]:
    """Find the texts whose other vector has other nearest texts, or is nearer to another text."""
    rows = {key: row for row, key in enumerate(corpus)}
    matrix = np.array(list(map(_unit, corpus.values())))
    count, changed = min(NEIGHBOURS, len(corpus) - 1), set()
    for start in range(0, len(tried), _TRIED_AT_ONCE):
        keys, vectors = zip(*tried[start : start + _TRIED_AT_ONCE], strict=True)
        own = np.arange(len(keys)), np.array([rows[key] for key in keys])
        before, now = matrix[own[1]] @ matrix.T, np.array(list(map(_unit, vectors))) @ matrix.T
        is_changed = now[own] < now.max(axis=1) - _A_TIE
        before[own] = now[own] = -np.inf
        # Neighbours are compared by their usual likeness, so two equal texts may change places.
        usual, found = (np.take_along_axis(before, _nearest(m, count), 1) for m in (before, now))
        is_changed |= (np.abs(usual - found) > _EQUAL).any(axis=1)
        changed |= set(compress(keys, is_changed))
    return changed


def _nearest(likeness: Floats, count: int) -> NDArray[np.intp]:
    """Return the columns of the largest values in each row, the largest first."""
    columns = np.argpartition(likeness, -count, axis=1)[:, -count:]
    order = np.argsort(-np.take_along_axis(likeness, columns, 1), axis=1)
    return np.take_along_axis(columns, order, 1)


def _unit(vector: Floats) -> Floats:
    return np.asarray(vector / (np.linalg.norm(vector) or 1), float)
