"""What a diagnosis concludes: the symptom, each finding with its advice, and a fix's verdict."""

from typing import get_args

from askagain.diagnosis.factors import FACTORS
from askagain.diagnosis.findings import observations, sampler
from askagain.diagnosis.findings.advice import advise
from askagain.diagnosis.findings.against import against_of
from askagain.diagnosis.findings.cases import Basis, bases_of, observed, reproduction_of
from askagain.diagnosis.findings.commands import recheck_command
from askagain.diagnosis.findings.evidence import Result, is_answer
from askagain.diagnosis.findings.generation import generation
from askagain.diagnosis.findings.limits_of_search import not_tried
from askagain.diagnosis.findings.of_factors import factor_finding, kind_among
from askagain.diagnosis.findings.pairs import most_telling, pair_of
from askagain.diagnosis.findings.rereadings import most_telling_rereadings
from askagain.diagnosis.findings.sizes import GENERATION
from askagain.diagnosis.findings.so_far import SoFar
from askagain.schema.findings import (
    Conclusions,
    DifferenceKind,
    Finding,
    Reproduction,
    Symptom,
    gravest,
)
from askagain.schema.plan import SamplingRole

_FIRST_RELEASED = (
    "alone load cache stream seed_ignored temperature_ignored backends replayed queued"
)
CODES = tuple(dict.fromkeys([*_FIRST_RELEASED.split(), *FACTORS, "first", GENERATION]))

_BY_GRAVITY: tuple[DifferenceKind, ...] = ("leak", "corruption", "sampling", "unknown", "rounding")


def conclusions_of(so_far: SoFar) -> Conclusions:
    run = so_far.evidence.run
    findings = _findings(so_far)
    symptom = _symptom(so_far, findings)
    against = against_of(so_far, run.earlier, findings) if run.earlier else None
    verdicts = {each.code: each for each in against.findings} if against else {}
    for finding in findings:
        if (recheck := verdicts.get(finding.code)) and recheck.verdict in ("not_fixed", "partly"):
            finding.status, finding.evidence = "found", recheck.evidence
            if finding.code in FACTORS:
                finding.size = so_far.sizes.of({finding.code})
                finding.kind = kind_among(so_far, so_far.tried_for({finding.code}), finding.size)
        if finding.status == "found":
            advise(finding, so_far)
            finding.command = None if against else recheck_command(run)
        if symptom.leaked:
            # Any answer may then hold a stranger's text.
            finding.pair = symptom.pair = None
    return Conclusions(
        symptom=symptom,
        findings=findings,
        not_tried=list(not_tried(so_far)),
        against=against,
        reread=[] if symptom.leaked else most_telling_rereadings(so_far),
    )


def reproduction_for(so_far: SoFar, findings: list[Finding]) -> Reproduction | None:
    found = {finding.code for finding in gravest(findings)}
    if "sampling" in found - so_far.found:
        found.add("alone")
    bases: list[Basis] = [basis for basis in bases_of(so_far) if found & set(basis.codes)]
    seen = {
        "first": observations.first_result(so_far.evidence),
        "backends": observations.across_backends(so_far),
    }
    bases = [
        observed(code, result) for code, result in seen.items() if result and code in found
    ] + bases
    return reproduction_of(so_far, bases)


def _findings(so_far: SoFar) -> list[Finding]:
    replayed = observations.replayed(so_far)
    if replayed.status == "found":
        untested = [Finding(code=c, status="untested", evidence=replayed.summary) for c in CODES]
        return [replayed if each.code == "replayed" else each for each in untested]
    bases, temperature = bases_of(so_far), sampler.temperature_ignored(so_far)
    listed = [
        *(factor_finding(so_far, factor, bases) for factor in FACTORS.values()),
        observations.alone(so_far),
        observations.first(so_far),
        generation(so_far),
        observations.backends(so_far),
        observations.queued(so_far),
        sampler.seed_ignored(so_far, temperature),
        temperature,
        replayed,
    ]
    by_code = {finding.code: finding for finding in listed}
    if so_far.samples_regardless and "sampling" not in so_far.found:
        by_code["sampling"], by_code["alone"] = observations.as_sampling(by_code["alone"])
    if across := observations.across_backends(so_far):
        backends = by_code["backends"]
        backends.kind, backends.reaches_text = "unknown", True
        backends.pair = pair_of(across, ("one", "other"))
    return [by_code[code] for code in CODES]


def _symptom(so_far: SoFar, findings: list[Finding]) -> Symptom:
    evidence = so_far.evidence
    single = filter(
        None, [observations.first_result(evidence), observations.across_backends(so_far)]
    )
    compared = [*so_far.results, *(result for result in single if result.difference)]
    moved = [result for result in compared if result.distance]
    leaked = {word for result in moved if result.difference for word in result.difference.leaked}
    for result in evidence.results:
        leaked.update(evidence.leaks.canary_in(result.response, result.prompt))
    in_text = any(result.in_text for result in moved) or _has_variants(evidence.results)
    kinds = {finding.kind for finding in findings if finding.status == "found" and finding.kind}
    symptom = Symptom(
        seen=bool(moved or leaked or in_text or "corruption" in kinds),
        in_text=in_text,
        responses=len(compared),
        leaked=sorted(leaked),
        has_collapsed=so_far.has_collapsed,
    )
    if not symptom.seen:
        return symptom
    # One grave response leads, even if nothing confirmed what it goes with.
    within_backends = [result for result in so_far.results if result.distance]
    symptom.size = size = so_far.sizes.overall if within_backends else None
    overall = "leak" if leaked else kind_among(so_far, within_backends, size) or "unknown"
    if overall in ("leak", "corruption") or not kinds or (size and size.stretch):
        kinds.add(overall)
    symptom.kind = next(kind for kind in _BY_GRAVITY if kind in kinds)
    if telling := most_telling(moved):
        symptom.pair = pair_of(telling, ("usual", "odd"))
    return symptom


def _has_variants(results: list[Result]) -> bool:
    """Whatever the reason, and across a resume too."""
    texts: dict[tuple[str, str], str] = {}
    return any(
        texts.setdefault((result.arm.name, result.prompt.id), result.response.text)
        != result.response.text
        for result in results
        if is_answer(result.response) and result.arm.role not in get_args(SamplingRole)
    )
