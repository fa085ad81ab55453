"""What a difference between vectors or scores does to a search: its neighbours or its ranking.

The corpus holds the reference vector of each text. A replacement is a different vector that the
server gave for the same text. A reranker's score is treated as a vector of length one.
"""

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
_TIE_TOLERANCE, _EQUALITY_TOLERANCE = 1e-6, 1e-12
_CHUNK_SIZE = 256
_MAX_TEXTS, _MAX_REPLACEMENTS = 5000, 2000

Key = tuple[str, int]
"""A prompt's id, and the index of an item in that prompt."""


def retrieval_of(
    references: Mapping[str, Response], others: Iterable[Response], prompts: Sequence[Prompt]
) -> Retrieval | None:
    """Count the items whose search results change when another vector replaces the reference.

    `references` holds the reference response by prompt id. Return None if the vectors differ in
    length or are too few to search.
    """
    items = (
        (prompt_id, index, vector)
        for prompt_id, response in references.items()
        for index, vector in enumerate(response.vectors)
        if vector
    )
    corpus = {
        (prompt_id, index): values_of(vector)
        for prompt_id, index, vector in islice(items, _MAX_TEXTS)
    }
    sizes = {len(values) for values in corpus.values()}
    if len(sizes) != 1 or (sizes != {1} and len(corpus) < _TEXTS_FOR_NEIGHBOURS):
        return None
    moved = dict.fromkeys(
        ((response.prompt_id, index), vector)
        for response in others
        for index, vector in enumerate(response.vectors)
        if (response.prompt_id, index) in corpus
        and vector != references[response.prompt_id].vectors[index]
    )
    replacements = [
        (key, values_of(vector)) for key, vector in islice(moved, _MAX_REPLACEMENTS) if vector
    ]
    if sizes == {1}:
        changed = _reranked(replacements, corpus, {prompt.id: prompt.text for prompt in prompts})
        changed |= {key for key, score in moved if not score}
        return Retrieval(of="ranking", items=len(corpus), changed=len(changed))
    changed = {key for key, vector in replacements if len(vector) not in sizes or not vector.any()}
    changed |= _with_other_neighbours(
        [pair for pair in replacements if pair[0] not in changed], corpus
    )
    return Retrieval(of="neighbours", items=len(corpus), changed=len(changed))


def _reranked(
    replacements: Sequence[tuple[Key, Floats]],
    corpus: Mapping[Key, Floats],
    queries: Mapping[str, str],
) -> set[Key]:
    """Find the documents whose other score takes them past another document of their query."""
    by_query: dict[str, list[float]] = {}
    for (prompt_id, _), score in corpus.items():
        by_query.setdefault(queries[prompt_id], []).append(score[0])
    for scores in by_query.values():
        scores.sort()
    changed = set()
    for key, score in replacements:
        scores, reference = by_query[queries[key[0]]], corpus[key][0]
        # The document's own reference score is in the list, and is no rival.
        if bisect_right(scores, score[0]) + (reference > score[0]) != bisect_right(
            scores, reference
        ):
            changed.add(key)
    return changed


def _with_other_neighbours(
    replacements: Sequence[tuple[Key, Floats]], corpus: Mapping[Key, Floats]
) -> set[Key]:
    """Find the texts whose other vector has other nearest texts, or is nearer to another text."""
    rows = {key: row for row, key in enumerate(corpus)}
    matrix = np.array(list(map(_unit, corpus.values())))
    count, changed = min(NEIGHBOURS, len(corpus) - 1), set()
    for start in range(0, len(replacements), _CHUNK_SIZE):
        keys, vectors = zip(*replacements[start : start + _CHUNK_SIZE], strict=True)
        own = np.arange(len(keys)), np.array([rows[key] for key in keys])
        before, after = matrix[own[1]] @ matrix.T, np.array(list(map(_unit, vectors))) @ matrix.T
        is_changed = after[own] < after.max(axis=1) - _TIE_TOLERANCE
        before[own] = after[own] = -np.inf
        # Neighbours are compared by their reference similarity, so two equal texts may swap.
        expected, found = (
            np.take_along_axis(before, _nearest(table, count), 1) for table in (before, after)
        )
        is_changed |= (np.abs(expected - found) > _EQUALITY_TOLERANCE).any(axis=1)
        changed |= set(compress(keys, is_changed))
    return changed


def _nearest(similarities: Floats, count: int) -> NDArray[np.intp]:
    """Return the columns of the largest values in each row, the largest first."""
    columns = np.argpartition(similarities, -count, axis=1)[:, -count:]
    order = np.argsort(-np.take_along_axis(similarities, columns, 1), axis=1)
    return np.take_along_axis(columns, order, 1)


def _unit(vector: Floats) -> Floats:
    """Scale a vector to length one, leaving a zero vector as it is."""
    return np.asarray(vector / (np.linalg.norm(vector) or 1), float)
