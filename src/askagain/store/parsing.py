"""Parsing a stored document strictly, and checking its size, format, version and shape."""

import gc
import io
import json
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from askagain import limits
from askagain.errors import InputError
from askagain.schema.base import Json
from askagain.schema.upgrades import newest_version

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SPACE = re.compile(r"[ \t\r\n]*")
_PIECE = 2 * limits.MIB


def parse_document(data: bytes, name: str) -> Json:
    with _parsing(name):
        text = data.decode(json.detect_encoding(data))
        document = _DECODER.decode(text)
        if _SURROGATE.search(text):
            _refuse_half_pairs(document)
    if not isinstance(document, dict):
        raise _not_ours(name)
    return document


def parse_in_pieces(
    file: io.BufferedReader, name: str, long_list: str, take: Callable[[list[Any]], None]
) -> Json:
    """The document with that list empty. `take` gets its items, some at a time."""
    members: list[tuple[str, Any]] = []
    with _parsing(name):
        scanner = _Scanner(io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), newline=""))
        if scanner.next_character() != "{":
            scanner.value()
            raise _not_ours(name)
        for _ in scanner.items("}"):
            if not isinstance(key := scanner.value(), str):
                raise ValueError("a key is not a string")
            scanner.expect(":")
            if key == long_list and scanner.next_character() == "[":
                for batch in scanner.batches():
                    take(batch)
                members.append((key, []))
            else:
                members.append((key, scanner.value()))
        if scanner.next_character():
            raise ValueError("something follows its end")
        return _without_doubles(members)


class _Scanner:
    """Walks the outer levels of a JSON text, and leaves each value to `json`."""

    def __init__(self, file: io.TextIOWrapper) -> None:
        self._file, self._text, self._at = file, "", 0
        self._has_surrogates = False

    def next_character(self) -> str:
        """Past any space. Empty at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_on():
                return self._text[self._at : self._at + 1]

    def expect(self, characters: str) -> str:
        found = self.next_character()
        if not found or found not in characters:
            raise ValueError(f"expected {' or '.join(characters)}")
        self._at += 1
        return found

    def items(self, closing: str) -> Iterator[None]:
        """Stops at the start of each item of the list or object that opens here."""
        self._at += 1
        if self.next_character() == closing:
            self._at += 1
            return
        yield
        while self.expect("," + closing) == ",":
            yield

    def batches(self) -> Iterator[list[Any]]:
        """The items of the list that opens here, as many at a time as one piece holds."""
        batch: list[Any] = []
        piece = self._text
        for _ in self.items("]"):
            lines = [] if batch else self._whole_lines()
            batch += lines or [self.value()]
            if self._text is not piece:
                yield batch
                batch, piece = [], self._text
        if batch:
            yield batch

    def _whole_lines(self) -> list[Any]:
        """Much quicker, where each line is an item. Empty if the piece's lines are no such list."""
        end = self._text.rfind(",\n", self._at)
        if end < 0 or self._has_surrogates:
            return []
        try:
            values: list[Any] = _DECODER.decode(f"[{self._text[self._at : end]}]")
        except json.JSONDecodeError:
            return []
        self._at = end if values else self._at
        return values

    def value(self) -> Any:
        self.next_character()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if self._read_on():
                    continue
                raise ValueError(error.msg) from None
            # A number at the end of a piece may go on in the next.
            if end + len("e+") < len(self._text) or not self._read_on():
                break
        if self._has_surrogates and _SURROGATE.search(self._text, self._at, end):
            _refuse_half_pairs(value)
        self._at = end
        return value

    def _read_on(self) -> bool:
        more = self._file.read(max(_PIECE, 3 * (len(self._text) - self._at)))
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
            self._has_surrogates = bool(_SURROGATE.search(self._text))
        return bool(more)


@contextmanager
def _parsing(name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise InputError(
            f"{name} is damaged or is not JSON ({cause}). Get a complete copy of the file."
        ) from None


def _not_ours(name: str) -> InputError:
    return InputError(f"{name} was not written by askagain. Check the path.")


def _refuse_half_pairs(value: Any) -> None:
    """No report could be written with half of a surrogate pair."""
    json.dumps(value, ensure_ascii=False).encode()


def _without_doubles(pairs: list[tuple[str, Any]]) -> Json:
    """A reader would see one of a key's two values, and the digest the other."""
    members = dict(pairs)
    if len(members) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key[:40]!r} is given twice")
    return members


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")


_DECODER = json.JSONDecoder(parse_constant=_refuse_constant, object_pairs_hook=_without_doubles)


M = TypeVar("M", bound=BaseModel)


def check_format(document: Json, name: str, expected: str) -> None:
    found = document.get("format")
    if found != expected:
        is_ours = isinstance(found, str) and found.startswith("askagain-")
        actual = (
            f"it is an askagain {str(found)[9:40]} file" if is_ours else "it has no such format"
        )
        kind = expected.removeprefix("askagain-")
        raise InputError(f"{name} is not an askagain {kind} file: {actual}. Check the path.")


def checked_version(document: Json, name: str, file_format: str) -> int:
    """Refuses another format, and a version that this askagain does not know."""
    check_format(document, name, file_format)
    version, newest = document.get("version"), newest_version(file_format)
    if type(version) is not int or version < 1:
        raise InputError(f"{name} is damaged at version. Get an unedited copy of the file.")
    if version > newest:
        raise InputError(
            f"{name} has {file_format.removeprefix('askagain-')} format version {version}, from a "
            f"newer askagain; this one reads up to version {newest}. Upgrade askagain to open it."
        )
    return version


@contextmanager
def upgrading(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(f"{name} is damaged: {error}. Get an unedited copy of the file.") from None


def validated(model: type[M], document: Any, name: str) -> M:
    try:
        return model.model_validate(document)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise damaged_at(name, first["loc"], first["msg"]) from None


def damaged_at(name: str, place: tuple[str | int, ...], cause: str) -> InputError:
    where = ".".join(map(str, place)) or "the top level"
    return InputError(f"{name} is damaged at {where}: {cause}. Get an unedited copy of the file.")


@contextmanager
def collector_paused() -> Iterator[None]:
    """The cycle collector would rescan, again and again, objects that all stay alive."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


_BYTES_PER_BYTE = 3
_BASE_BYTES = 200 * limits.MIB


def largest_run_file() -> int:
    if sys.platform == "win32":
        return limits.RUN_FILE_BYTES
    import resource

    ceilings = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if (allowed := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        ceilings.append(allowed)
    with suppress(OSError, ValueError):
        # A container's limit.
        ceilings.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    room = max(min(ceilings) - _BASE_BYTES, _BASE_BYTES)
    return min(limits.RUN_FILE_BYTES, room // _BYTES_PER_BYTE)
