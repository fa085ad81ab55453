"""Running a program several times under a trace, and replaying a recorded run.

A trace records the model calls that a program makes, through a local relay. A replay answers those
calls from the record.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from askagain import limits
from askagain.api.blocking import blocking
from askagain.api.conducting import Job, conduct
from askagain.api.running import as_endpoint
from askagain.api.storing import RunLike, for_analysis
from askagain.endpoint.target import Endpoint
from askagain.errors import InputError, ReplayError
from askagain.option_names import option
from askagain.runner.events import Listener
from askagain.runner.events import ignore as ignore_events
from askagain.schema.run import Run
from askagain.schema.traces import TASK
from askagain.secrecy.command_lines import scrubber_for
from askagain.tracing.masks import patterns_in
from askagain.tracing.program_target import ProgramTarget
from askagain.tracing.programs import Program
from askagain.tracing.relay import Relay
from askagain.tracing.repeats import Repeats
from askagain.tracing.replay import Recording, Tape

_POLL_SECONDS = 0.05


async def trace_async(
    endpoint: str | Endpoint,
    command: Sequence[str],
    *,
    n: int = 10,
    k: int = 1,
    timeout: float = limits.PROGRAM_SECONDS,
    out: str | Path | None = None,
    resume: bool = False,
    force: bool = False,
    label: str | None = None,
    show_output: bool = False,
    ignore: Sequence[str] = (),
    on_event: Listener = ignore_events,
) -> Run:
    """Run a program `n` times, `k` at once, and record its model calls. Side effects repeat too.

    The program sends its own key. With `out`, the run is journalled and written there, also when
    it is cancelled. `ignore` has regular expressions for text to leave out of comparisons.
    """
    program = program_of(command, timeout, show_output)
    job = trace_job(endpoint, program, n=n, k=k, label=label, ignore=ignore, out=out)
    return await conduct(job, resume=resume, force=force, on_event=on_event)


trace = blocking(trace_async)


def program_of(
    command: Sequence[str], timeout: float = limits.PROGRAM_SECONDS, show_output: bool = False
) -> Program:
    """Return the program for a command, which must be a sequence of words and not one string."""
    if isinstance(command, str) or not command:
        raise InputError("Give the program as separate words, such as: python agent.py")
    return Program([str(word) for word in command], timeout, show_output)


def trace_job(
    endpoint: str | Endpoint,
    program: Program,
    *,
    n: int,
    k: int = 1,
    label: str | None = None,
    ignore: Sequence[str],
    recording: Recording | None = None,
    out: str | Path | None,
) -> Job:
    """Check the options, and return the job that traces `n` runs of the program.

    With `recording`, the first calls of each run are answered from that recorded run.
    """
    if not (2 <= n <= limits.TRACED_RUNS and k >= 1 and program.seconds > 0):
        raise InputError(
            f"{option('n')} is from 2 to {limits.TRACED_RUNS:,}, and {option('k')} and"
            f" {option('timeout')} are above 0. Fix them."
        )
    server = as_endpoint(endpoint)
    server = replace(server, api=recording.api) if recording else server
    repeats = Repeats("trace", program.name, TASK, n, k, {"label": label} if label else {})
    return Job(repeats, ProgramTarget(server, program, patterns_in(ignore), recording), out)


async def replay_async(
    trace: RunLike, command: Sequence[str], *, run: int = 1, ignore: Sequence[str] = ()
) -> int:
    """Run the program once against a recorded run's answers, and return its exit status.

    The program uses this terminal and needs no server. `run` counts from 1. Raise ReplayError if
    the program does not send what that run sent.
    """
    recording = Recording(for_analysis(trace), run, None, patterns_in(ignore))
    program = program_of(command)
    scrubber = scrubber_for(program.command)
    tape = Tape(recording, scrubber)
    async with Relay(None, scrubber) as relay:
        lane = relay.open_lane()
        lane.recorded = tape.reply_to
        with program.attached(lane.root, recording.api, recording.engine) as process:
            while process.poll() is None and not tape.fault:
                await asyncio.sleep(_POLL_SECONDS)
    if fault := tape.fault_at_the_end():
        raise ReplayError(fault)
    return process.returncode


replay = blocking(replay_async)


async def replay_live_async(
    trace: RunLike,
    command: Sequence[str],
    endpoint: str | Endpoint,
    *,
    live_from: int,
    run: int = 1,
    n: int = 10,
    timeout: float = limits.PROGRAM_SECONDS,
    out: str | Path | None = None,
    force: bool = False,
    ignore: Sequence[str] = (),
    on_event: Listener = ignore_events,
) -> Run:
    """Trace `n` new runs that replay a recorded run up to a step, and then go live.

    Steps before `live_from` get the answers of run number `run`, and the rest go to the endpoint.
    """
    recording = Recording(for_analysis(trace), run, live_from, patterns_in(ignore))
    program = program_of(command, timeout)
    job = trace_job(endpoint, program, n=n, ignore=recording.ignored, recording=recording, out=out)
    return await conduct(job, force=force, on_event=on_event)


replay_live = blocking(replay_live_async)
