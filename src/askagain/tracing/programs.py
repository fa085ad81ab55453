"""One run of the user's program, as a child that never outlives the trace."""

import asyncio
import contextlib
import os
import signal
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO

from askagain.dialects import dialect_named
from askagain.errors import InputError

_GRACE_SECONDS = 2
_LAST_BYTES = 2000


@dataclass(frozen=True)
class Exit:
    code: int | None
    """None: it ran out of time."""
    last_words: str
    """The end of its standard error. It may hold anything, so it is shown and never stored."""


def pointed_at(root: str, api: str) -> tuple[str, dict[str, str]]:
    """The value of {url}, and the variables. No other provider's client is sent this way."""
    if api == "messages":
        return root, {"ANTHROPIC_BASE_URL": root}
    if dialect_named(api).is_under_v1:
        return f"{root}/v1", {"OPENAI_BASE_URL": f"{root}/v1"}
    return root, {"OPENAI_BASE_URL": f"{root}/v1", "OLLAMA_HOST": root}


async def run_program(
    command: Sequence[str], root: str, api: str, seconds: float, *, shows_output: bool
) -> Exit:
    url, variables = pointed_at(root, api)
    unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if unproxied != "*":
        hosts = ",".join(filter(None, [unproxied, "127.0.0.1"]))
        variables |= {"no_proxy": hosts, "NO_PROXY": hosts}
    with tempfile.TemporaryFile() as errors:
        try:
            process = await asyncio.create_subprocess_exec(
                *(word.replace("{url}", url) for word in command),
                env=os.environ | variables,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=2 if shows_output else asyncio.subprocess.DEVNULL,
                stderr=None if shows_output else errors,
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(
                f"Cannot start {command[0][:60]}: {error.strerror}. Give the program and each of"
                " its arguments as a word of its own, as in: -- python agent.py"
            ) from None
        try:
            code: int | None = await asyncio.wait_for(process.wait(), seconds)
        except TimeoutError:
            code = None
        finally:
            if process.returncode is None:
                await _end(process)
        return Exit(code, _last_line(errors))


async def _end(process: asyncio.subprocess.Process) -> None:
    """With all that it started."""
    if sys.platform == "win32":
        process.kill()
    else:
        try:
            with contextlib.suppress(ProcessLookupError, TimeoutError):
                os.killpg(process.pid, signal.SIGTERM)
                await asyncio.wait_for(process.wait(), _GRACE_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
    await process.wait()


def _last_line(file: IO[bytes]) -> str:
    file.seek(max(file.seek(0, os.SEEK_END) - _LAST_BYTES, 0))
    return file.read().decode(errors="replace").strip().rpartition("\n")[2]
