"""Starting a server on a free port of loopback, waiting for it, and ending it."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

from askagain.endpoint.client import Client
from askagain.endpoint.target import Endpoint
from askagain.errors import InputError
from askagain.option_names import option
from askagain.schema.response import Failure
from askagain.tuning import keeper
from askagain.tuning.commands import Command

_PAUSE, _ASKING_SECONDS = 0.2, 5
_LAST_BYTES = 4000


class NotStartedError(Exception):
    """The message is fit to be stored."""


@asynccontextmanager
async def serving(
    command: Command, like: Endpoint, seconds: float, on_wait: Callable[[float], None]
) -> AsyncIterator[Endpoint]:
    """Raises NotStartedError. `on_wait` hears how long it has been starting."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    endpoint = replace(like, base_url=f"http://127.0.0.1:{port}", use_proxy=False)
    with tempfile.TemporaryFile() as log, _kept(command, port, log) as process:
        began = time.monotonic()
        async with Client(endpoint) as client:
            while not await _is_ready(client):
                waited = time.monotonic() - began
                if process.poll() is not None:
                    raise NotStartedError(command.scrubbed(_last_line(log)) or "It ended silently.")
                if waited > seconds:
                    said = f"It was not ready in {seconds:g} s ({option('ready_timeout')})."
                    raise NotStartedError(f"{said} {command.scrubbed(_last_line(log))}".strip())
                on_wait(waited)
                await asyncio.sleep(_PAUSE)
        yield endpoint


@contextmanager
def _kept(command: Command, port: int, log: IO[bytes]) -> Iterator[subprocess.Popen[bytes]]:
    name_file = Path(tempfile.gettempdir(), f"askagain-{uuid.uuid4().hex}")
    command, removal = command.in_a_named_container(name_file)
    arguments, variables = command.on_port(port)
    process = subprocess.Popen(
        [sys.executable, "-P", keeper.__file__, name_file, json.dumps(removal), *arguments],
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        env=os.environ | variables,
        start_new_session=True,
    )
    try:
        # Leaving this closes the pipe, and waits until the keeper has ended everything.
        with process:
            yield process
    finally:
        if (process.returncode or 0) < 0:
            # The keeper itself was killed, and the server is in its group.
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        if process.returncode == keeper.LEFT_RUNNING:
            raise InputError(
                f"{_last_line(log)} End it yourself, and give a command that runs as your own user."
            )


async def _is_ready(client: Client) -> bool:
    """An engine answers 503 while it loads. One with no /health is asked for its models."""
    for path in ("/health", "/v1/models"):
        answer = await client.fetch_text(path, seconds=_ASKING_SECONDS)
        if not isinstance(answer, Failure):
            return True
        if not 400 <= (answer.status or 0) < 500:
            return False
    return True


def _last_line(log: IO[bytes]) -> str:
    """The server writes to the same file, so its position is left alone."""
    size = os.fstat(log.fileno()).st_size
    log.seek(max(size - _LAST_BYTES, 0))
    return log.read().decode(errors="replace").strip().rpartition("\n")[2]
