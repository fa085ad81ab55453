"""What the process needs to hold K requests in flight."""

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from askagain.errors import InputError
from askagain.option_names import option

_OTHER_FILES = 64
_OBJECTS_PER_COLLECTION = 30_000


def allow_connections(k: int) -> None:
    """Raise this process's open-file limit as far as K needs, or refuse."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = k + _OTHER_FILES
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
    except (ValueError, OSError):
        raise InputError(
            f"K={k} needs {needed} open files, and the limit is {hard if hard > 0 else soft}. "
            f"Raise it with `ulimit -n`, or lower {option('k')}."
        ) from None


class _Collector:
    """By default the cycle collector keeps rescanning the requests in flight, and stalls them.

    Its threshold belongs to the whole process, so the last run to end puts it back.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._runs = 0
        self._before = gc.get_threshold()

    @contextmanager
    def slowed(self) -> Iterator[None]:
        with self._lock:
            if not self._runs:
                self._before = youngest, *older = gc.get_threshold()
                # At zero the collector is off.
                gc.set_threshold(youngest and max(youngest, _OBJECTS_PER_COLLECTION), *older)
            self._runs += 1
        try:
            yield
        finally:
            with self._lock:
                self._runs -= 1
                if not self._runs:
                    gc.set_threshold(*self._before)


fewer_collections = _Collector().slowed
