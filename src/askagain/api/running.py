"""Measures and diagnoses an endpoint, or measures several that are then compared.

Each function builds a `Job`, which is an experiment, its target and its output file, and either
runs it or plans it. A fingerprint is a short run that is taken only to be compared with another.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from string import ascii_uppercase
from typing import Unpack

from askagain import limits
from askagain.api.blocking import blocking
from askagain.api.conducting import Job, conduct, conduct_all
from askagain.api.storing import RunLike, file_name, for_analysis, for_comparison
from askagain.audit.experiment import Audit
from askagain.comparison.fingerprint import Fingerprint, with_short_answers
from askagain.diagnosis.experiment import Diagnosis, Scope, default_prompts
from askagain.diagnosis.recheck import FixCheck
from askagain.dialects import DIALECTS
from askagain.endpoint.target import Endpoint
from askagain.errors import InputError
from askagain.option_names import cli_or_python, option
from askagain.options import Settings
from askagain.prompts.builtin import DEFAULT
from askagain.prompts.loading import PromptSource, load_prompts
from askagain.prompts.system_file import with_system_file
from askagain.runner import stored_plans
from askagain.runner.events import Listener, Planned, ignore
from askagain.runner.experiment import Experiment
from askagain.runner.planning import FREE_TO_CHANGE, draft_of, resolve_requests
from askagain.runner.routing import routed
from askagain.runner.sending.endpoint_target import EndpointTarget
from askagain.runner.settings import checked, for_apis
from askagain.schema.plan import PromptSet
from askagain.schema.run import Run

# The default size of a fingerprint: its number of prompts, and the token cap of its answers.
_FINGERPRINT_PROMPTS, _FINGERPRINT_TOKENS = 20, 8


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
    return await conduct(
        _audit_job(endpoint, prompts, settings, out), resume=resume, force=force, on_event=on_event
    )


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
    only: Sequence[str] = (),
    max_time: float | None = None,
    **settings: Unpack[Settings],
) -> Run:
    """Find what the differences go with. `analyse` gives the run's symptom and findings.

    `thorough` goes on to long prompts, long answers and rare faults. `against` is an earlier
    diagnosis: only what it found is repeated, to see whether that is fixed. `only` names the
    findings to try for, and `max_time` is in seconds.
    """
    scope = Scope(thorough, only, max_time)
    job = diagnosis_job(endpoint, prompts, settings, scope, against, out)
    return await conduct(job, resume=resume, force=force, on_event=on_event)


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
    second = EndpointTarget(b, cli_or_python("--compare-model", "`model`"))
    beside = out and compare_path(Path(out))
    jobs = [
        Job(Audit(prompts_a, for_a), EndpointTarget(a), out),
        Job(Audit(prompts_b, for_b), second, beside, "Second endpoint"),
    ]
    first, *others = await conduct_all(
        jobs, resume=resume, force=force, on_event=on_event, stops_early=True
    )
    return first, others[0] if others else None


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
    only: Sequence[str] = (),
    max_time: float | None = None,
    **settings: Unpack[Settings],
) -> Planned:
    """Return the requests that would be sent, and their maximum cost. Nothing is contacted."""
    scope = Scope(thorough, only, max_time)
    if diagnosing or scope.options or against is not None:
        return plan_of(diagnosis_job(endpoint, prompts, settings, scope, against, None))
    return plan_of(_audit_job(endpoint, DEFAULT if prompts is None else prompts, settings, None))


def plan_of(job: Job) -> Planned:
    """Return a job's draft run and its maximum cost, without sending anything."""
    draft = draft_of(job.experiment, job.target)
    if isinstance(job.target, EndpointTarget):
        job.target.find_the_price(draft, {})
    if not draft.is_search:
        resolve_requests(draft)
    return Planned(draft, job.experiment.ceiling(draft))


def compare_path(out: Path) -> Path:
    """Return the path of the second endpoint's run, such as run.compare.json for run.json."""
    return out.with_name(f"{out.stem}.compare{out.suffix}")


def as_endpoint(endpoint: str | Endpoint) -> Endpoint:
    """Return an Endpoint for a URL. An Endpoint is returned as it is."""
    return Endpoint(endpoint) if isinstance(endpoint, str) else endpoint


def checked_inputs(prompts: PromptSource, settings: Settings) -> tuple[PromptSet, Settings]:
    """Validate the settings and load the prompts, applying any system prompt file."""
    given = checked(settings)
    return with_system_file(load_prompts(prompts), given)


def for_endpoint(
    kind: type[Experiment], endpoint: str | Endpoint, prompts: PromptSet, given: Settings
) -> tuple[Endpoint, PromptSet, Settings]:
    """Choose the endpoint's API, and return the endpoint, prompts and settings for that API."""
    endpoint, prompts = routed(as_endpoint(endpoint), prompts, as_written=kind.as_written)
    return endpoint, prompts, for_apis(given, [endpoint.api])[0]


def _audit_job(
    endpoint: str | Endpoint, prompts: PromptSource, settings: Settings, out: str | Path | None
) -> Job:
    endpoint, prompts, given = for_endpoint(Audit, endpoint, *checked_inputs(prompts, settings))
    return Job(Audit(prompts, given), EndpointTarget(endpoint), out)


def diagnosis_job(
    endpoint: str | Endpoint,
    prompts: PromptSource | None,
    settings: Settings,
    scope: Scope,
    against: RunLike | None,
    out: str | Path | None,
) -> Job:
    """Build the job of a diagnosis or, with `against`, of the check of a fix."""
    if against is None:
        prompts = default_prompts() if prompts is None else prompts
        endpoint, prompts, given = for_endpoint(
            Diagnosis, endpoint, *checked_inputs(prompts, settings)
        )
        diagnosis = Diagnosis(prompts, given, scope, out)
        return Job(diagnosis, EndpointTarget(endpoint), out)
    if prompts is not None or scope.options:
        other = option(min(scope.options)) if scope.options else "the prompts"
        raise InputError(f"{option('against')} repeats a stored plan. Leave {other} out.")
    if out and not isinstance(against, Run) and Path(out).resolve() == Path(against).resolve():
        raise InputError(
            f"That would replace the earlier diagnosis. Choose another {option('out')}."
        )
    before, endpoint = for_analysis(against), as_endpoint(endpoint)
    recheck = FixCheck(before, checked(settings), out, file_name(against))
    if not recheck.earlier.claims:
        raise InputError(
            f"That diagnosis found nothing, so there is nothing to confirm. Leave"
            f" {option('against')} out."
        )
    if before.api not in DIALECTS or (endpoint.is_api_chosen and endpoint.api != before.api):
        raise InputError(f"That diagnosis is for another API. Leave {option('api')} out.")
    for_apis(recheck.given, [before.api])
    return Job(recheck, EndpointTarget(replace(endpoint, api=before.api)), out)


def refuse_replanning(
    prompts: object, given: Settings, holder: str, but: Collection[str] = ()
) -> None:
    """Raise InputError if prompts or settings were given that would change a stored plan.

    A stored plan is sent as it is. `holder` names where it comes from, and `but` names further
    settings to allow.
    """
    harmless = (*FREE_TO_CHANGE, "grader", *but)
    others = [option(name) for name in given if name not in harmless]
    if prompts is not None or others:
        what = "the prompts" if prompts is not None else others[0]
        raise InputError(f"{holder} holds the prompts and their settings. Leave {what} out.")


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
    """Take a quick fingerprint of each endpoint in turn, and return the runs for `compare`.

    With `like`, that run's plan is repeated instead. Only the first bare URL is sent a key. In
    `out_dir`, a run is written under its name, and replaces no file.
    """
    planned = _fingerprint_jobs(endpoints, prompts, like, labels, settings)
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
    """Return what `measure_alike` would send one endpoint. Nothing is contacted."""
    return plan_of(_fingerprint_jobs([endpoint], prompts, like, (), settings)[0])


def _fingerprint_jobs(
    endpoints: Sequence[str | Endpoint],
    source: PromptSource | None,
    like: RunLike | None,
    labels: Sequence[str | None],
    settings: Settings,
) -> list[Job]:
    """Build a job for each endpoint that takes a fingerprint, or repeats the plan of `like`."""
    if isinstance(endpoints, str) or not 1 <= len(endpoints) <= limits.COMPARED_RUNS:
        raise InputError(f"Give a list of 1 to {limits.COMPARED_RUNS} endpoints.")
    original = None if like is None else for_comparison(like)
    if original:
        refuse_replanning(source, settings, "The run that is repeated")
        prompts, given = stored_plans.prompts_of(original), checked(settings)
        if original.kind != "audit":
            given = stored_plans.settings_of(original) | given
    else:
        chosen = load_prompts(limit=_FINGERPRINT_PROMPTS) if source is None else source
        prompts, given = checked_inputs(chosen, settings)
        prompts = with_short_answers(prompts, given, _FINGERPRINT_TOKENS)
        prompts = prompts.model_copy(update={"is_default": source is None})
    if "max_cost" in given:
        given["max_cost"] /= len(endpoints)
    jobs = []
    for index, url_or_endpoint in enumerate(endpoints):
        bare = (
            Endpoint(url_or_endpoint, api_key_env=None)
            if index and isinstance(url_or_endpoint, str)
            else url_or_endpoint
        )
        endpoint, routed_prompts, own_settings = for_endpoint(Fingerprint, bare, prompts, given)
        if label := next(iter(labels[index:]), None):
            own_settings |= checked({"label": label})
        experiment: Experiment
        if original and original.kind == "audit":
            experiment = stored_plans.RepeatedAudit(routed_prompts, own_settings, original)
        else:
            experiment = Fingerprint(routed_prompts, own_settings)
        experiment.default_model = original.model if original else None
        jobs.append(Job(experiment, EndpointTarget(endpoint)))
    return jobs


def _free_path(folder: Path, name: str) -> Path:
    """Return the first of name.json, name-2.json and so on that no file's name begins with."""
    paths = (folder / (f"{name}-{n}.json" if n > 1 else f"{name}.json") for n in count(1))
    return next(path for path in paths if not any(folder.glob(f"{path.name}*")))
