"""A run as a document, its digest, and whether the run still matches that."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from pydantic_core import to_json

from askagain.schema.base import Json, canonical
from askagain.schema.floats import whole_floats
from askagain.schema.tokens import Tokens

if TYPE_CHECKING:
    from askagain.schema.run import Run

_EXCHANGES = ("responses", "resent", "filler")
_REQUEST_HOLDERS = ("spec", "arms", "prompts")


class Seal(NamedTuple):
    """What a run's content was when it was read or sealed."""

    digest: str
    """Of the document in its own version, so it cannot be computed again from an upgraded run."""
    fingerprint: str | None
    """Of the run in memory. None for a working copy, which never leaves askagain."""


def digest(document: Json, responses: Iterable[bytes] | None = None) -> str:
    """SHA-256 of the document less `sha256`, as compact ASCII JSON with sorted keys.

    `responses` stand in for the document's own, each already in that form.
    """
    hasher = hashlib.sha256(b"{")
    for index, key in enumerate(sorted(document.keys() - {"sha256"})):
        hasher.update(f"{',' if index else ''}{canonical(key)}:".encode())
        if key != "responses" or responses is None:
            hasher.update(canonical(document[key]).encode())
            continue
        hasher.update(b"[")
        for position, response in enumerate(responses):
            hasher.update(b"," + response if position else response)
        hasher.update(b"]")
    hasher.update(b"}")
    return hasher.hexdigest()


def head_of(run: "Run") -> Json:
    """The run's document with no responses in it, and no digest."""
    head = run.model_dump(mode="json", exclude={*_EXCHANGES, "whole_floats", "sha256"})
    head["responses"] = []
    for name in ("resent", "filler"):
        head[name] = [e.model_dump(mode="json", exclude_defaults=True) for e in getattr(run, name)]
    places = [place for name in _REQUEST_HOLDERS for place in whole_floats(head[name], [name])]
    return head | {"whole_floats": places}


def records_of(run: "Run") -> Iterator[Json]:
    """The responses, one at a time. Defaults are left out, and identical tokens are stored once."""
    first_with: dict[bytes, int] = {}
    for index, response in enumerate(run.responses):
        record = response.model_dump(mode="json", exclude_defaults=True, exclude={"tokens"})
        if tokens := response.tokens:
            first = first_with.setdefault(_tokens_key(tokens), index)
            if first == index:
                record["tokens"] = tokens.model_dump(mode="json", exclude_defaults=True)
            else:
                record["tokens_as"] = first
        yield record


def digest_of(run: "Run") -> str:
    return digest(head_of(run), (canonical(record).encode() for record in records_of(run)))


def seal(run: "Run") -> None:
    run.sha256 = digest_of(run)
    watch(run, run.sha256)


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
    return "" if was_never_sealed else digest_of(run)


def _fingerprint(run: "Run") -> str:
    head = run.model_dump_json(exclude={"responses", "sha256"})
    hasher = hashlib.sha256(head.encode())
    for response in run.responses:
        hasher.update(response.model_dump_json(exclude_defaults=True, exclude={"tokens"}).encode())
        hasher.update(_tokens_key(response.tokens) if response.tokens else b"")
    return hasher.hexdigest()


def _tokens_key(tokens: Tokens) -> bytes:
    listed = to_json([tokens.text, tokens.logprob, tokens.ids])
    return hashlib.sha256(listed + tokens.packed_top).digest()
