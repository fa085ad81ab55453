"""From an experiment to a run with its first step, with no server."""

from collections.abc import Iterable

from askagain import limits
from askagain.errors import InputError
from askagain.option_names import option
from askagain.runner.experiment import Experiment
from askagain.runner.requests import request_groups
from askagain.runner.target import Target
from askagain.schema.plan import Step
from askagain.schema.run import Run
from askagain.version import __version__


def draft_of(experiment: Experiment, target: Target) -> Run:
    """The run as it would begin on a target of which nothing is known. Checks what it can."""
    # Not valid until it has its first step.
    blank = Run.model_construct(
        tool_version=__version__,
        kind=experiment.kind,
        spec=experiment.spec(),
        set_name=experiment.prompts.name,
        notes=experiment.prompts.notes,
        default_max_tokens=experiment.default_max_tokens,
        outcome=experiment.scoring.function if experiment.scoring else None,
        headline_arm="",
        arms=[],
        prompts=[],
    )
    target.describe(experiment, blank)
    experiment.annotate(blank)
    return with_first_step(experiment, blank)


def with_first_step(experiment: Experiment, known: Run) -> Run:
    """A copy with no other step than the first, planned on what is known of the server."""
    lists = ("steps", "arms", "prompts", "responses", "resent", "filler")
    run = known.model_copy(update={name: [] for name in lists})
    step = experiment.next(run)
    assert isinstance(step, Step) and step.headline_arm
    run.add_step(experiment.as_sent(step, run))
    run.responses = list(experiment.answers)
    check_size(run)
    return run


def drop_alike(run: Run, others: Iterable[Run]) -> None:
    """A field that one endpoint refuses goes to none, so that all get the same requests."""
    for change in [change for other in others for change in other.preflight]:
        is_own = any((c.shape, c.field) == (change.shape, change.field) for c in run.preflight)
        if change.action == "dropped" and not is_own:
            reason = "it was the other endpoint that refused it"
            run.preflight.append(change.model_copy(update={"reason": reason}))
    fix_requests(run)


def fix_requests(run: Run) -> None:
    for arm in run.arms:
        arm.requests = request_groups(run, arm)


def check_size(run: Run) -> None:
    requests = run.planned_requests
    if requests > limits.REQUESTS or max(arm.n for arm in run.arms) > limits.N:
        raise InputError(
            f"The plan has {requests:,} requests, and the limit is {limits.REQUESTS:,}, or"
            f" {limits.N:,} of one prompt. Lower {option('n')}, or sample the prompts with"
            f" {option('limit')}."
        )
