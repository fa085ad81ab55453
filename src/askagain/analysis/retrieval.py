"""What a difference between vectors does to a search: other neighbours, or another ranking."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import numpy as np

from askagain.difference.vectors import values_of
from askagain.schema.plan import Prompt
from askagain.schema.response import Response
from askagain.schema.sizes import Retrieval
from askagain.stats import Floats

NEIGHBOURS = 5
# Of two texts, each is the other's neighbour whatever its vector.
_TEXTS_FOR_NEIGHBOURS = 3
_A_TIE = 1e-6
_MOST_TEXTS, _MOST_TRIED = 5000, 2000

Key = tuple[str, int]
"""A prompt, and the place of an item in it."""


def retrieval_of(
    usual: Mapping[str, Response], others: Iterable[Response], prompts: Sequence[Prompt]
) -> Retrieval | None:
    """Each other vector is put in the place of its usual one. `usual` is by prompt."""
    items = ((p, at, v) for p, each in usual.items() for at, v in enumerate(each.vectors) if v)
    corpus = {(p, at): values_of(v) for p, at, v in islice(items, _MOST_TEXTS)}
    sizes = {len(values) for values in corpus.values()}
    if len(sizes) != 1 or (sizes != {1} and len(corpus) < _TEXTS_FOR_NEIGHBOURS):
        return None
    moved = dict.fromkeys(
        ((response.prompt_id, at), vector)
        for response in others
        for at, vector in enumerate(response.vectors)
        if (response.prompt_id, at) in corpus and vector != usual[response.prompt_id].vectors[at]
    )
    tried = [(key, values_of(vector)) for key, vector in islice(moved, _MOST_TRIED) if vector]
    if sizes == {1}:
        queries = {prompt.id: prompt.text for prompt in prompts}
        changed = {key for key, score in tried if _is_reranked(key, score, corpus, queries)}
        changed |= {key for key, score in moved if not score}
        return Retrieval(of="ranking", items=len(corpus), changed=len(changed))
    keys, matrix = list(corpus), np.array(list(map(_unit, corpus.values())))
    changed = {
        key
        for key, vector in tried
        if len(vector) != matrix.shape[1] or _has_other_neighbours(keys.index(key), vector, matrix)
    }
    return Retrieval(of="neighbours", items=len(corpus), changed=len(changed))


def _is_reranked(
    key: Key, score: Floats, corpus: Mapping[Key, Floats], queries: Mapping[str, str]
) -> bool:
    rivals = [v for k, v in corpus.items() if k != key and queries[k[0]] == queries[key[0]]]
    return any((rival > score)[0] != (rival > corpus[key])[0] for rival in rivals)


def _has_other_neighbours(index: int, vector: Floats, matrix: Floats) -> bool:
    """Its nearest texts, in their order. The nearest of all should be the text itself."""
    likeness = matrix @ _unit(vector)
    if not vector.any() or likeness[index] < likeness.max() - _A_TIE:
        return True
    rest = np.delete(matrix, index, axis=0)
    then, now = rest @ matrix[index], rest @ _unit(vector)
    return list(np.argsort(-then)[:NEIGHBOURS]) != list(np.argsort(-now)[:NEIGHBOURS])


def _unit(vector: Floats) -> Floats:
    return np.asarray(vector / (np.linalg.norm(vector) or 1), float)
