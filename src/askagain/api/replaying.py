"""Running a program against a recorded run's answers."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from askagain import limits
from askagain.api.blocking import blocking
from askagain.api.conducting import conduct
from askagain.api.storing import RunLike, for_analysis
from askagain.api.tracing import program_of, trace_job
from askagain.endpoint.target import Endpoint
from askagain.errors import ReplayError
from askagain.runner.events import Listener
from askagain.runner.events import ignore as unheard
from askagain.schema.run import Run
from askagain.secrecy.scrubber import Scrubber
from askagain.tracing.harmless import patterns_in
from askagain.tracing.relay import Relay
from askagain.tracing.replaying.tape import Recording, Tape

_PAUSE = 0.05


async def replay_async(
    trace: RunLike, command: Sequence[str], *, run: int = 1, ignore: Sequence[str] = ()
) -> int:
    """Run the program once, on this terminal and with no server. Returns its exit status.

    `run` counts from 1. Raises ReplayError if the program does not send what that run sent.
    """
    recording = Recording(for_analysis(trace), run, None, patterns_in(ignore))
    program, scrubber = program_of(command), Scrubber.of_environment()
    tape = Tape(recording, scrubber)
    async with Relay(None, scrubber) as relay:
        lane = relay.open_lane()
        lane.recorded = tape.reply_to
        with program.attached(lane.root, recording.api, recording.engine) as process:
            while process.poll() is None and not tape.fault:
                await asyncio.sleep(_PAUSE)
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
    on_event: Listener = unheard,
) -> Run:
    """A new trace of `n` runs, whose steps before `live_from` get that run's answers."""
    recording = Recording(for_analysis(trace), run, live_from, patterns_in(ignore))
    program = program_of(command, timeout)
    job = trace_job(endpoint, program, n=n, ignore=recording.ignored, recording=recording, out=out)
    return await conduct(job, force=force, on_event=on_event)


replay_live = blocking(replay_live_async)
