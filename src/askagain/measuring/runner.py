"""The one loop: ask the experiment, journal its step, and send it."""

from dataclasses import replace

from askagain.measuring.contact import Contact
from askagain.measuring.cost import Spending, spent_in
from askagain.measuring.events import Confirmed, Listener, Planned
from askagain.measuring.experiment import Done, Experiment
from askagain.measuring.order import turns
from askagain.measuring.planning import as_sent, check_size
from askagain.measuring.preflight import Preflight
from askagain.measuring.recorder import Recorder
from askagain.measuring.resources import allow_connections
from askagain.measuring.scheduler import Scheduler
from askagain.measuring.sender import Stop
from askagain.measuring.source import Source
from askagain.measuring.volley_sender import VolleySender
from askagain.schema.plan import Step
from askagain.schema.run import Run
from askagain.store.journal import Journal, StepEntry


async def run_experiment(
    experiment: Experiment, so_far: Run, contact: Contact, journal: Journal, listener: Listener
) -> Done | Stop:
    """Send all that has no result yet. `so_far` has a first step at least, and is left as it is."""
    listener(Planned(so_far, experiment.ceiling(so_far)))
    spending = Spending(experiment.settings.get("max_total_tokens"), spent_in(so_far))
    run = so_far.model_copy(
        update={"arms": [arm.model_copy() for arm in so_far.arms], "responses": [], "filler": []}
    )
    recorder = Recorder(journal, so_far, listener, kept_in=run if experiment.is_adaptive else None)
    contact.pace.on_pause = recorder.report_wait
    if run.is_in_volleys:
        return await _in_volleys(experiment, run, contact, journal, recorder, spending, listener)
    steps_sent = 0
    while True:
        for arm, repeats in turns(run, steps_sent):
            source = Source(run, arm, recorder.begin_turn(run, arm, repeats))
            scheduler = Scheduler(contact.client, source, recorder, spending, contact.pace)
            if stop := await scheduler.run():
                return stop
        steps_sent = len(run.steps)
        decision = experiment.next(run)
        if isinstance(decision, Done):
            return decision
        await _take(as_sent(decision, experiment, run), run, contact, journal)
        listener(Planned(run, experiment.ceiling(run), tuple(run.steps[-1].repeats)))


async def _in_volleys(
    experiment: Experiment,
    run: Run,
    contact: Contact,
    journal: Journal,
    recorder: Recorder,
    spending: Spending,
    listener: Listener,
) -> Done | Stop:
    sender, steps_sent, told = VolleySender(contact, recorder, spending), 0, 0
    while True:
        recorder.outlook = experiment.outlook()
        async with contact.turn:
            for volley in (volley for step in run.steps[steps_sent:] for volley in step.volleys):
                if stop := await sender.send(run, volley):
                    return stop
        steps_sent = len(run.steps)
        await recorder.sync()
        decision = experiment.next(run)
        confirmed = experiment.outlook().confirmed
        for finding in confirmed[told:]:
            listener(Confirmed(finding))
        told = len(confirmed)
        if isinstance(decision, Done):
            recorder.outlook = replace(recorder.outlook, requests_left=0)
            recorder.report_whole(0)
            return decision
        await _take(decision, run, contact, journal)


async def _take(step: Step, run: Run, contact: Contact, journal: Journal) -> None:
    run.add_step(step)
    check_size(run)
    allow_connections(max(arm.k or 1 for arm in run.arms))
    # A trial request between two volleys would disturb what they measure.
    if not step.volleys:
        await Preflight(contact.client, run, contact.listing, contact.pace).prepare(run, step.arms)
    journal.append(StepEntry(**dict(step), preflight=run.preflight))
