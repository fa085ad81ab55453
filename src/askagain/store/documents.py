"""Checking a stored document's format, version and shape."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from askagain.errors import InputError
from askagain.schema.base import Json
from askagain.schema.upgrades import newest_version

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
