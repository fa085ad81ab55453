"""Reading and writing run files, a response at a time, and opening journals and reports by path.

A run file holds its own SHA-256 digest, by which an edit or damage is noticed.
"""

import copy
import io
import json
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from pydantic import RootModel, ValidationError

from askagain import limits
from askagain.errors import InputError
from askagain.files.text import opened, read_bytes
from askagain.files.writing import write_atomically
from askagain.option_names import option_with_value
from askagain.schema.base import Json, canonical
from askagain.schema.response import Response
from askagain.schema.run import Run
from askagain.schema.sealing import (
    digest,
    head_of,
    records_of,
    restore_floats,
    restored_like,
    seal,
    working_copy,
)
from askagain.schema.upgrades import RUN_FORMAT, likely_floats, upgraded
from askagain.store.journal import JOURNAL_START, journal_path, parse_journal
from askagain.store.parsing import (
    check_format,
    checked_version,
    collector_paused,
    damaged_at,
    largest_run_file,
    parse_document,
    parse_in_pieces,
    upgrading,
    validated,
)

# These lists are written with one item to a line.
_LONG_LISTS = ("arms", "prompts", "responses", "resent", "filler", "readings")
_Responses = RootModel[list[Response]]


def parse_run(file: io.BufferedReader, name: str) -> Run:
    """Parse a run file into a working copy, which keeps the digest of the document as stored."""
    # The digest takes the keys in sorted order, so the responses must wait for the rest.
    with tempfile.SpooledTemporaryFile(16 * limits.MIB) as spool:
        responses: list[Response] = []
        damage: list[InputError] = []

        def take(records: list[Any]) -> None:
            spool.write(canonical(records)[1:-1].encode() + b"\n")
            try:
                responses.extend(_Responses.model_validate(records).root)
            except ValidationError as error:
                # Raised later, since the rest of the file may show it to be a newer version.
                index, *location = (first := error.errors(include_input=False)[0])["loc"]
                where = ("responses", len(responses) + int(index), *location)
                damage.append(damaged_at(name, where, first["msg"]))

        head = parse_in_pieces(file, name, "responses", take)
        checked_version(head, name, RUN_FORMAT)
        if damage:
            raise damage[0]
        restore_floats(head, head.get("whole_floats"))
        with upgrading(name):
            current = upgraded(head, RUN_FORMAT)
        run = validated(Run, current | ({"responses": responses} if responses else {}), name)
        return working_copy(run, _stored_digest(head, spool, run))


def write_run(run: Run, path: Path) -> None:
    """Seal the run with its digest and write it, readable by its owner only."""
    seal(run)
    write_atomically(path, (text.encode() for text in lines_of(run)), private=True)


def _stored_digest(head: Json, spool: IO[bytes], run: Run) -> str:
    """Return the digest of the document as stored, allowing for floats rewritten as integers.

    A tool such as jq rewrites 1.0 as 1. If restoring such floats gives the digest that the run
    claims, return that one.
    """

    def lines() -> Iterator[bytes]:
        spool.seek(0)
        return (line[:-1] for line in spool)

    def records() -> Iterator[Json]:
        return (record for line in lines() for record in json.loads(b"[%s]" % line))

    literal = digest(head, lines())
    if literal == run.sha256:
        return literal
    typed_head = restored_like(head, head_of(run))
    for float_paths in [[], *likely_floats(head)]:
        guess = copy.deepcopy(typed_head)
        restore_floats(guess, float_paths)
        responses = (
            canonical(restored_like(record, response.model_dump(mode="json"))).encode()
            for record, response in zip(records(), run.responses, strict=True)
        )
        if digest(guess, responses) == run.sha256:
            return run.sha256
    return literal


def lines_of(run: Run) -> Iterator[str]:
    """Yield the text of a run file, with one prompt or response to a line to suit grep and diff."""
    document = head_of(run) | {"responses": records_of(run), "sha256": run.sha256}
    compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode
    for index, (key, value) in enumerate(document.items()):
        yield f'{"," if index else "{"}\n"{key}": '
        if key in _LONG_LISTS:
            yield "["
            for position, item in enumerate(value):
                yield f"{',' if position else ''}\n{compact(item)}"
            yield "\n]"
        else:
            yield compact(value)
    yield "\n}\n"


def read_run(path: Path) -> Run:
    """Read a run from a run file or a journal, either of which may be compressed with gzip."""
    if path.name and not path.exists() and journal_path(path).is_file():
        raise InputError(
            f"{path} has not been written, but its journal exists. Finish the run with"
            f" {option_with_value('resume', True)}, or read what there is by naming"
            f" {journal_path(path)}."
        )
    limit = largest_run_file()
    refusal = InputError(
        f"{path} holds more than the limit of {limit // limits.MIB:,} MiB, which is a third of the"
        f" memory here and at most {limits.RUN_FILE_BYTES // limits.MIB:,}. Use a larger machine,"
        " or measure fewer or shorter answers, or without logprobs."
    )
    with opened(path, limit, refusal) as file, collector_paused():
        if not file.peek(len(JOURNAL_START)).startswith(JOURNAL_START):
            return parse_run(file, str(path))
        run, _ = parse_journal(iter(file), str(path))
    seal(run)
    run._is_from_journal = True
    return run


def newer_journal(path: Path, started_at: str | None) -> Path | None:
    """Return the journal beside a run file, unless it is from an earlier attempt than the run.

    Such a journal belongs to a later attempt that has not ended. Return None if there is none.
    """
    journal = journal_path(path) if path.name else path
    if not journal.is_file():
        return None
    with journal.open("rb") as file, suppress(ValueError, LookupError, TypeError):
        if json.loads(file.readline())["run"]["started_at"] < started_at:
            return None
    return journal


def read_report(path: Path) -> Json:
    """Read a report file as plain JSON, checking its format but not its fields."""
    document = parse_document(read_bytes(path, limits.RUN_FILE_BYTES), str(path))
    check_format(document, str(path), "askagain-report")
    return document
