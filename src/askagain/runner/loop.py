"""The main loop: send the experiment's step to the target, ask for the next, and journal that.

The experiment decides what to send, one step at a time. The target, such as an endpoint, answers.
"""

import asyncio

from askagain.runner.events import Listener, Planned
from askagain.runner.experiment import Done, Experiment, Stop, Target
from askagain.runner.order import dispatches
from askagain.runner.planning import check_size
from askagain.runner.recorder import Recorder
from askagain.schema.run import Run
from askagain.store.journal import Journal, StepEntry


async def run_experiment(
    experiment: Experiment,
    target: Target,
    initial: Run,
    journal: Journal,
    listener: Listener,
    turn: asyncio.Lock,
) -> Done | Stop:
    """Send every request that has no result yet, until the experiment is done or the run stops.

    `initial` must have at least its first step, and is not changed. The lock `turn` is held for
    each step, so runs that share it take turns.
    """
    listener(Planned(initial, experiment.ceiling(initial)))
    run = initial.model_copy(
        update={"arms": [arm.model_copy() for arm in initial.arms], "responses": [], "filler": []}
    )
    recorder = Recorder(journal, initial, listener, run, experiment.reads)
    steps_sent = news_told = 0
    while True:
        recorder.expect(experiment.outlook())
        async with turn:
            for dispatch in dispatches(run, steps_sent):
                if stop := await target.send(run, dispatch, recorder):
                    return Done("planned") if experiment.is_an_extra(run) else stop
        steps_sent = len(run.steps)
        await recorder.sync()

        decision = experiment.next(run)
        for event in experiment.outlook().news[news_told:]:
            listener(event)
            news_told += 1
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
