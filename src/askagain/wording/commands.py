"""The next commands that a summary suggests, written in full so that they work when pasted."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from askagain.render.summary import Step

_ADDRESS = "BASE_URL set to the server's address"
NEEDS_A_SERVER = f"It needs {_ADDRESS}."


@dataclass(frozen=True)
class Names:
    """The paths and options that the next commands need, and that a report does not hold."""

    run: str | None
    """The path of the run file, or None for a run that came from no file."""
    others: Sequence[str] = ()
    """The paths of the runs that this one is compared with."""
    sides: Sequence[str | None] = ()
    """What the user called each side of a comparison."""
    url: str | None = None
    again: Sequence[str] = ()
    """The options that reach the same server with the same prompts, quoted for a shell."""
    folder: str | None = None
    """Where the report's files are, once they are written."""
    before: str | None = None
    """The diagnosis that a fix is checked against, where the user has named it."""
    after: str | None = None
    """An unused file name for the next run, where the default name will not do."""
    server_command: Sequence[str] = ()
    """The best server command of a tuning, with the folders that its run file leaves out."""
    program: Sequence[str] = ()
    """The command that was traced, which the run file does not hold."""
    is_shared: bool = False
    """Whether the summary is for the report's own files, which need not say where they are."""

    @property
    def run_word(self) -> str:
        """Return the run's path as a shell word, or a variable that stands for it."""
        return path_word(self.run) if self.run else '"$RUN_FILE"'


def url_option(url: str | None) -> str:
    """Return the `--base-url` option for a shell, with a variable if the URL is unknown."""
    return "--base-url " + (shlex.quote(url) if url else '"$BASE_URL"')


def path_word(path: str) -> str:
    """Quote a path for a shell, in a way that cannot be mistaken for an option."""
    return shlex.quote(re.sub("^-", "./-", path))


def diagnose_step(names: Names) -> Step:
    """Return the step that suggests `askagain diagnose` on this run's server and prompts."""
    words = [f"askagain diagnose {url_option(names.url)}", *names.again, f"--set {names.run_word}"]
    words += [f"--out {path_word(names.after)}"] if names.after else []
    return Step("Find out why", words=words, note=needs(names.run, "RUN_FILE"))


def needs(file: str | None, variable: str, *, server: bool = True) -> str:
    """Say what a command needs besides askagain: a run file and, by default, the server's address.

    The command has `variable` in place of a file whose name is not known.
    """
    path = f"the run file {file}" if file else f"{variable} set to the run file's path"
    address = f", and {_ADDRESS}" if server else ""
    return f"It needs {path}{address}. The run file is not part of this report."


def pin_step(names: Names) -> Step:
    """Return the step that pins a server, so that a later change shows."""
    words = [f"askagain pin {url_option(names.url)}", *names.again]
    note = f"It stores the answers, for askagain check to compare later. {NEEDS_A_SERVER}"
    return Step("To keep watch", words=words, note=note)


def files_steps(names: Names, title: str = "Everything") -> list[Step]:
    """Return a step that says where the report's files are, or how to write them.

    Return none if the summary is for those files themselves.
    """
    if names.is_shared:
        return []
    if names.folder:
        return [Step(title, words=[str(Path(names.folder, "report.html"))])]
    others = [f"--compare {path_word(other)}" for other in names.others]
    return [Step(title, words=[f"askagain report {names.run_word}", *others])]
