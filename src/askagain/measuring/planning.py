"""From an experiment to a run with its first step, with no server."""

from askagain import limits
from askagain.endpoint.scrubbing import Scrubber
from askagain.endpoint.target import Endpoint
from askagain.errors import InputError
from askagain.measuring.experiment import Experiment
from askagain.measuring.requests import request_groups
from askagain.measuring.routing import in_dialect
from askagain.option_names import either, option
from askagain.schema.base import canonical
from askagain.schema.plan import Step
from askagain.schema.run import Run
from askagain.version import __version__


def draft_of(experiment: Experiment, endpoint: Endpoint) -> Run:
    """The run as it would begin on a server of which nothing is known. Checks what it can."""
    spec, settings = experiment.spec(), experiment.settings
    spec.connection, spec.header_names = endpoint.connection_options(), list(endpoint.headers)
    # Not valid until it has its first step.
    blank = Run.model_construct(
        tool_version=__version__,
        kind=experiment.kind,
        api=endpoint.api,
        model=endpoint.model or experiment.usual_model,
        endpoint=endpoint.address(settings["record_base_url"]),
        spec=spec,
        set_name=experiment.prompts.name,
        notes=experiment.prompts.notes,
        shuffle_seed=settings["shuffle_seed"],
        default_max_tokens=experiment.default_max_tokens,
        outcome=experiment.scoring.function if experiment.scoring else None,
        headline_arm="",
        arms=[],
        prompts=[],
    )
    experiment.annotate(blank, endpoint)
    draft = with_first_step(experiment, blank)
    stored = [[prompt.body for prompt in draft.prompts], spec.settings]
    if Scrubber(endpoint).holds_key(canonical(stored)):
        ways = either("--api-key-env or --header", "the Endpoint's `api_key_env` or `headers`")
        raise InputError(
            f"The API key is also in a prompt or in {option('extra_body')}, and the run file stores"
            f" those. Remove it there, and send keys with {ways}."
        )
    return draft


def with_first_step(experiment: Experiment, known: Run) -> Run:
    """A copy with no other step than the first, planned on what is known of the server."""
    lists = ("steps", "arms", "prompts", "responses", "resent", "filler")
    run = known.model_copy(update={name: [] for name in lists})
    step = experiment.next(run)
    assert isinstance(step, Step) and step.headline_arm
    run.add_step(as_sent(step, experiment, run))
    check_size(run)
    return run


def as_sent(step: Step, experiment: Experiment, run: Run) -> Step:
    """The step with its prompts as the run's API takes them. A step of volleys has them so."""
    if step.volleys:
        return step
    system, api = experiment.settings.get("system"), run.api or ""
    prompts = [in_dialect(prompt, api, system) for prompt in step.prompts]
    return step.model_copy(update={"prompts": prompts})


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
