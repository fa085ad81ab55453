"""The paths that a program took, and whose doing it was where its runs first parted."""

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
from askagain.schema.rates import ArmReport, Rate
from askagain.schema.run import Run
from askagain.schema.traces import FailedRuns, Parting, Path, ProgramRun, Split, TraceReport, Way

_MOST_WAYS = 6
_MOST_QUOTED = 20_000
_NO_CALL = "(the program ended here)"
_ABSENT = "(not there)"

_Place = tuple[str | int, ...]


def trace_report(run: Run, arm: ArmReport) -> TraceReport | None:
    if run.trace is None:
        return None
    runs = run.trace.runs
    finished = [each for each in runs if each.end == "finished"]
    paths = Counter(tuple(each.path) for each in finished)
    failures = Counter(
        (each.end, tuple(each.path), _detail(each)) for each in runs if each.end != "finished"
    )
    has_paths = run.outcome and run.outcome.source == "trace"
    parting = run.trace.parting()
    return TraceReport(
        runs=len(runs),
        calls=sum(len(each.steps) for each in runs),
        failed_calls=sum(len(each.failed) for each in runs),
        paths=[Path(steps=list(steps), count=count) for steps, count in paths.most_common()],
        failures=[
            FailedRuns(end=end, steps=list(steps), detail=detail, count=count)
            for (end, steps, detail), count in failures.most_common()
        ],
        final_answers=len({each.final_text for each in finished}),
        path_rate=_rate(arm.levels["outcome"]) if has_paths else Rate(),
        answer_rate=_rate(arm.levels["text"]),
        split=parting and _split(run, parting),
    )


def summary_problems(run: Run) -> list[str]:
    """The rates are of one response for each run of the program, which its calls must bear out."""
    assert run.trace
    summaries = {response.repeat: response for response in run.responses}
    problems = []
    for each in (each for each in run.trace.runs if each.end != "interrupted"):
        summary = summaries.pop(each.repeat, None)
        if summary is None or summary.error or each.end != "finished":
            holds = summary is not None and bool(summary.error) == (each.end != "finished")
        else:
            # Redaction gives the joined text and the path numbers of their own.
            is_joined = run.redacted and len(each.final) > 1
            is_same_path = run.redacted or summary.outcome == each.path_text
            holds = (is_joined or summary.text == each.final_text) and is_same_path
        if not holds:
            problems.append(f"Run {each.repeat + 1} of the program does not follow from its calls.")
    return problems + [f"Run {repeat + 1} of the program has no calls." for repeat in summaries]


def _rate(level: Rate) -> Rate:
    return Rate(**{name: getattr(level, name) for name in Rate.model_fields})


def _detail(run: ProgramRun) -> str:
    errors = [call.response.error.label for call in run.failed if call.response.error]
    code = [f"exit {run.exit_code}"] if run.end == "crashed" else []
    return ", after ".join([*code, *errors[-1:]])


def _split(run: Run, parting: Parting) -> Split:
    step, calls = parting.steps_before + 1, parting.calls
    if parting.cause == "endpoint":
        responses = [call.response for call in calls if call]
        is_visible = len({response.text for response in responses}) > 1
        texts = Counter(r.text if is_visible else said_by(r) for r in responses)
        ways = [] if run.redacted else _ways(texts)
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
        split.ways = _ways(asked)
        return split
    bodies = {name: without_ids(prompts[str(name)].body) for name, _ in counts.most_common()}
    first, second = list(bodies.values())[:2]
    place, split.is_reordered = _first_difference(first, second)
    split.where = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in place)[1:] or None
    parts: Counter[str] = Counter()
    for name, body in bodies.items():
        parts[_shown(body, place, split.is_reordered)] += counts[name]
    split.ways, split.distinct = _ways(parts), len(parts)
    return split


def _ways(counts: Counter[str]) -> list[Way]:
    commonest = counts.most_common(_MOST_WAYS)
    return [Way(count=count, text=clipped(text, _MOST_QUOTED)) for text, count in commonest]


def _first_difference(a: Any, b: Any, place: _Place = ()) -> tuple[_Place, bool]:
    """Its place, and whether that only holds the same things in another order."""
    if isinstance(a, dict) and isinstance(b, dict):
        inner = [(key, a.get(key, _ABSENT), b.get(key, _ABSENT)) for key in a | b]
    elif isinstance(a, list) and isinstance(b, list):
        is_reordered = sorted(map(canonical, a)) == sorted(map(canonical, b))
        if is_reordered and a != b:
            return place, True
        inner = [(i, _at(a, (i,)), _at(b, (i,))) for i in range(max(len(a), len(b)))]
    else:
        return place, False
    for step, ours, theirs in inner:
        if json.dumps(ours) != json.dumps(theirs):
            return _first_difference(ours, theirs, (*place, step))
    return place, bool(place)


def _at(value: Any, place: _Place) -> Any:
    try:
        for step in place:
            value = value[step]
    except (LookupError, TypeError):
        return _ABSENT
    return value


def _shown(body: Any, place: _Place, is_reordered: bool) -> str:
    value = _at(body, place)
    if is_reordered and isinstance(value, list | dict):
        return ", ".join(map(_name, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _name(item: Any) -> str:
    """Of a tool, or else all of the item."""
    names = (_at(item, place) for place in (("function", "name"), ("name",), ("content",), ()))
    name = next(name for name in names if name is not _ABSENT)
    return name if isinstance(name, str) else json.dumps(name, ensure_ascii=False)
