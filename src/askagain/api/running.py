"""Measuring and diagnosing endpoints."""

from contextlib import AsyncExitStack
from pathlib import Path
from typing import Unpack

from askagain.api.blocking import blocking
from askagain.api.conducting import Prepared, carry_out, conduct, prepare
from askagain.endpoint.client import Client
from askagain.endpoint.target import Endpoint
from askagain.errors import AskagainError
from askagain.experiments.audit import Audit
from askagain.experiments.diagnosis import Diagnosis, default_prompts
from askagain.measuring.cost import highest_cost
from askagain.measuring.events import Listener, Planned, ignore
from askagain.measuring.experiment import Experiment
from askagain.measuring.planning import draft_of, fix_requests
from askagain.measuring.routing import routed
from askagain.measuring.settings import checked, for_apis
from askagain.options import Settings
from askagain.prompts.builtin import DEFAULT
from askagain.prompts.loading import PromptSource, load_prompts
from askagain.prompts.system_file import with_system_file
from askagain.schema.plan import PromptSet
from askagain.schema.run import Run
from askagain.store.destination import claimed


async def measure_async(
    endpoint: str | Endpoint,
    prompts: PromptSource = DEFAULT,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    force: bool = False,
    on_event: Listener = ignore,
    **settings: Unpack[Settings],
) -> Run:
    """Audit an endpoint. The run's `status` says whether it got to its end.

    With `out`, the run is journalled and written there, also when it is cancelled.
    """
    audit, endpoint = _experiment(Audit, endpoint, prompts, settings)
    return await conduct(audit, endpoint, out, resume=resume, force=force, on_event=on_event)


async def diagnose_async(
    endpoint: str | Endpoint,
    prompts: PromptSource | None = None,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    force: bool = False,
    on_event: Listener = ignore,
    **settings: Unpack[Settings],
) -> Run:
    """Measure what the differences go with. `analyse` gives the run's findings."""
    prompts = default_prompts() if prompts is None else prompts
    diagnosis, endpoint = _experiment(Diagnosis, endpoint, prompts, settings)
    return await conduct(diagnosis, endpoint, out, resume=resume, force=force, on_event=on_event)


async def measure_both_async(
    a: str | Endpoint,
    b: str | Endpoint,
    prompts: PromptSource = DEFAULT,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    force: bool = False,
    on_event: Listener = ignore,
    **settings: Unpack[Settings],
) -> tuple[Run, Run | None]:
    """Send two endpoints the same requests, one after the other, since they may share hardware.

    B's run goes beside `out`, as run.compare.json; it is None if A's did not get to its end.
    A bare URL for B is sent no key.
    """
    a, b = _as_endpoint(a), Endpoint(b, api_key_env=None) if isinstance(b, str) else b
    prompts, given = _inputs(prompts, settings)
    a, prompts_a = routed(a, prompts, prefers_own_route=Audit.prefers_own_route)
    b, prompts_b = routed(b, prompts, prefers_own_route=Audit.prefers_own_route)
    for_a, for_b = for_apis(given, [a.api, b.api])
    audit_a, audit_b = Audit(prompts_a, for_a), Audit(prompts_b, for_b)
    draft_a, draft_b = draft_of(audit_a, a), draft_of(audit_b, b)
    async with AsyncExitStack() as stack:
        destination = stack.enter_context(claimed(out, resume=resume, force=force))
        client = await stack.enter_async_context(Client(a))
        first = await prepare(audit_a, draft_a, client, destination, on_event)
        try:
            beside = out and compare_path(Path(out))
            destination = stack.enter_context(claimed(beside, resume=resume, force=force))
            client = await stack.enter_async_context(Client(b))
            second = await prepare(
                audit_b, draft_b, client, destination, on_event, second_to=first.run
            )
        except AskagainError as error:
            raise type(error)(f"Second endpoint: {error}") from None
        _drop_alike(first, second.run)
        _drop_alike(second, first.run)
        if force:
            # If A ends early, a resume must not take an older B for this one.
            second.destination.clear()
        run = await carry_out(first, on_event)
        return run, await carry_out(second, on_event) if run.status == "complete" else None


measure = blocking(measure_async)
diagnose = blocking(diagnose_async)
measure_both = blocking(measure_both_async)


def plan(
    endpoint: str | Endpoint,
    prompts: PromptSource | None = None,
    *,
    diagnosing: bool = False,
    **settings: Unpack[Settings],
) -> Planned:
    """The requests that would be sent, and the most that they can cost. It contacts nothing."""
    if prompts is None:
        prompts = default_prompts() if diagnosing else DEFAULT
    kind = Diagnosis if diagnosing else Audit
    experiment, endpoint = _experiment(kind, endpoint, prompts, settings)
    draft = draft_of(experiment, endpoint)
    fix_requests(draft)
    return Planned(draft, highest_cost(experiment.worst_cases(draft)))


def compare_path(out: Path) -> Path:
    return out.with_name(f"{out.stem}.compare{out.suffix}")


def _as_endpoint(endpoint: str | Endpoint) -> Endpoint:
    return Endpoint(endpoint) if isinstance(endpoint, str) else endpoint


def _inputs(prompts: PromptSource, settings: Settings) -> tuple[PromptSet, Settings]:
    given = checked(settings)
    return with_system_file(load_prompts(prompts), given)


def _experiment(
    kind: type[Experiment], endpoint: str | Endpoint, prompts: PromptSource, settings: Settings
) -> tuple[Experiment, Endpoint]:
    """And the endpoint, with the API that it will be spoken to in."""
    prompts, given = _inputs(prompts, settings)
    endpoint, prompts = routed(
        _as_endpoint(endpoint), prompts, prefers_own_route=kind.prefers_own_route
    )
    return kind(prompts, *for_apis(given, [endpoint.api])), endpoint


def _drop_alike(prepared: Prepared, other: Run) -> None:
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
