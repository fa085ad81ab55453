"""The findings that are observed and not tested: alone, first, and what is around the engine."""

from askagain.analysis.backends import are_comparable, backend_namer
from askagain.diagnosis.findings.blindness import blind_spot_in
from askagain.diagnosis.findings.evidence import Result, is_answer
from askagain.diagnosis.findings.not_found import none_of, unproven
from askagain.diagnosis.findings.of_factors import kind_among, layer_among, size_sentence
from askagain.diagnosis.findings.over_time import lasting_change
from askagain.diagnosis.findings.pairs import most_telling, pair_of
from askagain.diagnosis.findings.replicas import BACKENDS, REPEATS, Replicas
from askagain.diagnosis.findings.so_far import SoFar
from askagain.diagnosis.findings.twins import ASKING_OTHERWISE
from askagain.schema.findings import Finding
from askagain.schema.formatting import counted, listed, percent
from askagain.stats.intervals import share_at_least, share_at_most

# They act on a request that is sent as it was written, and not on the reference.
_BETWEEN_WRITTEN_AND_REFERENCE = "cache prefix logprobs sampling length previous rows".split()


def alone(so_far: SoFar) -> Finding:
    results = so_far.calm
    if not so_far.may_act(_BETWEEN_WRITTEN_AND_REFERENCE) and not lasting_change(so_far):
        results = results + [result for result in so_far.results if result.arm.role == "written"]
    if not so_far.calm and not any(result.distance for result in results):
        return Finding(code="alone", status="untested", evidence="No answer was compared alone.")
    how = "one at a time" + (", with the cache bypassed" if so_far.can_bypass else "")
    if so_far.found & {"sampling", "logprobs", "length"} and len(so_far.current) < len(
        so_far.results
    ):
        how += ", without what was found to unsettle them"
    moved = [result for result in results if result.distance]
    sent = [r for r in so_far.evidence.results if r.arm.role == "reference" and r.side != "tried"]
    # A prompt that the server never takes, such as one that is too long, is left out.
    taken = {result.source for result in sent if is_answer(result.response)}
    sent = [result for result in sent if result.source in taken] or sent
    if not moved and (blind := blind_spot_in(so_far.evidence, sent)):
        return unproven("alone", "Alone", blind)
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
        layer=layer_among(moved),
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


def one_answer_for_two() -> Finding:
    summary = "A near twin that asked something else got the request's own answer."
    return Finding(
        code="previous",
        status="found",
        summary=summary,
        evidence=f"{summary} Every digit was the same, so a cache's key misses the difference, or"
        " the server drops that part of the prompt.",
        kind="corruption",
        twin=ASKING_OTHERWISE,
    )


def same_words_for_two() -> Finding:
    summary = "The request got the same answer, word for word, with another image."
    return Finding(
        code="previous",
        status="inconclusive",
        summary=summary,
        evidence=f"{summary} A cache's key may miss the image, or the model may not look at it.",
    )


def backends(so_far: SoFar) -> Finding:
    run = so_far.evidence.run
    if replicas := so_far.replicas:
        return _of_replicas(replicas)
    answered = [response for response in run.responses if response.error is None]
    if namer := backend_namer(run):
        summary = f"{len(set(map(namer, answered)))} backends answered."
        evidence = f"The fingerprint, model or provider changed, so {summary}"
        return Finding(code="backends", status="found", summary=summary, evidence=evidence)
    if run.server.unsteady:
        summary = f"The server gives its {listed(run.server.unsteady)} otherwise when asked again."
        return Finding(code="backends", status="found", summary=summary, evidence=summary)
    if in_a_row := [r for r in so_far.results if r.probe and r.probe.factor == BACKENDS]:
        said = (
            f"{counted(len(in_a_row), 'answer')} in a row fell into no groups that are far apart."
        )
        return Finding(code="backends", status="not_seen", evidence=said)
    if not any(r.fingerprint or r.model or r.provider for r in answered):
        said = "The responses name no fingerprint, model or provider."
        return Finding(code="backends", status="untested", evidence=said)
    said = f"The fingerprint, model and provider were the same in {len(answered):,} responses."
    return Finding(code="backends", status="not_seen", evidence=said)


def _of_replicas(replicas: Replicas) -> Finding:
    counts = list(map(len, replicas.groups))
    summary = (
        f"One request has {len(counts)} steady answers: {listed([f'{n}×' for n in counts])} in"
        f" {REPEATS} tries."
    )
    return Finding(
        code="backends",
        status="found",
        summary=summary,
        evidence=f"{summary} That is several backends, since {listed(replicas.signs)}.",
        size=replicas.size,
        shares=[count / sum(counts) for count in counts],
    )


def across_backends(so_far: SoFar) -> Result | None:
    """A response that differs from another backend's answer to the very same request."""
    if so_far.replicas:
        return so_far.replicas.across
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
    if so_far.is_serial or (load and load.queued):
        slots, seen = run.server.slots, max(round((load and load.generating_mean) or 1), 1)
        at_once = slots if slots and slots < ((load and load.in_flight_mean) or 2) else seen
        summary = f"The server works on {counted(at_once, 'request')} at a time, and the rest wait."
        evidence = f"{summary} That makes no answer vary, but more load than that was not tested."
        return Finding(code="queued", status="found", summary=summary, evidence=evidence)
    if load is None or load.generating_mean is None or load.in_flight_mean is None:
        said = "No streamed request under load showed how many were generating."
        return Finding(code="queued", status="untested", evidence=said)
    said = f"With {load.in_flight_mean:.1f} in flight, there was no sign of a queue."
    return Finding(code="queued", status="not_seen", evidence=said)
