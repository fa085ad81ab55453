"""Timing the user's own requests, so that a later run can say what a fix costs."""

from collections.abc import Iterable
from itertools import cycle, islice
from statistics import median, median_low

from askagain.diagnosis import effort
from askagain.diagnosis.evidence import Evidence, is_answer
from askagain.diagnosis.planner import PlannedBatch, Steps
from askagain.diagnosis.prober import Hypothesis, Prober
from askagain.diagnosis.search import Search
from askagain.schema.batches import Setup
from askagain.schema.findings import Speed, TimedLoad
from askagain.schema.plan import Prompt
from askagain.schema.response import Response

_TIMING = "speed"


def time_own_traffic(search: Search) -> Steps[None]:
    """Time the user's own requests, so that the check of a fix can say what that fix costs."""
    planner, facts, cap = search.planner, search.facts(), search.first_cap
    if planner.has_default_prompts:
        cap = min(cap or effort.TIMED_DEFAULT_TOKENS, effort.TIMED_DEFAULT_TOKENS)
    k = 1 if facts.is_serial else facts.first_k
    setup, prompts = own_traffic(planner.prompts, k, cap, can_stream=facts.can_stream)
    yield from send_timed(search.prober, setup, prompts)


def own_traffic(
    prompts: list[Prompt], k: int, cap: int | None, *, can_stream: bool
) -> tuple[Setup, list[Prompt]]:
    """Plan traffic like the user's: several prompts at once, each cached if the server caches."""
    stream = True if can_stream else None
    setup = Setup(cap=cap, stream=stream, logprobs=False, k=k, company=("own",) if k > 1 else ())
    return setup, list(islice(cycle(prompts), max(k, 2)))


def send_timed(prober: Prober, setup: Setup, prompts: list[Prompt]) -> Steps[None]:
    """Send requests that are only timed, and never compared."""
    planner = prober.planner
    planner.activity = "timing your own requests"
    planner.arm(setup, "probe")
    probe = prober.probe(Hypothesis.of_one_setup(_TIMING, setup), "cost")
    # The load may be held lower than it was.
    size = setup.k if setup.k > 1 else len(prompts)
    batches = [prompts[start : start + size] for start in range(0, len(prompts), size)]
    yield from planner.send([PlannedBatch("follow", setup, batch) for batch in batches], probe)


def speed_of(evidence: Evidence) -> Speed:
    """Return how fast the server answered the user's own requests."""
    timed = [result.response for result in evidence.results if result.has_purpose("cost")]
    timed = timed if all(map(is_answer, timed)) else []
    waits = [r.first_token - (r.start or 0) for r in timed if r.first_token is not None]
    first = evidence.run.prompts[0].id
    written = [r for r in evidence.results if r.arm.role == "written" and r.prompt.id == first]
    # The first may be the only cold one.
    repeats = [r.response.seconds or 0 for r in written[1:] if is_answer(r.response)]
    read = sum(r.prompt_tokens or 0 for r in timed if r.cached_tokens is not None)
    return Speed(
        tokens_per_second=_throughput(timed),
        first_token_seconds=median(waits) if waits else None,
        request_seconds=min(repeats) if repeats else None,
        cached_share=sum(r.cached_tokens or 0 for r in timed) / read if read else None,
    )


def timed_load_of(evidence: Evidence, before: Speed | None) -> TimedLoad | None:
    """Describe the traffic that was timed, or return None if there was none.

    `before` is the speed that a change is held against.
    """
    timed = [result for result in evidence.results if result.has_purpose("cost")]
    if not timed:
        return None
    return TimedLoad(
        at_once=timed[0].setup.k,
        prompt_tokens=_typical(result.response.prompt_tokens for result in timed),
        answer_tokens=_typical(result.response.completion_tokens for result in timed),
        cached_share=before.cached_share if before else None,
    )


def _typical(counts: Iterable[int | None]) -> int | None:
    known = list(filter(None, counts))
    return median_low(known) if known else None


def _throughput(responses: list[Response]) -> float | None:
    """Return the tokens generated, or else read, per second in which any request was in flight."""
    tokens = sum((r.prompt_tokens if r.vectors else r.completion_tokens) or 0 for r in responses)
    busy, until = 0.0, 0.0
    for response in sorted(responses, key=lambda response: response.start or 0):
        busy += max((response.end or 0) - max(response.start or 0, until), 0)
        until = max(until, response.end or 0)
    return tokens / busy if tokens and busy else None
