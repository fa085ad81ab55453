"""Run the user's program as a child process that never outlives the trace."""

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import PurePath
from typing import IO, Any

from askagain.dialects import dialect_named
from askagain.engines.catalogue import OLLAMA
from askagain.errors import InputError
from askagain.runner import keeper

# Each provider's own client reads the first. LangChain, LlamaIndex, LiteLLM and pydantic-ai read
# the others, some before it and some in its place.
_OPENAI = ("OPENAI_BASE_URL", "OPENAI_API_BASE")
_ANTHROPIC = ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE")
_OLLAMA = ("OLLAMA_HOST", "OLLAMA_API_BASE", "OLLAMA_BASE_URL")
_GRACE_SECONDS = 2
_LAST_BYTES, _PRINTED_BYTES = 2000, 1_000_000


@dataclass(frozen=True)
class Exit:
    """How one run of the program ended."""

    code: int | None
    """The exit status, or None if the program ran out of time."""
    last_words: str
    """The last line of standard error. It may hold anything, so it is shown and never stored."""
    printed: str
    """The program's standard output, or the end of it if it is very long."""


@dataclass(frozen=True)
class Program:
    """The user's command, its time limit, and whether its output is shown."""

    command: Sequence[str]
    seconds: float
    shows_output: bool

    @property
    def name(self) -> str:
        """Return a short name made only of file names, since an argument may be a key."""
        script = [word for word in self.command[1:2] if PurePath(word).suffix[1:].isalpha()]
        names = [PurePath(word).name for word in [self.command[0], *script]]
        return " ".join(name for name in names if "=" not in name and " " not in name)[:80]

    async def run(self, root: str, api: str, engine: str | None) -> Exit:
        """Run the program until it exits or times out. `root` is the relay's URL for this run."""
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            process = await self._start(
                root,
                api,
                engine,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=None if self.shows_output else errors,
                start_new_session=True,
            )
            try:
                code: int | None = await asyncio.wait_for(process.wait(), self.seconds)
            except TimeoutError:
                code = None
            finally:
                await _terminate(process)
                printed = _read_tail(output, _PRINTED_BYTES)
                if self.shows_output:
                    sys.stderr.write(printed)
            return Exit(code, _read_tail(errors, _LAST_BYTES).strip().rpartition("\n")[2], printed)

    def attached(
        self, root: str, api: str, engine: str | None
    ) -> AbstractContextManager[subprocess.Popen[bytes]]:
        """Run the program on this terminal, so that a debugger works.

        Leaving the context ends the program and all that it started.
        """
        if shutil.which(self.command[0]) is None:
            raise self._cannot_start("there is no such program, or it may not be run")
        environment = os.environ | _relay_variables(root, api, engine)
        return keeper.kept(self._words(root, api), environment, is_a_server=False)

    async def _start(
        self, root: str, api: str, engine: str | None, **options: Any
    ) -> asyncio.subprocess.Process:
        try:
            return await asyncio.create_subprocess_exec(
                *self._words(root, api),
                env=os.environ | _relay_variables(root, api, engine),
                **options,
            )
        except OSError as error:
            raise self._cannot_start(error.strerror) from None

    def _words(self, root: str, api: str) -> list[str]:
        """Return the command with `{url}` replaced by the relay's base URL."""
        url = f"{root}/v1" if api != "messages" and dialect_named(api).is_under_v1 else root
        return [word.replace("{url}", url) for word in self.command]

    def _cannot_start(self, reason: str | None) -> InputError:
        return InputError(
            f"Cannot start {self.command[0][:60]}: {reason}. Give the program and each of its"
            " arguments as a word of its own, as in: -- python agent.py"
        )


def _relay_variables(root: str, api: str, engine: str | None) -> dict[str, str]:
    """Return the environment variables that point this API's clients at the relay.

    No other provider's client is redirected, since it would bring its key.
    """
    if api == "messages":
        variables = dict.fromkeys(_ANTHROPIC, root)
    else:
        variables = dict.fromkeys(_OPENAI, f"{root}/v1")
    if engine == OLLAMA or not dialect_named(api).is_under_v1:
        variables |= dict.fromkeys(_OLLAMA, root)
    unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if unproxied != "*":
        hosts = ",".join(filter(None, [unproxied, "127.0.0.1"]))
        variables |= {"no_proxy": hosts, "NO_PROXY": hosts}
    return variables


async def _terminate(process: asyncio.subprocess.Process) -> None:
    """End the program and all that it started, which may have outlived it."""
    if sys.platform == "win32":
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    else:
        try:
            with contextlib.suppress(ProcessLookupError, PermissionError, TimeoutError):
                os.killpg(process.pid, signal.SIGTERM)
                await asyncio.wait_for(process.wait(), _GRACE_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
    await process.wait()


def _read_tail(file: IO[bytes], size: int) -> str:
    """Read the last `size` bytes of a file as text."""
    file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
    return file.read().decode(errors="replace")
