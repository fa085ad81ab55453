"""Sending several endpoints the same requests, so that they can be compared."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from string import ascii_uppercase
from typing import Unpack

from askagain import limits
from askagain.api.blocking import blocking
from askagain.api.conducting import Job, conduct_all
from askagain.api.running import checked_inputs, for_endpoint, plan_of, refuse_replanning
from askagain.api.storing import RunLike, for_comparison
from askagain.comparison.fingerprint import Fingerprint, with_short_answers
from askagain.endpoint.target import Endpoint
from askagain.errors import InputError
from askagain.options import Settings
from askagain.prompts.loading import PromptSource, load_prompts
from askagain.runner import stored_plans
from askagain.runner.events import Listener, Planned, ignore
from askagain.runner.experiment import Experiment
from askagain.runner.sending.endpoint_target import EndpointTarget
from askagain.runner.settings import checked
from askagain.schema.run import Run

_PROMPTS, _CAP = 20, 8


async def measure_alike_async(
    endpoints: Sequence[str | Endpoint],
    prompts: PromptSource | None = None,
    *,
    like: RunLike | None = None,
    labels: Sequence[str | None] = (),
    names: Sequence[str] = ascii_uppercase,
    out_dir: str | Path | None = None,
    on_event: Listener = ignore,
    **settings: Unpack[Settings],
) -> list[Run]:
    """A run of each endpoint, for `compare`: quick fingerprints, taken in turns.

    With `like`, that run's plan is repeated instead. Only the first bare URL is sent a key. In
    `out_dir`, a run is written under its name, and replaces no file.
    """
    planned = _planned(endpoints, prompts, like, labels, settings)
    if out_dir:
        Path(out_dir).mkdir(parents=True, exist_ok=True)
    jobs = [
        replace(job, out=out_dir and _free_path(Path(out_dir), name), name=f"Server {name}")
        for name, job in zip(names, planned, strict=False)
    ]
    return await conduct_all(jobs, on_event=on_event)


measure_alike = blocking(measure_alike_async)


def plan_alike(
    endpoint: Endpoint, prompts: PromptSource | None, like: RunLike | None, settings: Settings
) -> Planned:
    """What one endpoint would be sent. It contacts nothing."""
    return plan_of(_planned([endpoint], prompts, like, (), settings)[0])


def _planned(
    endpoints: Sequence[str | Endpoint],
    source: PromptSource | None,
    like: RunLike | None,
    labels: Sequence[str | None],
    settings: Settings,
) -> list[Job]:
    if isinstance(endpoints, str) or not 1 <= len(endpoints) <= limits.COMPARED_RUNS:
        raise InputError(f"Give a list of 1 to {limits.COMPARED_RUNS} endpoints.")
    original = None if like is None else for_comparison(like)
    if original:
        refuse_replanning(source, settings, "The run that is repeated")
        prompts, given = stored_plans.prompts_of(original), checked(settings)
        if original.kind != "audit":
            given = stored_plans.settings_of(original) | given
    else:
        chosen = load_prompts(limit=_PROMPTS) if source is None else source
        prompts, given = checked_inputs(chosen, settings)
        prompts = with_short_answers(prompts, given, _CAP)
        prompts = prompts.model_copy(update={"is_default": source is None})
    planned = []
    for index, each in enumerate(endpoints):
        bare = Endpoint(each, api_key_env=None) if index and isinstance(each, str) else each
        endpoint, routed, own = for_endpoint(Fingerprint, bare, prompts, given)
        if label := next(iter(labels[index:]), None):
            own |= checked({"label": label})
        experiment: Experiment
        if original and original.kind == "audit":
            experiment = stored_plans.RepeatedAudit(routed, own, original)
        else:
            experiment = Fingerprint(routed, own)
        experiment.usual_model = original.model if original else None
        planned.append(Job(experiment, EndpointTarget(endpoint)))
    return planned


def _free_path(folder: Path, name: str) -> Path:
    paths = (folder / (f"{name}-{n}.json" if n > 1 else f"{name}.json") for n in count(1))
    return next(path for path in paths if not any(folder.glob(f"{path.name}*")))
