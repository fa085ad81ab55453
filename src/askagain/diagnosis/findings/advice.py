"""What to do about a finding, given its kind and the engine."""

from askagain.diagnosis.factors import FACTORS
from askagain.diagnosis.findings.sizes import GENERATION
from askagain.diagnosis.findings.so_far import SoFar
from askagain.diagnosis.findings.twins import ASKING_OTHERWISE, is_over_reused
from askagain.dialects import DEFAULT_API, DIALECTS, dialect_named
from askagain.difference.judge import samples
from askagain.engines.catalogue import GENERAL_ADVICE, Engine, engine_named
from askagain.engines.settings import NO_REUSE, advised_setting
from askagain.schema.findings import Finding, Layer

_LEAK = (
    "This is a bug in the server, and a risk to privacy: let no two users share it until it is"
    " mended. Report it with issue.md and repro.py."
)
_CORRUPTION = (
    "This is a bug in the server, not rounding, and batch invariance will not mend it. Report it"
    " with issue.md and repro.py."
)
_BEYOND_ROUNDING = (
    "Unless a lossy setting explains it, this is a bug in the server, and batch invariance will not"
    " mend it. Report it with issue.md and repro.py."
)
_QUEUED = (
    "If you limited the slots to hold answers steady, leave them so. To test load, allow more."
)
# The engine's setting for the second mends the first too.
_MENDED_WITH = {"prefix": "cache", "neighbours": "load"}
_BY_LAYER: dict[Layer | None, str] = {
    "sampler": "This is a bug in the server's sampler: the model gave the same odds, and the seed"
    " drew another token. Batch invariance will not mend it. Report it with issue.md and repro.py."
    " Until then, send temperature 0, or hold so few tokens at once that none is preempted.",
    "parser": "This is a bug in the server's parser: the model generated the same, and the message"
    " is another. Batch invariance will not mend it. Report it with issue.md and repro.py.",
}
_NOT_STREAMED = " Until then, do not stream these requests."
_TWINS = (
    "Begin each of the two with a few characters of its own, or skip the cache for just these"
    " requests."
)
_SHARED_ANSWER = (
    "Put the whole request in the key of any cache on the way, or turn that cache off. If there is"
    " none, the server drops part of the prompt: give it more context, or report it with issue.md."
)
_ONLY_LOGPROBS = "The text held, so change nothing unless you use the logprobs themselves. Then: "


def advise(finding: Finding, so_far: SoFar) -> None:
    """A server that is not known may be anyone's, so its advice needs none of its flags."""
    run, code = so_far.evidence.run, finding.code
    engine = engine_named(run.server.engine) or Engine("unknown")
    mended = _MENDED_WITH.get(code, code)
    for_anyone = FACTORS[code].advice if code in FACTORS else GENERAL_ADVICE[code]
    for_its_owner = engine.advice_by_api.get((mended, run.api or ""), engine.advice.get(mended))
    if finding.twin and not so_far.is_of_vectors:
        for_anyone = _TWINS
    is_reuse = finding.twin and any(map(is_over_reused, so_far.tried_for({code})))
    if finding.kind == "leak":
        finding.advice = _LEAK
    elif finding.twin == ASKING_OTHERWISE:
        finding.advice = _SHARED_ANSWER
    elif is_reuse and engine.name in NO_REUSE:
        finding.advice, finding.setting = engine.advice["reuse"], NO_REUSE[engine.name]
    elif finding.kind == "corruption" and finding.layer in _BY_LAYER:
        is_streamed = "stream" in (code, *finding.only_with)
        finding.advice = _BY_LAYER[finding.layer] + (_NOT_STREAMED if is_streamed else "")
    elif finding.kind == "corruption":
        is_by_size = finding.size and finding.size.kind == "corruption" and not so_far.has_collapsed
        finding.advice = _BEYOND_ROUNDING if is_by_size else _CORRUPTION
        if way_round := engine.ways_round.get(mended):
            finding.advice += f" Until then, {way_round}."
        elif code in FACTORS or code == GENERATION:
            finding.advice += f" Until then: {for_anyone}"
    elif code == "sampling":
        finding.advice = _on_sampling(so_far)
    elif code == "queued":
        finding.advice = _QUEUED
    elif code == "neighbours" and finding.kind == "sampling":
        finding.advice = f"{for_anyone} Or send temperature 0. A seed should hold, so report it."
    elif finding.reaches_text is False and code in FACTORS:
        finding.advice = _ONLY_LOGPROBS + (for_its_owner or for_anyone)
    else:
        finding.advice = for_its_owner or for_anyone
        finding.setting = advised_setting(engine.name, mended)


def _on_sampling(so_far: SoFar) -> str:
    run = so_far.evidence.run
    test = next((each for each in so_far.confirmed if each.probe.factor == "sampling"), None)
    if test is None:
        return "Check that the sampling values reach the engine: a proxy may drop them."
    sent, steadier = test.tried[0][0], dict(test.controls[0][0].setup.sampling)
    if steadier["temperature"]:
        also = "".join(
            f" and {name} {value}" for name, value in steadier.items() if name != "temperature"
        )
        least = f"{steadier['temperature']:f}"
        return f"This server samples even at temperature 0. Send temperature {least}{also}."
    dialect = dialect_named(run.api if run.api in DIALECTS else DEFAULT_API)
    place = f", inside {dialect.nested_in}" if dialect.nested_in else ""
    if "temperature" in dialect.misplaced_in(sent.arm.requests[0].parameters):
        return (
            f"This API ignores a temperature where the request has it. Send temperature 0{place}."
        )
    if not samples(sent.parameters):
        return (
            f"The request has no temperature, so the server chooses one. Send temperature 0{place}."
        )
    if "seed" in sent.parameters:
        return f"The request's seed does not hold its sampling. Send temperature 0{place}."
    return FACTORS["sampling"].advice
