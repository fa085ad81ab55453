"""Reading and writing baselines: the pinned answers that a later run is checked against."""

import json
from pathlib import Path

from askagain import limits
from askagain.errors import InputError
from askagain.files.text import read_bytes
from askagain.files.writing import write_text
from askagain.schema.baseline import Baseline
from askagain.schema.run import Run
from askagain.schema.sealing import restore_floats, seal
from askagain.schema.upgrades import BASELINE_FORMAT
from askagain.store.parsing import checked_version, parse_document, validated
from askagain.store.runfile import lines_of

# A baseline names its format within this many bytes of its start.
_HEADER_BYTES = 200


def is_baseline(path: Path) -> bool:
    """Tell whether a file is a baseline.

    Only its first bytes are read, so that a large run file is not read twice.
    """
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return BASELINE_FORMAT.encode() in file.read(_HEADER_BYTES).replace(b"\0", b"")


def holds_answers(path: Path) -> bool:
    """Tell whether a file is a valid baseline that was pinned from an endpoint."""
    try:
        return is_baseline(path) and bool(read_baseline(path).runs)
    except InputError:
        return False


def read_baseline(path: Path) -> Baseline:
    """Read a baseline of any known version. Raise InputError if it was edited or damaged."""
    document = parse_document(read_bytes(path, limits.INPUT_FILE_BYTES), str(path))
    checked_version(document, str(path), BASELINE_FORMAT)
    for run in document["runs"] if isinstance(document.get("runs"), list) else ():
        if isinstance(run, dict):
            restore_floats(run, run.get("whole_floats"))
    baseline = validated(Baseline, document, str(path))
    if not all(run.intact and run.kind == "fingerprint" and run.spec for run in baseline.runs):
        raise InputError(
            f"The answers in {path} do not match their digest, so it was edited or damaged. Get an"
            " unedited copy, or pin again."
        )
    return baseline


def write_baseline(baseline: Baseline, path: Path) -> None:
    """Write a baseline with one answer to a line, so that a new pin makes a readable diff."""
    text = json.dumps(baseline.model_dump(mode="json", exclude={"runs"}), indent=1)
    if baseline.runs:
        runs = ",\n".join("".join(lines_of(_resealed(run))).rstrip() for run in baseline.runs)
        text = f'{text.removesuffix("}").rstrip()},\n "runs": [{runs}]\n}}'
    write_text(path, text + "\n")


def _resealed(run: Run) -> Run:
    """Return a copy of the run with its digest recomputed, if the run is intact.

    A run that was read from an earlier format version still has that version's digest.
    """
    copy = run.model_copy()
    if run.intact:
        seal(copy)
    return copy


def without_address(run: Run) -> Run:
    """Return a sealed copy of the run without the server's address and connection options.

    A baseline is committed and shared, so it must not say where its server is.
    """
    assert run.spec
    settings = {k: v for k, v in run.spec.settings.items() if k != "record_base_url"}
    spec = run.spec.model_copy(update={"settings": settings, "connection": {}, "header_names": []})
    copy = run.model_copy(update={"endpoint": None, "spec": spec})
    seal(copy)
    return copy
