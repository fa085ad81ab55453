"""Repeating a whole program."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from askagain import limits
from askagain.api.blocking import blocking
from askagain.api.conducting import Job, conduct
from askagain.api.running import as_endpoint
from askagain.endpoint.target import Endpoint
from askagain.errors import InputError
from askagain.option_names import option
from askagain.runner.events import Listener
from askagain.runner.events import ignore as unheard
from askagain.schema.run import Run
from askagain.schema.traces import TASK
from askagain.tracing.harmless import patterns_in
from askagain.tracing.program_target import ProgramTarget
from askagain.tracing.programs import Program
from askagain.tracing.repeats import Repeats
from askagain.tracing.replaying.tape import Recording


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
    on_event: Listener = unheard,
) -> Run:
    """Run a program `n` times, `k` at once, and record its model calls. Side effects repeat too.

    The program sends its own key. With `out`, the run is journalled and written there, also when
    it is cancelled. `ignore` has regular expressions for text that is no difference.
    """
    program = program_of(command, timeout, show_output)
    job = trace_job(endpoint, program, n=n, k=k, label=label, ignore=ignore, out=out)
    return await conduct(job, resume=resume, force=force, on_event=on_event)


trace = blocking(trace_async)


def program_of(
    command: Sequence[str], timeout: float = limits.PROGRAM_SECONDS, show_output: bool = False
) -> Program:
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
    if not (2 <= n <= limits.TRACED_RUNS and k >= 1 and program.seconds > 0):
        raise InputError(
            f"{option('n')} is from 2 to {limits.TRACED_RUNS:,}, and {option('k')} and"
            f" {option('timeout')} are above 0. Mend them."
        )
    server = as_endpoint(endpoint)
    server = replace(server, api=recording.api) if recording else server
    repeats = Repeats("trace", program.name, TASK, n, k, {"label": label} if label else {})
    return Job(repeats, ProgramTarget(server, program, patterns_in(ignore), recording), out)
