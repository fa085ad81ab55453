"""The findings that are observed and not tested: alone, first, and what is around the engine."""

from askagain.analysis.backends import are_comparable, backend_namer
from askagain.diagnosis.findings.evidence import Evidence, Result, is_answer
from askagain.diagnosis.findings.of_factors import kind_among, none_of, size_sentence
from askagain.diagnosis.findings.pairs import most_telling, pair_of
from askagain.diagnosis.findings.so_far import SoFar
from askagain.difference.alignment import said_by
from askagain.schema.findings import Finding
from askagain.schema.formatting import counted, percent
from askagain.stats.intervals import share_at_least, share_at_most

# They act on a request that is sent as it was written, and not on the reference.
_BETWEEN_WRITTEN_AND_REFERENCE = {"cache", "prefix", "logprobs", "sampling", "length", "previous"}


def first_result(evidence: Evidence) -> Result | None:
    """The first response of all, set against the next. None if some request went before it."""
    written = [s for s in evidence.results if s.arm.role == "written" and is_answer(s.response)]
    if not written or written[0].response is not evidence.run.responses[0]:
        return None
    first, *later = written
    if any((each.start or 0) <= (first.response.start or 0) for each in evidence.filler[:1]):
        return None
    for result in later:
        if result.source == first.source and are_comparable(result.response, first.response):
            return evidence.compared(first, result.response)
    return None


def alone(so_far: SoFar) -> Finding:
    results = so_far.calm
    if so_far.found.isdisjoint(_BETWEEN_WRITTEN_AND_REFERENCE):
        results = results + [result for result in so_far.results if result.arm.role == "written"]
    if not so_far.calm and not any(result.distance for result in results):
        return Finding(code="alone", status="untested", evidence="No answer was compared alone.")
    how = "one at a time" + (", with the cache bypassed" if so_far.can_bypass else "")
    if so_far.found & {"sampling", "logprobs", "length"} and len(so_far.current) < len(
        so_far.results
    ):
        how += ", without what was found to unsettle them"
    moved = [result for result in results if result.distance]
    if not moved:
        bound = share_at_most(0, len(results))
        return Finding(
            code="alone",
            status="not_seen",
            evidence=none_of(len(results), f"sent {how},"),
            upper_bound=bound,
        )
    telling = most_telling(moved)
    count = sum(result.in_text for result in moved) or len(moved)
    evidence = (
        f"Sent {how}, {count} of {counted(len(results), 'response')} differed from the usual one in"
        f" {'text' if telling else 'logprobs'}: at least"
        f" {percent(share_at_least(count, len(results)))} (95%)."
    )
    size = so_far.sizes.alone(results)
    return Finding(
        code="alone",
        status="found",
        summary=f"{'Answers' if telling else 'Logprobs'} vary even one at a time:"
        f" {count} of {len(results)} strayed.",
        evidence=f"{evidence} {size_sentence(size)}",
        reaches_text=telling is not None,
        kind=kind_among(so_far, moved, size),
        size=size,
        pair=telling and pair_of(telling, ("once", "again")),
    )


def as_sampling(noise: Finding) -> tuple[Finding, Finding]:
    """`sampling` and `alone`, where nothing turned sampling off but the logprobs give it away."""
    summary = "The server samples, and nothing that was sent turned that off."
    evidence = f"{noise.evidence} It often took a token that it ranked well below another."
    said = "Sampling could not be turned off, so it hides whatever else varies."
    return (
        noise.model_copy(update={"code": "sampling", "summary": summary, "evidence": evidence}),
        Finding(code="alone", status="untested", evidence=said),
    )


def first(so_far: SoFar) -> Finding:
    """It happens once, so it is no test: it counts only where nothing else ever strays as far."""
    result = first_result(so_far.evidence)
    if result is None or result.difference is None:
        said = "The first response failed, was empty, or had no repeat to be set against."
        return Finding(code="first", status="untested", evidence=said)
    if not result.distance:
        said = "The first response was like the next. It would show only just after a start."
        return Finding(code="first", status="not_seen", evidence=said)
    later = [each for each in so_far.results if each.arm.role == "written"] + so_far.calm
    is_noisy = any(each.in_text if result.in_text else each.distance for each in later)
    if is_noisy or len(so_far.current) < len(so_far.results):
        said = "Later answers varied too, so the first one's difference says nothing."
        return Finding(code="first", status="untested", evidence=said)
    is_like_cold = _is_like_cold(so_far, result)
    if "previous" in so_far.found or ("cache" in so_far.found and is_like_cold is not False):
        cause = "the prompt cache" if "cache" in so_far.found else "the request before"
        said = f"The first response differed from the next, as {cause} explains."
        return Finding(code="first", status="not_seen", evidence=said)
    what, size = "answer" if result.in_text else "answer's logprobs", so_far.sizes.alone([result])
    return Finding(
        code="first",
        status="found",
        summary=f"The first {what} differed from the later ones, which agree.",
        evidence=f"The first {what} differed from the next, and none of"
        f" {counted(len(later), 'later response')} alone differed from its usual one. It happens"
        " once, so this is an observation and no test.",
        reaches_text=result.in_text,
        kind=kind_among(so_far, [result], size),
        size=size,
        pair=pair_of(result, ("later", "first")) if result.in_text else None,
    )


def _is_like_cold(so_far: SoFar, first: Result) -> bool | None:
    """Whether a cold prompt gives the first response's text. None where that cannot be told."""
    cold = so_far.evidence.usual_answers("reference", first.source)
    if not (so_far.can_bypass and cold) or first.response.cached_tokens:
        return None
    return said_by(first.response).startswith(said_by(cold[0]).rstrip("\ufffd) \n"))


def backends(so_far: SoFar) -> Finding:
    run = so_far.evidence.run
    answered = [response for response in run.responses if response.error is None]
    if namer := backend_namer(run):
        summary = f"{len(set(map(namer, answered)))} backends answered."
        evidence = f"The fingerprint, model or provider changed, so {summary}"
        return Finding(code="backends", status="found", summary=summary, evidence=evidence)
    if not any(r.fingerprint or r.model or r.provider for r in answered):
        said = "The responses name no fingerprint, model or provider."
        return Finding(code="backends", status="untested", evidence=said)
    said = f"The fingerprint, model and provider were the same in {len(answered):,} responses."
    return Finding(code="backends", status="not_seen", evidence=said)


def across_backends(so_far: SoFar) -> Result | None:
    """A response that differs from another backend's answer to the very same request."""
    usual: dict[tuple[str, str], Result] = {}
    for result in so_far.evidence.results:
        if result.arm.role in ("written", "reference") and is_answer(result.response):
            earlier = usual.setdefault((result.arm.name, result.prompt.id), result).response
            is_elsewhere = earlier.part == result.response.part and not are_comparable(
                earlier, result.response
            )
            if is_elsewhere and (across := so_far.evidence.compared(result, earlier)).in_text:
                return across
    return None


def replayed(so_far: SoFar) -> Finding:
    if so_far.replay:
        summary = "A response cache answered, so the engine itself was not measured."
        evidence = f"{so_far.replay.capitalize()}. {summary}"
        return Finding(code="replayed", status="found", summary=summary, evidence=evidence)
    answered = sum(response.error is None for response in so_far.evidence.run.responses)
    said = f"No sign of a response cache in {counted(answered, 'response')}."
    return Finding(code="replayed", status="not_seen" if answered else "untested", evidence=said)


def queued(so_far: SoFar) -> Finding:
    run, load = so_far.evidence.run, so_far.load
    if run.earlier:
        return Finding(code="queued", status="untested", evidence="A check of a fix does not ask.")
    if load and (so_far.is_serial or load.queued):
        at_once = run.server.slots or max(round(load.generating_mean or 1), 1)
        summary = f"The server works on {counted(at_once, 'request')} at a time, and the rest wait."
        evidence = f"{summary} That makes no answer vary, but more load than that was not tested."
        return Finding(code="queued", status="found", summary=summary, evidence=evidence)
    if load is None or load.generating_mean is None or load.in_flight_mean is None:
        said = "No streamed request under load showed how many were generating."
        return Finding(code="queued", status="untested", evidence=said)
    said = f"With {load.in_flight_mean:.1f} in flight, there was no sign of a queue."
    return Finding(code="queued", status="not_seen", evidence=said)
