"""A run as a document, its digest, and whether the run still matches that."""

import hashlib
import json
from typing import TYPE_CHECKING, NamedTuple

from askagain.schema.base import Json, canonical

if TYPE_CHECKING:
    from askagain.schema.run import Run

_BATCH = 1000


class Seal(NamedTuple):
    """What a run's content was when it was read or sealed."""

    digest: str
    """Of the document in its own version, so it cannot be computed again from an upgraded run."""
    fingerprint: str | None
    """Of the run in memory. None for a working copy, which never leaves askagain."""


def digest(document: Json) -> str:
    """SHA-256 of the document less `sha256`, as compact ASCII JSON with sorted keys."""
    hasher = hashlib.sha256(b"{")
    for index, key in enumerate(sorted(document.keys() - {"sha256"})):
        value = document[key]
        hasher.update(f"{',' if index else ''}{canonical(key)}:".encode())
        if not isinstance(value, list):
            hasher.update(canonical(value).encode())
            continue
        hasher.update(b"[")
        for start in range(0, len(value), _BATCH):
            items = canonical(value[start : start + _BATCH])[1:-1]
            hasher.update(f"{',' if start else ''}{items}".encode())
        hasher.update(b"]")
    hasher.update(b"}")
    return hasher.hexdigest()


def to_document(run: "Run") -> Json:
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


def seal(run: "Run") -> Json:
    """Set the run's digest, and return its document."""
    document = to_document(run)
    run.sha256 = document["sha256"] = digest(document)
    watch(run, run.sha256)
    return document


def watch(run: "Run", its_digest: str) -> None:
    """The run has this digest for as long as nobody changes it."""
    run._seal = Seal(its_digest, _fingerprint(run))


def working_copy(run: "Run", its_digest: str) -> "Run":
    """A copy that keeps this digest when analysis rescores it or picks another headline."""
    copy = run.model_copy()
    copy._seal = Seal(its_digest, None)
    return copy


def current_digest(run: "Run") -> str:
    if run._seal and (run._seal.fingerprint is None or run._seal.fingerprint == _fingerprint(run)):
        return run._seal.digest
    was_never_sealed = run._seal is None and not run.sha256
    return "" if was_never_sealed else digest(to_document(run))


def _fingerprint(run: "Run") -> str:
    head = run.model_dump_json(exclude={"responses", "sha256"})
    hasher = hashlib.sha256(head.encode())
    for response in run.responses:
        hasher.update(response.model_dump_json(exclude_defaults=True).encode())
    return hasher.hexdigest()
