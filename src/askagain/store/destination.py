"""Where a run is written: its file, the journal beside that file, and the lock on both.

The journal records responses as they arrive, so that an interrupted run can be resumed.
"""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from askagain.errors import InputError
from askagain.files.writing import cannot_write
from askagain.option_names import option, option_with_value
from askagain.schema.run import Run
from askagain.schema.sealing import seal
from askagain.store.journal import journal_path, read_journal
from askagain.store.runfile import read_run, write_run


@dataclass(frozen=True)
class Destination:
    """The paths that a run is written to, and the one that it resumes from."""

    out: Path | None
    """The run file. If None, the run is only returned, and its journal is temporary."""
    journal: Path
    earlier: Path | None
    """The journal or run file to resume."""

    def read_earlier(self) -> tuple[Run, bool]:
        """Return the run to resume, and whether its journal's last line was cut short."""
        assert self.earlier
        if self.earlier == self.journal:
            return read_journal(self.journal)
        run = read_run(self.earlier)
        if not run.intact:
            raise InputError(
                f"{self.earlier} does not match its digest, so it cannot be resumed. Start again"
                f" with {option_with_value('force', True)}."
            )
        return run, False

    def write(self, run: Run) -> None:
        """Seal the run with its digest, write it if it has a path, and then delete the journal."""
        try:
            if self.out:
                write_run(run, self.out)
            else:
                seal(run)
        except InputError as error:
            raise InputError(
                f"{error} The responses are safe in {self.journal};"
                f" {option_with_value('resume', True)}"
                " writes the run file."
            ) from None
        self.journal.unlink()

    def clear(self) -> None:
        """Delete the run file and the journal, if they exist."""
        for path in (self.out, self.journal):
            if path:
                path.unlink(missing_ok=True)


@contextlib.contextmanager
def claimed(out: str | Path | None, *, resume: bool, force: bool) -> Iterator[Destination]:
    """Lock `out` and yield it as a destination, without touching any existing file.

    Raise InputError if a run or journal is already there and neither `resume` nor `force` is set.
    """
    resuming, forcing = option_with_value("resume", True), option_with_value("force", True)
    if resume and (force or out is None):
        raise InputError(
            f"{resuming} continues the run at {option('out')}, so it needs that and cannot go with"
            f" {forcing}."
        )
    if out is None:
        with tempfile.TemporaryDirectory() as folder:
            yield Destination(None, Path(folder, "run.json.journal"), None)
        return
    path = Path(out)
    with exclusive(path):
        journal = journal_path(path)
        existing = next((file for file in (journal, path) if file.exists()), None)
        if existing and not (resume or force):
            raise InputError(
                f"{existing} already exists. Choose another {option('out')}, finish a partial run"
                f" with {resuming}, or replace it with {forcing}."
            )
        yield Destination(path, journal, existing if resume else None)


@contextlib.contextmanager
def exclusive(run_path: Path) -> Iterator[None]:
    """Hold the lock that makes this process the only writer of a run.

    The lock is released when the process ends, however it ends.
    """
    if run_path.exists() and not run_path.is_file():
        raise InputError(f"{run_path} is not a regular file. Give {option('out')} a file name.")
    import filelock  # Slow to import, and reading a run takes no lock.

    target = run_path.resolve()
    lock = filelock.FileLock(target.with_name(f".{target.name}.askagain-lock"))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another askagain process is writing {run_path}. Wait for it, or choose another"
            f" {option('out')}."
        ) from None
    except OSError as error:
        raise cannot_write(run_path, error) from None
    try:
        yield
    finally:
        # Removed while still held: filelock notices a lock taken on a removed file and retries.
        with contextlib.suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()
