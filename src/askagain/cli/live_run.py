"""Running a measurement in a terminal: signals, progress, the summary and the exit code."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TypeVar

from askagain.api.analysing import analyse, compare
from askagain.cli import results
from askagain.cli.output import say, tell
from askagain.cli.watcher import Watcher, in_full, likely_cost
from askagain.errors import INTERRUPTED
from askagain.render.blocks import Paragraph
from askagain.runner.events import Finished, Listener, Planned
from askagain.runner.requests import distinct_requests
from askagain.wording import plan
from askagain.wording.commands import Names

T = TypeVar("T")
Work = Callable[[Listener], Awaitable[T]]
"""A function that starts a measurement, given the listener for its events."""


def drive(measurement: Work[object], watcher: Watcher) -> list[Finished]:
    """Run a measurement until it ends or is interrupted, and return an event for each saved run.

    Exit if it is interrupted before it has a run.
    """
    with contextlib.closing(watcher), contextlib.suppress(asyncio.CancelledError):
        asyncio.run(_interruptible(measurement, watcher.on_event))
    if not watcher.finished:
        tell("Interrupted before any measured request.")
        sys.exit(INTERRUPTED)
    return watcher.finished


def result_of(work: Work[T], watcher: Watcher) -> T:
    """Run work that is useless unless it finishes, and return its result. Exit if interrupted."""
    with contextlib.closing(watcher), contextlib.suppress(asyncio.CancelledError):
        return asyncio.run(_interruptible(work, watcher.on_event))
    kept = [str(event.path) for event in watcher.finished if event.path]
    tell("Interrupted." + (f" What was measured is in {' and '.join(kept)}." if kept else ""))
    sys.exit(INTERRUPTED)


def conclude(finished: list[Finished], names: Names, verbose: bool) -> None:
    """Print the result and what to do next, then exit with the right code."""
    runs = [event.run for event in finished]
    report = compare(*runs, details=False) if runs[1:] else analyse(runs[0], details=False)
    tell("")
    results.show(
        report, replace(names, others=[str(event.path) for event in finished[1:]]), verbose
    )
    remedy = "Repeat the command with --resume to finish the run."
    results.exit_if_unusable(runs, [] if runs[1:] else [report], remedy)


def show_dry_run(planned: Planned, endpoints: int = 1) -> None:
    """Print what a plan would cost, and then the requests that it would send."""
    notes = ["Nothing was sent. The preflight may still drop fields that the server refuses."]
    if endpoints > 1:
        notes.append(f"Each of the {endpoints} endpoints gets these requests, at that cost.")
    if planned.run.kind == "diagnosis":
        notes.append(
            "What follows the first requests depends on the answers, and on the server's speed."
            " --max-total-tokens sets another ceiling."
        )
    run = planned.run
    say([*likely_cost(planned), *in_full(planned), *map(Paragraph, notes)])
    say(list(plan.request_blocks(run, distinct_requests(run))))


async def _interruptible(measurement: Work[T], listen: Listener) -> T:
    """Await a measurement while handling signals.

    The first signal stops the run and saves it. The second ends the process at once, and leaves the
    journal intact.
    """
    task, loop = asyncio.ensure_future(measurement(listen)), asyncio.get_running_loop()
    signals = [signal.SIGINT, signal.SIGTERM]
    # Under nohup, SIGHUP is ignored, and it must stay so.
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signals.append(signal.SIGHUP)

    def leave(number: int, _: object) -> None:
        # A closing terminal may send SIGHUP twice, which is not a request to exit at once.
        if number in (signal.SIGINT, signal.SIGTERM):
            os._exit(INTERRUPTED)

    def stop(*_: object) -> None:
        for number in signals:
            signal.signal(number, leave)
        loop.call_soon_threadsafe(task.cancel)

    old_handlers = [signal.signal(number, stop) for number in signals]
    try:
        return await task
    finally:
        for number, handler in zip(signals, old_handlers, strict=True):
            signal.signal(number, handler)
