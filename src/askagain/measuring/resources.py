"""Making sure that the process can open K connections."""

import sys

from askagain.errors import InputError

_OTHER_FILES = 64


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
