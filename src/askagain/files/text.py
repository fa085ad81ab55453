"""Reading a file or standard input as text, with a size limit, gzip and encoding detection."""

import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from askagain import limits
from askagain.errors import InputError
from askagain.option_names import option, option_with_value

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_ENCODINGS = (*_UNICODE, "cp1252", "cp1251", "cp932", "gb18030")
_CONTROL = re.compile("[\x00-\x06\x0e-\x19]")
_FENCED = re.compile(r"(\s*)```\w*(\s(?:(?!\n```).)*+\n)```\s*", re.DOTALL)

_TO_JSON_LINES = (
    'Convert it: pandas.read_{}(path).to_json("rows.jsonl", orient="records", lines=True).'
)
_OFFICE = "a spreadsheet, an office document or an archive. Save the sheet as CSV, or unpack it."
_NOT_TEXT = {
    b"PK\x03\x04": _OFFICE,
    b"\xd0\xcf\x11\xe0": "a spreadsheet or an office document. Save it as CSV or plain text.",
    b"PAR1\x15": f"a Parquet file. {_TO_JSON_LINES.format('parquet')}",
    b"ARROW1\x00": f"an Arrow file. {_TO_JSON_LINES.format('feather')}",
    b"%PDF-": "a PDF. Copy its text into a plain text file.",
    b"{\\rtf1": "rich text. Save it as plain text.",
}
"""The description and remedy for each kind of file that is not text, by its first bytes."""


@contextmanager
def opened(path: str | Path, limit: int, refusal: InputError) -> "Iterator[io.BufferedReader[Any]]":
    """Open a file for reading bytes, or standard input for `-`, and decompress any gzip.

    Raise `refusal` past `limit` bytes, whether before or after decompression.
    """
    try:
        with ExitStack() as stack:
            if str(path) != "-" and Path(path).stat().st_size > limit:
                raise refusal
            raw = sys.stdin.buffer
            if str(path) != "-":
                raw = stack.enter_context(Path(path).open("rb"))
            file = io.BufferedReader(_BoundedReader(raw, limit, refusal), limits.MIB)
            if file.peek(2).startswith(b"\x1f\x8b"):
                unzipped = stack.enter_context(gzip.GzipFile(fileobj=file))
                file = io.BufferedReader(_BoundedReader(unzipped, limit, refusal), limits.MIB)
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}). Get a new copy.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


class _BoundedReader(io.RawIOBase):
    """A reader that raises `refusal` once more than `limit` bytes have been read."""

    def __init__(self, file: Any, limit: int, refusal: InputError) -> None:
        self._file, self._room, self._refusal = file, limit, refusal

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._file.readinto(buffer)
        self._room -= count
        if self._room < 0:
            raise self._refusal
        return count


@dataclass(frozen=True)
class Source:
    """The decoded text of an input file, with the name to use for it in messages."""

    name: str
    text: str
    guessed_encoding: str | None = None
    """The detected encoding, if the user named none and it is neither ASCII nor Unicode."""

    @property
    def notes(self) -> list[str]:
        """Return a note for the user if the encoding was guessed."""
        if self.guessed_encoding is None:
            return []
        return [
            f"The file is not UTF-8 and was read as {self.guessed_encoding}."
            f" {option('encoding')} overrides that."
        ]

    @property
    def suffix(self) -> str:
        """Return the file's suffix in lower case, ignoring a final `.gz`."""
        return Path(self.name.lower().removesuffix(".gz")).suffix

    def unfenced(self) -> "Source":
        """Return the source without a Markdown code fence around it, keeping its line numbers."""
        fenced = _FENCED.fullmatch(self.text)
        return replace(self, text=fenced[1] + fenced[2]) if fenced else self

    def error(self, line: int, cause: str) -> InputError:
        """Build an error that names this file and a line in it."""
        return InputError(f"{self.name}, line {line}: {cause}")


def read_source(
    path: str | Path, encoding: str | None = None, limit: int = limits.INPUT_FILE_BYTES
) -> Source:
    """Read a file, or standard input for `-`, plain or gzip."""
    return source_of(path, read_bytes(path, limit), encoding)


def source_of(path: str | Path, data: bytes, encoding: str | None) -> Source:
    """Decode a file's bytes, detecting the encoding if none is given.

    Raise InputError if they are not text in that encoding.
    """
    name = "standard input" if str(path) == "-" else str(path)
    refuse_binary(name, data)
    chosen = encoding or _detect_encoding(data)
    try:
        text = data.decode(chosen)
    except LookupError:
        raise InputError(
            f"{encoding!r} is not an encoding. Try {option_with_value('encoding', 'utf-8')}."
        ) from None
    except UnicodeError as error:
        raise _undecodable(name, data, error) from None
    if _CONTROL.search(text, 0, 4096):
        raise InputError(f"{name} is not a text file. Save it as text, CSV or JSON Lines.")
    # ASCII reads the same whichever of them was chosen.
    is_guess = encoding is None and chosen.lower() not in _UNICODE and not text.isascii()
    return Source(name, text.lstrip("\ufeff"), chosen if is_guess else None)


def refuse_binary(name: str, data: bytes) -> None:
    """Raise InputError if the data starts like a known format that is not plain text."""
    for start, description in _NOT_TEXT.items():
        if data.startswith(start):
            raise InputError(f"{name} is not a text file, but {description}")


def with_plain_breaks(text: str) -> str:
    """Replace the line breaks of Windows and old Macs with line feeds."""
    return re.sub(r"\r\n?", "\n", text)


def read_bytes(path: str | Path, limit: int) -> bytes:
    """Read a file, or standard input for `-`, plain or gzip. Refuse over `limit` bytes."""
    name = "standard input" if str(path) == "-" else str(path)
    refusal = InputError(
        f"{name} holds more than the limit of {limit // limits.MIB} MiB. Split it."
    )
    with opened(path, limit, refusal) as file:
        return file.read()


def _detect_encoding(data: bytes) -> str:
    """Guess the encoding among the supported ones, falling back on UTF-8."""
    import chardet  # Slow to import, and reading a run file has no use for it.

    guess = chardet.detect(
        data,
        include_encodings=_ENCODINGS,
        max_bytes=limits.INPUT_FILE_BYTES,
        no_match_encoding="utf-8",
    )
    return guess["encoding"] or "utf-8"


def _undecodable(name: str, data: bytes, error: UnicodeError) -> InputError:
    """Build the error that names the line on which decoding failed."""
    line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
    return InputError(
        f"{name}, line {line}: this is not {getattr(error, 'encoding', 'valid')} text. "
        f"Save the file as UTF-8, or name its encoding with {option('encoding')}."
    )
