"""Starting a server on a free loopback port, waiting until it is ready, and stopping it.

The server runs under a keeper: a process of ours that sees to it that all of the server ends.
"""

import asyncio
import ipaddress
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from typing import IO, Any

import psutil

from askagain.endpoint.client import Client
from askagain.endpoint.target import Endpoint
from askagain.errors import InputError
from askagain.option_names import option
from askagain.runner import keeper
from askagain.schema.response import Failure
from askagain.tuning.commands import Command

_POLL_SECONDS, _REQUEST_SECONDS = 0.2, 5
_LOG_TAIL_BYTES = 4000


class NotStartedError(Exception):
    """The server did not become ready. The message is scrubbed, so it is safe to store."""


@asynccontextmanager
async def serving(
    command: Command, like: Endpoint, seconds: float, on_wait: Callable[[float], None]
) -> AsyncIterator[Endpoint]:
    """Start the server, yield its endpoint once it is ready, and stop it on leaving.

    The endpoint is `like` with the server's URL. While waiting, call `on_wait` with the seconds
    that have passed. Raise NotStartedError if the server exits, or is not ready within `seconds`.
    """
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    endpoint = replace(like, base_url=f"http://127.0.0.1:{port}", use_proxy=False)
    with tempfile.TemporaryFile() as log, _run_under_keeper(command, port, log) as process:
        began = time.monotonic()
        async with Client(endpoint) as client:
            while True:
                is_ready = await _is_ready(client)
                _refuse_a_public_address(command, port, process.pid)
                if is_ready:
                    break
                waited = time.monotonic() - began
                if process.poll() is not None:
                    raise NotStartedError(command.scrubbed(_last_line(log)) or "It ended silently.")
                if waited > seconds:
                    message = f"It was not ready in {seconds:g} s ({option('ready_timeout')})."
                    raise NotStartedError(f"{message} {command.scrubbed(_last_line(log))}".strip())
                on_wait(waited)
                await asyncio.sleep(_POLL_SECONDS)
        yield endpoint


@contextmanager
def _run_under_keeper(
    command: Command, port: int, log: IO[bytes]
) -> Iterator[subprocess.Popen[bytes]]:
    """Run the command under a keeper, on loopback, and yield the keeper's process."""
    command, removal = command.on_loopback().in_a_named_container(keeper.CONTAINER_FILE)
    arguments, variables = command.on_port(port)
    with ExitStack() as stack:
        process = stack.enter_context(
            keeper.kept(
                arguments,
                os.environ | variables,
                is_a_server=True,
                removal=removal,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        )
        try:
            yield process
        finally:
            stack.close()
            _check_that_it_ended(process, log)


def _check_that_it_ended(process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    """Kill the server if its keeper was killed, and raise InputError if it was left running."""
    if process.returncode < 0:
        # The keeper itself was killed, and the server is in its group.
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    if process.returncode == keeper.LEFT_RUNNING:
        raise InputError(
            f"{_last_line(log)} End it yourself, and give a command that runs as your own user."
        )


def _refuse_a_public_address(command: Command, port: int, keeper_id: int) -> None:
    """Stop a server that listens beyond loopback unasked, as one behind a script may."""
    if command.asks_for_every_interface:
        return
    if any(
        not ipaddress.ip_address(address).is_loopback
        for address in _listening_addresses(port, keeper_id)
    ):
        raise InputError(
            "The server listened on the network, and not only on loopback, so it was stopped. Have"
            " the command bind 127.0.0.1. To allow the network, name"
            " 0.0.0.0 in the command."
        )


def _listening_addresses(port: int, keeper_id: int) -> list[str]:
    """Return the addresses at which the port is open."""
    sockets: list[Any] = []
    try:
        sockets += psutil.net_connections("tcp")
    except psutil.AccessDenied:
        # macOS shows a user only the sockets of the user's own processes, one process at a time.
        with suppress(psutil.Error):
            for process in psutil.Process(keeper_id).children(recursive=True):
                sockets += process.net_connections("tcp")
    return [
        connection.laddr.ip
        for connection in sockets
        if connection.status == psutil.CONN_LISTEN and connection.laddr.port == port
    ]


async def _is_ready(client: Client) -> bool:
    """Tell whether the server has finished loading.

    An engine answers 503 while it loads. One with no /health is asked for its models.
    """
    for path in ("/health", "/v1/models"):
        answer = await client.fetch_text(path, seconds=_REQUEST_SECONDS)
        if not isinstance(answer, Failure):
            return True
        if not 400 <= (answer.status or 0) < 500:
            return False
    return True


def _last_line(log: IO[bytes]) -> str:
    """Return the last line of the server's log, without moving the offset that it writes at."""
    start = max(os.fstat(log.fileno()).st_size - _LOG_TAIL_BYTES, 0)
    return (
        os.pread(log.fileno(), _LOG_TAIL_BYTES, start)
        .decode(errors="replace")
        .strip()
        .rpartition("\n")[2]
    )
