"""Signs that hold for a run as a whole."""

from askagain.analysis.warnings import Sighting
from askagain.engines.catalogue import advice_for, engine_named
from askagain.schema.formatting import clipped, listed, percent
from askagain.schema.rates import ArmReport, BackendRate
from askagain.schema.run import Run

Arms = dict[str, ArmReport]


def digest_mismatch(run: Run, _: Arms) -> Sighting | None:
    if run.intact:
        return None
    return Sighting(
        "The run file's content does not match its digest, so it was edited or damaged.",
        "Get an unedited copy before you trust these figures.",
    )


def partial_run(run: Run, arms: Arms) -> Sighting | None:
    if run.status == "complete":
        return None
    done = sum(arm.requests for arm in arms.values())
    planned = sum(arm.planned for arm in arms.values())
    return Sighting(
        f"The run is partial ({run.status}): {done:,} of {planned:,} requests have a result."
        f" {run.status_detail}".strip(),
        "Repeat its command with --resume to finish it.",
    )


def model_not_listed(run: Run, _: Arms) -> Sighting | None:
    if run.server.model_listed is not False:
        return None
    return Sighting(
        "The server does not list the model that was asked for, and answered anyway. "
        "The report names the model that the responses name.",
        "Check --model: llama-server answers for any name.",
    )


def parameter_dropped(run: Run, _: Arms) -> Sighting | None:
    engine = engine_named(run.server.engine)
    sent = {key for arm in run.arms for group in arm.requests for key in group.parameters}
    ignored = [name for name in engine.ignored_fields if name in sent] if engine else []
    dropped = {c.field: c.reason for c in run.preflight if c.action == "dropped"}
    if not (dropped or ignored):
        return None
    causes = [
        f"The server refused {field}, so it was left out"
        + (f" ({clipped(why, 160)})." if why else ".")
        for field, why in dropped.items()
    ]
    causes += [f"{run.server.engine} ignores {name} on this API." for name in ignored]
    remedy = "The figures hold for the requests without that."
    if "logprobs" in dropped and "stream" not in dropped:
        remedy += " For logprobs, try --no-stream."
    return Sighting(" ".join(causes), remedy)


def backends(run: Run, arms: Arms) -> Sighting | None:
    mixed = {name: arm for name, arm in arms.items() if arm.backends}
    if not mixed:
        return None
    names = {each.backend for arm in mixed.values() for each in arm.backends}
    shown = run.headline_arm if run.headline_arm in mixed else next(iter(mixed))
    rates = [_rate_within(each) for each in mixed[shown].backends]
    return Sighting(
        f"The fingerprint, model or provider changed, so {len(names)} backends answered. "
        f"Text rate within each, in arm {shown}: {listed(rates, 4)}.",
        advice_for("backends", run.server.engine),
        tuple(mixed),
    )


def _rate_within(backend: BackendRate) -> str:
    name, text = clipped(backend.backend, 80), backend.text
    if text.rate is None or text.shown is None:
        return f"{name}: no rate"
    return f"{name}: {percent(text.rate)} (at most {percent(text.shown[1])})"
