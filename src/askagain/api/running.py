"""Measuring and diagnosing endpoints."""

from contextlib import AsyncExitStack
from pathlib import Path
from typing import Unpack

from askagain.api.blocking import blocking
from askagain.api.job import Job
from askagain.endpoint.target import Endpoint
from askagain.errors import AskagainError
from askagain.measuring import diagnosis
from askagain.measuring.cost import plan_cost
from askagain.measuring.events import Event, Listener, Planned
from askagain.measuring.settings import Settings
from askagain.prompts.builtin import DEFAULT
from askagain.prompts.loading import PromptSource, load_prompts
from askagain.schema.run import Run


def _ignore(_: Event) -> None:
    pass


async def measure_async(
    endpoint: str | Endpoint,
    prompts: PromptSource = DEFAULT,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    force: bool = False,
    on_event: Listener = _ignore,
    **settings: Unpack[Settings],
) -> Run:
    """Audit an endpoint. The run's `status` says whether it got to its end.

    With `out`, the run is journalled and written there, also when it is cancelled.
    """
    return await _alone(Job("audit", endpoint, prompts, settings), out, resume, force, on_event)


async def diagnose_async(
    endpoint: str | Endpoint,
    prompts: PromptSource | None = None,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    force: bool = False,
    on_event: Listener = _ignore,
    **settings: Unpack[Settings],
) -> Run:
    """Measure what the differences go with. `analyse` gives the run's findings."""
    job = Job(
        "diagnosis", endpoint, diagnosis.default_prompts() if prompts is None else prompts, settings
    )
    return await _alone(job, out, resume, force, on_event)


async def measure_both_async(
    a: str | Endpoint,
    b: str | Endpoint,
    prompts: PromptSource = DEFAULT,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    force: bool = False,
    on_event: Listener = _ignore,
    **settings: Unpack[Settings],
) -> tuple[Run, Run | None]:
    """Send two endpoints the same requests, one after the other, since they may share hardware.

    B's run goes beside `out`, as run.compare.json; it is None if A's did not get to its end.
    A bare URL for B is sent no key.
    """
    prompts = load_prompts(prompts)
    first = Job("audit", a, prompts, settings)
    second = Job(
        "audit", Endpoint(b, api_key_env=None) if isinstance(b, str) else b, prompts, settings
    )
    async with AsyncExitStack() as stack:
        await first.open(stack, out, resume=resume, force=force)
        try:
            await second.open(
                stack, out and compare_path(Path(out)), resume=resume, force=force, second_to=first
            )
        except AskagainError as error:
            raise type(error)(f"Second endpoint: {error}") from None
        for job, other in ((first, second), (second, first)):
            _drop_alike(job, other)
        if force:
            # If A ends early, a resume must not take an older B for this one.
            second.discard_earlier()
        run = await first.execute(on_event)
        return run, await second.execute(on_event) if run.status == "complete" else None


measure = blocking(measure_async)
diagnose = blocking(diagnose_async)
measure_both = blocking(measure_both_async)


def plan(
    endpoint: str | Endpoint,
    prompts: PromptSource | None = None,
    *,
    diagnosing: bool = False,
    **settings: Unpack[Settings],
) -> Planned:
    """The requests that would be sent, and the most that they can cost. It contacts nothing."""
    if prompts is None:
        prompts = diagnosis.default_prompts() if diagnosing else DEFAULT
    job = Job("diagnosis" if diagnosing else "audit", endpoint, prompts, settings)
    job.fix_requests()
    return Planned(job.run, plan_cost(job.run))


def compare_path(out: Path) -> Path:
    return out.with_name(f"{out.stem}.compare{out.suffix}")


async def _alone(
    job: Job, out: str | Path | None, resume: bool, force: bool, on_event: Listener
) -> Run:
    async with AsyncExitStack() as stack:
        await job.open(stack, out, resume=resume, force=force)
        return await job.execute(on_event)


def _drop_alike(job: Job, other: Job) -> None:
    """A field that one endpoint refuses goes to neither, so that both get the same requests."""
    if job.is_resumed:
        return
    own = {(change.shape, change.field) for change in job.run.preflight}
    job.run.preflight += [
        change.model_copy(update={"reason": "it was the other endpoint that refused it"})
        for change in other.run.preflight
        if change.action == "dropped" and (change.shape, change.field) not in own
    ]
    job.fix_requests()
