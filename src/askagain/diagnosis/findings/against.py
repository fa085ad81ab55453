"""Whether what an earlier diagnosis found is gone."""

from askagain.analysis.blind_spots import in_flight_with
from askagain.analysis.conditions import differences, run_conditions
from askagain.diagnosis.factors import FACTORS
from askagain.diagnosis.findings.blindness import observed_in
from askagain.diagnosis.findings.cases import bases_of
from askagain.diagnosis.findings.evidence import ProbeResults, Result
from askagain.diagnosis.findings.lasting import LASTING
from askagain.diagnosis.findings.over_time import lasting_change
from askagain.diagnosis.findings.proof_of_a_fix import telling_answers, why_unproven
from askagain.diagnosis.findings.sizes import GENERATION
from askagain.diagnosis.findings.so_far import SoFar
from askagain.diagnosis.findings.speed import speed_of
from askagain.diagnosis.findings.twins import ASKING_OTHERWISE, are_told_apart
from askagain.difference.alignment import generated_text
from askagain.difference.divergence import LOOP, OUTSIZED
from askagain.difference.size import Series
from askagain.difference.size_words import gap_text, in_brief
from askagain.schema.base import Json, short_digest
from askagain.schema.comparisons import ConditionDifference
from askagain.schema.findings import (
    Against,
    Claim,
    Earlier,
    Finding,
    FixVerdict,
    Recheck,
    most_severe,
)
from askagain.schema.formatting import counted, percent
from askagain.schema.run import Run
from askagain.schema.sizes import Size, SizeKind
from askagain.stats.intervals import share_at_least, share_at_most

_MIN_TRIES, _MAX_TRIES = 12, 200
_HITS_TO_SETTLE = 3
_REREAD_TO_CLEAR = 2
_OBSERVED = ("seed_ignored", "temperature_ignored", "backends", "replayed")
_SERVER = ("model", "engine", "engine_version", "slots", "context", "quantisation", "weights")
_BY_KIND: dict[SizeKind, FixVerdict] = {
    "rounding": "fixed",
    "corruption": "not_fixed",
    "unknown": "undecided",
}
_SAMPLING = ("temperature", "seed", "top_p", "top_k")


def earlier_of(so_far: SoFar, findings: list[Finding]) -> Earlier:
    """A queue is no fault, and it is what some fixes are."""
    found = [finding for finding in most_severe(findings) if finding.code != "queued"]
    speed = speed_of(so_far.evidence)
    return Earlier(
        run_sha256=so_far.evidence.run.sha256,
        claims=[_claim(so_far, finding) for finding in found],
        tokens_per_second=speed.tokens_per_second,
        advised=list(dict.fromkeys(each.setting or each.advice for each in found)),
        conditions=_changeable(so_far.evidence.run),
        speed=speed,
        unsure=[finding.code for finding in findings if finding.status == "inconclusive"],
        answers=telling_answers(so_far, found),
    )


def _claim(so_far: SoFar, finding: Finding) -> Claim:
    claim = Claim(code=finding.code, is_in_state=finding.is_in_state)
    claim.is_shared_answer = finding.twin == ASKING_OTHERWISE
    if finding.code == LASTING and (change := lasting_change(so_far)):
        claim.sound_answer = short_digest(
            generated_text(change.after.usual or change.before.response)
        )
    if basis := next((b for b in bases_of(so_far)[::-1] if finding.code in b.codes), None):
        claim.hits, claim.tries = basis.confirmed.hits, basis.confirmed.tries
        claim.varied_alone = not so_far.is_steady(basis.floor)
        shown = observed_in(so_far.evidence, basis.confirmed.unit)
        claim.at_once = max(in_flight_with(shown.answers, shown.beside), default=1)
        claim.at_once = min(claim.at_once, shown.at_once)
        claim.needs_logprobs = not any(result.in_text for result in basis.confirmed.unit)
        if finding.size and OUTSIZED <= basis.floor < LOOP - 1:
            stretch = finding.size.stretch
            claim.gap = stretch.gap if stretch else finding.size.gap
            claim.begins_at = (stretch.begins_at if stretch else 1) if basis.is_reread else None
    return claim


def tries_to_clear(claim: Claim) -> int:
    """With no hit in so many, it is rarer than it was, beyond the doubt in both."""
    before = _least_share(claim)
    enough = (n for n in range(_MIN_TRIES, _MAX_TRIES) if share_at_most(0, n) < before)
    return next(enough, _MAX_TRIES) * (3 if claim.varied_alone else 1)


def is_settled(probed: ProbeResults) -> bool:
    """It is as good as certain that the difference is still there."""
    is_plain = not probed.control_hits and 2 * len(probed.hits) >= len(probed.tried)
    return probed.is_found or (is_plain and len(probed.hits) >= _HITS_TO_SETTLE)


def against_of(so_far: SoFar, earlier: Earlier, findings: list[Finding]) -> Against:
    """`findings` are this run's own, which decide what was observed and not tested."""
    now = {finding.code: finding for finding in findings}
    rechecks = [_recheck(so_far, claim, now.get(claim.code)) for claim in earlier.claims]
    for claim, recheck in zip(earlier.claims, rechecks, strict=True):
        if recheck.verdict in ("fixed", "partly") and (why := why_unproven(so_far, earlier, claim)):
            # With a hit, it is at least not gone.
            recheck.verdict = "not_fixed" if recheck.hits else "undecided"
            recheck.evidence, recheck.upper_bound = f"{recheck.evidence} But {why}", None
    then, speed = earlier.speed, speed_of(so_far.evidence)
    before, after = earlier.tokens_per_second, speed.tokens_per_second
    waits = then and then.first_token_seconds, speed.first_token_seconds
    alone = then and then.request_seconds, speed.request_seconds
    return Against(
        run_sha256=earlier.run_sha256,
        verdict=_overall({each.verdict for each in rechecks}),
        findings=rechecks,
        tokens_per_second_before=before,
        tokens_per_second_now=after,
        throughput_ratio=after / before if before and after else None,
        first_token_ratio=waits[1] / waits[0] if waits[0] and waits[1] else None,
        request_seconds=(alone[0], alone[1]) if alone[0] and alone[1] else None,
        held_to=_held_to(earlier, so_far.evidence.run),
        unsure=earlier.unsure,
        advised=earlier.advised,
        differences=_what_changed(earlier, so_far.evidence.run),
        file=earlier.file,
    )


def _changeable(run: Run) -> Json:
    """What a fix may change, as far as a run shows it."""
    server, sent = run_conditions(run), run.arms[0].parameters()
    return {name: server[name] for name in _SERVER} | {name: sent.get(name) for name in _SAMPLING}


def _what_changed(earlier: Earlier, run: Run) -> list[ConditionDifference] | None:
    if earlier.conditions is None:
        return None
    # A server that does not tell a thing may well have it as before.
    unlike = differences(earlier.conditions, _changeable(run))
    return [each for each in unlike if each.name in _SAMPLING or None not in (each.a, each.b)]


def _held_to(earlier: Earlier, run: Run) -> int | None:
    given = run.spec.settings.get("k") if run.spec else None
    k = min(given) if isinstance(given, list) else given
    return k if k and any(k < (claim.at_once or 1) for claim in earlier.claims) else None


def _recheck(so_far: SoFar, claim: Claim, finding: Finding | None) -> Recheck:
    code = claim.code
    if so_far.replay and code != "replayed":
        return Recheck(code=code, verdict="undecided", evidence="A response cache answered.")
    if so_far.no_real_answers:
        return Recheck(code=code, verdict="undecided", evidence=so_far.no_real_answers.said)
    probes = [
        each
        for each in so_far.evidence.probes.values()
        if code in (each.probe.factor, *each.probe.only_with)
    ]
    tried = next((_from_tries(claim, e) for e in probes if e.probe.purpose == "recheck"), None)
    sizes, codes = so_far.sizes, {each.probe.factor for each in probes}
    if claim.gap and code == GENERATION:
        return _by_size(claim, sizes.generation, sizes.generated, None)
    if claim.gap and code in FACTORS:
        return _by_size(claim, sizes.of(codes), sizes.measured(codes), tried)
    if tried:
        return tried
    if finding and finding.status == "found":
        return Recheck(code=code, verdict="not_fixed", evidence=finding.summary)
    if claim.is_shared_answer and are_told_apart(so_far.evidence):
        return Recheck(code=code, verdict="fixed", evidence="Each twin got an answer of its own.")
    if code == "first":
        said = "Not seen now, but it shows only on a server that has just started."
        return Recheck(code=code, verdict="undecided", evidence=said)
    if code == LASTING:
        return _of_a_lasting_change(so_far, claim)
    if finding and finding.status == "not_seen" and code in _OBSERVED:
        return Recheck(code=code, verdict="fixed", evidence=finding.evidence)
    return Recheck(code=code, verdict="undecided", evidence="It could not be tried again.")


def _of_a_lasting_change(so_far: SoFar, claim: Claim) -> Recheck:
    """The requests as written have been sent again, in the same order."""
    first = so_far.evidence.run.prompts[0].id
    written = [r for r in so_far.evidence.results if r.arm.role == "written" and r.source == first]
    if claim.sound_answer not in {short_digest(generated_text(each.response)) for each in written}:
        said = "The answer is not the one from before the change. Restart the server first."
        return Recheck(code=claim.code, verdict="undecided", evidence=said)
    if len({generated_text(result.response) for result in written[1:]}) > 1:
        return Recheck(code=claim.code, verdict="undecided", evidence="The answer varied.")
    said = f"The answer held in {len(written)} tries, before and after the other requests."
    return Recheck(code=claim.code, verdict="fixed", evidence=said)


def _by_size(
    claim: Claim, size: Size | None, measured: list[tuple[Result, Series]], tried: Recheck | None
) -> Recheck:
    """A bug is mended when what remains is the size of rounding."""
    assert claim.gap
    now = f"Now: {in_brief(size)}" if size else "Its size could not be measured now."
    said = f"The gap was {gap_text(claim.gap, size.unit if size else 'nats')}. {now}"
    verdict = _BY_KIND[size.kind if size else "unknown"]
    if claim.begins_at and verdict == "fixed":
        ends = (each.gaps[-1][0] for _, each in measured if each.gaps)
        if sum(end >= claim.begins_at for end in ends) < _REREAD_TO_CLEAR:
            verdict = "undecided"
            said += f" But too few answers could be read again past token {claim.begins_at:,}."
    if tried and verdict != "not_fixed" and tried.verdict != "fixed":
        verdict, said = tried.verdict, f"{said} {tried.evidence}"
    recheck = tried or Recheck(code=claim.code, verdict=verdict, evidence=said)
    return recheck.model_copy(update={"verdict": verdict, "evidence": said})


def _from_tries(claim: Claim, probed: ProbeResults) -> Recheck:
    hits, tries, strays = len(probed.hits), len(probed.tried), len(probed.control_hits)
    if not tries:
        return Recheck(code=claim.code, verdict="undecided", evidence="Its requests got no answer.")
    bound = share_at_most(hits, tries)
    is_rarer = bound < _least_share(claim)
    verdict: FixVerdict = "undecided"
    said = f"Differed in {claim.hits} of {claim.tries} tries before, and in {hits} of {tries} now"
    if strays and not probed.is_found:
        # What is left may be only the server's own noise.
        if claim.varied_alone and is_rarer and hits <= strays + 2:
            verdict = "fixed"
        said += f"; {counted(strays, 'control')} differed too"
    elif is_rarer:
        verdict = "partly" if hits else "fixed"
        said += f" (at most {percent(bound)})"
    elif hits > 1:
        verdict = "not_fixed"
    return Recheck(
        code=claim.code,
        verdict=verdict,
        evidence=f"{said}.",
        hits=hits,
        tries=tries,
        upper_bound=bound,
    )


def _least_share(claim: Claim) -> float:
    return share_at_least(claim.hits, claim.tries) if claim.hits <= claim.tries else 0.0


def _overall(verdicts: set[FixVerdict]) -> FixVerdict:
    if len(verdicts) == 1:
        return min(verdicts)
    if "partly" in verdicts or {"fixed", "not_fixed"} <= verdicts:
        return "partly"
    return "not_fixed" if "not_fixed" in verdicts else "undecided"
