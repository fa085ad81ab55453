"""Reading and writing the run file."""

import json
from collections.abc import Iterator
from pathlib import Path

from askagain.files.writing import write_atomically
from askagain.schema.base import Json
from askagain.schema.run import Run
from askagain.schema.sealing import digest, seal, working_copy
from askagain.schema.upgrades import RUN_FORMAT, upgraded
from askagain.store.documents import checked_version, upgrading, validated

_LONG_LISTS = ("arms", "prompts", "responses", "filler")


def from_document(document: Json, name: str) -> Run:
    """A working copy, with the digest of the document as it was stored."""
    checked_version(document, name, RUN_FORMAT)
    as_stored = digest(document)
    with upgrading(name):
        current = upgraded(document, RUN_FORMAT)
    return working_copy(validated(Run, current, name), as_stored)


def write_run(run: Run, path: Path) -> None:
    """Seal the run and write it, readable by its owner only."""
    write_atomically(path, (text.encode() for text in _lines(seal(run))), private=True)


def _lines(document: Json) -> Iterator[str]:
    """One prompt or response to a line, so that the file suits grep and diff."""
    compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode
    for index, (key, value) in enumerate(document.items()):
        yield f'{"," if index else "{"}\n"{key}": '
        if key in _LONG_LISTS and value:
            for position, item in enumerate(value):
                yield f"{',' if position else '['}\n{compact(item)}"
            yield "\n]"
        else:
            yield compact(value)
    yield "\n}\n"
