"""What a diagnosis concludes: the symptom, each finding with its advice, and a fix's verdict."""

from typing import get_args

from askagain.analysis.diagnosis import observations, sampler
from askagain.analysis.diagnosis.advice import advise
from askagain.analysis.diagnosis.against import against_of
from askagain.analysis.diagnosis.cases import Basis, bases_of, observed, reproduction_of
from askagain.analysis.diagnosis.ledger import Shot, is_answer
from askagain.analysis.diagnosis.limits_of_search import not_tried
from askagain.analysis.diagnosis.pairs import most_telling, pair_of
from askagain.analysis.diagnosis.recheck import recheck_command
from askagain.analysis.diagnosis.standing import Standing
from askagain.analysis.diagnosis.tested import factor_finding, kind_among
from askagain.factors import FACTORS
from askagain.schema.findings import Conclusions, DifferenceKind, Finding, Reproduction, Symptom
from askagain.schema.plan import SamplingRole

_FIRST_RELEASED = (
    "alone load cache stream seed_ignored temperature_ignored backends replayed queued"
)
CODES = tuple(dict.fromkeys([*_FIRST_RELEASED.split(), *FACTORS, "first"]))

_BY_GRAVITY: tuple[DifferenceKind, ...] = ("leak", "corruption", "sampling", "unknown", "rounding")


def conclusions_of(standing: Standing) -> Conclusions:
    run = standing.ledger.run
    findings = _findings(standing)
    symptom = _symptom(standing, findings)
    against = against_of(standing, run.earlier, findings) if run.earlier else None
    verdicts = {each.code: each for each in against.findings} if against else {}
    for finding in findings:
        if (recheck := verdicts.get(finding.code)) and recheck.verdict in ("not_fixed", "partly"):
            finding.status, finding.evidence = "found", recheck.evidence
            finding.kind = kind_among(standing, standing.tried_for({finding.code}))
        if finding.status == "found":
            advise(finding, standing)
            finding.command = None if against else recheck_command(run)
        if symptom.leaked:
            # Any answer may then hold a stranger's text.
            finding.pair = symptom.pair = None
    return Conclusions(
        symptom=symptom, findings=findings, not_tried=list(not_tried(standing)), against=against
    )


def reproduction_for(standing: Standing, findings: list[Finding]) -> Reproduction | None:
    found = {finding.code for finding in findings if finding.status == "found"}
    if "sampling" in found - standing.found:
        found.add("alone")
    bases: list[Basis] = [basis for basis in bases_of(standing) if found & set(basis.codes)]
    seen = {
        "first": observations.first_shot(standing.ledger),
        "backends": observations.across_backends(standing),
    }
    bases = [observed(code, shot) for code, shot in seen.items() if shot and code in found] + bases
    return reproduction_of(standing, bases)


def _findings(standing: Standing) -> list[Finding]:
    replayed = observations.replayed(standing)
    if replayed.status == "found":
        untested = [Finding(code=c, status="untested", evidence=replayed.summary) for c in CODES]
        return [replayed if each.code == "replayed" else each for each in untested]
    bases, temperature = bases_of(standing), sampler.temperature_ignored(standing)
    listed = [
        *(factor_finding(standing, factor, bases) for factor in FACTORS.values()),
        observations.alone(standing),
        observations.first(standing),
        observations.backends(standing),
        observations.queued(standing),
        sampler.seed_ignored(standing, temperature),
        temperature,
        replayed,
    ]
    by_code = {finding.code: finding for finding in listed}
    if standing.samples_regardless and "sampling" not in standing.found:
        by_code["sampling"], by_code["alone"] = observations.as_sampling(by_code["alone"])
    if across := observations.across_backends(standing):
        backends = by_code["backends"]
        backends.kind, backends.reaches_text = "unknown", True
        backends.pair = pair_of(across, ("one", "other"))
    return [by_code[code] for code in CODES]


def _symptom(standing: Standing, findings: list[Finding]) -> Symptom:
    ledger = standing.ledger
    single = filter(None, [observations.first_shot(ledger), observations.across_backends(standing)])
    compared = [*standing.shots, *(shot for shot in single if shot.shift)]
    moved = [shot for shot in compared if shot.distance]
    leaked = {word for shot in moved if shot.shift for word in shot.shift.leaked}
    for shot in ledger.shots:
        leaked.update(ledger.leaks.canary_in(shot.response, shot.prompt))
    in_text = any(shot.in_text for shot in moved) or _has_variants(ledger.shots)
    symptom = Symptom(
        seen=bool(moved or leaked or in_text),
        in_text=in_text,
        responses=len(compared),
        leaked=sorted(leaked),
    )
    if not symptom.seen:
        return symptom
    # One grave response leads, even if nothing confirmed what it goes with.
    within_backends = [shot for shot in standing.shots if shot.distance]
    kinds = {finding.kind for finding in findings if finding.status == "found" and finding.kind}
    overall = "leak" if leaked else kind_among(standing, within_backends) or "unknown"
    if overall in ("leak", "corruption") or not kinds:
        kinds.add(overall)
    symptom.kind = next(kind for kind in _BY_GRAVITY if kind in kinds)
    if telling := most_telling(moved):
        symptom.pair = pair_of(telling, ("usual", "odd"))
    return symptom


def _has_variants(shots: list[Shot]) -> bool:
    """Whatever the reason, and across a resume too."""
    texts: dict[tuple[str, str], str] = {}
    return any(
        texts.setdefault((shot.arm.name, shot.prompt.id), shot.response.text) != shot.response.text
        for shot in shots
        if is_answer(shot.response) and shot.arm.role not in get_args(SamplingRole)
    )
