"""A run as a document, and its digest."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

from askagain.files.writing import write_atomically
from askagain.schema.base import Json, canonical
from askagain.schema.run import RUN_FORMAT, RUN_VERSION, Run
from askagain.store.documents import check_format, validated

_BATCH = 1000
_LONG_LISTS = ("arms", "prompts", "responses", "filler")


def digest(document: Json) -> str:
    """SHA-256 of the document less `sha256`, as compact ASCII JSON with sorted keys."""
    hasher = hashlib.sha256(b"{")
    for index, key in enumerate(sorted(document.keys() - {"sha256"})):
        value = document[key]
        hasher.update(f"{',' * (index > 0)}{canonical(key)}:".encode())
        if not isinstance(value, list):
            hasher.update(canonical(value).encode())
            continue
        hasher.update(b"[")
        for start in range(0, len(value), _BATCH):
            items = canonical(value[start : start + _BATCH])[1:-1]
            hasher.update(f"{',' * (start > 0)}{items}".encode())
        hasher.update(b"]")
    hasher.update(b"}")
    return hasher.hexdigest()


def to_document(run: Run) -> Json:
    """Default values are left out of responses, and identical tokens are stored once."""
    document = run.model_dump(mode="json", exclude={"responses", "filler", "sha256"})
    document["responses"] = []
    first_with: dict[bytes, int] = {}
    for index, response in enumerate(run.responses):
        record = response.model_dump(mode="json", exclude_defaults=True, exclude={"tokens"})
        if response.tokens is not None:
            tokens = response.tokens.model_dump_json(exclude_defaults=True)
            first = first_with.setdefault(hashlib.sha256(tokens.encode()).digest(), index)
            record |= {"tokens": json.loads(tokens)} if first == index else {"tokens_as": first}
        document["responses"].append(record)
    document["filler"] = [f.model_dump(mode="json", exclude_defaults=True) for f in run.filler]
    return document


def from_document(document: Json, name: str) -> Run:
    check_format(document, name, RUN_FORMAT, RUN_VERSION)
    run = validated(Run, document, name)
    run._actual_sha256 = digest(document)
    return run


def seal(run: Run) -> Json:
    """Set the run's digest, and return its document."""
    document = to_document(run)
    run.sha256 = run._actual_sha256 = document["sha256"] = digest(document)
    return document


def write_run(run: Run, path: Path) -> None:
    """Seal the run and write it, readable by its owner only."""
    write_atomically(path, (text.encode() for text in _lines(seal(run))), private=True)


def _lines(document: Json) -> Iterator[str]:
    """One prompt or response to a line, so that the file suits grep and diff."""
    compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode
    for index, (key, value) in enumerate(document.items()):
        yield f'{"," if index else "{"}\n"{key}": '
        if key in _LONG_LISTS and value:
            for position, item in enumerate(value):
                yield f"{',' if position else '['}\n{compact(item)}"
            yield "\n]"
        else:
            yield compact(value)
    yield "\n}\n"
