"""What a program's tools gave, as a request of any API hands it to the model."""

from itertools import takewhile
from typing import Any

from askagain.schema.base import Json


def latest_results(body: Json) -> list[Any]:
    """Those since the model's last turn."""
    turns = body.get("messages") or body.get("input")
    if not isinstance(turns, list):
        return []
    latest = takewhile(bool, map(_results_in, reversed(turns)))
    return [result for results in list(latest)[::-1] for result in results]


def _results_in(turn: Any) -> list[Any]:
    if not isinstance(turn, dict):
        return []
    if turn.get("role") == "tool" or turn.get("type") == "tool_result":
        return [turn.get("content")]
    if turn.get("type") == "function_call_output":
        return [turn.get("output")]
    blocks = turn.get("content")
    return [r for block in blocks for r in _results_in(block)] if isinstance(blocks, list) else []
