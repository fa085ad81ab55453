"""Writing a file whole or not at all, and checking beforehand that it may be written."""

import os
import secrets
from collections.abc import Iterable
from pathlib import Path

from askagain.errors import InputError
from askagain.option_names import option, option_with_value


def write_atomically(path: Path, blocks: Iterable[bytes], *, private: bool = False) -> None:
    """Write the blocks to a temporary file, then rename it to `path`.

    Missing folders are created. With `private`, only the owner can read the file. An existing path
    that is not a regular file is written to directly.
    """
    try:
        if path.exists() and not path.is_file():
            # Such as /dev/stdout, which a rename would replace.
            path.write_bytes(b"".join(blocks))
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = target.with_name(f".{secrets.token_hex(6)}.tmp")
        mode = 0o600 if private else 0o666
        try:
            with open(
                temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)
            ) as file:
                file.writelines(blocks)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(path, error) from None


def write_text(path: Path, text: str) -> None:
    """Write text to a file atomically, as UTF-8."""
    write_atomically(path, [text.encode()])


def refuse_existing(path: Path, force: bool) -> None:
    """Raise InputError if the file exists, unless `force` allows replacing it."""
    if path.is_file() and not force:
        raise InputError(
            f"{path} already exists. Choose another {option('out')}, or replace it with"
            f" {option_with_value('force', True)}."
        )


def cannot_write(path: Path, error: OSError) -> InputError:
    """Build the error that tells the user why a file could not be written."""
    return InputError(
        f"Cannot write {path}: {error.strerror}. Choose a file in a folder that you can write to "
        "and that has room."
    )


def refuse_unwritable(path: Path) -> None:
    """Raise InputError if the path is a folder, or is not in a folder that can be written to.

    Call it before the work whose result would be lost.
    """
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"Cannot write {path}. Name a file in a folder that you can write to.")
