"""Measuring and diagnosing endpoints."""

from collections.abc import Collection
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from askagain.api.blocking import blocking
from askagain.api.conducting import carry_out, conduct, drop_alike, prepare
from askagain.api.storing import RunLike, for_analysis
from askagain.dialects import MODULES
from askagain.endpoint.client import Client
from askagain.endpoint.target import Endpoint
from askagain.errors import AskagainError, InputError
from askagain.experiments.audit import Audit
from askagain.experiments.diagnosis.diagnosis import Diagnosis, default_prompts
from askagain.experiments.diagnosis.recheck import Recheck
from askagain.measuring.events import Listener, Planned, ignore
from askagain.measuring.experiment import Experiment
from askagain.measuring.planning import draft_of, fix_requests
from askagain.measuring.routing import routed
from askagain.measuring.settings import checked, for_apis
from askagain.option_names import option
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
    audit, endpoint = _audit(endpoint, prompts, settings)
    return await conduct(audit, endpoint, out, resume=resume, force=force, on_event=on_event)


async def diagnose_async(
    endpoint: str | Endpoint,
    prompts: PromptSource | None = None,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    force: bool = False,
    on_event: Listener = ignore,
    thorough: bool = False,
    against: RunLike | None = None,
    **settings: Unpack[Settings],
) -> Run:
    """Find what the differences go with. `analyse` gives the run's symptom and findings.

    `thorough` goes on to long prompts, long answers and rare faults. `against` is an earlier
    diagnosis: only what it found is repeated, to see whether that is fixed.
    """
    diagnosis, endpoint = _diagnosis(endpoint, prompts, settings, thorough, against, out)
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
    a, b = as_endpoint(a), Endpoint(b, api_key_env=None) if isinstance(b, str) else b
    prompts, given = checked_inputs(prompts, settings)
    a, prompts_a = routed(a, prompts, as_written=Audit.as_written)
    b, prompts_b = routed(b, prompts, as_written=Audit.as_written)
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
        drop_alike(first, second.run)
        drop_alike(second, first.run)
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
    thorough: bool = False,
    against: RunLike | None = None,
    **settings: Unpack[Settings],
) -> Planned:
    """The requests that would be sent, and the most that they can cost. It contacts nothing."""
    experiment: Experiment
    if diagnosing or thorough or against is not None:
        experiment, endpoint = _diagnosis(endpoint, prompts, settings, thorough, against, None)
    else:
        experiment, endpoint = _audit(endpoint, DEFAULT if prompts is None else prompts, settings)
    draft = draft_of(experiment, endpoint)
    if not draft.is_search:
        fix_requests(draft)
    return Planned(draft, experiment.ceiling(draft))


def compare_path(out: Path) -> Path:
    return out.with_name(f"{out.stem}.compare{out.suffix}")


def as_endpoint(endpoint: str | Endpoint) -> Endpoint:
    return Endpoint(endpoint) if isinstance(endpoint, str) else endpoint


def checked_inputs(prompts: PromptSource, settings: Settings) -> tuple[PromptSet, Settings]:
    given = checked(settings)
    return with_system_file(load_prompts(prompts), given)


def for_endpoint(
    kind: type[Experiment], endpoint: str | Endpoint, prompts: PromptSet, given: Settings
) -> tuple[Endpoint, PromptSet, Settings]:
    """The endpoint with the API that it will be spoken to in, and what that API takes."""
    endpoint, prompts = routed(as_endpoint(endpoint), prompts, as_written=kind.as_written)
    return endpoint, prompts, for_apis(given, [endpoint.api])[0]


def _audit(
    endpoint: str | Endpoint, prompts: PromptSource, settings: Settings
) -> tuple[Audit, Endpoint]:
    endpoint, prompts, given = for_endpoint(Audit, endpoint, *checked_inputs(prompts, settings))
    return Audit(prompts, given), endpoint


def _diagnosis(
    endpoint: str | Endpoint,
    prompts: PromptSource | None,
    settings: Settings,
    thorough: bool,
    against: RunLike | None,
    out: str | Path | None,
) -> tuple[Diagnosis, Endpoint]:
    if against is None:
        prompts = default_prompts() if prompts is None else prompts
        endpoint, prompts, given = for_endpoint(
            Diagnosis, endpoint, *checked_inputs(prompts, settings)
        )
        return Diagnosis(prompts, given, thorough=thorough, out=out), endpoint
    if prompts is not None or thorough:
        other = option("thorough") if thorough else "the prompts"
        raise InputError(f"{option('against')} repeats a stored plan. Leave {other} out.")
    if out and not isinstance(against, Run) and Path(out).resolve() == Path(against).resolve():
        raise InputError(
            f"That would replace the earlier diagnosis. Choose another {option('out')}."
        )
    before, endpoint = for_analysis(against), as_endpoint(endpoint)
    recheck = Recheck(before, checked(settings), out)
    if before.api not in MODULES or (endpoint.is_api_chosen and endpoint.api != before.api):
        raise InputError(f"That diagnosis is for another API. Leave {option('api')} out.")
    for_apis(recheck.given, [before.api])
    return recheck, replace(endpoint, api=before.api)


def refuse_replanning(
    prompts: object, given: Settings, holder: str, but: Collection[str] = ()
) -> None:
    """A stored plan is sent as it is. `holder` names where it comes from."""
    harmless = ("label", "grader", "max_rps", "max_total_tokens", "record_base_url", *but)
    others = [option(name) for name in given if name not in harmless]
    if prompts is not None or others:
        what = "the prompts" if prompts is not None else others[0]
        raise InputError(f"{holder} holds the prompts and their settings. Leave {what} out.")
