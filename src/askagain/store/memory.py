"""The largest run file that this machine can hold."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from askagain import limits

_BYTES_PER_BYTE = 3
_BASE_BYTES = 200 * limits.MIB


def largest_run_file() -> int:
    if sys.platform == "win32":
        return limits.RUN_FILE_BYTES
    import resource

    ceilings = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if (allowed := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        ceilings.append(allowed)
    with suppress(OSError, ValueError):
        # A container's limit.
        ceilings.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    room = max(min(ceilings) - _BASE_BYTES, _BASE_BYTES)
    return min(limits.RUN_FILE_BYTES, room // _BYTES_PER_BYTE)
