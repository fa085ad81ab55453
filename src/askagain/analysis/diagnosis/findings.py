"""All findings of a diagnosis, each with the engine's setting to try."""

import shlex

from askagain.analysis.arm_results import ArmResults
from askagain.analysis.diagnosis import factors, load_finding, sampling
from askagain.analysis.diagnosis.trials import Evidence
from askagain.engines.catalogue import advice_for
from askagain.schema.rates import ArmReport
from askagain.schema.report import Finding, RunWarning
from askagain.schema.run import Run

CODES = (
    "alone",
    "load",
    "cache",
    "stream",
    "seed_ignored",
    "temperature_ignored",
    "backends",
    "replayed",
    "queued",
)


def findings_of(
    run: Run, by_arm: dict[str, ArmResults], arms: dict[str, ArmReport], warnings: list[RunWarning]
) -> list[Finding]:
    warned = {warning.code: warning.evidence for warning in warnings}
    if "replayed" in warned:
        said = "A response cache answered, so the engine itself was not measured."
        findings = [Finding(code=code, status="untested", evidence=said) for code in CODES]
    else:
        evidence = Evidence(run, by_arm)
        temperature = sampling.temperature_ignored(evidence)
        findings = [
            factors.alone(evidence),
            load_finding.load(evidence, arms),
            factors.cache(evidence),
            factors.stream(evidence),
            sampling.seed_ignored(evidence, temperature),
            temperature,
            *_unwarned(run, arms[run.headline_arm]),
        ]
    for finding in findings:
        if finding.code in warned:
            finding.status, finding.evidence = "found", warned[finding.code]
        if finding.status == "found":
            finding.advice = advice_for(finding.code, run.server.engine)
            if finding.code == "queued":
                finding.advice += " If you limited the slots to hold answers steady, leave them so."
            finding.command = _command(run)
    return findings


def _unwarned(run: Run, loaded: ArmReport) -> list[Finding]:
    answered = [response for response in run.responses if response.error is None]
    count = f"{len(answered):,} responses"
    backends = Finding(
        code="backends",
        status="untested",
        evidence="The responses name no fingerprint, model or provider.",
    )
    if any(r.fingerprint or r.model or r.provider for r in answered):
        backends.status, backends.evidence = (
            "not_seen",
            f"The fingerprint, model and provider were the same in {count}.",
        )
    replayed = Finding(
        code="replayed",
        status="not_seen" if answered else "untested",
        evidence=f"No sign of a response cache in {count}.",
    )
    queued = Finding(
        code="queued",
        status="untested",
        evidence="No streamed arm under load showed how many were generating.",
    )
    if loaded.generating_mean is not None:
        queued.status = "not_seen"
        queued.evidence = (
            f"{loaded.generating_mean:.1f} of {loaded.in_flight_mean:.1f} in flight were"
            " generating, with no sign of a queue."
        )
    return [backends, replayed, queued]


def _command(run: Run) -> str:
    arm = run.arm(run.headline_arm)
    words = ["--model", run.model or "", "--k", str(arm.k)]
    words += ["--api", run.api] if run.api and run.api != "chat" else []
    for name in ("temperature", "seed", "max_tokens"):
        if name in arm.overrides:
            value = arm.overrides[name]
            words += [f"--{name.replace('_', '-')}", "none" if value is None else str(value)]
    if run.redacted:
        prompts = ' --set "$PROMPTS"'
    elif run.set_name == "inline":
        prompts = ' --prompt "$PROMPT"'
    else:
        prompts = (
            "" if run.set_name.endswith(" of open40") else f" --set {shlex.quote(run.set_name)}"
        )
    return f'askagain diagnose --base-url "$BASE_URL" {shlex.join(words)}{prompts} --out after.json'
