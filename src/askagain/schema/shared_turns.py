"""Storing the turns that a conversation's requests share only once.

Each request of a conversation repeats the one before it. In a file, it points to that one instead.

A stored prompt's `shared` maps a list field of its body to the pieces that make up the list. A
piece is [source, start, stop]: a slice of that field in the earlier prompt with the index `source`,
or, if `source` is -1, of the items that the body itself holds.
"""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from askagain.schema.base import Json
from askagain.schema.plan import Prompt

_LISTS = ("messages", "input", "tools")
_OWN = -1
# Pieces can make a small file expand hugely, so the total that is unpacked is limited.
_MAX_ITEMS = 50_000_000

_Key = tuple[str, bytes]
"""A list item's identity: the name of its field, and its digest."""
_Location = tuple[int, int]
"""The index of a prompt, and the index of an item in that prompt's list."""


def packed(prompts: Iterable[Prompt]) -> list[Json]:
    """Return the prompts as JSON records, in which repeated items point to earlier prompts."""
    digests: dict[tuple[int, str], _Key] = {}
    latest: dict[_Key, _Location] = {}
    held: dict[tuple[int, str], list[_Key]] = {}

    def digest(item: Any, field: str) -> _Key:
        if (id(item), field) not in digests:
            digests[id(item), field] = field, hashlib.sha256(json.dumps(item).encode()).digest()
        return digests[id(item), field]

    records = []
    for prompt_index, prompt in enumerate(prompts):
        body = dict(prompt.body)
        shared: Json = {}
        for field in (name for name in _LISTS if isinstance(body.get(name), list)):
            keys = [digest(item, field) for item in body[field]]
            body[field], pieces = _pieces(body[field], _earlier_locations(keys, latest, held))
            shared |= {field: pieces} if len(body[field]) < len(keys) else {}
            latest |= {key: (prompt_index, index) for index, key in enumerate(keys)}
            held[prompt_index, field] = keys
        record = prompt.model_copy(update={"body": body}).model_dump(mode="json")
        records.append(record | ({"shared": shared} if shared else {}))
    return records


def _earlier_locations(
    keys: list[_Key], latest: dict[_Key, _Location], held: dict[tuple[int, str], list[_Key]]
) -> list[_Location | None]:
    """Return where each item occurs in an earlier prompt, or None for an item that is new.

    An item that occurs often is taken from just after the previous item, to keep pieces long.
    """
    locations: list[_Location | None] = []
    last = None
    for key in keys:
        continues = last and held[last[0], key[0]][last[1] + 1 : last[1] + 2] == [key]
        last = (last[0], last[1] + 1) if last and continues else latest.get(key)
        locations.append(last)
    return locations


def _pieces(items: list[Any], found: list[_Location | None]) -> tuple[list[Any], list[list[int]]]:
    """Return the items that the body must hold itself, and the pieces that rebuild the list."""
    own: list[Any] = []
    pieces: list[list[int]] = []
    for item, earlier in zip(items, found, strict=True):
        source, index = earlier or (_OWN, len(own))
        own += [] if earlier else [item]
        if pieces and pieces[-1][::2] == [source, index]:
            pieces[-1][2] += 1
        else:
            pieces.append([source, index, index + 1])
    return own, pieces


def unpacked(records: Any) -> Any:
    """Return the records with their lists rebuilt.

    The bodies share their items in memory too. Raise ValueError if a record points to turns that
    are not there.
    """
    if not isinstance(records, list):
        return records
    whole: list[Any] = []
    count = 0
    for record in records:
        if not (isinstance(record, dict) and "shared" in record):
            whole.append(record)
            continue
        try:
            body = dict(record["body"])
            for field, pieces in record["shared"].items():
                items: list[Any] = []
                for source, start, stop in pieces:
                    items += (body if source == _OWN else whole[source]["body"])[field][start:stop]
                    if count + len(items) > _MAX_ITEMS:
                        raise ValueError
                body[field], count = items, count + len(items)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise ValueError("a request points to turns that the run does not hold") from None
        whole.append({k: v for k, v in record.items() if k != "shared"} | {"body": body})
    return whole
