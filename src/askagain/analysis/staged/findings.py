"""All findings of a diagnosis, each with the engine's setting to try."""

from typing import get_args

from askagain.analysis.arm_results import ArmResults
from askagain.analysis.diagnosis.recheck import recheck_command
from askagain.analysis.staged import factors, load_finding, sampling
from askagain.analysis.staged.trials import Evidence
from askagain.engines.catalogue import advice_for
from askagain.schema.base import Level
from askagain.schema.findings import Conclusions, Finding, Symptom
from askagain.schema.plan import SamplingRole
from askagain.schema.rates import ArmReport
from askagain.schema.report import RunWarning
from askagain.schema.run import Run

_TESTED = ("alone", "load", "cache", "stream", "seed_ignored", "temperature_ignored")
_OBSERVED = ("backends", "replayed", "queued")


def staged_conclusions(
    run: Run, by_arm: dict[str, ArmResults], arms: dict[str, ArmReport], warnings: list[RunWarning]
) -> Conclusions:
    findings = _findings(run, by_arm, arms, warnings)
    compared = [s for s in by_arm.values() if s.arm.role not in get_args(SamplingRole)]

    def varies(level: Level) -> bool:
        return any(len(counts) > 1 for s in compared for counts in s.counts(level).values())

    across = [f for f in findings if f.status == "found" and f.code in ("load", "cache", "stream")]
    in_text = varies("text") or any(finding.reaches_text is not False for finding in across)
    is_seen = in_text or varies("logprobs") or varies("reasoning") or bool(across)
    symptom = Symptom(
        seen=is_seen,
        kind="unknown" if is_seen else None,
        in_text=in_text,
        responses=sum(len(results.scorable) for results in compared),
    )
    return Conclusions(symptom=symptom, findings=findings)


def _findings(
    run: Run, by_arm: dict[str, ArmResults], arms: dict[str, ArmReport], warnings: list[RunWarning]
) -> list[Finding]:
    warned = {warning.code: warning.evidence for warning in warnings}
    findings = tested_findings(Evidence(run, by_arm))
    if "replayed" in warned:
        findings += [_untested_behind_a_cache(code) for code in _OBSERVED]
    else:
        findings += _unwarned(run, arms[run.headline_arm])
    for finding in findings:
        if finding.code in warned:
            finding.status, finding.evidence = "found", warned[finding.code]
        if finding.status == "found":
            finding.advice = advice_for(finding.code, run.server.engine, run.api)
            if finding.code == "queued":
                finding.advice += " If you limited the slots to hold answers steady, leave them so."
            finding.command = recheck_command(run)
    return findings


def tested_findings(evidence: Evidence) -> list[Finding]:
    """Those that arms test, as yet without advice. They decide what a diagnosis sends next."""
    if evidence.is_replayed:
        return [_untested_behind_a_cache(code) for code in _TESTED]
    temperature = sampling.temperature_ignored(evidence)
    return [
        factors.alone(evidence),
        load_finding.load(evidence),
        factors.cache(evidence),
        factors.stream(evidence),
        sampling.seed_ignored(evidence, temperature),
        temperature,
    ]


def _untested_behind_a_cache(code: str) -> Finding:
    said = "A response cache answered, so the engine itself was not measured."
    return Finding(code=code, status="untested", evidence=said)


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
