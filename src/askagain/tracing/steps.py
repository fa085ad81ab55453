"""Make the steps of different runs comparable: align their order, and set fresh ids aside.

A step is one answered model call, and its action is its tool calls with their arguments. An
argument is fresh if every run has an id or a time of its own there, so that it is no real
difference.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from askagain.schema.base import Json, canonical, short_digest
from askagain.schema.plan import Prompt
from askagain.schema.response import ToolCall
from askagain.schema.run import Run
from askagain.schema.traces import ANSWER, Call, ProgramRun
from askagain.tracing.masks import AN_ID, RUNS_TO_BE_FRESH, Masks

_ID = re.compile(r"(?=.*\d)[\w-]{6,}")
# What every run is offered is in any other run's request, so a few will do.
_OTHER_RUNS_SEARCHED = 3

Argument = tuple[str, str]
"""A tool, and the name of one of its arguments."""


class _Use(NamedTuple):
    """One value that a run gave to a tool's argument, with the request that led to it."""

    repeat: int
    value: str
    request: Json


def note_actions(runs: Sequence[ProgramRun], prompts: Sequence[Prompt], masks: Masks) -> list[str]:
    """Set each step's `action`, and return the names of the fresh arguments that were set aside."""
    fresh = _fresh_arguments(runs, {prompt.id: prompt.body for prompt in prompts}, masks)
    for step in (step for run in runs for step in run.steps):
        step.action = _action(step, fresh, masks)
    return sorted(f"{tool}({name})" for tool, name in fresh)


def _action(step: Call, fresh: dict[Argument, set[str]], masks: Masks) -> str:
    """Format a step's tool calls as `tool(name=value)`, with fresh values masked."""

    def value_shown(value: Any, own_parts: set[str]) -> str:
        """Format a value with its fresh ids masked. Whatever stands beside them still counts."""
        if own_parts and _ID.fullmatch(_text_of(value)):
            return "…"
        text = canonical(value)
        for _, part in masks.found_in(text) if own_parts else ():
            text = text.replace(part, "…") if part in own_parts else text
        return text

    def shown(call: ToolCall) -> str:
        given = (
            f"{name}={value_shown(value, fresh.get((call.name, name), set()))}"
            for name, value in sorted(_arguments(call).items())
        )
        arguments = masks.without_ignored(", ".join(given))
        return f"{call.name}({arguments})" if arguments else call.name

    return " + ".join(map(shown, step.response.tool_calls)) or ANSWER


def _arguments(call: ToolCall) -> Json:
    """Parse a tool call's arguments. Anything but a JSON object goes under "input"."""
    try:
        given = json.loads(call.arguments or "{}", parse_float=_number, parse_constant=str)
    except (ValueError, RecursionError):
        given = call.arguments
    return given if isinstance(given, dict) else {"input": given}


def _number(text: str) -> int | float | str:
    """Parse a JSON float so that 35.0 equals 35. Keep one too large to be exact as text."""
    value = float(text)
    return text if abs(value) > 2**53 else int(value) if value.is_integer() else value


def _fresh_arguments(
    runs: Sequence[ProgramRun], bodies: dict[str, Json], masks: Masks
) -> dict[Argument, set[str]]:
    """Find the fresh arguments, each with the ids and times in it that are some run's own."""
    uses: dict[Argument, list[_Use]] = {}
    for run in runs:
        for step in run.steps:
            for call in step.response.tool_calls:
                for name, value in _arguments(call).items():
                    use = _Use(run.repeat, _text_of(value), bodies.get(step.response.prompt_id, {}))
                    uses.setdefault((call.name, name), []).append(use)
    found = {argument: _own_parts(argument_uses, masks) for argument, argument_uses in uses.items()}
    return {argument: parts for argument, parts in found.items() if parts}


def _own_parts(uses: list[_Use], masks: Masks) -> set[str]:
    """Return the ids and times in an argument that belong to a single run.

    The set is empty unless each run has an id or a time of its own, rather than its pick among a
    few.
    """
    last = {use.repeat: use for use in uses}
    if len(last) < RUNS_TO_BE_FRESH or len({use.value for use in last.values()}) < len(last):
        return set()
    requests = {repeat: json.dumps(use.request) for repeat, use in last.items()}

    def own_in(use: _Use) -> set[str]:
        parts = masks.found_in(use.value) or [("", use.value)] * bool(_ID.fullmatch(use.value))
        others = [text for repeat, text in requests.items() if repeat != use.repeat]
        # A model may make up an id, but a time or a short code that it makes up is its choice.
        return {
            part
            for kind, part in parts
            if not any(part in text for text in others[:_OTHER_RUNS_SEARCHED])
            and (kind == AN_ID or part in json.dumps(use.request))
        }

    if not all(map(own_in, last.values())):
        return set()
    return {part for use in uses for part in own_in(use)}


def _text_of(value: Any) -> str:
    return value if isinstance(value, str) else canonical(value)


def aligned(runs: Sequence[list[Call]]) -> list[list[Call]]:
    """Reorder parallel calls so that they come in the same order in every run.

    Each run's calls must be given in the order in which they began. This also sets `is_parallel`.
    """
    parallel = {_request_key(call) for calls in runs for call in _overlapping(calls)}
    if not parallel:
        return list(runs)
    for call in (call for calls in runs for call in calls):
        call.is_parallel = _request_key(call) in parallel
    remaining = [list(calls) for calls in runs]
    ordered: list[list[Call]] = [[] for _ in runs]
    while any(remaining):
        ready = [_ready(calls) for calls in remaining]
        votes = Counter(
            request for calls in ready for request in {_request_key(call) for call in calls}
        )
        leader = min(
            (call for calls in ready for call in calls),
            key=lambda call: (-votes[_request_key(call)], *_sort_key(call)),
        )
        for calls, candidates, done in zip(remaining, ready, ordered, strict=True):
            if calls:
                done.append(_best_match(leader, calls, candidates))
                calls[:] = [call for call in calls if call is not done[-1]]
    return ordered


def _overlapping(calls: list[Call]) -> Iterator[Call]:
    """Yield the calls that overlap another in time, some of them more than once."""
    longest: Call | None = None
    for call in calls:
        open_until = (longest.response.end or 0) if longest else 0
        if longest and (call.response.start or 0) < open_until:
            yield from (longest, call)
        if (call.response.end or 0) > open_until:
            longest = call


def _ready(calls: list[Call]) -> list[Call]:
    """Return the calls that began before any ended, and so waited for no other's answer."""
    first_end = min((call.response.end or 0 for call in calls), default=0)
    return [call for call in calls if (call.response.start or 0) <= first_end]


def _best_match(leader: Call, calls: list[Call], ready: list[Call]) -> Call:
    """Pick the call of one run that best matches `leader`.

    A call that is not `ready` may match too, since a fast server may have answered one of two
    parallel calls before the other was sent.
    """
    racing = takewhile(lambda call: call.is_parallel, calls)
    same = [call for call in racing if _request_key(call) == _request_key(leader)]
    both = [call for call in ready if _request_key(call) == _request_key(leader)]
    return min(
        both or same[:1] or ready,
        key=lambda call: (call.name != leader.name, call.said != leader.said, *_sort_key(call)),
    )


def _sort_key(call: Call) -> tuple[str, str]:
    return call.name, call.response.text


def _request_key(call: Call) -> str:
    """Return a key that is equal for calls whose requests differ only harmlessly."""
    return call.gist or call.response.prompt_id


def lined_up(run: Run) -> Run:
    """Return the trace with an action and a gist, the key of its request, on every step.

    A trace of release 0.2 has neither, so a copy is given them.
    """
    assert run.trace
    if all(
        step.action and step.gist for program_run in run.trace.runs for step in program_run.steps
    ):
        return run
    trace, masks = run.trace.model_copy(deep=True), Masks(run.trace.ignored)
    gists = {
        prompt.id: short_digest(masks.request(prompt.body)) if prompt.body else prompt.id
        for prompt in run.prompts
    }
    for call in (
        call for program_run in trace.runs for call in [*program_run.steps, *program_run.failed]
    ):
        call.gist, call.action = gists.get(call.response.prompt_id, ""), call.action or call.name
    if not run.redacted:
        trace.set_aside = note_actions(trace.runs, run.prompts, masks)
    return run.model_copy(update={"trace": trace})
