"""The load that reaches a server, and the memory that holding it takes."""

import asyncio
import contextlib
import os
import pty
import subprocess
import sys

import aiohttp
import httpx

import askagain
from askagain.runner.resources import allow_connections
from tests.support.commands import COMMAND, started

ROUNDS = 8
PEAK_WHILE_MEASURING = """
import os, sys, askagain
def listen(event):
    if getattr(event, "done", None) == int(sys.argv[3]):
        print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], flush=True)
        os._exit(0)
endpoint, prompts = askagain.Endpoint(sys.argv[1], "m"), sys.argv[2]
askagain.measure(endpoint, prompts, k=64, control=False, out=prompts + ".json", on_event=listen)
"""


@contextlib.contextmanager
def server(seconds=2, chunks=32, chunk_bytes=5):
    allow_connections(4096)
    arguments = map(str, (seconds, chunks, chunk_bytes))
    with started(sys.executable, "-m", "tests.benchmarks.server", *arguments) as (_, url):
        yield url


def prompt_file(folder, count):
    path = folder / f"{count}.txt"
    path.write_text("".join(f"measured prompt {number}\n" for number in range(count)))
    return str(path)


def in_service(url):
    return httpx.get(f"{url}/in-service", trust_env=False).json()


async def bare_loop(url, k):
    async def slot(session):
        for _ in range(ROUNDS):
            async with session.post(
                f"{url}/v1/chat/completions", json={"prompt": "measured prompt"}
            ) as reply:
                async for _ in reply.content.iter_any():
                    pass

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(slot(session) for _ in range(k)))


def our_run(url, k, folder, logprobs):
    """The real command, with its journal and with live progress on a terminal."""
    screen, terminal = pty.openpty()
    options = (
        f"--model m --n {ROUNDS // 2} --k {k} --no-control --force"
        f" --{'' if logprobs else 'no-'}logprobs".split()
    )
    command = [
        *COMMAND,
        "run",
        "--base-url",
        url,
        "--set",
        prompt_file(folder, 2 * k),
        "--out",
        folder / "run.json",
        *options,
    ]
    with subprocess.Popen(
        command, stdout=terminal, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(terminal)
        with contextlib.suppress(OSError):
            while os.read(screen, 65536):
                pass
    os.close(screen)
    assert process.returncode == 0
    return askagain.analyse(folder / "run.json", details=False)


def against_bare(url, k, folder, logprobs=False):
    asyncio.run(bare_loop(url, k))
    bare = in_service(url)
    report = our_run(url, k, folder, logprobs)
    ours, claimed = in_service(url), report.arms["main"].in_flight_mean
    is_lagging = any(warning.code == "client_bottleneck" for warning in report.warnings)
    lagging = ", client_bottleneck" if is_lagging else ""
    return (
        f"{ours:.1f} against {bare:.1f}; the run claims {claimed and round(claimed, 1)}{lagging}",
        f"{ours / bare:.3f}",
    )


def held_load(folder):
    with server() as url:
        for k in (64, 256, 1024):
            yield f"In service at K={k}", *against_bare(url, k, folder)


def with_logprobs(folder):
    with server() as url:
        for k in (64, 256, 1024):
            yield f"In service at K={k}, logprobs on", *against_bare(url, k, folder, logprobs=True)


def saturated(folder):
    with server(seconds=0.1, chunks=8) as url:
        yield "In service at K=1024, 0.1 s replies", *against_bare(url, 1024, folder, logprobs=True)


def memory_while_measuring(folder):
    with server(seconds=0, chunks=1, chunk_bytes=1000) as url:
        small, large = (
            int(
                subprocess.check_output(
                    [
                        sys.executable,
                        "-c",
                        PEAK_WHILE_MEASURING,
                        url,
                        prompt_file(folder, size // 8),
                        str(size),
                    ]
                )
            )
            / 1024
            for size in (10_000, 100_000)
        )
    yield (
        "Peak memory while measuring 100,000 responses",
        f"{large:.0f} MiB against {small:.0f} MiB",
        f"{large / small:.2f}",
    )
