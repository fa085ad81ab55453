"""What differed at one step: the responses, or the part of the requests."""

import json
from collections import Counter
from typing import Any

from askagain.analysis.retrieval import retrieval_of
from askagain.dialects.call_ids import without_ids
from askagain.difference.alignment import said_by
from askagain.difference.size import size_of
from askagain.difference.vectors import series_between
from askagain.schema.base import canonical
from askagain.schema.formatting import clipped
from askagain.schema.run import Run
from askagain.schema.traces import Parting, Split, Way
from askagain.tracing.harmless import Masks

_MOST_WAYS = 6
_MOST_QUOTED = 20_000
_NO_CALL = "(the program ended here)"
_ABSENT = "(not there)"

_Place = tuple[str | int, ...]


def split_of(run: Run, parting: Parting, masks: Masks | None = None) -> Split:
    """With `masks`, it looks past what differs harmlessly."""
    step, calls = parting.steps_before + 1, parting.calls
    if parting.cause == "endpoint":
        responses = [call.response for call in calls if call]
        is_visible = len({response.text for response in responses}) > 1
        texts = Counter(r.text if is_visible else said_by(r) for r in responses)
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
    commonest = counts.most_common(_MOST_WAYS)
    return [Way(count=count, text=clipped(text, _MOST_QUOTED)) for text, count in commonest]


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
