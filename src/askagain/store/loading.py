"""Opening run files, journals, baselines and reports by path."""

import io
import json
from pathlib import Path

from askagain import limits
from askagain.errors import InputError
from askagain.files.text import read_bytes
from askagain.files.writing import write_text
from askagain.option_names import option_at
from askagain.schema.base import Json
from askagain.schema.baseline import Baseline
from askagain.schema.run import Run
from askagain.schema.sealing import seal
from askagain.schema.upgrades import BASELINE_FORMAT
from askagain.store.documents import (
    check_format,
    checked_version,
    collector_paused,
    parse_document,
    validated,
)
from askagain.store.journal import JOURNAL_START, journal_path, parse_journal
from askagain.store.runfile import from_document


def read_run(path: Path) -> Run:
    """A run file, plain or gzip, or a journal."""
    if path.name and not path.exists() and journal_path(path).is_file():
        raise InputError(
            f"{path} has not been written, but its journal exists. Finish the run with"
            f" {option_at('resume', True)}, or read what there is by naming {journal_path(path)}."
        )
    data = read_bytes(path, limits.RUN_FILE_BYTES)
    if data.startswith(JOURNAL_START):
        run, _ = parse_journal(iter(io.BytesIO(data)), str(path))
        seal(run)
        return run
    with collector_paused():
        document = parse_document(data, str(path))
        del data
        return from_document(document, str(path))


def read_baseline(path: Path) -> Baseline:
    document = parse_document(read_bytes(path, limits.INPUT_FILE_BYTES), str(path))
    checked_version(document, str(path), BASELINE_FORMAT)
    return validated(Baseline, document, str(path))


def write_baseline(baseline: Baseline, path: Path) -> None:
    write_text(path, json.dumps(baseline.model_dump(mode="json"), indent=1) + "\n")


def read_report(path: Path) -> Json:
    document = parse_document(read_bytes(path, limits.RUN_FILE_BYTES), str(path))
    check_format(document, str(path), "askagain-report")
    return document
