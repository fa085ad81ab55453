"""Sending several endpoints the same requests, so that they can be compared."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from string import ascii_uppercase
from typing import Unpack

from askagain import limits
from askagain.api.blocking import blocking
from askagain.api.conducting import Prepared, carry_out, drop_alike, prepare
from askagain.api.running import checked_inputs, for_endpoint, refuse_replanning
from askagain.api.storing import RunLike, for_comparison
from askagain.endpoint.client import Client
from askagain.endpoint.target import Endpoint
from askagain.errors import AskagainError, InputError
from askagain.experiments import stored_plans
from askagain.experiments.fingerprint import Fingerprint, with_short_answers
from askagain.measuring.events import Event, Listener, Planned, Progress, ignore
from askagain.measuring.experiment import Experiment
from askagain.measuring.planning import draft_of, fix_requests
from askagain.measuring.settings import checked
from askagain.options import Settings
from askagain.prompts.loading import PromptSource, load_prompts
from askagain.schema.run import Run
from askagain.store.destination import claimed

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
    async with AsyncExitStack() as stack:
        everyone: list[Prepared] = []
        for name, (experiment, endpoint) in zip(names, planned, strict=False):
            try:
                if everyone and not experiment.usual_model:
                    experiment.usual_model = everyone[0].run.model
                out = _free_path(Path(out_dir), name) if out_dir else None
                destination = stack.enter_context(claimed(out, resume=False, force=False))
                client = await stack.enter_async_context(Client(endpoint))
                draft = draft_of(experiment, endpoint)
                everyone.append(await prepare(experiment, draft, client, destination, on_event))
            except AskagainError as error:
                raise type(error)(f"Server {name}: {error}") from None
        for prepared in everyone:
            for other in everyone:
                drop_alike(prepared, other.run)
        if not everyone[0].run.is_in_volleys:
            return [await carry_out(prepared, on_event) for prepared in everyone]
        turn = asyncio.Lock()
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [
                    group.create_task(
                        carry_out(replace(each, contact=replace(each.contact, turn=turn)), listener)
                    )
                    for each, listener in zip(
                        everyone, _as_one(on_event, len(everyone)), strict=True
                    )
                ]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [task.result() for task in tasks]


measure_alike = blocking(measure_alike_async)


def plan_alike(
    endpoint: Endpoint, prompts: PromptSource | None, like: RunLike | None, settings: Settings
) -> Planned:
    """What one endpoint would be sent. It contacts nothing."""
    ((experiment, endpoint),) = _planned([endpoint], prompts, like, (), settings)
    draft = draft_of(experiment, endpoint)
    fix_requests(draft)
    return Planned(draft, experiment.ceiling(draft))


def _planned(
    endpoints: Sequence[str | Endpoint],
    source: PromptSource | None,
    like: RunLike | None,
    labels: Sequence[str | None],
    settings: Settings,
) -> list[tuple[Experiment, Endpoint]]:
    if isinstance(endpoints, str) or not 1 <= len(endpoints) <= limits.COMPARED_RUNS:
        raise InputError(f"Give a list of 1 to {limits.COMPARED_RUNS} endpoints.")
    original = None if like is None else for_comparison(like)
    if original:
        refuse_replanning(source, settings, "The run that is repeated")
        prompts, given = stored_plans.prompts_of(original), checked(settings)
        if original.kind != "audit":
            given = stored_plans.settings_of(original) | given
    else:
        source = load_prompts(limit=_PROMPTS) if source is None else source
        prompts, given = checked_inputs(source, settings)
        prompts = with_short_answers(prompts, given, _CAP)
    planned: list[tuple[Experiment, Endpoint]] = []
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
        planned.append((experiment, endpoint))
    return planned


def _free_path(folder: Path, name: str) -> Path:
    paths = (folder / (f"{name}-{n}.json" if n > 1 else f"{name}.json") for n in count(1))
    return next(path for path in paths if not any(folder.glob(f"{path.name}*")))


def _as_one(listener: Listener, runs: int) -> list[Listener]:
    """A listener for each of the runs that take turns. Their progress is given as one."""
    latest: dict[int, Progress] = {}

    def hear(index: int, event: Event) -> None:
        if isinstance(event, Progress) and not event.waiting:
            latest[index] = event
            done = sum(each.done for each in latest.values())
            total = sum(latest.get(other, event).total for other in range(runs))
            event = replace(event, done=done, total=total)
        listener(event)

    return [partial(hear, index) for index in range(runs)]
