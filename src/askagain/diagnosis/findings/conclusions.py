"""What a diagnosis concludes: the symptom, each finding with its advice, and a fix's verdict."""

from typing import get_args

from askagain.analysis.blind_spots import Observed, false_answers, reach_of
from askagain.analysis.retrieval import retrieval_of
from askagain.diagnosis.factors import FACTORS
from askagain.diagnosis.findings import observations, over_time, sampler
from askagain.diagnosis.findings.advice import advise
from askagain.diagnosis.findings.against import against_of
from askagain.diagnosis.findings.cases import (
    Basis,
    after_a_trigger,
    bases_of,
    observed,
    reproduction_of,
)
from askagain.diagnosis.findings.commands import recheck_command
from askagain.diagnosis.findings.evidence import Result, is_answer
from askagain.diagnosis.findings.generation import generation
from askagain.diagnosis.findings.limits_of_search import not_tried
from askagain.diagnosis.findings.of_factors import factor_finding, kind_among, layer_among
from askagain.diagnosis.findings.pairs import most_telling, pair_of
from askagain.diagnosis.findings.rereadings import most_telling_rereadings
from askagain.diagnosis.findings.sizes import GENERATION
from askagain.diagnosis.findings.so_far import SoFar
from askagain.diagnosis.findings.twins import shared_answer, shares_its_words
from askagain.schema.findings import (
    Conclusions,
    DifferenceKind,
    Finding,
    Reproduction,
    Symptom,
    most_severe,
)
from askagain.schema.plan import SamplingRole
from askagain.schema.sizes import Retrieval

CODES = tuple(
    "alone load cache stream seed_ignored temperature_ignored backends replayed queued sampling"
    " logprobs previous neighbours prefix length first generation lasting rows".split()
)
"""In the order of a report's findings. A new one goes last."""

_BY_SEVERITY: tuple[DifferenceKind, ...] = (
    "leak",
    "corruption",
    "mismatch",
    "sampling",
    "unknown",
    "rounding",
)


def conclusions_of(so_far: SoFar) -> Conclusions:
    run = so_far.evidence.run
    findings = _findings(so_far)
    symptom = _symptom(so_far, findings)
    against = against_of(so_far, run.earlier, findings) if run.earlier else None
    verdicts = {each.code: each for each in against.findings} if against else {}
    for finding in findings:
        if (recheck := verdicts.get(finding.code)) and recheck.verdict in ("not_fixed", "partly"):
            finding.status, finding.evidence = "found", recheck.evidence
            finding.blind_spot = None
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
        retrieval=_retrieval(so_far),
        reread=[] if symptom.leaked else most_telling_rereadings(so_far),
    )


def reproduction_for(so_far: SoFar, findings: list[Finding]) -> Reproduction | None:
    found = {finding.code for finding in most_severe(findings)}
    if "sampling" in found - so_far.found:
        found.add("alone")
    bases: list[Basis] = [basis for basis in bases_of(so_far) if found & set(basis.codes)]
    seen = {
        "first": over_time.first_result(so_far.evidence),
        "backends": observations.across_backends(so_far),
    }
    if (change := over_time.lasting_change(so_far)) and over_time.trigger_of(so_far, change):
        bases.insert(0, after_a_trigger(change))
    bases = [
        observed(code, result) for code, result in seen.items() if result and code in found
    ] + bases
    reproduction = reproduction_of(so_far, bases)
    for case in reproduction.cases if reproduction else ():
        case.is_in_state = any(f.is_in_state for f in findings if f.code in case.codes)
    return reproduction


def _findings(so_far: SoFar) -> list[Finding]:
    replayed = observations.replayed(so_far)
    if replayed.status == "found":
        untested = [
            Finding(code=c, status="untested", evidence=replayed.summary) for c in _codes_of(so_far)
        ]
        return [replayed if each.code == "replayed" else each for each in untested]
    if so_far.is_pointless:
        return _only_around(so_far, replayed)
    bases, temperature = bases_of(so_far), sampler.temperature_ignored(so_far)
    listed = [
        *(factor_finding(so_far, factor, bases) for factor in FACTORS.values()),
        observations.alone(so_far),
        over_time.first(so_far),
        over_time.lasting(so_far),
        generation(so_far),
        _backends(so_far),
        observations.queued(so_far),
        sampler.seed_ignored(so_far, temperature),
        temperature,
        replayed,
    ]
    by_code = {finding.code: finding for finding in listed}
    if so_far.samples_regardless and "sampling" not in so_far.found:
        by_code["sampling"], by_code["alone"] = observations.as_sampling(by_code["alone"])
    if by_code["previous"].status != "found" and shared_answer(so_far.evidence):
        by_code["previous"] = observations.one_answer_for_two()
    elif by_code["previous"].status != "found" and shares_its_words(so_far.evidence):
        by_code["previous"] = observations.same_words_for_two()
    return [by_code[code] for code in _codes_of(so_far)]


def _codes_of(so_far: SoFar) -> list[str]:
    """Where no text is generated, most have no meaning. Nor has `rows` without a list."""
    lacks = {"rows"}
    if so_far.is_of_vectors:
        lacks = {code for code, factor in FACTORS.items() if factor.needs_text}
        lacks |= {GENERATION, "seed_ignored", "temperature_ignored"}
    elif any(prompt.rows for prompt in so_far.evidence.run.prompts):
        lacks = set()
    return [code for code in CODES if code not in lacks]


def _only_around(so_far: SoFar, replayed: Finding) -> list[Finding]:
    blind = so_far.no_real_answers
    why = blind.said if blind else "Several backends answered, which hides whatever else varies."
    known = {"replayed": replayed, "backends": _backends(so_far)}
    untested = (Finding(code=code, status="untested", evidence=why) for code in _codes_of(so_far))
    return [known.get(finding.code, finding) for finding in untested]


def _backends(so_far: SoFar) -> Finding:
    finding = observations.backends(so_far)
    if finding.status == "found":
        finding.layer = "deployment"
    if across := observations.across_backends(so_far):
        finding.kind, finding.reaches_text = "mismatch", across.in_text
        finding.pair = pair_of(across, ("one", "other")) if across.in_text else None
    return finding


def _retrieval(so_far: SoFar) -> Retrieval | None:
    if not so_far.is_of_vectors:
        return None
    own = [result for result in so_far.results if result.usual and not result.prompt.source]
    calm = [r for r in so_far.evidence.results if r.arm.role == "reference" and not r.prompt.source]
    usual = {r.prompt.id: r.response for r in reversed(calm) if is_answer(r.response)}
    return retrieval_of(usual, (result.response for result in own), so_far.evidence.run.prompts)


def _symptom(so_far: SoFar, findings: list[Finding]) -> Symptom:
    evidence = so_far.evidence
    single = filter(None, [over_time.first_result(evidence), observations.across_backends(so_far)])
    compared = [*so_far.results, *(result for result in single if result.difference)]
    moved = [result for result in compared if result.distance]
    leaked = {word for result in moved if result.difference for word in result.difference.leaked}
    for result in evidence.results:
        leaked.update(evidence.leaks.canary_in(result.response, result.prompt))
    in_text = any(result.in_text for result in moved) or _has_variants(evidence.results)
    in_text = in_text or any(f.reaches_text for f in findings if f.status == "found")
    kinds = {finding.kind for finding in findings if finding.status == "found" and finding.kind}
    symptom = Symptom(
        seen=bool(moved or leaked or in_text or kinds & {"corruption", "mismatch"}),
        in_text=in_text,
        responses=len(compared),
        leaked=sorted(leaked),
        has_collapsed=so_far.has_collapsed,
        blind_spots=_blind_spots(so_far, findings),
        has_no_answers=so_far.no_real_answers is not None,
        reach=reach_of(result.response for result in compared),
    )
    if not symptom.seen:
        return symptom
    # One grave response leads, even if nothing confirmed what it goes with.
    within_backends = [result for result in so_far.results if result.distance]
    symptom.size = size = so_far.sizes.overall if within_backends else None
    overall = "leak" if leaked else kind_among(so_far, within_backends, size) or "unknown"
    # Between two behaviours, any distance is to be expected.
    is_explained = "mismatch" in kinds and overall != "leak"
    if not is_explained and (
        overall in ("leak", "corruption") or not kinds or (size and size.stretch)
    ):
        kinds.add(overall)
    symptom.kind = next(kind for kind in _BY_SEVERITY if kind in kinds)
    leading = [f for f in findings if f.status == "found" and f.kind == symptom.kind]
    symptom.layer = (
        next((f.layer for f in leading if f.layer), None) if leading else layer_among(moved)
    )
    if telling := most_telling(moved):
        symptom.pair = pair_of(telling, ("usual", "odd"))
    return symptom


def _blind_spots(so_far: SoFar, findings: list[Finding]) -> list[str]:
    run, said = so_far.evidence.run, [each.blind_spot for each in findings if each.blind_spot]
    usual = [r.response for r in so_far.evidence.results if r.arm.role == "reference"]
    if blind := so_far.no_real_answers or (
        None if so_far.has_collapsed else false_answers(Observed(run, usual))
    ):
        return [blind.said]
    return said + ([] if run.status == "complete" else ["The diagnosis did not get to its end."])


def _has_variants(results: list[Result]) -> bool:
    """Whatever the reason, and across a resume too."""
    texts: dict[tuple[str, str], str] = {}
    return any(
        texts.setdefault((result.arm.name, result.prompt.id), result.response.text)
        != result.response.text
        for result in results
        if is_answer(result.response)
        and not (result.is_drawn or result.arm.role in get_args(SamplingRole))
    )
