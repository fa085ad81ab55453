"""Whether what an earlier diagnosis found is gone."""

from askagain.analysis.conditions import differences, run_conditions
from askagain.analysis.traffic import load_of
from askagain.diagnosis.factors import FACTORS
from askagain.diagnosis.findings.cases import bases_of
from askagain.diagnosis.findings.evidence import ProbeResults, Result
from askagain.diagnosis.findings.sizes import GENERATION
from askagain.diagnosis.findings.so_far import SoFar
from askagain.difference.measuring import LOOP, OUTSIZED
from askagain.difference.size import Series
from askagain.difference.size_words import in_brief, nats
from askagain.schema.base import Json
from askagain.schema.comparisons import ConditionDifference
from askagain.schema.findings import Against, Finding, FixVerdict, Recheck, gravest
from askagain.schema.formatting import counted, percent
from askagain.schema.run import Run
from askagain.schema.sizes import Size, SizeKind
from askagain.schema.volleys import Claim, Earlier
from askagain.stats.intervals import share_at_least, share_at_most

THROUGHPUT_VOLLEYS = 2

_LEAST_TRIES, _MOST_TRIES = 12, 200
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
    bases = {code: basis for basis in bases_of(so_far) for code in basis.codes}
    claims = []
    found = [finding for finding in gravest(findings) if finding.code != "queued"]
    for finding in found:
        claim = Claim(code=finding.code)
        if basis := bases.get(finding.code):
            claim.hits, claim.tries = basis.confirmed.hits, basis.confirmed.tries
            claim.varied_alone = not so_far.is_steady(basis.floor)
            if finding.size and OUTSIZED <= basis.floor < LOOP - 1:
                stretch = finding.size.stretch
                claim.gap = stretch.gap if stretch else finding.size.gap
                claim.begins_at = (stretch.begins_at if stretch else 1) if basis.is_reread else None
        claims.append(claim)
    return Earlier(
        run_sha256=so_far.evidence.run.sha256,
        claims=claims,
        tokens_per_second=_throughput(so_far),
        advised=list(dict.fromkeys(each.setting or each.advice for each in found)),
        conditions=_changeable(so_far.evidence.run),
    )


def tries_to_clear(claim: Claim) -> int:
    """With no hit in so many, it is rarer than it was, beyond the doubt in both."""
    before = _least_share(claim)
    enough = (n for n in range(_LEAST_TRIES, _MOST_TRIES) if share_at_most(0, n) < before)
    return next(enough, _MOST_TRIES) * (3 if claim.varied_alone else 1)


def is_settled(probed: ProbeResults) -> bool:
    """It is as good as certain that the difference is still there."""
    is_plain = not probed.control_hits and 2 * len(probed.hits) >= len(probed.tried)
    return probed.is_found or (is_plain and len(probed.hits) >= _HITS_TO_SETTLE)


def against_of(so_far: SoFar, earlier: Earlier, findings: list[Finding]) -> Against:
    """`findings` are this run's own, which decide what was observed and not tested."""
    now = {finding.code: finding for finding in findings}
    rechecks = [_recheck(so_far, claim, now.get(claim.code)) for claim in earlier.claims]
    before, after = earlier.tokens_per_second, _throughput(so_far)
    return Against(
        run_sha256=earlier.run_sha256,
        verdict=_overall({each.verdict for each in rechecks}),
        findings=rechecks,
        tokens_per_second_before=before,
        tokens_per_second_now=after,
        throughput_ratio=after / before if before and after else None,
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


def _recheck(so_far: SoFar, claim: Claim, finding: Finding | None) -> Recheck:
    code = claim.code
    if so_far.replay and code != "replayed":
        return Recheck(code=code, verdict="undecided", evidence="A response cache answered.")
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
    if code == "first":
        said = "Not seen now, but it shows only on a server that has just started."
        return Recheck(code=code, verdict="undecided", evidence=said)
    if finding and finding.status == "not_seen" and code in _OBSERVED:
        return Recheck(code=code, verdict="fixed", evidence=finding.evidence)
    return Recheck(code=code, verdict="undecided", evidence="It could not be tried again.")


def _by_size(
    claim: Claim, size: Size | None, measured: list[tuple[Result, Series]], tried: Recheck | None
) -> Recheck:
    """A bug is mended when what remains is the size of rounding."""
    assert claim.gap
    now = f"Now: {in_brief(size)}" if size else "No logprobs could be compared now."
    said = f"The gap was {nats(claim.gap)} nats. {now}"
    verdict = _BY_KIND[size.kind if size else "unknown"]
    if claim.begins_at and verdict == "fixed":
        # Only answers that were read again have no usual one.
        ends = (each.gaps[-1][0] for r, each in measured if each.gaps and r.difference is None)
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


def _throughput(so_far: SoFar) -> float | None:
    if so_far.load is None:
        return None
    return load_of(so_far.evidence.arm_results("load", THROUGHPUT_VOLLEYS)).server_tokens_per_second
