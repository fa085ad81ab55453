"""Loads, saves and redacts runs.

A run is sealed with a digest of its content, which shows whether it was edited. A journal is the
file that a run is written to while it goes on. It lacks what is derived as a run ends, such as a
trace's order or an outcome's scores, so opening one derives that. Opening never changes a file.
"""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from askagain.analysis.arm_reports import figures_of
from askagain.diagnosis.conclusions import conclusions_of
from askagain.diagnosis.registry import state_of
from askagain.diagnosis.release_0_1 import stored_conclusions
from askagain.errors import InputError
from askagain.files.paths import name_to_share
from askagain.files.writing import refuse_existing
from askagain.option_names import cli_or_python, option_with_value
from askagain.outcomes.scoring import choose_scoring, scored
from askagain.rereading.verdicts import reread_conclusions
from askagain.schema.baseline import Baseline
from askagain.schema.run import Run
from askagain.schema.sealing import remember_digest, seal, working_copy
from askagain.store.baselines import is_baseline, read_baseline
from askagain.store.destination import exclusive
from askagain.store.journal import journal_path
from askagain.store.redaction import redacted
from askagain.store.runfile import newer_journal, read_run, write_run
from askagain.tracing.outcomes import complete_trace
from askagain.tuning.results import with_tuning

RunLike = Run | str | Path
T = TypeVar("T")


class _NotImportedError(InputError):
    """The file holds another tool's results, which must be imported first."""


def load(run: RunLike) -> Run:
    """Open a run file or a journal. A run is returned as it is."""
    if isinstance(run, Run):
        return run
    loaded = _read_and_finish(Path(run))
    remember_digest(loaded, loaded.actual_sha256)
    return loaded


def for_analysis(given: RunLike) -> Run:
    """Return a working copy of the run, whose digest is taken once, by this call.

    A diagnosis from release 0.1 ran fixed arms and no search, so its conclusions are drawn here.
    """
    run = given if isinstance(given, Run) else _read_and_finish(Path(given))
    run = working_copy(run, run.actual_sha256)
    if run.kind == "diagnosis" and not run.is_search:
        run.conclusions = stored_conclusions(run)
    return run


def read_askagain_file(read: Callable[[Path], T], path: Path, expected: str) -> T:
    """Read one of askagain's own files with `read`. `expected` names its kind in an error.

    Another tool's results are not damaged, only not yet imported, so their error says how to import
    them.
    """
    try:
        return read(path)
    except InputError:
        # Slow to import, and a sound file has no use for it.
        from askagain.evaluations.importing.reading import importable_kind

        if not (kind := importable_kind(path)):
            raise
    out = path.absolute().name.partition(".")[0] + "-run.json"
    command = shlex.join(["askagain", "import", str(path), "--out", out])
    remedy = cli_or_python(command, f"import_responses({str(path)!r})")
    then = "" if expected == "run" else f", and make the {expected} from that run"
    raise _NotImportedError(
        f"{path} is {kind}, not an askagain {expected} file. Import it first{then}: {remedy}"
    )


def load_baseline(given: Baseline | str | Path) -> Baseline:
    """Open a baseline file. A baseline is returned as it is."""
    if isinstance(given, Baseline):
        return given
    return read_askagain_file(read_baseline, Path(given), "baseline")


def _read_and_finish(path: Path) -> Run:
    """Read a run, and do what is done as a run ends if a journal still lacks that.

    Only a built-in outcome can be scored, since a user's grader is not available here.
    """
    run = read_askagain_file(read_run, path, "run")
    if run.trace and run.is_from_journal:
        seal(complete_trace(run))
    elif run.figures is None and run.outcome and run.intact and not run.redacted:
        name = run.outcome.name if run.outcome.source == "builtin" else None
        run = scored(run, choose_scoring(name, None))
        seal(run)
    return run


def for_comparison(given: RunLike, columns: dict[str, str] | None = None) -> Run:
    """Return a working copy of a run to compare.

    The file may also hold an evaluation's results, which are imported, or a baseline, whose latest
    run is taken.
    """
    if isinstance(given, Run):
        return for_analysis(given)
    if not is_baseline(Path(given)):
        try:
            return for_analysis(given)
        except _NotImportedError:
            return for_analysis(_imported(Path(given), columns or {}))
    if not (runs := read_baseline(Path(given)).runs):
        raise InputError(f"{given} is a baseline that holds no answers. Name its run file instead.")
    return for_analysis(runs[-1])


def _imported(path: Path, columns: dict[str, str]) -> Run:
    """Import an evaluation's results as a sealed run."""
    # Slow to import, and most files are runs.
    from askagain.evaluations.importing.builder import build_run
    from askagain.evaluations.importing.reading import read_paths

    run = with_figures(build_run(read_paths([path], columns, None), None, (), may_be_single=True))
    seal(run)
    return run


def file_name(given: RunLike) -> str | None:
    """Return the name of the run's file for a command on a page, or None if it has none.

    A diagnosis in memory knows where it was written.
    """
    path = (given.spec and given.spec.out) if isinstance(given, Run) else given
    return name_to_share(path) if path and str(path) != "-" else None


def newer_run_warning(given: RunLike, started_at: str | None) -> str | None:
    """Return a message if a newer run to the same file has not ended, and else None.

    In that case the file still holds the earlier run.
    """
    if isinstance(given, Run) or not (journal := newer_journal(Path(given), started_at)):
        return None
    return (
        f"{given} is not the latest run: {journal} is that of a newer one, which has not ended."
        f" Finish it with {option_with_value('resume', True)}, or remove the journal."
    )


def save(run: Run, out: str | Path, *, force: bool = False) -> None:
    """Write a run file. An existing file is replaced only with `force`."""
    path = Path(out)
    with exclusive(path):
        for file in (path, journal_path(path)):
            refuse_existing(file, force)
        write_run(_require_intact(run), path)
        journal_path(path).unlink(missing_ok=True)


def redact(run: RunLike) -> Run:
    """Return a copy without prompts, response text, tokens or outcome values.

    The copy has the same rates as the original.
    """
    whole = _require_intact(for_analysis(run))
    if whole.is_search and not whole.redacted:
        conclusions = conclusions_of(state_of(whole))
        whole.conclusions = with_tuning(conclusions, whole) if whole.tuning else conclusions
    elif whole.kind == "reread" and not whole.redacted:
        whole.conclusions = reread_conclusions(whole)
    copy = redacted(whole)
    seal(copy)
    return copy


def with_figures(run: Run) -> Run:
    """Store the run's rates in it, and return it."""
    run.figures = figures_of(run)
    return run


def _require_intact(run: Run) -> Run:
    """Return the run, or raise InputError if it does not match its digest.

    A new digest must not vouch for content that failed its old one.
    """
    if not run.intact:
        raise InputError(
            "The run does not match its digest, so it was edited or damaged. Use an unedited copy."
        )
    return run
