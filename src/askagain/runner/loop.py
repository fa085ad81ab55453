"""The one loop: send the experiment's step to the target, ask for the next, and journal that."""

import asyncio

from askagain.runner.events import Confirmed, Listener, Planned
from askagain.runner.experiment import Done, Experiment, Stop, Target
from askagain.runner.order import dispatches
from askagain.runner.planning import check_size
from askagain.runner.recorder import Recorder
from askagain.schema.run import Run
from askagain.store.journal import Journal, StepEntry


async def run_experiment(
    experiment: Experiment,
    target: Target,
    so_far: Run,
    journal: Journal,
    listener: Listener,
    turn: asyncio.Lock,
) -> Done | Stop:
    """Send all that has no result yet. `so_far` has a first step at least, and is left as it is.

    `turn` is held for each step, so runs that share it take turns.
    """
    listener(Planned(so_far, experiment.ceiling(so_far)))
    run = so_far.model_copy(
        update={"arms": [arm.model_copy() for arm in so_far.arms], "responses": [], "filler": []}
    )
    recorder = Recorder(journal, so_far, listener, kept_in=run if experiment.is_adaptive else None)
    steps_sent = findings_told = 0
    while True:
        recorder.outlook = experiment.outlook()
        async with turn:
            for dispatch in dispatches(run, steps_sent):
                if stop := await target.send(run, dispatch, recorder):
                    return stop
        steps_sent = len(run.steps)
        await recorder.sync()

        decision = experiment.next(run)
        for finding in experiment.outlook().confirmed[findings_told:]:
            listener(Confirmed(finding))
            findings_told += 1
        if isinstance(decision, Done):
            recorder.report_end()
            return decision

        step = experiment.as_sent(decision, run)
        run.add_step(step)
        check_size(run)
        await target.admit(run, step)
        journal.append(StepEntry(**dict(step), preflight=run.preflight))
        if not step.is_in_batches:
            listener(Planned(run, experiment.ceiling(run), tuple(run.steps[-1].repeats)))
