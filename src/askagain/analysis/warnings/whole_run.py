"""Checks of a run as a whole, such as whether it is complete and whether its server changed.

Each check returns a `Sighting` with the evidence and a remedy, or None if it finds nothing.
`registry.py` turns these into warnings.
"""

from askagain.analysis.arm_results import ArmResults
from askagain.analysis.drift import change_on_resume, moment_of_change
from askagain.analysis.warnings import Sighting
from askagain.dialects import DEFAULT_API, DIALECTS, dialect_named
from askagain.engines.catalogue import LLAMA_CPP, advice_to_its_user, engine_named
from askagain.engines.replies import is_routed
from askagain.schema.formatting import clipped, counted, listed, percent
from askagain.schema.rates import ArmReport, Rate
from askagain.schema.run import Run

Arms = dict[str, ArmReport]
Results = dict[str, ArmResults]


def digest_mismatch(run: Run, _: Results, __: Arms) -> Sighting | None:
    """Warn that the run file does not match its digest."""
    if run.intact:
        return None
    return Sighting(
        "The run file's content does not match its digest, so it was edited or damaged.",
        "Get an unedited copy before you trust these figures.",
    )


def partial_run(run: Run, _: Results, arms: Arms) -> Sighting | None:
    """Warn that the run stopped before it was complete."""
    if run.status == "complete":
        return None
    is_a_check = run.spec is not None and "max_rate" in run.spec.settings
    is_resumable = run.kind not in ("fingerprint", "import") and not is_a_check
    done = sum(arm.requests for arm in arms.values())
    planned = sum(arm.planned for arm in arms.values())
    # Batches are planned one step at a time, so they have no total.
    count = f"{done:,}" if run.is_in_batches else f"{done:,} of {planned:,}"
    return Sighting(
        f"The run is partial ({run.status}): {count} requests have a result."
        f" {run.status_detail}".strip(),
        "Repeat its command with --resume to finish it."
        if is_resumable
        else "Run it again, to its end.",
    )


def model_not_listed(run: Run, _: Results, __: Arms) -> Sighting | None:
    """Warn that the server answered for a model that it does not list."""
    if run.server.model_listed is not False:
        return None
    return Sighting(
        "The server does not list the model that was asked for, and answered anyway. "
        "The report names the model that the responses name.",
        "Check --model: llama-server answers for any name."
        if run.server.engine == LLAMA_CPP
        else "Check --model.",
    )


def parameter_dropped(run: Run, _: Results, __: Arms) -> Sighting | None:
    """Warn of request fields that the server refused, ignores or may ignore."""
    engine = engine_named(run.server.engine)
    sent = {key for arm in run.arms for group in arm.requests for key in group.parameters}
    sent |= {
        f"{key}.{inner}"
        for arm in run.arms
        for group in arm.requests
        for key, value in group.parameters.items()
        for inner in (value if isinstance(value, dict) else ())
    }
    ignored = (
        [name for name in engine.ignored_fields.get(run.api or "", ()) if name in sent]
        if engine
        else []
    )
    lacks = dialect_named(run.api).lacks if run.api in DIALECTS else ()
    undefined = [name for name in lacks if name in sent]
    dropped = {
        change.field: change.reason
        for change in run.preflight
        # That the model must sample is said in the verdict.
        if change.action == "dropped" and change.field != "temperature"
    }
    if not (dropped or ignored or undefined):
        return None
    causes = [
        f"The server refused {field}, so it was left out"
        + (f" ({clipped(why, 160)})." if why else ".")
        for field, why in dropped.items()
    ]
    causes += [f"{run.server.engine} ignores {name} on this API." for name in ignored]
    causes += [f"This API has no {name}, so a server may ignore it." for name in undefined]
    remedy = "The figures hold for the requests without that."
    # Some engines give logprobs only without a stream. An API that means that says so.
    may_be_the_stream = not run.server.is_hosted or "stream" in dropped.get("logprobs", "").lower()
    if "logprobs" in dropped and "stream" not in dropped and may_be_the_stream:
        on_chat = "" if run.api == DEFAULT_API else f" or --api {DEFAULT_API}"
        remedy += f" For logprobs, try --no-stream{on_chat}."
    return Sighting(" ".join(causes), remedy)


def _is_split_by_prompt(run: Run) -> bool:
    """Tell whether each prompt was held to one provider of a router, as a pin does."""
    return all("provider" in prompt.body for prompt in run.prompts) and run.kind == "fingerprint"


def backends(run: Run, _: Results, arms: Arms) -> Sighting | None:
    """Warn that more than one backend answered, and give the rate within each."""
    mixed = {name: arm for name, arm in arms.items() if arm.backends}
    if not mixed or _is_split_by_prompt(run):
        return None
    names = {rate.backend for arm in mixed.values() for rate in arm.backends}
    if len({response.provider for response in run.responses if is_routed(response)}) > 1:
        # A provider with other weights may well be the steadiest, so its own rate would mislead.
        return Sighting(
            "The router used several providers, so the rate mixes them.",
            "Hold it to one with --provider.",
            tuple(mixed),
        )
    shown = run.headline_arm if run.headline_arm in mixed else next(iter(mixed))
    rates = [_rate_within(clipped(rate.backend, 80), rate.text) for rate in mixed[shown].backends]
    return Sighting(
        f"The fingerprint, model or provider changed, so {len(names)} backends answered. "
        f"Text rate within each, under the condition {shown}: {listed(rates, 4)}.",
        advice_to_its_user("backends", run.server),
        tuple(mixed),
    )


def changed_on_resume(run: Run, by_arm: Results, arms: Arms) -> Sighting | None:
    """Warn that the answers changed when the run was resumed."""
    change = change_on_resume(run, by_arm)
    if change is None:
        return None
    rates = [
        _rate_within(f"{name}, part {rate.part + 1}", rate.text)
        for name in change.arms
        for rate in arms[name].parts
    ]
    return Sighting(
        f"After the run was resumed, {change.changed:,} of {counted(change.prompts, 'prompt')} had"
        " another usual answer than before, so figures across the break count a change as noise."
        f" Text rate within each part: {'; '.join(rates[:6])}.",
        "A restart, or its empty cache, can do that. Measure again in one go, with --force.",
        change.arms,
    )


def changed_during_run(run: Run, by_arm: Results, _: Arms) -> Sighting | None:
    """Warn that the answers changed at one moment of the run and stayed changed."""
    for name, results in by_arm.items():
        if moment := moment_of_change(results):
            prompts = f"{moment.changed:,} of {counted(len(results.prompts), 'prompt')}"
            rates = _rate_within("before", moment.before), _rate_within("after", moment.after)
            return Sighting(
                f"About {moment.seconds:,.1f} s in, {prompts} got new answers and kept them, so the"
                f" rate counts one change as noise. Text rate {'; '.join(rates)}.",
                "The provider may have changed the model. Measure again."
                if run.server.is_hosted
                else "See what the server's log has then, such as a reload, and measure again.",
                (name,),
            )
    return None


def _rate_within(name: str, text: Rate) -> str:
    if text.rate is None or text.shown is None:
        return f"{name}: no rate"
    return f"{name}: {percent(text.rate)} (at most {percent(text.shown[1])})"
