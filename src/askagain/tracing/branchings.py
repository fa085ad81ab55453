"""Describe, for the report, each step at which the runs of a trace diverge.

A `Split` says how the answers or the requests differ at one step, and each variant there is a
`Way`. A `Branching` adds the kind of difference. `Deciding` is the branching that best explains how
the runs ended.
"""

import json
from collections import Counter
from typing import Any, get_args

from askagain.analysis.retrieval import retrieval_of
from askagain.dialects.request_parts import latest_results, without_ids
from askagain.difference.alignment import generated_text
from askagain.difference.size import size_of
from askagain.difference.vectors import series_between
from askagain.schema.base import Json, canonical
from askagain.schema.formatting import clipped
from askagain.schema.run import Run
from askagain.schema.traces import Branching, Deciding, Follows, Parting, ProgramRun, Split, Way
from askagain.tracing.divergences import (
    Divergence,
    Ends,
    decision_of,
    divergences_of,
    without_recurrences,
)
from askagain.tracing.masks import Masks
from askagain.tracing.outcomes import end_in, with_an_outcome

_MAX_WAYS = 6
_MAX_BRANCHINGS = 200
_MAX_QUOTED = 20_000
_NO_CALL = "(the program ended here)"
_ABSENT = "(not there)"

_JsonPath = tuple[str | int, ...]


def split_of(run: Run, parting: Parting, masks: Masks | None = None) -> Split:
    """Describe how the runs differ at one step, in their answers or in their requests.

    With `masks`, look past the parts of a request that differ harmlessly.
    """
    step, calls = parting.steps_before + 1, parting.calls
    if parting.cause == "endpoint":
        responses = [call.response for call in calls if call]
        is_visible = len({response.text for response in responses}) > 1
        shown = [r.text if is_visible else generated_text(r) for r in responses]
        texts = Counter(shown)
        ways = [] if run.redacted else ways_of(texts)
        split = Split(step=step, cause="endpoint", ways=ways, distinct=len(texts))
        reference = responses[shown.index(texts.most_common(1)[0][0])]
        split.size = size_of(
            filter(None, (series_between(response, reference) for response in responses))
        )
        split.retrieval = retrieval_of({reference.prompt_id: reference}, responses, run.prompts)
        return split
    counts = Counter(call and call.response.prompt_id for call in calls)
    split = Split(step=step, cause="request", distinct=len(counts))
    if run.redacted:
        return split
    prompts = {prompt.id: prompt for prompt in run.prompts}
    if None in counts:
        requests = Counter(
            prompts[call.response.prompt_id].text if call else _NO_CALL for call in calls
        )
        split.ways = ways_of(requests)
        return split
    bodies = {name: without_ids(prompts[str(name)].body) for name, _ in counts.most_common()}
    compared = (
        {canonical(body): body for body in map(masks.value, bodies.values())} if masks else bodies
    )
    first, second = list((compared if len(compared) > 1 else bodies).values())[:2]
    path, split.is_reordered = first_difference(first, second)
    split.where = format_path(path) or None
    parts: Counter[str] = Counter()
    for name, body in bodies.items():
        parts[_shown(body, path, split.is_reordered)] += counts[name]
    split.ways, split.distinct = ways_of(parts), len(parts)
    return split


def ways_of(counts: Counter[str]) -> list[Way]:
    """Return the most common texts with their counts, each clipped for quoting."""
    commonest = counts.most_common(_MAX_WAYS)
    return [Way(count=count, text=clipped(text, _MAX_QUOTED)) for text, count in commonest]


def first_difference(a: Any, b: Any, path: _JsonPath = ()) -> tuple[_JsonPath, bool]:
    """Return the path to the first difference between two JSON values.

    Also tell whether the values there only hold the same things in another order.
    """
    if isinstance(a, dict) and isinstance(b, dict):
        inner = [(key, a.get(key, _ABSENT), b.get(key, _ABSENT)) for key in a | b]
    elif isinstance(a, list) and isinstance(b, list):
        is_reordered = sorted(map(canonical, a)) == sorted(map(canonical, b))
        if is_reordered and a != b:
            return path, True
        inner = [
            (index, value_at(a, (index,)), value_at(b, (index,)))
            for index in range(max(len(a), len(b)))
        ]
    else:
        return path, False
    for step, ours, theirs in inner:
        if json.dumps(ours) != json.dumps(theirs):
            return first_difference(ours, theirs, (*path, step))
    return path, bool(path)


def format_path(path: _JsonPath) -> str:
    """Format a JSON path, as in `messages[0].content`."""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)[1:]


def value_at(value: Any, path: _JsonPath) -> Any:
    """Return the value at a JSON path, or a marker if there is none."""
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return _ABSENT
    return value


def _shown(body: Any, path: _JsonPath, is_reordered: bool) -> str:
    """Format the value at a path. A reordered collection shows only the names of its items."""
    value = value_at(body, path)
    if is_reordered and isinstance(value, list | dict):
        return ", ".join(map(_name, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _name(item: Any) -> str:
    """Return a tool's name or a message's content, or else the whole item, as text."""
    names = (value_at(item, path) for path in (("function", "name"), ("name",), ("content",), ()))
    name = next(name for name in names if name is not _ABSENT)
    return name if isinstance(name, str) else json.dumps(name, ensure_ascii=False)


def branchings_of(run: Run) -> tuple[list[Branching], Deciding | None]:
    """Describe the steps at which runs diverge, and the deciding step if there is one.

    The trace must have been through `lined_up`.
    """
    assert run.trace
    masks, runs = Masks(run.trace.ignored), with_an_outcome(run.trace)
    results = {prompt.id: _results_text(prompt.body, masks) for prompt in run.prompts}
    divergences = divergences_of(runs, results, masks)
    branchings = [
        _branching_of(run, divergence, results, masks)
        for divergence in list(without_recurrences(divergences))[:_MAX_BRANCHINGS]
    ]
    ends: dict[Follows, Ends] = {
        sense: {program_run.repeat: end_in(sense, program_run, masks) for program_run in runs}
        for sense in get_args(Follows)
    }
    # Another tool matters more than another wording of an argument.
    if len({program_run.path_text for program_run in runs}) > 1:
        ends["path"] = {program_run.repeat: program_run.path_text for program_run in runs}
    answers = {
        program_run.repeat: masks.without_ignored(program_run.final_text) for program_run in runs
    }
    if (decision := decision_of(divergences, ends, answers)) is None:
        return branchings, None
    end = ends[decision.follows]
    commonness = Counter(end.values())
    outlier = min(
        decision.divergence.runs,
        key=lambda program_run: (not program_run.exit_code, commonness[end[program_run.repeat]]),
    )
    return branchings, Deciding(
        **dict(_branching_of(run, decision.divergence, results, masks)),
        follows=decision.follows,
        is_whole=decision.is_whole,
        may_be_chance=decision.may_be_chance,
        or_steps=sorted({rival.index + 1 for rival in decision.rivals}),
        odd_run=outlier.repeat + 1,
    )


def _results_text(body: Json, masks: Masks) -> str:
    """Return the tool results that a request ends in, masked and joined into one text."""
    results = masks.value(latest_results(body))
    return "\n".join(result if isinstance(result, str) else canonical(result) for result in results)


def _branching_of(
    run: Run, divergence: Divergence, results: dict[str, str], masks: Masks
) -> Branching:
    """Describe one divergence for the report."""
    index, runs = divergence.index, divergence.runs
    if divergence.is_in_results:
        given = Counter(
            results[program_run.steps[index].response.prompt_id] for program_run in runs
        )
        return Branching(
            step=index + 1,
            cause="request",
            kind="request",
            where="tool results",
            ways=ways_of(given),
            distinct=len(given),
        )
    calls = [
        program_run.steps[index] if index < len(program_run.steps) else None for program_run in runs
    ]
    request_masks = masks if divergence.kind == "request" else None
    split = split_of(run, Parting(index, divergence.cause, calls), request_masks)
    branching = Branching(**dict(split), kind=divergence.kind)
    if divergence.kind == "harmless":
        found = Counter(part for way in split.ways for part in set(masks.found_in(way.text)))
        kinds = (kind for (kind, _), count in found.items() if count < len(split.ways))
        branching.what = " and ".join(dict.fromkeys(kinds)) or "a timestamp or an id"
    elif divergence.cause == "endpoint" and not run.redacted:

        def text(program_run: ProgramRun) -> str:
            step = program_run.steps[index]
            return step.action if divergence.kind == "action" else generated_text(step.response)

        texts = Counter(map(text, runs))
        branching.ways, branching.distinct = ways_of(texts), len(texts)
        for way, (whole, _) in zip(branching.ways, texts.most_common(), strict=False):
            way.failed = sum(
                bool(program_run.exit_code) for program_run in runs if text(program_run) == whole
            )
    return branching
