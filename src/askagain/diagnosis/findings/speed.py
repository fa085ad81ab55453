"""How fast a diagnosis's server answered the user's own requests."""

from statistics import median

from askagain.diagnosis.findings.evidence import Evidence, is_answer
from askagain.schema.findings import Speed
from askagain.schema.response import Response

SPEED = "speed"


def speed_of(evidence: Evidence) -> Speed:
    timed = [r.response for r in evidence.results if r.probe and r.probe.purpose == "cost"]
    timed = timed if all(map(is_answer, timed)) else []
    waits = [r.first_token - (r.start or 0) for r in timed if r.first_token is not None]
    first = evidence.run.prompts[0].id
    written = [r for r in evidence.results if r.arm.role == "written" and r.prompt.id == first]
    # The first may be the only cold one.
    repeats = [r.response.seconds or 0 for r in written[1:] if is_answer(r.response)]
    return Speed(
        tokens_per_second=_throughput(timed),
        first_token_seconds=median(waits) if waits else None,
        request_seconds=min(repeats) if repeats else None,
    )


def _throughput(responses: list[Response]) -> float | None:
    """Where nothing is generated, of the tokens that are read."""
    tokens = sum((r.prompt_tokens if r.vectors else r.completion_tokens) or 0 for r in responses)
    busy, until = 0.0, 0.0
    for response in sorted(responses, key=lambda each: each.start or 0):
        busy += max((response.end or 0) - max(response.start or 0, until), 0)
        until = max(until, response.end or 0)
    return tokens / busy if tokens and busy else None
