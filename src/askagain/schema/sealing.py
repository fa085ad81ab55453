"""A run as a JSON document, its digest, and whether the run still matches that digest.

To seal a run is to compute its SHA-256 digest and store that in it. A tool such as jq rewrites 1.0
as 1, which would change the digest, so such whole floats are restored when a file is read.
"""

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
"""A path of keys and indexes into a JSON document."""

_EXCHANGES = ("responses", "resent", "filler")
_REQUEST_HOLDERS = ("spec", "arms", "prompts")


def whole_floats(value: Any, path: Place) -> Iterator[Place]:
    """Yield the path of each float with a whole value, such as 1.0, extending `path`.

    The numbers in a request have no declared types that would say which are floats.
    """
    if isinstance(value, float) and value.is_integer():
        yield path
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not isinstance(item, str):
                yield from whole_floats(item, [*path, key])


def restore_floats(document: Any, paths: Any) -> None:
    """Turn the integers at these paths back into floats, in place.

    A path that leads nowhere is skipped, since the digest will show any damage.
    """
    for path in paths if isinstance(paths, list) else ():
        with suppress(LookupError, TypeError, ValueError, OverflowError):
            *parents, last = path
            holder = document
            for key in parents:
                holder = holder[key]
            if type(holder[last]) is int:
                holder[last] = float(holder[last])


def restored_like(stored: Any, typed: Any) -> Any:
    """Return `stored` with a float wherever its validated form, `typed`, has an equal float."""
    if isinstance(stored, dict) and isinstance(typed, dict):
        return {key: restored_like(value, typed.get(key)) for key, value in stored.items()}
    if isinstance(stored, list) and isinstance(typed, list) and len(stored) == len(typed):
        return list(map(restored_like, stored, typed))
    if type(stored) is int and isinstance(typed, dict) and "severity" in typed:
        # Up to version 3, a threshold was one float.
        return float(stored)
    is_respelled = type(stored) is int and isinstance(typed, float) and stored == typed
    return typed if is_respelled else stored


class Seal(NamedTuple):
    """What a run's content was when it was read or sealed."""

    digest: str
    """The digest of the document in its own format version.

    It cannot be computed again from an upgraded run.
    """
    fingerprint: str | None
    """A hash of the run in memory, or None for a working copy, which never leaves askagain."""


class Sealed(Model):
    """The base class of `Run`: what this module needs of a run, so that it need not import one."""

    if TYPE_CHECKING:
        kind: Any
        prompts: list[Prompt]
        responses: list[Response]
        sha256: str

    _seal: Seal | None = PrivateAttr(None)

    @property
    def actual_sha256(self) -> str:
        """Return the digest of the current content, or "" if the run was never sealed.

        An edit, in the file or in memory, changes it.
        """
        if self._seal and (
            not self._seal.fingerprint or self._seal.fingerprint == _fingerprint(self)
        ):
            return self._seal.digest
        was_never_sealed = self._seal is None and not self.sha256
        return "" if was_never_sealed else digest_of(self)

    @property
    def intact(self) -> bool:
        """Tell whether the content still matches the stored digest."""
        return self.actual_sha256 == self.sha256


S = TypeVar("S", bound=Sealed)


def digest(document: Json, responses: Iterable[bytes] | None = None) -> str:
    """Return the SHA-256 of the document without `sha256`, as compact ASCII JSON with sorted keys.

    If `responses` are given, they stand in for the document's own, and must already be in that
    form.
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
    """Return the run's document with an empty list of responses, and no digest."""
    is_trace = run.kind == "trace"
    excluded = {*_EXCHANGES, "whole_floats", "sha256", *(["prompts"] if is_trace else [])}
    head = run.model_dump(mode="json", exclude=excluded)
    head |= {"prompts": packed(run.prompts)} if is_trace else {}
    head["responses"] = []
    for name in ("resent", "filler"):
        head[name] = [
            exchange.model_dump(mode="json", exclude_defaults=True)
            for exchange in getattr(run, name)
        ]
    paths = [path for name in _REQUEST_HOLDERS for path in whole_floats(head[name], [name])]
    return head | {"whole_floats": paths}


def records_of(run: Sealed) -> Iterator[Json]:
    """Yield each response as it is stored.

    Defaults are left out, and equal tokens or vectors are stored only once.
    """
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
    """Compute the digest of the run as it would be written in the current format."""
    return digest(head_of(run), (canonical(record).encode() for record in records_of(run)))


def seal(run: Sealed) -> None:
    """Store the digest of the run's current content in the run."""
    run.sha256 = digest_of(run)
    remember_digest(run, run.sha256)


def remember_digest(run: Sealed, known_digest: str) -> None:
    """Record that the run has this digest for as long as nobody changes it."""
    run._seal = Seal(known_digest, _fingerprint(run))


def working_copy(run: S, known_digest: str) -> S:
    """Return a copy that keeps this digest when analysis rescores it or picks another headline."""
    copy = run.model_copy()
    copy._seal = Seal(known_digest, None)
    return copy


def _fingerprint(run: Sealed) -> str:
    """Return a hash of the run in memory, by which a change to it is noticed."""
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
