"""Each request of a conversation repeats the one before. In a file, it points to that instead.

A prompt's `shared` has, for a list in its body, the pieces that make it up. Each is the place of an
earlier prompt, or -1 for the items that the body itself holds, and a start and a stop.
"""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from askagain.schema.base import Json
from askagain.schema.plan import Prompt

_LISTS = ("messages", "input", "tools")
_OWN = -1
_MAX_ITEMS = 50_000_000

_Key = tuple[str, bytes]
_Place = tuple[int, int]


def packed(prompts: Iterable[Prompt]) -> list[Json]:
    digests: dict[tuple[int, str], _Key] = {}
    latest: dict[_Key, _Place] = {}
    held: dict[tuple[int, str], list[_Key]] = {}

    def digest(item: Any, field: str) -> _Key:
        if (id(item), field) not in digests:
            digests[id(item), field] = field, hashlib.sha256(json.dumps(item).encode()).digest()
        return digests[id(item), field]

    records = []
    for place, prompt in enumerate(prompts):
        body = dict(prompt.body)
        shared: Json = {}
        for field in (name for name in _LISTS if isinstance(body.get(name), list)):
            keys = [digest(item, field) for item in body[field]]
            body[field], pieces = _pieces(body[field], _places(keys, latest, held))
            shared |= {field: pieces} if len(body[field]) < len(keys) else {}
            latest |= {key: (place, at) for at, key in enumerate(keys)}
            held[place, field] = keys
        record = prompt.model_copy(update={"body": body}).model_dump(mode="json")
        records.append(record | ({"shared": shared} if shared else {}))
    return records


def _places(
    keys: list[_Key], latest: dict[_Key, _Place], held: dict[tuple[int, str], list[_Key]]
) -> list[_Place | None]:
    """An item that comes often is taken from where the one before it was, to keep pieces long."""
    places: list[_Place | None] = []
    last = None
    for key in keys:
        goes_on = last and held[last[0], key[0]][last[1] + 1 : last[1] + 2] == [key]
        last = (last[0], last[1] + 1) if last and goes_on else latest.get(key)
        places.append(last)
    return places


def _pieces(items: list[Any], found: list[_Place | None]) -> tuple[list[Any], list[list[int]]]:
    own: list[Any] = []
    pieces: list[list[int]] = []
    for item, earlier in zip(items, found, strict=True):
        source, at = earlier or (_OWN, len(own))
        own += [] if earlier else [item]
        if pieces and pieces[-1][::2] == [source, at]:
            pieces[-1][2] += 1
        else:
            pieces.append([source, at, at + 1])
    return own, pieces


def unpacked(records: Any) -> Any:
    """The bodies share their items in memory too. Raises ValueError."""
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
