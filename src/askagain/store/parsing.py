"""Parsing a stored JSON document strictly, and checking its size, format, version and shape.

Throughout, `name` is what an error message calls the file.
"""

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
# The minimum number of characters that the scanner asks the file for at a time.
_PIECE = 2 * limits.MIB
_MEMORY_PER_FILE_BYTE = 3
_RESERVED_BYTES = 200 * limits.MIB

M = TypeVar("M", bound=BaseModel)


def parse_document(data: bytes, name: str) -> Json:
    """Parse a JSON object, refusing duplicate keys, NaN, infinity and lone surrogates."""
    with _parsing(name):
        text = data.decode(json.detect_encoding(data))
        document = _DECODER.decode(text)
        if _SURROGATE.search(text):
            _refuse_lone_surrogates(document)
    if not isinstance(document, dict):
        raise _not_ours(name)
    return document


def parse_in_pieces(
    file: io.BufferedReader, name: str, long_list: str, take: Callable[[list[Any]], None]
) -> Json:
    """Parse a JSON object without holding its one long list in memory.

    The items under the key `long_list` are passed to `take`, some at a time. In the document that
    is returned, that list is empty.
    """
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
        return _without_duplicate_keys(members)


class _Scanner:
    """A reader that walks the outer levels of a JSON text, and leaves each value to `json`."""

    def __init__(self, file: io.TextIOWrapper) -> None:
        self._file, self._text, self._index = file, "", 0
        self._has_surrogates = False

    def next_character(self) -> str:
        """Skip whitespace and return the next character unconsumed, or "" at the end."""
        while True:
            self._index = _SPACE.match(self._text, self._index).end()  # type: ignore[union-attr]
            if self._index < len(self._text) or not self._read_more():
                return self._text[self._index : self._index + 1]

    def expect(self, characters: str) -> str:
        """Consume and return the next character, which must be one of `characters`."""
        found = self.next_character()
        if not found or found not in characters:
            raise ValueError(f"expected {' or '.join(characters)}")
        self._index += 1
        return found

    def items(self, closing: str) -> Iterator[None]:
        """Yield at the start of each item of the list or object that opens here."""
        self._index += 1
        if self.next_character() == closing:
            self._index += 1
            return
        yield
        while self.expect("," + closing) == ",":
            yield

    def batches(self) -> Iterator[list[Any]]:
        """Yield the items of the list that opens here, as many at a time as the buffer holds."""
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
        """Parse all complete lines in the buffer at once, which is much quicker.

        This works where each line is one list item. Otherwise, return an empty list.
        """
        end = self._text.rfind(",\n", self._index)
        if end < 0 or self._has_surrogates:
            return []
        try:
            values: list[Any] = _DECODER.decode(f"[{self._text[self._index : end]}]")
        except json.JSONDecodeError:
            return []
        self._index = end if values else self._index
        return values

    def value(self) -> Any:
        """Parse and return the next value, reading more of the file as needed."""
        self.next_character()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._index)
            except json.JSONDecodeError as error:
                if self._read_more():
                    continue
                raise ValueError(error.msg) from None
            # A number at the end of a piece may go on in the next.
            if end + len("e+") < len(self._text) or not self._read_more():
                break
        if self._has_surrogates and _SURROGATE.search(self._text, self._index, end):
            _refuse_lone_surrogates(value)
        self._index = end
        return value

    def _read_more(self) -> bool:
        """Read more of the file into the buffer, and tell whether there was any."""
        more = self._file.read(max(_PIECE, 3 * (len(self._text) - self._index)))
        if more:
            self._text, self._index = self._text[self._index :] + more, 0
            self._has_surrogates = bool(_SURROGATE.search(self._text))
        return bool(more)


@contextmanager
def _parsing(name: str) -> Iterator[None]:
    """Turn a parsing error in the block into an InputError that names the file."""
    try:
        yield
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise InputError(
            f"{name} is damaged or is not JSON ({cause}). Get a complete copy of the file."
        ) from None


def _not_ours(name: str) -> InputError:
    return InputError(f"{name} was not written by askagain. Check the path.")


def _refuse_lone_surrogates(value: Any) -> None:
    """Raise ValueError for half of a surrogate pair, with which no report could be written."""
    json.dumps(value, ensure_ascii=False).encode()


def _without_duplicate_keys(pairs: list[tuple[str, Any]]) -> Json:
    """Build a dict from the pairs, and raise ValueError if a key is repeated.

    Otherwise a reader would see one of the key's two values, and the digest the other.
    """
    members = dict(pairs)
    if len(members) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key[:40]!r} is given twice")
    return members


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")


_DECODER = json.JSONDecoder(
    parse_constant=_refuse_constant, object_pairs_hook=_without_duplicate_keys
)


def check_format(document: Json, name: str, expected: str) -> None:
    """Raise InputError unless the document has the expected format."""
    found = document.get("format")
    if found != expected:
        is_ours = isinstance(found, str) and found.startswith("askagain-")
        actual = (
            f"it is an askagain {str(found)[9:40]} file" if is_ours else "it has no such format"
        )
        kind = expected.removeprefix("askagain-")
        raise InputError(f"{name} is not an askagain {kind} file: {actual}. Check the path.")


def checked_version(document: Json, name: str, file_format: str) -> int:
    """Return the document's format version.

    Raise InputError for another format, or for a version that this askagain does not know.
    """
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
    """Report a ValueError from upgrading an older document as damage to the file."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{name} is damaged: {error}. Get an unedited copy of the file.") from None


def validated(model: type[M], document: Any, name: str) -> M:
    """Return the document as a `model`, or raise InputError that locates the first fault."""
    try:
        return model.model_validate(document)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise damaged_at(name, first["loc"], first["msg"]) from None


def damaged_at(name: str, location: tuple[str | int, ...], cause: str) -> InputError:
    """Return the error for a file that is invalid at the given path of keys and indexes."""
    where = ".".join(map(str, location)) or "the top level"
    return InputError(f"{name} is damaged at {where}: {cause}. Get an unedited copy of the file.")


@contextmanager
def collector_paused() -> Iterator[None]:
    """Disable the garbage collector for the duration of the block.

    It would otherwise rescan, again and again, objects that all stay alive.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def largest_run_file() -> int:
    """Return the size in bytes of the largest run file that this machine has the memory to read."""
    if sys.platform == "win32":
        return limits.RUN_FILE_BYTES
    import resource

    ceilings = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if (allowed := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        ceilings.append(allowed)
    with suppress(OSError, ValueError):
        # A container's limit.
        ceilings.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    room = max(min(ceilings) - _RESERVED_BYTES, _RESERVED_BYTES)
    return min(limits.RUN_FILE_BYTES, room // _MEMORY_PER_FILE_BYTE)
