"""The finding `generation`: a calm answer disagrees with its own rereading.

Such a fault may repeat perfectly, so asking again could never show it.
"""

from askagain.diagnosis.findings.limits_of_search import LEFT_OUT
from askagain.diagnosis.findings.sizes import GENERATION
from askagain.diagnosis.findings.so_far import SoFar, is_left_out
from askagain.difference.size_words import in_full
from askagain.schema.findings import Finding
from askagain.schema.formatting import counted

SUMMARY = "A calm answer disagrees with the server's own rereading of it."


def generation(so_far: SoFar) -> Finding:
    sizes = so_far.sizes
    if (size := sizes.generation) is None:
        return Finding(code=GENERATION, status="untested", evidence=_why_untested(so_far))
    responses = [result.response for result, _ in sizes.generated]
    longest = max(each.completion_tokens or 0 for each in responses)
    prompt = max(each.prompt_tokens or 0 for each in responses)
    evidence = (
        f"The server read {counted(len(responses), 'calm answer')} again, of up to"
        f" {counted(longest, 'token')} after {prompt:,}. {in_full(size)}"
    )
    finding = Finding(code=GENERATION, status="inconclusive", evidence=evidence, size=size)
    if size.kind == "rounding":
        finding.status = "not_seen"
    elif sizes.is_reading_spoiled:
        finding.evidence += " But the rereading went through the prompt cache, which is at fault."
    elif size.kind == "corruption":
        finding.status, finding.kind, finding.summary = "found", "corruption", SUMMARY
        finding.evidence = f"{SUMMARY} {evidence}"
    return finding


def why_not_reread(so_far: SoFar) -> str | None:
    readings = so_far.evidence.readings.values()
    return next((each.why_not for each in readings if each.way is None), None)


def _why_untested(so_far: SoFar) -> str:
    if why := why_not_reread(so_far):
        return (
            f"Rereading was not possible: {why}. Sizes are from the tokens before two answers part."
        )
    if so_far.evidence.readings:
        return "The answers that were read again had too few tokens with logprobs."
    if is_left_out(so_far.evidence.run, GENERATION):
        return LEFT_OUT
    if so_far.evidence.run.earlier:
        return "It was not found before, so it was not repeated."
    if not any(result.response.tokens for result in so_far.calm):
        return "It needs logprobs, which were turned off or did not come."
    return "The diagnosis ended before it."
