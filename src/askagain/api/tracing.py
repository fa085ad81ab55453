"""Repeating a whole program."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from askagain import limits
from askagain.api.blocking import blocking
from askagain.api.running import as_endpoint
from askagain.api.storing import with_figures
from askagain.endpoint.client import Client
from askagain.endpoint.discovery import identify, list_models
from askagain.endpoint.target import Endpoint
from askagain.engines.catalogue import SIMULATOR
from askagain.errors import InputError
from askagain.files.writing import refuse_existing
from askagain.measuring.events import Finished, Listener, ignore
from askagain.option_names import option
from askagain.schema.plan import Spec
from askagain.schema.run import Run
from askagain.schema.sealing import seal
from askagain.store.destination import exclusive
from askagain.store.runfile import write_run
from askagain.tracing.session import Plan, Session


async def trace_async(
    endpoint: str | Endpoint,
    command: Sequence[str],
    *,
    n: int = 10,
    k: int = 1,
    timeout: float = limits.PROGRAM_SECONDS,
    out: str | Path | None = None,
    force: bool = False,
    label: str | None = None,
    show_output: bool = False,
    on_event: Listener = ignore,
) -> Run:
    """Run a program `n` times, `k` at once, and record its model calls. Side effects repeat too.

    The program sends its own key. With `out`, the run is written there, also when it is cancelled.
    """
    if isinstance(command, str) or not command:
        raise InputError("Give the program as separate words, such as: python agent.py")
    if not (2 <= n <= limits.TRACED_RUNS and k >= 1 and timeout > 0):
        raise InputError(
            f"{option('n')} is from 2 to {limits.TRACED_RUNS:,}, and {option('k')} and"
            f" {option('timeout')} are above 0. Mend them."
        )
    plan = Plan([str(word) for word in command], n, min(k, n), timeout, show_output)
    if out is None:
        return await _traced(as_endpoint(endpoint), plan, None, label, on_event)
    with exclusive(Path(out)):
        refuse_existing(Path(out), force)
        return await _traced(as_endpoint(endpoint), plan, Path(out), label, on_event)


trace = blocking(trace_async)


async def _traced(
    endpoint: Endpoint, plan: Plan, out: Path | None, label: str | None, listener: Listener
) -> Run:
    # Any key here may be another provider's. With a model named, a refused list is no fault.
    keyless = replace(endpoint, api_key_env=None, headers={}, model="any")
    async with Client(keyless) as client:
        listing = await list_models(client)
        session = Session(client, plan, listener)
        server = await identify(client, listing, next(iter(listing.models), ""))

        def finish() -> Run:
            run = session.run()
            run.server.engine, run.server.version = server.engine, server.version
            run.simulated = server.engine == SIMULATOR
            run.endpoint = endpoint.address(with_url=False)
            run.spec = Spec(settings={"label": label} if label else {})
            seal(with_figures(run))
            if out:
                write_run(run, out)
            listener(Finished(run, out))
            return run

        try:
            await session.carry_out()
        except (asyncio.CancelledError, InputError):
            if session.has_runs:
                finish()
            raise
        return finish()
