"""A run in a terminal: signals, progress, the summary and the exit code."""

import asyncio
import contextlib
import os
import shlex
import signal
import sys
from collections.abc import Awaitable, Callable
from dataclasses import astuple
from datetime import timedelta

from askagain.api.analysing import analyse, compare
from askagain.cli.output import complain, say, tell
from askagain.cli.progress import Meter
from askagain.errors import INTERRUPTED, EndpointError
from askagain.measuring.events import Confirmed, Event, Finished, Listener, Planned, Progress
from askagain.measuring.requests import dialect_of, distinct_requests
from askagain.render import plan, sections
from askagain.render.blocks import Paragraph
from askagain.render.diagnosis_screen import Names, confirmed_row, screen
from askagain.render.terminal import show
from askagain.schema.report import Report

Work = Callable[[Listener], Awaitable[object]]


def drive(measurement: Work, *, resume: bool = False, is_pair: bool = False) -> list[Finished]:
    """Run it, showing its plan and progress. Exits if it is interrupted before it has a run."""
    meter = Meter()
    finished: list[Finished] = []

    def listen(event: Event) -> None:
        match event:
            case Planned(run, cost, ()):
                if resume and not run.breaks:
                    tell("There is nothing to resume at --out, so this starts a new run.", "Note")
                label = f"Plan for {'AB'[len(finished)]}" if is_pair else "Plan"
                show(
                    [
                        *plan.plan_blocks(run, dialect_of(run).usual_path, label),
                        plan.cost_block(run, *astuple(cost)),
                    ],
                    meter.console,
                )
            case Planned(run, _, names):
                show(
                    [
                        Paragraph("Adding arms, given what was seen:"),
                        plan.arms_table(run, list(map(run.arm, names))),
                    ],
                    meter.console,
                )
            case Progress() if event.waiting:
                said = f"Waiting {event.waiting:.3g} s, as the server asked, before resending."
                show([Paragraph(said, "Paused")], meter.console)
            case Confirmed(finding):
                show([confirmed_row(finding)], meter.console)
            case Progress() if event.activity:
                meter.update("Diagnosing", event.done, event.total, _outlook(event))
            case Progress():
                meter.update(event.arm, event.done, event.total, _detail(event))
            case Finished():
                meter.close()
                finished.append(event)

    with contextlib.closing(meter), contextlib.suppress(asyncio.CancelledError):
        asyncio.run(_interruptible(measurement, listen))
    if not finished:
        tell("Interrupted before any measured request.")
        sys.exit(INTERRUPTED)
    return finished


def conclude(finished: list[Finished], names: Names | None = None, verbose: bool = False) -> None:
    """Print the summary and what to do next, then exit with the right code.

    A diagnosis comes with the `names` for its next commands.
    """
    runs, paths = (
        [each.run for each in finished],
        [shlex.quote(str(each.path)) for each in finished],
    )
    is_pair = len(runs) == 2
    report = compare(*runs, details=False) if is_pair else analyse(runs[0], details=False)
    tell("")
    if names:
        say([*sections.for_terminal(report), Paragraph("")] if verbose else [])
        say(screen(report, names))
    else:
        say(sections.summary(report))
        tell("")
        tell(
            f"The run is in {' and '.join(paths)}. For the card and the full report: askagain"
            f" report {' --compare '.join(paths)}"
        )
    last = runs[-1]
    if last.status != "complete":
        complain(
            f"{last.status_detail} Repeat the command with --resume to finish the run.".strip(),
            last.status.capitalize(),
        )
    if last.status == "interrupted":
        sys.exit(INTERRUPTED)
    reports = [analyse(run, details=False) for run in runs] if is_pair else [report]
    if last.status == "failed" or any(map(_has_too_many_errors, reports)):
        sys.exit(EndpointError.exit_code)


def show_dry_run(planned: Planned, endpoints: int = 1) -> None:
    notes = ["Nothing was sent. The preflight may still drop fields that the server refuses."]
    if endpoints > 1:
        notes.append("The second endpoint gets the same requests, which doubles the cost.")
    if planned.run.kind == "diagnosis":
        notes.append(
            "What follows those depends on the answers. --max-total-tokens sets a lower ceiling."
        )
    say(
        [
            *plan.request_blocks(planned.run, distinct_requests(planned.run)),
            Paragraph(""),
            *plan.plan_blocks(planned.run, dialect_of(planned.run).usual_path),
        ]
    )
    say([plan.cost_block(planned.run, *astuple(planned.cost)), *map(Paragraph, notes)])


async def _interruptible(measurement: Work, listen: Listener) -> None:
    """The first signal stops the run and saves it. The second ends the process, journal intact."""
    task, loop = asyncio.ensure_future(measurement(listen)), asyncio.get_running_loop()
    numbers = (signal.SIGINT, signal.SIGTERM)

    def stop(*_: object) -> None:
        for number in numbers:
            signal.signal(number, lambda *_: os._exit(INTERRUPTED))
        loop.call_soon_threadsafe(task.cancel)

    before = [signal.signal(number, stop) for number in numbers]
    try:
        await task
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)


def _detail(event: Progress) -> str:
    parts = [f"{event.disagreeing} disagreeing in text"]
    if event.unscorable:
        parts.append(f"{event.unscorable} unscorable")
    if event.done < event.total:
        left = (
            "?"
            if event.seconds_left is None
            else str(timedelta(seconds=round(event.seconds_left))).removeprefix("0:")
        )
        parts = [f"{event.in_flight} in flight", *parts, f"{left} left"]
    return "".join(f", {part}" for part in parts)


def _outlook(event: Progress) -> str:
    return f", {event.activity}" if event.done < event.total else ""


def _has_too_many_errors(report: Report) -> bool:
    if report.symptom and "written" in report.arms:
        # A probe that the server refuses leaves only its own factor untested.
        return not report.symptom.responses and any(arm.unscorable for arm in report.arms.values())
    arms = report.arms.values()
    return any((arm.unscorable or arm.filtered) and arm.levels["text"].withheld for arm in arms)
