"""How far logprobs moved in an audit: its answers against the control's, and the control's own."""

from collections.abc import Iterator
from itertools import islice

from askagain.analysis.arm_results import ArmResults
from askagain.analysis.backends import are_comparable
from askagain.analysis.positions import variants_of
from askagain.difference.places import places_between
from askagain.difference.requests import tempering_of
from askagain.difference.size import Series, size_of
from askagain.schema.sizes import Size

# Unpacking logprobs is slow, and so many places give a narrow interval.
_MOST_RESPONSES = 400


def audit_size(results: ArmResults, control: ArmResults | None) -> Size | None:
    """None where nothing moved."""
    series = list(islice(_series(results, control), _MOST_RESPONSES))
    if not any(each.moved for each in series):
        return None
    harmless = [list(islice(_series(control, None), _MOST_RESPONSES))] if control else []
    return size_of(series, harmless)


def _series(results: ArmResults, control: ArmResults | None) -> Iterator[Series]:
    """A variant of each prompt in turn, so that a limit leaves no prompt out."""
    if "logprobs" not in results.levels or results.run.redacted or results.withheld("logprobs"):
        return
    by_prompt = [
        _of_prompt(results, control, prompt_id)
        for prompt_id in islice(results.counts("logprobs"), 10 * _MOST_RESPONSES)
    ]
    while by_prompt:
        taken = [(each, series) for each in by_prompt if (series := next(each, None))]
        yield from (series for _, series in taken)
        by_prompt = [each for each, _ in taken]


def _of_prompt(results: ArmResults, control: ArmResults | None, prompt_id: str) -> Iterator[Series]:
    """The rarest first, since a rare fault is among them."""
    variants = [group[0] for group in variants_of(results, "logprobs", prompt_id)]
    idle = control.by_prompt.get(prompt_id) if control else None
    usual = idle[-1] if idle else variants[0]
    group = results.arm.group_of(prompt_id)
    tempering = tempering_of(results.run, group.flat() if group else {})
    for response in reversed(variants):
        if response.tokens != usual.tokens and are_comparable(response, usual):
            yield Series.of(prompt_id, places_between(response, usual, tempering))
