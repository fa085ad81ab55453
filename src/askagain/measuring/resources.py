"""What the process needs to hold K requests in flight."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from askagain.errors import InputError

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
            f"--k {k} needs {needed} open files, and the limit is {hard if hard > 0 else soft}. "
            "Raise it with `ulimit -n`, or lower --k."
        ) from None


@contextmanager
def fewer_collections() -> Iterator[None]:
    """By default the cycle collector keeps rescanning the requests in flight, and stalls them."""
    before = gc.get_threshold()
    gc.set_threshold(max(before[0], _OBJECTS_PER_COLLECTION), *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)
