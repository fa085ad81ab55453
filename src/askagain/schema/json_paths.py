"""Parsing and following paths into a JSON value."""

import re
from collections.abc import Callable
from typing import Any

_STEP = re.compile(r"\.?([^.\[\]]+)|\[(-?\d{1,18})\]")


def steps_of(path: str) -> list[str] | None:
    """Split a path into its keys and indexes, or return None if it is not a path.

    It may be written as `a.b[0].c`, `$.a.b.0.c` or `/a/b/0/c`.
    """
    if path.startswith("/"):
        return [step.replace("~1", "/").replace("~0", "~") for step in path.split("/")[1:]]
    path = path.removeprefix("$")
    if not path or _STEP.sub("", path):
        return None
    return [name or index for name, index in _STEP.findall(path)]


def follow(value: Any, steps: list[str], spelling: Callable[[str], str] = str) -> Any:
    """Return the value at a path, or raise LookupError if there is none.

    A step that is not itself a key matches the one key that `spelling` maps to the same string.
    """
    for step in steps:
        if isinstance(value, list) and re.fullmatch(r"-?\d{1,18}", step):
            value = value[int(step)]
        elif isinstance(value, dict) and step in value:
            value = value[step]
        elif isinstance(value, dict):
            matches = [key for key in value if spelling(key) == spelling(step)]
            value = value[matches[0] if len(matches) == 1 else step]
        else:
            raise LookupError(step)
    return value
