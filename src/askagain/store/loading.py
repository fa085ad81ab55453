"""Opening run files, journals and reports by path."""

import json
from contextlib import suppress
from pathlib import Path

from askagain import limits
from askagain.errors import InputError
from askagain.files.reading import opened
from askagain.files.text import read_bytes
from askagain.option_names import option_at
from askagain.schema.base import Json
from askagain.schema.run import Run
from askagain.schema.sealing import seal
from askagain.store.documents import check_format, collector_paused
from askagain.store.journal import JOURNAL_START, journal_path, parse_journal
from askagain.store.memory import largest_run_file
from askagain.store.parsing import parse_document
from askagain.store.runfile import parse_run


def read_run(path: Path) -> Run:
    """A run file, plain or gzip, or a journal."""
    if path.name and not path.exists() and journal_path(path).is_file():
        raise InputError(
            f"{path} has not been written, but its journal exists. Finish the run with"
            f" {option_at('resume', True)}, or read what there is by naming {journal_path(path)}."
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
    """Beside a run file, the journal of a later try that has not ended."""
    journal = journal_path(path) if path.name else path
    if not journal.is_file():
        return None
    with journal.open("rb") as file, suppress(ValueError, LookupError, TypeError):
        if json.loads(file.readline())["run"]["started_at"] < started_at:
            return None
    return journal


def read_report(path: Path) -> Json:
    document = parse_document(read_bytes(path, limits.RUN_FILE_BYTES), str(path))
    check_format(document, str(path), "askagain-report")
    return document
