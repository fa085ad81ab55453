"""What a report says of each step at which runs diverge: their answers, or their requests."""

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
from askagain.tracing.forks import Ends, Fork, decision_of, first_of_each, forks_of
from askagain.tracing.masks import Masks
from askagain.tracing.outcomes import end_in, with_an_outcome

_MAX_WAYS = 6
_MAX_QUOTED = 20_000
_NO_CALL = "(the program ended here)"
_ABSENT = "(not there)"

_Place = tuple[str | int, ...]


def split_of(run: Run, parting: Parting, masks: Masks | None = None) -> Split:
    """With `masks`, it looks past what differs harmlessly."""
    step, calls = parting.steps_before + 1, parting.calls
    if parting.cause == "endpoint":
        responses = [call.response for call in calls if call]
        is_visible = len({response.text for response in responses}) > 1
        texts = Counter(r.text if is_visible else generated_text(r) for r in responses)
        ways = [] if run.redacted else ways_of(texts)
        split = Split(step=step, cause="endpoint", ways=ways, distinct=len(texts))
        responses = [call.response for call in calls if call]
        usual = max(responses, key=lambda each: texts[each.text])
        split.size = size_of(filter(None, (series_between(each, usual) for each in responses)))
        split.retrieval = retrieval_of({usual.prompt_id: usual}, responses, run.prompts)
        return split
    counts = Counter(call and call.response.prompt_id for call in calls)
    split = Split(step=step, cause="request", distinct=len(counts))
    if run.redacted:
        return split
    prompts = {prompt.id: prompt for prompt in run.prompts}
    if None in counts:
        asked = Counter(prompts[c.response.prompt_id].text if c else _NO_CALL for c in calls)
        split.ways = ways_of(asked)
        return split
    bodies = {name: without_ids(prompts[str(name)].body) for name, _ in counts.most_common()}
    compared = {canonical(e): e for e in map(masks.value, bodies.values())} if masks else bodies
    first, second = list((compared if len(compared) > 1 else bodies).values())[:2]
    place, split.is_reordered = first_difference(first, second)
    split.where = place_text(place) or None
    parts: Counter[str] = Counter()
    for name, body in bodies.items():
        parts[_shown(body, place, split.is_reordered)] += counts[name]
    split.ways, split.distinct = ways_of(parts), len(parts)
    return split


def ways_of(counts: Counter[str]) -> list[Way]:
    commonest = counts.most_common(_MAX_WAYS)
    return [Way(count=count, text=clipped(text, _MAX_QUOTED)) for text, count in commonest]


def first_difference(a: Any, b: Any, place: _Place = ()) -> tuple[_Place, bool]:
    """Its place, and whether that only holds the same things in another order."""
    if isinstance(a, dict) and isinstance(b, dict):
        inner = [(key, a.get(key, _ABSENT), b.get(key, _ABSENT)) for key in a | b]
    elif isinstance(a, list) and isinstance(b, list):
        is_reordered = sorted(map(canonical, a)) == sorted(map(canonical, b))
        if is_reordered and a != b:
            return place, True
        inner = [(i, value_at(a, (i,)), value_at(b, (i,))) for i in range(max(len(a), len(b)))]
    else:
        return place, False
    for step, ours, theirs in inner:
        if json.dumps(ours) != json.dumps(theirs):
            return first_difference(ours, theirs, (*place, step))
    return place, bool(place)


def place_text(place: _Place) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place)[1:]


def value_at(value: Any, place: _Place) -> Any:
    try:
        for step in place:
            value = value[step]
    except (LookupError, TypeError):
        return _ABSENT
    return value


def _shown(body: Any, place: _Place, is_reordered: bool) -> str:
    value = value_at(body, place)
    if is_reordered and isinstance(value, list | dict):
        return ", ".join(map(_name, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _name(item: Any) -> str:
    """Of a tool, or else all of the item."""
    names = (value_at(item, place) for place in (("function", "name"), ("name",), ("content",), ()))
    name = next(name for name in names if name is not _ABSENT)
    return name if isinstance(name, str) else json.dumps(name, ensure_ascii=False)


_MAX_TOLD = 200


def branchings_of(run: Run) -> tuple[list[Branching], Deciding | None]:
    """Of a trace that is lined up."""
    assert run.trace
    masks, runs = Masks(run.trace.ignored), with_an_outcome(run.trace)
    results = {prompt.id: _results_text(prompt.body, masks) for prompt in run.prompts}
    forks = forks_of(runs, results, masks)
    told = [_told(run, fork, results, masks) for fork in list(first_of_each(forks))[:_MAX_TOLD]]
    ends: dict[Follows, Ends] = {
        sense: {each.repeat: end_in(sense, each, masks) for each in runs}
        for sense in get_args(Follows)
    }
    # Another tool matters more than another wording of an argument.
    if len({each.path_text for each in runs}) > 1:
        ends["path"] = {each.repeat: each.path_text for each in runs}
    answers = {each.repeat: masks.less_ignored(each.final_text) for each in runs}
    if (decision := decision_of(forks, ends, answers)) is None:
        return told, None
    end = ends[decision.follows]
    commonness = Counter(end.values())
    odd = min(
        decision.fork.runs, key=lambda each: (not each.exit_code, commonness[end[each.repeat]])
    )
    return told, Deciding(
        **dict(_told(run, decision.fork, results, masks)),
        follows=decision.follows,
        is_whole=decision.is_whole,
        may_be_chance=decision.may_be_chance,
        or_steps=sorted({each.index + 1 for each in decision.rivals}),
        odd_run=odd.repeat + 1,
    )


def _results_text(body: Json, masks: Masks) -> str:
    results = masks.value(latest_results(body))
    return "\n".join(each if isinstance(each, str) else canonical(each) for each in results)


def _told(run: Run, fork: Fork, results: dict[str, str], masks: Masks) -> Branching:
    index, runs = fork.index, fork.runs
    if fork.is_in_results:
        given = Counter(results[each.steps[index].response.prompt_id] for each in runs)
        return Branching(
            step=index + 1,
            cause="request",
            kind="request",
            where="tool results",
            ways=ways_of(given),
            distinct=len(given),
        )
    calls = [each.steps[index] if index < len(each.steps) else None for each in runs]
    past = masks if fork.kind == "request" else None
    split = split_of(run, Parting(index, fork.cause, calls), past)
    told = Branching(**dict(split), kind=fork.kind)
    if fork.kind == "harmless":
        found = Counter(part for way in split.ways for part in set(masks.found_in(way.text)))
        kinds = (kind for (kind, _), count in found.items() if count < len(split.ways))
        told.what = " and ".join(dict.fromkeys(kinds)) or "a timestamp or an id"
    elif fork.cause == "endpoint" and not run.redacted:

        def text(each: ProgramRun) -> str:
            step = each.steps[index]
            return step.action if fork.kind == "action" else generated_text(step.response)

        texts = Counter(map(text, runs))
        told.ways, told.distinct = ways_of(texts), len(texts)
        for way, (whole, _) in zip(told.ways, texts.most_common(), strict=False):
            way.failed = sum(bool(each.exit_code) for each in runs if text(each) == whole)
    return told
