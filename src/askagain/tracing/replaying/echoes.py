"""A program hands the model's turns back as it got them, and a replay spells those otherwise."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from askagain.dialects.neutral import less
from askagain.schema.base import Json, canonical

_HOW_IT_IS_SERVED = ("stream", "stream_options", "background")
_THOUGHTS = ("reasoning", "thinking", "redacted_thinking")
_THOUGHT = re.compile(r"\A.*</think>", re.DOTALL)


def as_compared(body: Json) -> Json:
    """Of each of the model's turns, only its words and its calls are kept."""
    kept = less(body, *_HOW_IT_IS_SERVED)
    for field in ("messages", "input"):
        if isinstance(turns := kept.get(field), list):
            kept[field] = [turn for each in turns for turn in _turn(each)]
    return kept


def _turn(turn: Any) -> Iterator[Any]:
    if not isinstance(turn, dict):
        yield turn
    elif turn.get("role") == "assistant" or turn.get("type") in ("function_call", *_THOUGHTS):
        yield from [{"role": "assistant", "content": said}] if (said := list(_said(turn))) else ()
    else:
        # These point into the model's turns, whose ids are not always kept.
        yield less(turn, "tool_call_id", "call_id")


def _said(part: Any) -> Iterator[str]:
    if isinstance(part, str):
        yield from filter(None, [_THOUGHT.sub("", part).strip()])
    elif isinstance(part, list):
        yield from (text for each in part for text in _said(each))
    elif isinstance(part, dict) and part.get("type") not in _THOUGHTS:
        for key in ("content", "text", "tool_calls", "function", "name"):
            yield from _said(part.get(key))
        if (arguments := part.get("arguments", part.get("input"))) is not None:
            with suppress(TypeError, ValueError, RecursionError):
                arguments = json.loads(arguments or "{}")
            yield canonical(arguments)
