"""Tools such as jq write 1.0 as 1. That is no edit, so the floats are put back for the digest."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

Place = list[str | int]


def whole_floats(value: Any, place: Place) -> Iterator[Place]:
    """Where they are in a request, whose numbers have no types to say so."""
    if isinstance(value, float) and value.is_integer():
        yield place
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not isinstance(item, str):
                yield from whole_floats(item, [*place, key])


def restore_at(document: Any, places: Any) -> None:
    """A place that leads nowhere is passed over. The digest will tell."""
    for place in places if isinstance(places, list) else ():
        with suppress(LookupError, TypeError, ValueError, OverflowError):
            *path, last = place
            holder = document
            for key in path:
                holder = holder[key]
            if type(holder[last]) is int:
                holder[last] = float(holder[last])


def restored_like(stored: Any, typed: Any) -> Any:
    """The stored value, with a float wherever its validated form has the same number as one."""
    if isinstance(stored, dict) and isinstance(typed, dict):
        return {key: restored_like(value, typed.get(key)) for key, value in stored.items()}
    if isinstance(stored, list) and isinstance(typed, list) and len(stored) == len(typed):
        return list(map(restored_like, stored, typed))
    is_respelled = type(stored) is int and isinstance(typed, float) and stored == typed
    return typed if is_respelled else stored
