"""All of its findings, each with the engine's setting to try."""

from typing import get_args

from askagain.analysis import ALPHA
from askagain.analysis.arm_reports import arm_report
from askagain.analysis.arm_results import ArmResults, results_by_arm
from askagain.analysis.backends import backend_namer
from askagain.analysis.warnings.registry import run_warnings
from askagain.diagnosis.findings.commands import recheck_command
from askagain.diagnosis.migration import factors
from askagain.diagnosis.migration.trials import (
    ALPHAS,
    STAGES,
    StagedArms,
    Trial,
    rate_text,
    untested,
)
from askagain.engines.catalogue import advice_for
from askagain.schema.base import Level
from askagain.schema.findings import Conclusions, Finding, Symptom
from askagain.schema.plan import Role, SamplingRole
from askagain.schema.rates import ArmReport
from askagain.schema.run import Run

_CODES = "alone load cache stream seed_ignored temperature_ignored backends replayed queued".split()
_UNREMARKABLE = 0.05
_FEW_NEW = 0.25
_AS_FREELY = 0.75


def stored_conclusions(run: Run) -> Conclusions:
    by_arm = results_by_arm(run)
    findings = _findings(run, by_arm)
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


def _findings(run: Run, by_arm: dict[str, ArmResults]) -> list[Finding]:
    evidence = StagedArms(run, by_arm)
    arms = {name: arm_report(results, backend_namer(run)) for name, results in by_arm.items()}
    warned = {warning.code: warning.evidence for warning in run_warnings(run, by_arm, arms)}
    if "replayed" in warned:
        said = "A response cache answered, so the engine itself was not measured."
        findings = [untested(code, said) for code in _CODES]
    else:
        temperature = temperature_ignored(evidence)
        findings = [
            factors.alone(evidence),
            factors.load(evidence),
            factors.cache(evidence),
            factors.stream(evidence),
            seed_ignored(evidence, temperature),
            temperature,
            *_unwarned(run, arms[run.headline_arm]),
        ]
    for finding in findings:
        if finding.code in warned:
            finding.status, finding.evidence = "found", warned[finding.code]
        if finding.status == "found":
            finding.advice = advice_for(finding.code, run.server.engine, run.api)
            if finding.code == "queued":
                finding.advice += " If you limited the slots to hold answers steady, leave them so."
            finding.command = recheck_command(run)
    return findings


def _unwarned(run: Run, loaded: ArmReport) -> list[Finding]:
    """The findings that a warning would have made, each if there was a way to see it."""
    answered = [response for response in run.responses if response.error is None]
    could_show = {
        "backends": any(r.fingerprint or r.model or r.provider for r in answered),
        "replayed": bool(answered),
        "queued": loaded.generating_mean is not None,
    }
    said = f"No sign of it in {len(answered):,} responses."
    return [
        Finding(code=code, status="not_seen", evidence=said)
        if could
        else untested(code, "The responses hold nothing that could show it.")
        for code, could in could_show.items()
    ]


def temperature_ignored(evidence: StagedArms) -> Finding:
    code, trial = "temperature_ignored", _latest(evidence, "many_seeds")
    if trial is None:
        return _unsampled(code, evidence, "temperature")
    responses = sum(each.a.total() for each in trial.pairings)
    new = sum(
        count for each in trial.pairings for key, count in each.a.items() if key not in each.b
    )
    said = (
        f"At temperature 1 with different seeds, {new} of {responses} responses were unlike any at "
        f"temperature 0, and {rate_text(trial.within)} of pairs differed."
    )
    finding = Finding(code=code, status="inconclusive", evidence=said, p_value=trial.p_value)
    is_noisy = trial.within_reference[0] > 0
    if trial.p_value <= ALPHA:
        finding.status = "not_seen"
        finding.upper_bound = 1 - trial.across[1][0]
    elif trial.p_value > _UNREMARKABLE and new <= (_FEW_NEW * responses if is_noisy else 0):
        finding.status = "found"
    return finding


def seed_ignored(evidence: StagedArms, temperature: Finding) -> Finding:
    code, against_greedy = "seed_ignored", _latest(evidence, "one_seed")
    if temperature.status in ("found", "untested") and against_greedy:
        said = (
            "The temperature was not seen to take effect, and without sampling a seed does nothing."
        )
        return untested(code, said)
    many = evidence.arms("many_seeds", against_greedy.results.arm.stage) if against_greedy else []
    trial = (
        many
        and against_greedy
        and evidence.trial(against_greedy.results, against_greedy.level, many[0])
    )
    if not trial or against_greedy is None:
        return _unsampled(code, evidence, "seed")
    one, different = trial.within, trial.within_reference
    said = (
        f"At temperature 1, {rate_text(one)} of pairs differed with one seed, "
        f"and {rate_text(different)} with different seeds."
    )
    p = against_greedy.test.p_a_noisier
    finding = Finding(code=code, status="inconclusive", evidence=said, p_value=p)
    if not one[0] or trial.test.p_b_noisier <= ALPHA:
        finding.status, finding.upper_bound = "not_seen", one[1][1]
    elif p <= ALPHAS[code] / len(STAGES) and one[0] >= _AS_FREELY * different[0]:
        finding.status = "found"
    return finding


def _latest(evidence: StagedArms, role: Role) -> Trial | None:
    for results in reversed(evidence.arms(role)):
        # A thinking model spends these few tokens on reasoning.
        level: Level = "reasoning" if "reasoning" in results.levels else "text"
        if trial := evidence.trial(results, level):
            return trial
    return None


def _unsampled(code: str, evidence: StagedArms, field: str) -> Finding:
    refused = [name for name in evidence.run.server.refuses if name in (field, "temperature")]
    if refused:
        return untested(code, f"The server or its API will not vary the {refused[0]}.")
    if not any(arm.role == "greedy" for arm in evidence.run.arms):
        return untested(code, "The temperature was left out of the requests.")
    return untested(code)
