"""A run as a document, its digest, and whether the run still matches that."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from pydantic import PrivateAttr
from pydantic_core import to_json

from askagain.schema.base import Json, Model, canonical
from askagain.schema.plan import Prompt
from askagain.schema.response import Response
from askagain.schema.shared_turns import packed
from askagain.schema.tokens import Tokens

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


_EXCHANGES = ("responses", "resent", "filler")
_REQUEST_HOLDERS = ("spec", "arms", "prompts")


class Seal(NamedTuple):
    """What a run's content was when it was read or sealed."""

    digest: str
    """Of the document in its own version, so it cannot be computed again from an upgraded run."""
    fingerprint: str | None
    """Of the run in memory. None for a working copy, which never leaves askagain."""


class Sealed(Model):
    """What a run is to this module, which it therefore need not import."""

    if TYPE_CHECKING:
        kind: Any
        prompts: list[Prompt]
        responses: list[Response]
        sha256: str

    _seal: Seal | None = PrivateAttr(None)

    @property
    def actual_sha256(self) -> str:
        """The digest of the content now. An edit, in the file or in memory, changes it."""
        if self._seal and (
            not self._seal.fingerprint or self._seal.fingerprint == _fingerprint(self)
        ):
            return self._seal.digest
        was_never_sealed = self._seal is None and not self.sha256
        return "" if was_never_sealed else digest_of(self)

    @property
    def intact(self) -> bool:
        return self.actual_sha256 == self.sha256


S = TypeVar("S", bound=Sealed)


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


def head_of(run: Sealed) -> Json:
    """The run's document with no responses in it, and no digest."""
    is_trace = run.kind == "trace"
    apart = {*_EXCHANGES, "whole_floats", "sha256", *(["prompts"] if is_trace else [])}
    head = run.model_dump(mode="json", exclude=apart)
    head |= {"prompts": packed(run.prompts)} if is_trace else {}
    head["responses"] = []
    for name in ("resent", "filler"):
        head[name] = [e.model_dump(mode="json", exclude_defaults=True) for e in getattr(run, name)]
    places = [place for name in _REQUEST_HOLDERS for place in whole_floats(head[name], [name])]
    return head | {"whole_floats": places}


def records_of(run: Sealed) -> Iterator[Json]:
    """One at a time. Defaults are left out, and equal tokens or vectors are stored once."""
    first_with: dict[bytes, int] = {}
    first_with_vectors: dict[tuple[bytes, ...], int] = {}
    for index, response in enumerate(run.responses):
        record = response.model_dump(mode="json", exclude_defaults=True, exclude={"tokens"})
        if response.vectors and first_with_vectors.setdefault(response.vectors, index) != index:
            record["vectors_as"] = first_with_vectors[response.vectors]
            del record["vectors"]
        if tokens := response.tokens:
            first = first_with.setdefault(_tokens_key(tokens), index)
            if first == index:
                record["tokens"] = tokens.model_dump(mode="json", exclude_defaults=True)
            else:
                record["tokens_as"] = first
        yield record


def digest_of(run: Sealed) -> str:
    return digest(head_of(run), (canonical(record).encode() for record in records_of(run)))


def seal(run: Sealed) -> None:
    run.sha256 = digest_of(run)
    watch(run, run.sha256)


def watch(run: Sealed, its_digest: str) -> None:
    """The run has this digest for as long as nobody changes it."""
    run._seal = Seal(its_digest, _fingerprint(run))


def working_copy(run: S, its_digest: str) -> S:
    """A copy that keeps this digest when analysis rescores it or picks another headline."""
    copy = run.model_copy()
    copy._seal = Seal(its_digest, None)
    return copy


def _fingerprint(run: Sealed) -> str:
    head = run.model_dump_json(exclude={"prompts", "responses", "sha256"})
    hasher = hashlib.sha256(head.encode())
    hasher.update(to_json(packed(run.prompts) if run.kind == "trace" else run.prompts))
    for response in run.responses:
        hasher.update(response.model_dump_json(exclude_defaults=True, exclude={"tokens"}).encode())
        hasher.update(_tokens_key(response.tokens) if response.tokens else b"")
    return hasher.hexdigest()


def _tokens_key(tokens: Tokens) -> bytes:
    listed = to_json([tokens.text, tokens.logprob, tokens.ids])
    return hashlib.sha256(listed + tokens.packed_top).digest()
