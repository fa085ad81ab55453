"""An experiment's life: its lock, the first contact, the runner, and the sealed file."""

import asyncio
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from askagain.api.storing import with_figures
from askagain.endpoint.client import Client
from askagain.endpoint.target import Endpoint
from askagain.errors import EndpointError
from askagain.measuring.contact import Contact, connect, preflighted
from askagain.measuring.events import Finished, Listener, Progress, ignore
from askagain.measuring.experiment import Done, Experiment
from askagain.measuring.pace import Pace
from askagain.measuring.planning import draft_of, fix_requests
from askagain.measuring.recorder import now
from askagain.measuring.resources import fewer_collections
from askagain.measuring.resuming import resumed
from askagain.measuring.runner import run_experiment
from askagain.measuring.sender import Stop
from askagain.outcomes.scoring import scored
from askagain.schema.failures import take_back_outage
from askagain.schema.run import Run
from askagain.store.destination import Destination, claimed
from askagain.store.journal import Journal, read_journal


@dataclass(frozen=True)
class Prepared:
    """Past the preflight, and before the first measured request. No file has been touched."""

    experiment: Experiment
    run: Run
    contact: Contact
    destination: Destination


async def conduct(
    experiment: Experiment,
    endpoint: Endpoint,
    out: str | Path | None = None,
    *,
    resume: bool = False,
    force: bool = False,
    on_event: Listener = ignore,
) -> Run:
    draft = draft_of(experiment, endpoint)
    with claimed(out, resume=resume, force=force) as destination:
        async with Client(endpoint) as client:
            prepared = await prepare(experiment, draft, client, destination, on_event)
            return await carry_out(prepared, on_event)


async def prepare(
    experiment: Experiment,
    draft: Run,
    client: Client,
    destination: Destination,
    listener: Listener,
    second_to: Run | None = None,
) -> Prepared:
    def announce(seconds: float) -> None:
        listener(Progress("", 0, 1, 0, 0, 0, None, waiting=seconds))

    pace = Pace(experiment.settings.get("max_rps"), announce)
    contact = await connect(client, draft, pace, second_to)
    if destination.earlier:
        earlier, torn_line = destination.read_earlier()
        experiment = experiment.resuming(earlier)
        run = resumed(earlier, torn_line, experiment, draft)
    else:
        run = await preflighted(experiment, draft, contact)
        run.started_at = now()
    return Prepared(experiment, run, contact, destination)


async def carry_out(prepared: Prepared, listener: Listener) -> Run:
    """Measure, then seal and write whatever there is, even when cancelled."""
    run, destination = prepared.run, prepared.destination
    if run.status == "complete":
        listener(Finished(run, destination.out))
        return run
    try:
        with fewer_collections(), closing(Journal(destination.journal, run)) as journal:
            end = await run_experiment(
                prepared.experiment, run, prepared.contact, journal, listener
            )
    except asyncio.CancelledError:
        _finish(prepared, Stop("interrupted", ""), listener)
        raise
    except EndpointError as error:
        end = Stop("failed", str(error))
    return _finish(prepared, end, listener)


def _finish(prepared: Prepared, end: Done | Stop, listener: Listener) -> Run:
    run, _ = read_journal(prepared.destination.journal)
    if isinstance(end, Done):
        run.status, run.ending = "complete", end.reason
    else:
        run.status, run.status_detail = end.status, end.detail
        if end.status == "failed":
            take_back_outage(run)
    run.ended_at = now()
    scoring = prepared.experiment.scoring
    run = with_figures(scored(run, scoring) if scoring else run)
    prepared.destination.write(run)
    listener(Finished(run, prepared.destination.out))
    return run


def drop_alike(prepared: Prepared, other: Run) -> None:
    """A field that one endpoint refuses goes to neither, so that both get the same requests."""
    if prepared.destination.earlier:
        return
    run = prepared.run
    own = {(change.shape, change.field) for change in run.preflight}
    run.preflight += [
        change.model_copy(update={"reason": "it was the other endpoint that refused it"})
        for change in other.preflight
        if change.action == "dropped" and (change.shape, change.field) not in own
    ]
    fix_requests(run)
