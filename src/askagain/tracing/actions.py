"""What each step did: its tools with their arguments, less those that are fresh in every run."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from askagain.schema.base import Json, canonical
from askagain.schema.plan import Prompt
from askagain.schema.response import ToolCall
from askagain.schema.traces import ANSWER, Call, ProgramRun
from askagain.tracing.harmless import AN_ID, RUNS_TO_BE_FRESH, Masks

_ID = re.compile(r"(?=.*\d)[\w-]{6,}")

Argument = tuple[str, str]
"""A tool, and the name of one of its arguments."""


class _Use(NamedTuple):
    repeat: int
    value: str
    request: Json


def note_actions(runs: Sequence[ProgramRun], prompts: Sequence[Prompt], masks: Masks) -> list[str]:
    """Sets each step's `action`. Returns the arguments that it set aside."""
    fresh = _fresh(runs, {prompt.id: prompt.body for prompt in prompts}, masks)
    for step in (step for run in runs for step in run.steps):
        step.action = _action(step, fresh, masks)
    return sorted(f"{tool}({name})" for tool, name in fresh)


def _action(step: Call, fresh: set[Argument], masks: Masks) -> str:
    def value_shown(value: Any, is_fresh: bool) -> str:
        """Whatever stands beside a fresh id still counts."""
        if is_fresh and _ID.fullmatch(_text_of(value)):
            return "…"
        return masks.text(canonical(value)) if is_fresh else canonical(value)

    def shown(call: ToolCall) -> str:
        given = (
            f"{name}={value_shown(value, (call.name, name) in fresh)}"
            for name, value in sorted(_arguments(call).items())
        )
        arguments = masks.less_ignored(", ".join(given))
        return f"{call.name}({arguments})" if arguments else call.name

    return " + ".join(map(shown, step.response.tool_calls)) or ANSWER


def _arguments(call: ToolCall) -> Json:
    try:
        given = json.loads(call.arguments or "{}", parse_float=_number, parse_constant=str)
    except (ValueError, RecursionError):
        given = call.arguments
    return given if isinstance(given, dict) else {"input": given}


def _number(text: str) -> int | float | str:
    """35.0 is 35."""
    value = float(text)
    return text if abs(value) > 2**53 else int(value) if value.is_integer() else value


def _fresh(runs: Sequence[ProgramRun], bodies: dict[str, Json], masks: Masks) -> set[Argument]:
    uses: dict[Argument, list[_Use]] = {}
    for run in runs:
        for step in run.steps:
            for call in step.response.tool_calls:
                for name, value in _arguments(call).items():
                    use = _Use(run.repeat, _text_of(value), bodies.get(step.response.prompt_id, {}))
                    uses.setdefault((call.name, name), []).append(use)
    return {argument for argument, each in uses.items() if _is_fresh(each, masks)}


def _is_fresh(uses: list[_Use], masks: Masks) -> bool:
    """Each run has an id or a time of its own, rather than its pick among the same few."""
    by_run = {use.repeat: use for use in uses}.values()
    if len(by_run) < RUNS_TO_BE_FRESH or len({use.value for use in by_run}) < len(by_run):
        return False
    asked = {use.repeat: json.dumps(use.request) for use in by_run}
    for use in by_run:
        parts = masks.found_in(use.value) or [("", use.value)] * bool(_ID.fullmatch(use.value))
        told = {part: [at for at, text in asked.items() if part in text] for _, part in parts}
        # A model may make up an id, but a time or a short code that it makes up is its choice.
        is_own = (
            told[part] == [use.repeat] or (kind == AN_ID and not told[part]) for kind, part in parts
        )
        if not any(is_own):
            return False
    return True


def _text_of(value: Any) -> str:
    return value if isinstance(value, str) else canonical(value)
