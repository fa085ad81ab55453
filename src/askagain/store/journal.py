"""The journal: an append-only record of a run in progress, from which the run can be resumed.

The first line holds the run without its responses. Each further line holds one event, such as a
response or a new step of the experiment.
"""

import contextlib
import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field, PlainSerializer

from askagain.errors import InputError
from askagain.files.writing import write_atomically
from askagain.option_names import option_with_value
from askagain.schema.base import Model
from askagain.schema.plan import Prompt, Step
from askagain.schema.readings import Reading
from askagain.schema.response import Exchange, Response
from askagain.schema.run import Change, Run
from askagain.schema.sealing import head_of
from askagain.schema.shared_turns import packed, unpacked
from askagain.schema.traces import ProgramRun
from askagain.schema.upgrades import (
    JOURNAL_FORMAT,
    RUN_FORMAT,
    newest_version,
    upgraded_journal_line,
)
from askagain.store.parsing import (
    checked_version,
    collector_paused,
    parse_document,
    upgrading,
    validated,
)

JOURNAL_START = b'{"format":"askagain-journal"'


class StepEntry(Step):
    """A step after the first, with every change that the preflight has made to requests so far."""

    preflight: list[Change] = Field(default_factory=list)


class ProgramEntry(Model):
    """One run of a traced program, with the requests that no earlier run sent."""

    prompts: Annotated[list[Prompt], BeforeValidator(unpacked), PlainSerializer(packed)]
    run: ProgramRun


_KINDS: dict[type[BaseModel], bytes] = {
    Response: b"response",
    Exchange: b"filler",
    StepEntry: b"step",
    ProgramEntry: b"program",
    Reading: b"reading",
}


def journal_path(run_path: Path) -> Path:
    """Return the path of the journal that belongs to a run file."""
    return run_path.with_name(run_path.name + ".journal")


class Journal:
    """A journal file that is open for appending."""

    def __init__(self, path: Path, run: Run) -> None:
        """Start the journal with the run so far, atomically replacing any older journal."""
        self.path = path
        version = newest_version(JOURNAL_FORMAT)
        head = {"format": JOURNAL_FORMAT, "version": version, "run": head_of(run)}
        first = json.dumps(head, separators=(",", ":")).encode() + b"\n"
        responses = (_line(b"response", response) for response in run.responses)
        write_atomically(path, itertools.chain([first], responses), private=True)
        self._file = path.open("ab", buffering=0)
        self._is_empty = not run.responses

    def append(self, entry: Exchange | StepEntry | ProgramEntry | Reading) -> None:
        """Hand the entry to the operating system, so that it outlives this process."""
        self._write(_line(_KINDS[type(entry)], entry))

    def append_resent(self, entry: Exchange) -> None:
        """Record an attempt that is not a result, because its request is sent again."""
        self._write(_line(b"resent", entry))

    def remove_if_empty(self) -> None:
        """Close and delete the journal if it holds nothing but its first line."""
        if self._is_empty:
            self.close()
            self.path.unlink()

    def _write(self, line: bytes) -> None:
        self._is_empty = False
        try:
            while line:
                line = line[self._file.write(line) :]
        except OSError as error:
            # Anything written after half a line would bury it in the middle of the file.
            self._file.close()
            raise InputError(
                f"Cannot write {self.path}: {error.strerror}. The responses so far are in it. "
                f"Make room, then go on with {option_with_value('resume', True)}."
            ) from None

    def sync(self) -> None:
        """Flush what was appended to the disk, so that it survives a power cut."""
        with contextlib.suppress(OSError, ValueError):
            os.fsync(self._file.fileno())

    def close(self) -> None:
        """Close the file and leave it on disk."""
        self._file.close()


def _line(kind: bytes, entry: BaseModel) -> bytes:
    return b'{"%s":%s}\n' % (kind, entry.model_dump_json(exclude_defaults=True).encode())


def parse_journal(lines: Iterator[bytes], name: str) -> tuple[Run, bool]:
    """Return the run that a journal holds, and whether its last line was cut short.

    A damaged line anywhere else raises InputError.
    """
    with collector_paused():
        head = parse_document(next(lines, b""), name)
        version = checked_version(head, name, JOURNAL_FORMAT)
        document = head.get("run")
        if not isinstance(document, dict):
            raise InputError(
                f"{name} is damaged on line 1. Start again with {option_with_value('force', True)}."
            )
        checked_version(document, name, RUN_FORMAT)
        run = validated(Run, document, name)
        torn: InputError | None = None
        for number, line in enumerate(lines, 2):
            if torn:
                raise torn
            try:
                _apply(run, line, version, f"{name}, line {number},")
            except InputError as error:
                torn = error
        return validated(Run, dict(run), name), torn is not None


def read_journal(path: Path) -> tuple[Run, bool]:
    """Return the run in a journal file, and whether its last line was cut short."""
    with path.open("rb") as file:
        return parse_journal(iter(file), str(path))


def _apply(run: Run, line: bytes, version: int, name: str) -> None:
    """Add the event on one journal line to the run."""
    with upgrading(name):
        entry = upgraded_journal_line(parse_document(line, name), version)
    if "response" in entry:
        run.responses.append(validated(Response, entry["response"], name))
    elif "resent" in entry:
        run.resent.append(validated(Response, entry["resent"], name))
    elif "filler" in entry:
        run.filler.append(validated(Exchange, entry["filler"], name))
    elif "reading" in entry:
        run.readings.append(validated(Reading, entry["reading"], name))
    elif "program" in entry and run.trace:
        program = validated(ProgramEntry, entry["program"], name)
        run.prompts += program.prompts
        run.trace.runs.append(program.run)
    else:
        step = validated(StepEntry, entry.get("step"), name)
        known = {arm.name for arm in run.arms}
        in_batches = {batch.arm for batch in step.volleys} - {arm.name for arm in step.arms}
        if not step.more.keys() | in_batches <= known:
            raise InputError(f"{name} names an arm that is not in the run. Get an unedited copy.")
        run.add_step(step)
        run.preflight = step.preflight
