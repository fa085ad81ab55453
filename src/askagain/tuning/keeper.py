"""Runs a command, and ends it with all that it started as soon as standard input closes.

That input is a pipe from askagain, so it closes however askagain ends, even by SIGKILL.
Its arguments are a file in which a container's name may appear, the command that removes a
container, as a JSON list, and the server's command.
"""

import contextlib
import ctypes
import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil

_GRACE_SECONDS = 20
_PAUSE = 0.1
_SET_CHILD_SUBREAPER = 36
LEFT_RUNNING, NOT_FOUND = 199, 127


def main(name_file: Path, removal: list[str], command: list[str]) -> int:
    if sys.platform == "linux":
        # A process that leaves its parent then becomes this one's child, and is still found.
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    is_over = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: is_over.set())
    try:
        server = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    except OSError as error:
        print(f"Cannot start {command[0]}: {error.strerror}")
        return NOT_FOUND

    def wait_for_the_pipe() -> None:
        with open(0, "rb", buffering=0, closefd=False) as pipe:
            pipe.read()
        is_over.set()

    threading.Thread(target=wait_for_the_pipe, daemon=True).start()
    # A wrapper may end and leave its server running.
    while not is_over.wait(_PAUSE) and (
        server.poll() is None or (not server.returncode and _alive())
    ):
        pass
    _remove_container(name_file, removal)
    if left := _end_all():
        print(f"\nProcess {', '.join(str(each.pid) for each in left)} could not be ended.")
        return LEFT_RUNNING
    # The client may have made its container only as it was ended.
    _remove_container(name_file, removal)
    return min(abs(server.wait()), 1)


def _remove_container(name_file: Path, removal: list[str]) -> None:
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        if name := name_file.read_text(encoding="ascii").strip():
            name_file.unlink()
            subprocess.run([*removal, name], capture_output=True, timeout=3 * _GRACE_SECONDS)


def _alive() -> list[psutil.Process]:
    alive = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            alive += [process] if process.status() != psutil.STATUS_ZOMBIE else []
    return alive


def _end_all() -> list[psutil.Process]:
    """Those that are left, such as another user's."""
    asked: set[psutil.Process] = set()
    for pause in range(round(2 * _GRACE_SECONDS / _PAUSE)):
        # One that has lost its parent may no longer be found, so none is forgotten.
        left = {*_alive(), *filter(_is_running, asked)}
        if not left:
            return []
        for process in left:
            with contextlib.suppress(psutil.Error):
                if pause * _PAUSE > _GRACE_SECONDS:
                    process.kill()
                elif process not in asked:
                    process.terminate()
        asked |= left
        threading.Event().wait(_PAUSE)
    return _alive()


def _is_running(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), json.loads(sys.argv[2]), sys.argv[3:]))
