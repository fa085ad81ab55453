"""Pinning a baseline and checking against one, from a run file or from a live endpoint.

A baseline holds pinned answers, which a later run is compared with. A check can also hold the rate
of differing answers under load against a maximum.
"""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from askagain import limits
from askagain.analysis.traffic import spent_in
from askagain.api.blocking import blocking
from askagain.api.conducting import Job, conduct
from askagain.api.running import checked_inputs, for_endpoint, refuse_replanning
from askagain.api.storing import RunLike, for_analysis, load_baseline, newer_run_warning
from askagain.comparison.comparing import same_outcome
from askagain.comparison.fingerprint import Fingerprint, with_short_answers
from askagain.comparison.matching import content_keys
from askagain.endpoint.target import Endpoint
from askagain.errors import EndpointError, InputError
from askagain.files.writing import refuse_unwritable
from askagain.gate.checking import check_options, check_run, gated_results, results_of_arm
from askagain.gate.experiments import BaselineCheck, Pin, RateCheck
from askagain.gate.pins import Pins, baseline_of
from askagain.gate.policy import Policy
from askagain.option_names import cli_or_python, option, option_with_value
from askagain.options import Settings
from askagain.prompts.builtin import DEFAULT, NAMES
from askagain.prompts.loading import PromptSource
from askagain.runner import stored_plans
from askagain.runner.events import Listener, ignore
from askagain.runner.experiment import Experiment
from askagain.runner.planning import draft_of
from askagain.runner.sending.endpoint_target import EndpointTarget
from askagain.runner.settings import checked
from askagain.schema.base import Level
from askagain.schema.baseline import Baseline, CheckResult, Gate
from askagain.schema.formatting import counted
from askagain.schema.plan import PromptSet
from askagain.schema.run import Run
from askagain.store.baselines import (
    holds_answers,
    is_baseline,
    read_baseline,
    without_address,
    write_baseline,
)
from askagain.tracing.outcomes import with_common_outcome

# The token cap for pinning a built-in set, unless an outcome or tool call needs whole answers.
_BUILTIN_MAX_TOKENS = 16
# Settings that apply to the check of the rate, and not to the check against the baseline.
_RATE_SETTINGS = ("k", "n", "cache", "filler", "shuffle_seed")


def pin(
    run: RunLike,
    out: str | Path | None = None,
    *,
    arm: str | None = None,
    force: bool = False,
    with_text: bool = False,
) -> Baseline:
    """Return a run's distinct answers as a baseline, and write it to `out` if that is given.

    The baseline holds only digests, unless `with_text` keeps the answers so that a failure can show
    them. Replacing a file that is not a baseline needs `force`.
    """
    loaded = for_analysis(run)
    if outdated := newer_run_warning(run, loaded.started_at):
        raise InputError(outdated)
    baseline = baseline_of(gated_results(loaded, arm), with_text=with_text)
    if out is not None:
        refuse_other_file(Path(out), force)
        if not force and holds_answers(Path(out)):
            raise InputError(
                f"{out} holds the prompts and answers of a server, and a run file would leave only"
                " digests. Pin that server again with"
                f" {option_with_value('renew', True)}, choose another"
                f" {option('out')}, or replace it with {option_with_value('force', True)}."
            )
        write_baseline(baseline, Path(out))
    return baseline


def refuse_other_file(out: Path, force: bool) -> None:
    """Raise InputError if `out` is unwritable, or, without `force`, is a file but no baseline."""
    refuse_unwritable(out)
    if out.is_file() and not (force or is_baseline(out)):
        raise InputError(
            f"{out} exists and is not a baseline. Choose another {option('out')}, or replace it"
            f" with {option_with_value('force', True)}."
        )


def check(
    run: RunLike,
    *,
    max_rate: float | None = None,
    baseline: Baseline | str | Path | None = None,
    exact: bool = False,
    level: Level | None = None,
    arm: str | None = None,
) -> CheckResult:
    """Check a run against a maximum rate, a baseline, or both."""
    pinned = None if baseline is None else load_baseline(baseline)
    (loaded,) = with_common_outcome([for_analysis(run)], pinned.outcome if pinned else None)
    result = check_run(
        loaded, max_rate=max_rate, baseline=pinned, exact=exact, level=level, arm=arm
    )
    if outdated := newer_run_warning(run, loaded.started_at):
        result.gates = [Gate(name="current", status="inconclusive", message=outdated)]
    return result


async def pin_endpoint_async(
    endpoint: str | Endpoint,
    prompts: PromptSource | None = None,
    *,
    out: str | Path | None = None,
    add: bool = False,
    renew: bool = False,
    force: bool = False,
    on_event: Listener = ignore,
    **settings: Unpack[Settings],
) -> Baseline:
    """Measure an endpoint and return its answers as a baseline, also written to `out` if given.

    The baseline holds the prompts, the settings and the answers, and no key or URL. `add` adds
    another restart or day to the baseline at `out`. `renew` takes that baseline's prompts and
    settings, and replaces its answers.
    """
    earlier = None
    if add or renew:
        if out is None or (add and renew):
            raise InputError(
                f"Give one of {option('add')} and {option('renew')}, and name the baseline with"
                f" {option('out')}."
            )
        earlier = _load_with_answers(out)
        if add and len(earlier.runs) >= limits.PINNED_RUNS:
            raise InputError(
                f"A baseline holds at most {limits.PINNED_RUNS} pins. Begin again with"
                f" {option_with_value('renew', True)}."
            )
        chosen, given = _stored_inputs(earlier, prompts, settings)
    else:
        if out is not None:
            refuse_other_file(Path(out), force)
        chosen, given = checked_inputs(DEFAULT if prompts is None else prompts, settings)
        chosen = with_short_answers(chosen, given, _BUILTIN_MAX_TOKENS)
        chosen = chosen.model_copy(update={"is_default": prompts is None})
    endpoint, chosen, given = for_endpoint(Fingerprint, endpoint, chosen, given)
    fingerprint = Pin(chosen, given)
    if out is not None and not (earlier or force):
        draft = draft_of(fingerprint, EndpointTarget(endpoint))
        _refuse_losing_prompts(Path(out), draft, is_chosen=prompts is not None)
    run = await _run_or_raise(fingerprint, endpoint, earlier, None, False, on_event)
    baseline = _baseline_with_run(earlier if add else None, without_address(run))
    if out is not None:
        write_baseline(baseline, Path(out))
    return baseline


async def check_endpoint_async(
    endpoint: str | Endpoint,
    prompts: PromptSource | None = None,
    *,
    baseline: Baseline | str | Path | None = None,
    max_rate: float | None = None,
    exact: bool = False,
    level: Level | None = None,
    out: str | Path | None = None,
    force: bool = False,
    on_event: Listener = ignore,
    **settings: Unpack[Settings],
) -> CheckResult:
    """Check an endpoint against its baseline, a maximum rate under load, or both.

    The check stops as soon as the verdict is certain. With both, the baseline's run is written to
    `out`, and the rate's run beside it.
    """
    check_options(max_rate, baseline, exact=exact)
    pinned = None if baseline is None else _load_with_answers(baseline)
    if pinned:
        _refuse_impossible_check(pinned, exact, level)
        overridable = () if max_rate is None else _RATE_SETTINGS
        chosen, given = _stored_inputs(pinned, prompts, settings, overridable)
    else:
        chosen, given = checked_inputs(DEFAULT if prompts is None else prompts, settings)
    endpoint, chosen, given = for_endpoint(Fingerprint, endpoint, chosen, given)
    rate_check = None if max_rate is None else RateCheck(chosen, given, max_rate, level)
    results, runs = [], []
    if pinned:
        baseline_settings: Settings = {
            name: value for name, value in given.items() if name not in _RATE_SETTINGS
        }  # type: ignore[assignment]
        check = BaselineCheck(
            chosen, baseline_settings, Policy(Pins(pinned), exact=exact, level=level)
        )
        runs.append(await _run_or_raise(check, endpoint, pinned, out, force, on_event))
        results.append(
            check_run(runs[0], max_rate=None, baseline=pinned, exact=exact, level=level, arm=None)
        )
        out = out and Path(out).with_suffix(f".rate{Path(out).suffix}")
    if rate_check and not any(earlier.status in ("fail", "unusable") for earlier in results):
        runs.append(await _run_or_raise(rate_check, endpoint, pinned, out, force, on_event))
        results.append(
            check_run(
                runs[-1], max_rate=max_rate, baseline=None, exact=False, level=level, arm=None
            )
        )
    result, *others = results
    for other in others:
        result.gates += other.gates
        result.warnings += [warning for warning in other.warnings if warning not in result.warnings]
        result.notes += [note for note in other.notes if note not in result.notes]
    result.spent = spent_in(*runs)
    return result


pin_endpoint = blocking(pin_endpoint_async)
check_endpoint = blocking(check_endpoint_async)


async def _run_or_raise(
    experiment: Experiment,
    endpoint: Endpoint,
    pinned: Baseline | None,
    out: str | Path | None,
    force: bool,
    listener: Listener,
) -> Run:
    """Run an experiment on the endpoint, and raise EndpointError if the run fails.

    With a baseline, first make sure that the outcome function is the one it was pinned with.
    """
    if pinned:
        experiment.default_model = pinned.runs[0].model
        endpoint = replace(endpoint, provider=endpoint.provider or pinned.runs[0].provider)
        function = experiment.scoring.function if experiment.scoring else None
        if pinned.outcome and not same_outcome(pinned.outcome, function):
            raise InputError(
                f"The baseline was pinned with the grader {pinned.outcome.name}. Give that very"
                f" file with {option('grader')}, or pin again."
            )
    run = await conduct(
        Job(experiment, EndpointTarget(endpoint), out), force=force, on_event=listener
    )
    if run.status == "failed":
        raise EndpointError(run.status_detail)
    return run


def _refuse_losing_prompts(out: Path, draft: Run, *, is_chosen: bool) -> None:
    """Raise InputError if replacing the baseline at `out` would lose prompts by accident.

    `is_chosen` says that the user named the set, which may well be the pinned one, edited.
    """
    try:
        old = read_baseline(out)
    except InputError:
        return
    kept = {key for keys in content_keys(draft.prompts).values() for key in keys}
    lost = [prompt for prompt in old.prompts if prompt.key not in kept]
    name = old.conditions.get("set")
    is_edited = len(lost) < len(old.prompts) or name == draft.set_name
    if lost and not (is_chosen and (is_edited or name in NAMES)):
        renew = (
            f" {option_with_value('renew', True)} pins its own prompts afresh." if old.runs else ""
        )
        raise InputError(
            f"{out} is a baseline of other prompts, and {counted(len(lost), 'prompt')} would be"
            f" lost. Choose another {option('out')}, or replace it with"
            f" {option_with_value('force', True)}.{renew}"
        )


def _refuse_impossible_check(baseline: Baseline, exact: bool, level: Level | None) -> None:
    """Raise InputError if the baseline cannot support a check at this level or exactness."""
    if level == "outcome" and not baseline.outcome:
        raise InputError(
            f"The baseline was pinned with no outcome. Leave {option('level')} out, or pin again"
            f" with {option('outcome')}."
        )
    if exact and level != "outcome" and Pins(baseline).is_sampled:
        raise InputError(
            f"The pinned answers are sampled, so they never match exactly. Leave {option('exact')}"
            " out, or pin again at temperature 0 or with a seed."
        )


def _load_with_answers(given: Baseline | str | Path) -> Baseline:
    """Load a baseline, and raise InputError unless it holds the prompts and answers as text."""
    baseline = load_baseline(given)
    if not baseline.runs:
        raise InputError(
            "That baseline was pinned from a run file, so it holds no prompts to send. Pin the"
            f" server with {cli_or_python('`askagain pin --base-url`', 'pin_endpoint()')}."
        )
    return baseline


def _stored_inputs(
    baseline: Baseline, prompts: object, settings: Settings, overridable: tuple[str, ...] = ()
) -> tuple[PromptSet, Settings]:
    """Return the baseline's prompts and settings, and refuse options that would change its plan.

    The settings named in `overridable` may be given all the same.
    """
    refuse_replanning(prompts, settings, "The baseline", overridable)
    if "grader" in settings and not (baseline.outcome and baseline.outcome.source == "grader"):
        raise InputError(f"The baseline was pinned with no grader. Leave {option('grader')} out.")
    first = baseline.runs[0]
    return stored_plans.prompts_of(first), stored_plans.settings_of(first) | checked(settings)


def _baseline_with_run(earlier: Baseline | None, run: Run) -> Baseline:
    """Return a new baseline of the run, or the earlier baseline with the run added.

    Raise InputError if the run is incomplete, differs too much from the earlier baseline, or varies
    too much for a check to detect a change.
    """
    if run.status != "complete":
        raise InputError(f"Nothing was pinned. {run.status_detail}")
    baseline = baseline_of(results_of_arm(run, None))
    if earlier:
        result = check_run(run, max_rate=None, baseline=earlier, exact=False, level=None, arm=None)
        is_other = result.distance.verdict == "different" if result.distance else False
        if is_other or (not result.distance and 2 * len(result.changes) > len(run.prompts)):
            raise InputError(
                f"This is not the pinned server on another day. {result.gates[0].message} If the"
                f" change is meant, use {option_with_value('renew', True)} in place of"
                f" {option_with_value('add', True)}."
            )
    baseline = (earlier or baseline).model_copy(
        update={"runs": [*(earlier.runs if earlier else ()), run]}
    )
    if not (pins := Pins(baseline)).can_decide:
        text = pins.expected()
        varied = len(pins.answers) - len(text.repeating) + int(text.misses) // len(pins.runs)
        remedy = f"Send temperature 0 or a seed, lower {option('max_tokens')}, add prompts"
        raise InputError(
            f"Nothing was pinned: with no logprobs to weigh, about {varied:,} of"
            f" {counted(len(pins.answers), 'prompt')} vary, which would hide any change."
            f" {'Use prompts with closed answers' if run.must_sample else remedy}, or give an"
            f" {option('outcome')}."
        )
    return baseline
