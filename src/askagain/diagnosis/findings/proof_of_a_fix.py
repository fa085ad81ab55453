"""What "fixed" needs beyond tries in which nothing showed."""

from statistics import median_low

from askagain.analysis.blind_spots import in_flight_with
from askagain.diagnosis.findings.blindness import blind_spot_in, observed_in
from askagain.diagnosis.findings.evidence import Result, is_answer
from askagain.diagnosis.findings.so_far import SoFar
from askagain.diagnosis.findings.twins import ASKING_OTHERWISE
from askagain.difference.size import size_of
from askagain.schema.findings import Claim, Earlier, Finding
from askagain.schema.response import Response

_MAX_ANSWERS = 3
# With these, the calm answers were themselves at fault, or of no one model.
_OF_THE_CALM_ANSWER = ("sampling", "lasting", "backends", "replayed")


def telling_answers(so_far: SoFar, found: list[Finding]) -> list[Response]:
    """A few usual answers, by which the same model can be known."""
    if so_far.was_steadied or any(finding.code in _OF_THE_CALM_ANSWER for finding in found):
        return []
    # The usual answer may be a twin's, or that of a prompt cut short.
    if any(finding.twin == ASKING_OTHERWISE for finding in found):
        return []
    calm = [
        result
        for result in so_far.evidence.results
        if result.arm.role == "reference"
        and result.side == "anchor"
        and is_answer(result.response)
        and not (result.prompt.own or result.distance or result.probe)
    ]
    first = [result for result in calm if result.arm is calm[0].arm]
    return list({result.source: result.response for result in first}.values())[:_MAX_ANSWERS]


def why_unproven(so_far: SoFar, earlier: Earlier, claim: Claim) -> str | None:
    """As the rest of a sentence that begins with "But"."""
    evidence = so_far.evidence
    if evidence.run.status != "complete":
        return "the check did not get to its end."
    sent = [
        result
        for result in evidence.results
        if result.probe and claim.code in (result.probe.factor, *result.probe.only_with)
    ]
    tried = [result for result in sent if result.side == "tried"]
    others = [result for result in sent if result.side != "tried"]
    needs_logprobs = claim.needs_logprobs and all(r.arm.logprobs is not False for r in tried)
    blind = blind_spot_in(evidence, tried, needs_logprobs=needs_logprobs)
    if blind := blind or blind_spot_in(evidence, others):
        return f"{blind.evidence}."
    observed = observed_in(evidence, [r for r in tried if r.probe and r.probe.purpose == "recheck"])
    held = median_low(in_flight_with(observed.answers, observed.beside) or [1])
    if held < min(claim.at_once, observed.at_once):
        return f"only {held} requests were in flight together, against {claim.at_once} before."
    is_cache_off = claim.code == "cache" and not any(map(so_far.was_warm, tried))
    if claim.is_in_state and not is_cache_off:
        return (
            "any restart clears a fault in the server's state, and its trigger is unknown. Put the"
            " server through what it went through before, and check again."
        )
    if _is_another_model(so_far, earlier, claim):
        return "another model answers now. Diagnose this one afresh."
    return None


def _is_another_model(so_far: SoFar, earlier: Earlier, claim: Claim) -> bool:
    run, described = so_far.evidence.run, earlier.conditions or {}
    weights = described.get("weights"), run.server.weights
    if claim.code != "backends" and all(weights) and weights[0] != weights[1]:
        return True
    now = {r.source: r for r in so_far.evidence.results[::-1] if r.arm.name == "reference"}
    pairs = [(now[each.prompt_id], each) for each in earlier.answers if each.prompt_id in now]
    if any(r.response.model and old.model and r.response.model != old.model for r, old in pairs):
        return True
    compared = [so_far.evidence.compared(result, old) for result, old in pairs]
    size = size_of(r.difference.series for r in compared if r.difference and r.difference.series)
    # To mend a fault of calm answers is to change them.
    if size and size.kind == "corruption" and claim.code not in ("generation", "alone", "length"):
        return True
    return bool(compared) and all(map(_is_unrelated, compared))


def _is_unrelated(result: Result) -> bool:
    difference = result.difference
    return bool(difference and difference.fork == 0 and not difference.is_near_tie)
