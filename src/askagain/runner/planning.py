"""Making a run with an experiment's first step, or resuming an earlier run of the same plan.

A draft is a run that is planned but not begun. An arm is one condition of sending.
"""

from collections.abc import Iterable

from askagain import limits
from askagain.dialects.neutral import less
from askagain.errors import InputError
from askagain.option_names import option, option_with_value
from askagain.runner.experiment import Experiment, Target
from askagain.runner.recorder import now
from askagain.runner.requests import request_groups
from askagain.schema.plan import Arm, Prompt, Step
from askagain.schema.run import Break, Run
from askagain.version import __version__

# Arm fields that a resume does not compare directly. The requests follow from the other fields, and
# the other three are compared in their own ways.
_NOT_COMPARED = ("requests", "overrides", "n", "prompts")
# These settings may change on a resume, since they do not change what is sent.
FREE_TO_CHANGE = ("max_total_tokens", "max_cost", "price", "max_rps", "record_base_url", "label")


def draft_of(experiment: Experiment, target: Target) -> Run:
    """Return the run as it would begin on a target of which nothing is known.

    Whatever can be checked without contacting the target is checked.
    """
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
    """Return a copy of the run with only its first step, planned on what is known of the server."""
    lists = ("steps", "arms", "prompts", "responses", "resent", "filler")
    run = known.model_copy(update={name: [] for name in lists})
    step = experiment.next(run)
    assert isinstance(step, Step) and step.headline_arm
    run.add_step(experiment.as_sent(step, run))
    run.responses = list(experiment.answers)
    check_size(run)
    return run


def drop_fields_refused_elsewhere(run: Run, others: Iterable[Run]) -> None:
    """Drop from this run each field that another's endpoint refused, so all send the same."""
    for change in [change for other in others for change in other.preflight]:
        is_own = any(
            (own.shape, own.field) == (change.shape, change.field) for own in run.preflight
        )
        if change.action == "dropped" and not is_own:
            reason = "it was the other endpoint that refused it"
            run.preflight.append(change.model_copy(update={"reason": reason}))
    resolve_requests(run)


def resolve_requests(run: Run) -> None:
    """Work out the exact request parameters of every arm, and store them on it."""
    for arm in run.arms:
        arm.requests = request_groups(run, arm)


def check_size(run: Run) -> None:
    """Raise InputError if the plan has too many requests, in all or of one prompt."""
    requests = run.planned_requests
    if requests > limits.REQUESTS or max(arm.n for arm in run.arms) > limits.N:
        raise InputError(
            f"The plan has {requests:,} requests, and the limit is {limits.REQUESTS:,}, or"
            f" {limits.N:,} of one prompt. Lower {option('n')}, or sample the prompts with"
            f" {option('limit')}."
        )


def resumed(
    earlier: Run, torn_line: bool, experiment: Experiment, target: Target, draft: Run
) -> Run:
    """Return the earlier run ready to go on, or raise InputError if its plan or server differs.

    `torn_line` says whether the last line of its journal was cut short.
    """
    if not earlier.steps or (draft.is_search and not earlier.is_in_batches):
        raise InputError(
            "That run was not made by this command, or was begun by an askagain that went about it"
            " in another way. Report what there is, or start afresh with"
            f" {option_with_value('force', True)}."
        )
    wanted = draft
    if draft.kind == earlier.kind:
        wanted = with_first_step(experiment, draft.model_copy(update={"server": earlier.server}))
    if changes := plan_changes(earlier, wanted) + _server_changes(earlier, draft):
        raise InputError(
            f"{option_with_value('resume', True)} needs the same plan, and this differs in:"
            f" {', '.join(changes)}. Ask for the same again, choose another {option('out')}, or"
            f" start afresh with {option_with_value('force', True)}."
        )
    if earlier.status != "complete":
        target.reopen(earlier)
        earlier.breaks.append(
            Break(resumed_at=now(), responses=len(earlier.responses), torn_line=torn_line)
        )
        earlier.status, earlier.status_detail, earlier.figures = "interrupted", "", None
    return earlier


def plan_changes(earlier: Run, wanted: Run) -> list[str]:
    """Name each respect in which the wanted run's plan differs from the earlier run's."""
    before, after = _identity(earlier), _identity(wanted)
    changes = [name for name in before | after if before.get(name) != after.get(name)]
    if "the arms' name" in changes:
        return [name for name in changes if not name.startswith("the arms'")] + ["the arms"]
    return changes


def _identity(run: Run) -> dict[str, object]:
    """Return the values that decide the first step, by the name that a user is shown.

    The later steps follow from the responses.
    """
    if run.is_in_batches:
        settings = less(run.spec.settings if run.spec else {}, *FREE_TO_CHANGE)
        users = [prompt for prompt in run.prompts if not prompt.own]
        repeated = run.earlier and run.earlier.run_sha256
        return _subject(run, users) | settings | {"the diagnosis that it repeats": repeated}
    repeats = run.steps[0].repeats if run.steps else {}
    arms = [run.arm(name) for name in repeats]
    fields = [name for name in Arm.model_fields if name not in _NOT_COMPARED]
    used = {prompt.id for arm in arms for prompt in run.prompts_of(arm)}
    overrides = {key for arm in arms for key in arm.overrides}
    return _subject(run, [prompt for prompt in run.prompts if prompt.id in used]) | {
        "the arms' n": list(repeats.values()),
        **{f"the arms' {name}": [getattr(arm, name) for arm in arms] for name in fields},
        **{key: [arm.overrides.get(key, "unset") for arm in arms] for key in overrides},
    }


def _subject(run: Run, prompts: list[Prompt]) -> dict[str, object]:
    """Return the values that identify what the run measures, by the name that a user is shown."""
    return {
        "the command": run.kind,
        "the endpoint": run.endpoint
        and run.endpoint.model_dump(exclude={"base_url", "is_loopback", "is_private"}),
        # A program chooses these itself.
        "the API": None if run.trace else run.api,
        "the model": None if run.trace else run.model,
        "the provider": run.provider,
        "the program": run.spec and run.spec.settings.get("command_hash"),
        "the function": run.set_name if run.kind == "function" else None,
        "the prompts": [
            (prompt.id, prompt.family, prompt.body, prompt.whole) for prompt in prompts
        ],
        "the answers to read": [
            response.text
            for response in run.responses
            if run.kind == "reread" and response.arm == "given"
        ],
        "the outcome function": run.outcome,
        "the shuffle seed": run.shuffle_seed,
        "the default token cap": run.default_max_tokens,
    }


def _server_changes(earlier: Run, wanted: Run) -> list[str]:
    """Name the server's facts that have changed, except those that vary from request to request."""
    facts = {
        name: (getattr(earlier.server, name), getattr(wanted.server, name))
        for name in ("version", "weights", "slots")
    }
    changed = (
        name for name, (before, after) in facts.items() if before and after and before != after
    )
    return [f"the server's {name}" for name in changed if name not in earlier.server.unsteady]
