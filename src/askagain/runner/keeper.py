"""Run a command, and end it with all that it started, however askagain itself ends.

This file runs as a process of its own, the keeper. It stops the command when askagain, its parent,
is gone, even by SIGKILL, or when askagain deletes the file `running` from their private folder.
"""

import contextlib
import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil

# The keeper's exit codes for a process that could not be ended, and a command that did not start.
LEFT_RUNNING, NOT_FOUND = 199, 127
CONTAINER_FILE = "{container file}"
"""A placeholder in a command for the file into which a container's id is to be written."""

_SERVER_GRACE_SECONDS, _PROGRAM_GRACE_SECONDS = 20, 2
_POLL_SECONDS = 0.05
# PR_SET_CHILD_SUBREAPER in Linux's prctl.h.
_SET_CHILD_SUBREAPER = 36


class KeeperConfig(NamedTuple):
    """What askagain tells the keeper, in its first argument."""

    parent: int
    folder: str
    is_a_server: bool
    """Whether the command is a server, which gets longer to end and may outlive its wrapper."""
    removal: Sequence[str]
    """The command that removes the container, without the container's id."""


@contextlib.contextmanager
def kept(
    command: Sequence[str],
    environment: Mapping[str, str],
    *,
    is_a_server: bool,
    removal: Sequence[str] = (),
    **popen: Any,
) -> Iterator[subprocess.Popen[bytes]]:
    """Start the command under a keeper. Leaving the block waits until all of it has ended.

    The keeper exits as the command did, or with LEFT_RUNNING or NOT_FOUND.
    """
    with tempfile.TemporaryDirectory(prefix="askagain-") as folder:
        running = Path(folder, "running")
        running.touch()
        config = json.dumps(KeeperConfig(os.getpid(), folder, is_a_server, removal))
        words = [word.replace(CONTAINER_FILE, str(Path(folder, "container"))) for word in command]
        process = subprocess.Popen(
            [sys.executable, "-P", __file__, config, *words], env=environment, **popen
        )
        try:
            yield process
        finally:
            running.unlink()
            process.wait()


def _keep(config: KeeperConfig, command: list[str]) -> int:
    """Run the command until it ends or must stop, clean up after it, and return the exit code."""
    if sys.platform == "linux":
        # A process that leaves its parent then becomes this one's child, and is still found.
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    is_over = threading.Event()
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        # A signal that is ignored, as SIGHUP is under nohup, stays so for the command too.
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), lambda *_: is_over.set())
    try:
        askagain, process = psutil.Process(config.parent), subprocess.Popen(command)
    except (OSError, psutil.Error) as error:
        print(f"Cannot start {command[0]}: {getattr(error, 'strerror', error)}", file=sys.stderr)
        return NOT_FOUND

    def is_wanted() -> bool:
        return _is_running(askagain) and Path(config.folder, "running").exists()

    def is_at_work() -> bool:
        # A wrapper may end and leave its server running.
        has_handed_over = config.is_a_server and process.poll() == 0 and bool(_live_descendants())
        return process.poll() is None or has_handed_over

    while not is_over.wait(_POLL_SECONDS) and is_wanted() and is_at_work():
        pass
    container_file = Path(config.folder, "container")
    _remove_container(container_file, config.removal)
    if left := _end_all(_SERVER_GRACE_SECONDS if config.is_a_server else _PROGRAM_GRACE_SECONDS):
        pids = ", ".join(str(survivor.pid) for survivor in left)
        print(f"\nProcess {pids} could not be ended.", file=sys.stderr)
        return LEFT_RUNNING
    # The client may have made its container only as it was ended.
    _remove_container(container_file, config.removal)
    if not _is_running(askagain):
        shutil.rmtree(config.folder, ignore_errors=True)
    code = process.wait()
    if code < 0 and not config.is_a_server:
        _die_by_signal(-code)
    return min(abs(code), 1) if config.is_a_server else code


def _die_by_signal(number: int) -> None:
    """End this process with the signal that ended the command, so that askagain sees the same."""
    with contextlib.suppress(OSError):
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)


def _remove_container(name_file: Path, removal: Sequence[str]) -> None:
    """Remove the container whose id is in `name_file`, if there is one."""
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        if name := name_file.read_text(encoding="ascii").strip():
            name_file.unlink()
            subprocess.run([*removal, name], capture_output=True, timeout=3 * _SERVER_GRACE_SECONDS)


def _live_descendants() -> list[psutil.Process]:
    """List this process's descendants that are not zombies."""
    alive = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            alive += [process] if process.status() != psutil.STATUS_ZOMBIE else []
    return alive


def _end_all(grace_seconds: float) -> list[psutil.Process]:
    """End every descendant, and return those that survive, such as another user's."""
    signalled: set[psutil.Process] = set()
    for attempt in range(round(2 * grace_seconds / _POLL_SECONDS)):
        # An orphan may no longer be found as a descendant, so signalled processes are remembered.
        left = {*_live_descendants(), *filter(_is_running, signalled)}
        if not left:
            return []
        for process in left:
            with contextlib.suppress(psutil.Error):
                if attempt * _POLL_SECONDS > grace_seconds:
                    process.kill()
                elif process not in signalled:
                    process.terminate()
        signalled |= left
        threading.Event().wait(_POLL_SECONDS)
    return _live_descendants()


def _is_running(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


if __name__ == "__main__":
    sys.exit(_keep(KeeperConfig(*json.loads(sys.argv[1])), sys.argv[2:]))
