"""Repeating a whole program."""

from collections.abc import Sequence
from pathlib import Path

from askagain import limits
from askagain.api.blocking import blocking
from askagain.api.conducting import Job, conduct
from askagain.api.running import as_endpoint
from askagain.endpoint.target import Endpoint
from askagain.errors import InputError
from askagain.option_names import option
from askagain.runner.events import Listener, ignore
from askagain.schema.run import Run
from askagain.schema.traces import TASK
from askagain.tracing.program_target import ProgramTarget
from askagain.tracing.programs import Program
from askagain.tracing.repeats import Repeats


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
    on_event: Listener = ignore,
) -> Run:
    """Run a program `n` times, `k` at once, and record its model calls. Side effects repeat too.

    The program sends its own key. With `out`, the run is journalled and written there, also when
    it is cancelled.
    """
    if isinstance(command, str) or not command:
        raise InputError("Give the program as separate words, such as: python agent.py")
    if not (2 <= n <= limits.TRACED_RUNS and k >= 1 and timeout > 0):
        raise InputError(
            f"{option('n')} is from 2 to {limits.TRACED_RUNS:,}, and {option('k')} and"
            f" {option('timeout')} are above 0. Mend them."
        )
    program = Program([str(word) for word in command], timeout, show_output)
    repeats = Repeats("trace", program.name, TASK, n, k, {"label": label} if label else {})
    job = Job(repeats, ProgramTarget(as_endpoint(endpoint), program), out)
    return await conduct(job, resume=resume, force=force, on_event=on_event)


trace = blocking(trace_async)
