"""How far logprobs or vectors moved in an audit, measured against the control arm.

The control arm sends the same prompts one at a time. Its differences from itself, and from the
server's rereading of its answers, show how much movement is harmless. A `Series` holds the
differences between one pair of responses.
"""

from collections.abc import Iterator
from itertools import islice
from weakref import WeakKeyDictionary

from askagain.analysis.arm_results import ArmResults, are_comparable, variants_of
from askagain.analysis.retrieval import retrieval_of
from askagain.analysis.server_paths import paths_in, series_of
from askagain.difference.floor import Floor
from askagain.difference.gaps import Series
from askagain.difference.size import size_of
from askagain.schema.base import Level
from askagain.schema.sizes import CACHE, LOAD, REPEAT, Retrieval, Size

# Unpacking logprobs is slow, and this many responses already give a narrow interval.
_MAX_RESPONSES = 400
# These are cached, because a warning and the report both need them.
_cached_sizes: WeakKeyDictionary[ArmResults, Size | None] = WeakKeyDictionary()
_cached_floors: WeakKeyDictionary[ArmResults, Floor] = WeakKeyDictionary()


def audit_size(results: ArmResults, control: ArmResults | None) -> Size | None:
    """Return how far the arm's logprobs or vectors moved, or None if nothing moved."""
    if results not in _cached_sizes:
        _cached_sizes[results] = _measure_size(results, control)
    return _cached_sizes[results]


def _measure_size(results: ArmResults, control: ArmResults | None) -> Size | None:
    all_series = list(islice(_series(results, control), _MAX_RESPONSES))
    if not any(series.moved for series in all_series):
        return None
    return size_of(all_series, floor_beside(results))


def floor_beside(results: ArmResults) -> Floor:
    """Return the floor by which an arm is judged, from the paths that the arm does not take."""
    if results not in _cached_floors:
        own = [LOAD] if (results.arm.k or 1) > 1 else [REPEAT, CACHE]
        paths = paths_in(results.run, results.arm, without=own)
        _cached_floors[results] = Floor.of(paths, is_for_a_path=True)
    return _cached_floors[results]


def audit_retrieval(results: ArmResults, control: ArmResults | None) -> Retrieval | None:
    """Return what the differing vectors would do to a search, or None if there are no vectors."""
    if not (results.scorable and results.scorable[0].vectors):
        return None
    idle = control or results
    references = {
        prompt_id: variants_of(idle, "text", prompt_id)[0][0]
        for prompt_id, responses in idle.by_prompt.items()
        if responses
    }
    return retrieval_of(references, results.scorable, results.run.prompts)


def _series(results: ArmResults, control: ArmResults | None) -> Iterator[Series]:
    """Yield one series for each prompt in turn, so that a limit leaves no prompt out."""
    level = _level(results)
    if level not in results.levels or results.run.redacted or results.withheld(level):
        return
    by_prompt = [
        _prompt_series(results, control, prompt_id)
        for prompt_id in islice(results.counts(level), 10 * _MAX_RESPONSES)
    ]
    while by_prompt:
        taken = [(iterator, series) for iterator in by_prompt if (series := next(iterator, None))]
        yield from (series for _, series in taken)
        by_prompt = [iterator for iterator, _ in taken]


def _prompt_series(
    results: ArmResults, control: ArmResults | None, prompt_id: str
) -> Iterator[Series]:
    """Yield a series for each variant of the prompt that differs from the reference response.

    The rarest variants come first, since a rare fault would be among them.
    """
    variants = [group[0] for group in variants_of(results, _level(results), prompt_id)]
    idle = control.by_prompt.get(prompt_id) if control else None
    reference = idle[-1] if idle else variants[0]
    for response in reversed(variants):
        differs = (response.tokens, response.vectors) != (reference.tokens, reference.vectors)
        if differs and are_comparable(response, reference):
            yield series_of(results.run, response, reference)


def _level(results: ArmResults) -> Level:
    """Return the level at which variants are told apart.

    For vectors this is the text, because the text that stands for a vector changes with it.
    """
    return "text" if results.scorable and results.scorable[0].vectors else "logprobs"
