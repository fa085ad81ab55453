"""Running an experiment from start to end: the file lock, the preflight, the loop and the file.

An experiment decides what to send, and a target is what receives it: an endpoint, a program or a
function. The preflight is the first contact, which learns what the target accepts. Responses go to
a journal as they arrive, and the run file is written from it at the end.
"""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from askagain.api.storing import with_figures
from askagain.errors import AskagainError, EndpointError, InputError
from askagain.runner.events import Event, Finished, Listener, Progress, ignore
from askagain.runner.experiment import Done, Experiment, Stop, Target
from askagain.runner.loop import run_experiment
from askagain.runner.planning import draft_of, drop_fields_refused_elsewhere, resumed
from askagain.runner.recorder import now
from askagain.runner.resources import fewer_collections
from askagain.schema.run import Run
from askagain.store.destination import Destination, claimed
from askagain.store.journal import Journal, read_journal


@dataclass(frozen=True)
class Job:
    """An experiment, the target to run it on, and the path of its run file, if any."""

    experiment: Experiment
    target: Target
    out: str | Path | None = None
    name: str = ""
    """The prefix of this job's error messages, for when there are several jobs."""


@dataclass(frozen=True)
class _Ready:
    """A job between its preflight and its first measured request. No file has been touched."""

    job: Job
    run: Run
    destination: Destination


async def conduct(
    job: Job, *, resume: bool = False, force: bool = False, on_event: Listener = ignore
) -> Run:
    """Run one job and return its run."""
    (run,) = await conduct_all([job], resume=resume, force=force, on_event=on_event)
    return run


async def conduct_all(
    jobs: Sequence[Job],
    *,
    resume: bool = False,
    force: bool = False,
    on_event: Listener = ignore,
    stops_early: bool = False,
) -> list[Run]:
    """Send each target the same requests, and never two at once, since they may share hardware.

    Runs that send in batches take turns at each step. Others go one after another, and with
    `stops_early` only until one fails to complete.
    """
    drafts = [draft_of(job.experiment, job.target) for job in jobs]
    async with AsyncExitStack() as stack:
        ready_jobs: list[_Ready] = []
        for job, draft in zip(jobs, drafts, strict=True):
            if ready_jobs:
                draft.model = draft.model or ready_jobs[0].run.model
            with _errors_prefixed(job.name):
                destination = stack.enter_context(claimed(job.out, resume=resume, force=force))
                await stack.enter_async_context(job.target.started(job.experiment, draft, on_event))
                ready_jobs.append(
                    _Ready(job, await _begin_or_resume(job, draft, destination), destination)
                )
        for ready in ready_jobs if jobs[1:] else ():
            if not ready.destination.earlier:
                drop_fields_refused_elsewhere(ready.run, [other.run for other in ready_jobs])
        for ready in ready_jobs[1:] if force else ():
            # If the first ends early, a resume must not take an older file for this one's.
            ready.destination.clear()
        if jobs[1:] and ready_jobs[0].run.is_in_batches:
            return await _run_in_turns(ready_jobs, on_event)
        runs: list[Run] = []
        for ready in ready_jobs:
            runs.append(await _run_job(ready, on_event, asyncio.Lock()))
            if stops_early and runs[-1].status != "complete":
                break
        return runs


@contextmanager
def _errors_prefixed(name: str) -> Iterator[None]:
    """Put `name`, unless it is empty, before the message of an askagain error in the block."""
    try:
        yield
    except AskagainError as error:
        if not name:
            raise
        raise type(error)(f"{name}: {error}") from None


async def _begin_or_resume(job: Job, draft: Run, destination: Destination) -> Run:
    """Return the earlier run at the destination if it is being resumed, or else begin a new one."""
    if destination.earlier:
        return resumed(*destination.read_earlier(), job.experiment, job.target, draft)
    run = await job.target.begin(job.experiment, draft)
    run.started_at = now()
    return run


async def _run_job(ready: _Ready, listener: Listener, turn: asyncio.Lock) -> Run:
    """Measure, then seal and write whatever there is, even when cancelled."""
    job, run, destination = ready.job, ready.run, ready.destination
    if run.status == "complete":
        listener(Finished(run, destination.out))
        return run
    with fewer_collections(), closing(Journal(destination.journal, run)) as journal:
        try:
            end = await run_experiment(job.experiment, job.target, run, journal, listener, turn)
        except (asyncio.CancelledError, KeyboardInterrupt):
            _finish(ready, Stop("interrupted", ""), listener)
            raise
        except EndpointError as error:
            end = Stop("failed", str(error))
        except InputError:
            journal.remove_if_empty()
            raise
    return _finish(ready, end, listener)


def _finish(ready: _Ready, end: Done | Stop, listener: Listener) -> Run:
    """Rebuild the run from its journal, score it, write it and tell the listener."""
    run, _ = read_journal(ready.destination.journal)
    if isinstance(end, Done):
        run.status, run.ending = "complete", end.reason
    else:
        run.status, run.status_detail = end.status, end.detail
    run.ended_at = now()
    experiment = ready.job.experiment
    run = experiment.scored(ready.job.target.finish(run))
    run.secret_checksums = run.secret_checksums | experiment.scrubber.checksums()
    run = with_figures(run)
    ready.destination.write(run)
    listener(Finished(run, ready.destination.out))
    return run


async def _run_in_turns(ready_jobs: Sequence[_Ready], listener: Listener) -> list[Run]:
    """Run the jobs in turns, a step at a time, and report their progress as one total."""
    turn = asyncio.Lock()
    latest: dict[int, Progress] = {}

    def on_event(index: int, event: Event) -> None:
        if isinstance(event, Progress) and not event.waiting:
            latest[index] = event
            done = sum(progress.done for progress in latest.values())
            total = sum(latest.get(other, event).total for other in range(len(ready_jobs)))
            event = replace(event, done=done, total=total)
        listener(event)

    try:
        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(_run_job(ready, partial(on_event, index), turn))
                for index, ready in enumerate(ready_jobs)
            ]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]
