"""Opening a file or standard input, plain or gzip, up to a limit."""

import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from askagain import limits
from askagain.errors import InputError


@contextmanager
def opened(path: str | Path, limit: int, refusal: InputError) -> "Iterator[io.BufferedReader[Any]]":
    """`-` is standard input. Past `limit` bytes, after decompression, it raises `refusal`."""
    try:
        with ExitStack() as stack:
            if str(path) != "-" and Path(path).stat().st_size > limit:
                raise refusal
            raw = sys.stdin.buffer
            if str(path) != "-":
                raw = stack.enter_context(Path(path).open("rb"))
            file = io.BufferedReader(_Bounded(raw, limit, refusal), limits.MIB)
            if file.peek(2).startswith(b"\x1f\x8b"):
                unzipped = stack.enter_context(gzip.GzipFile(fileobj=file))
                file = io.BufferedReader(_Bounded(unzipped, limit, refusal), limits.MIB)
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}). Get a new copy.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


class _Bounded(io.RawIOBase):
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
