"""How far logprobs moved in an audit: its answers against the control's, and the control's own."""

from collections.abc import Iterator
from itertools import islice
from weakref import WeakKeyDictionary

from askagain.analysis.arm_results import ArmResults
from askagain.analysis.backends import are_comparable
from askagain.analysis.forks import variants_of
from askagain.analysis.retrieval import retrieval_of
from askagain.difference.judge import tempering_of
from askagain.difference.positions import positions_between
from askagain.difference.size import Series, size_of
from askagain.difference.vectors import series_between
from askagain.schema.base import Level
from askagain.schema.sizes import Retrieval, Size

# Unpacking logprobs is slow, and so many places give a narrow interval.
_MAX_RESPONSES = 400
# A warning and the report both ask.
_known: WeakKeyDictionary[ArmResults, Size | None] = WeakKeyDictionary()


def audit_size(results: ArmResults, control: ArmResults | None) -> Size | None:
    """None where nothing moved."""
    if results not in _known:
        _known[results] = _measured(results, control)
    return _known[results]


def _measured(results: ArmResults, control: ArmResults | None) -> Size | None:
    series = list(islice(_series(results, control), _MAX_RESPONSES))
    if not any(each.moved for each in series):
        return None
    harmless = [list(islice(_series(control, None), _MAX_RESPONSES))] if control else []
    return size_of(series, harmless)


def audit_retrieval(results: ArmResults, control: ArmResults | None) -> Retrieval | None:
    if not (results.scorable and results.scorable[0].vectors):
        return None
    calm = control or results
    usual = {p: variants_of(calm, "text", p)[0][0] for p, each in calm.by_prompt.items() if each}
    return retrieval_of(usual, results.scorable, results.run.prompts)


def _series(results: ArmResults, control: ArmResults | None) -> Iterator[Series]:
    """A variant of each prompt in turn, so that a limit leaves no prompt out."""
    level = _level(results)
    if level not in results.levels or results.run.redacted or results.withheld(level):
        return
    by_prompt = [
        _of_prompt(results, control, prompt_id)
        for prompt_id in islice(results.counts(level), 10 * _MAX_RESPONSES)
    ]
    while by_prompt:
        taken = [(each, series) for each in by_prompt if (series := next(each, None))]
        yield from (series for _, series in taken)
        by_prompt = [each for each, _ in taken]


def _of_prompt(results: ArmResults, control: ArmResults | None, prompt_id: str) -> Iterator[Series]:
    """The rarest first, since a rare fault is among them."""
    variants = [group[0] for group in variants_of(results, _level(results), prompt_id)]
    idle = control.by_prompt.get(prompt_id) if control else None
    usual = idle[-1] if idle else variants[0]
    group = results.arm.group_of(prompt_id)
    tempering = tempering_of(results.run, group.flat() if group else {})
    for response in reversed(variants):
        is_other = (response.tokens, response.vectors) != (usual.tokens, usual.vectors)
        if is_other and are_comparable(response, usual):
            yield series_between(response, usual) or Series.of(
                prompt_id, positions_between(response, usual, tempering)
            )


def _level(results: ArmResults) -> Level:
    """The text that stands for a vector changes whenever that does."""
    return "text" if results.scorable and results.scorable[0].vectors else "logprobs"
