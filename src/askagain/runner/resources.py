"""Process limits that must be raised to hold K requests in flight at once."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from askagain.errors import InputError
from askagain.option_names import option

# Open files to allow for beyond the K connections.
_OTHER_FILES = 64
_OBJECTS_PER_COLLECTION = 30_000


def allow_connections(k: int) -> None:
    """Raise this process's open-file limit enough for `k` connections, or raise InputError."""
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


@contextmanager
def fewer_collections() -> Iterator[None]:
    """Run the cycle collector less often inside the block.

    By default it keeps rescanning the requests in flight, and stalls them. Its threshold belongs to
    the whole process, so only the run that raised the threshold puts it back.
    """
    youngest, *older = gc.get_threshold()
    # At zero the collector is off.
    is_frequent = 0 < youngest < _OBJECTS_PER_COLLECTION
    if is_frequent:
        gc.set_threshold(_OBJECTS_PER_COLLECTION, *older)
    try:
        yield
    finally:
        if is_frequent:
            gc.set_threshold(youngest, *older)
