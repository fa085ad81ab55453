"""The start of a diagnosis: the user's requests as they were written, and then the reference.

The reference setup sends a request alone, with logprobs and past the prompt cache where the server
allows that. Every later response is set against what the same prompt got in this way.
"""

from collections.abc import Sequence
from math import ceil

from askagain.diagnosis import effort
from askagain.diagnosis.detector import Detector
from askagain.diagnosis.evidence import is_answer
from askagain.diagnosis.planner import PlannedBatch, Planner, Steps
from askagain.schema.batches import Setup
from askagain.schema.plan import Prompt


def repeat_as_written(planner: Planner, detectors: Sequence[Detector]) -> Steps[None]:
    """Repeat the requests with no change at all, to see what the user sees.

    The first comes again after each other, in case one of those changes the server. A bare prompt
    is sent much as the reference will be, so one of them is enough here.
    """
    planner.activity = "repeating the request as written"
    first, *others = requests = _written_requests(planner.prompts)
    repeats = ceil(effort.RESPONSES_TO_SEE_AN_OUTLIER / len(requests)) if first.verbatim else 0
    repeats = max(repeats, effort.MIN_WRITTEN_REPEATS, planner.settings.get("n", 0))
    order = [first, first, *(prompt for other in others for prompt in (other, first))]
    order += [first] * max(repeats - 2 - len(others), 1)
    order += [other for other in others for _ in range(repeats - 1)]
    results = yield from planner.send([written_batch(planner, prompt) for prompt in order])
    for detector in detectors:
        yield from detector.after_the_written_requests(planner, results)


def take_reference(planner: Planner, detectors: Sequence[Detector]) -> Steps[Setup]:
    """Get the first idle answers, and return the setup that gave them."""
    planner.activity = "repeating it alone"
    server, n = planner.run.server, planner.settings.get("n")
    reference = Setup(
        cap=cap_for(planner, detectors, effort.MAX_REFERENCE_TOKENS),
        cache="bypass" if server.cache_switch else "asis",
        logprobs=True if server.logprobs else None,
    )
    # With logprobs, one prompt soon shows whether the server is steady. The rest come as needed.
    is_quick = server.logprobs and not (n or planner.prompts[0].verbatim)
    is_quick = is_quick and not any(result.divergence for result in planner.evidence.results)
    prompts = planner.prompts[:1] if is_quick else planner.prompts
    repeats = n or (
        2 if is_quick else max(ceil(effort.RESPONSES_TO_SEE_AN_OUTLIER / len(prompts)), 2)
    )
    yield from planner.send(
        [PlannedBatch("anchor", reference, [prompt] * repeats) for prompt in prompts]
    )
    responses = (
        result.response for result in planner.evidence.results if result.setup == reference
    )
    if not any(map(is_answer, responses)) or planner.state.no_real_answers:
        yield from planner.get_references([reference], planner.prompts[len(prompts) :], 2)
    for detector in detectors:
        yield from detector.after_the_reference(planner, reference)
    return reference if planner.state.can_bypass else reference.but(cache="asis")


def written_setup(prompt: Prompt) -> Setup:
    """Return the setup that changes nothing, in which an item of a list goes with its list."""
    return Setup(rows=prompt.rows)


def written_batch(planner: Planner, prompt: Prompt) -> PlannedBatch:
    setup = written_setup(prompt)
    planner.arm(setup, "written")
    return PlannedBatch("anchor", setup, planner.list_with(prompt) if prompt.rows else [prompt])


def opening_batches(prompts: list[Prompt]) -> int:
    """Count the batches that go out before preflight, so that they meet an untouched server."""
    return 2 * len(_written_requests(prompts))


def _written_requests(prompts: list[Prompt]) -> list[Prompt]:
    """List the first prompt and every whole request, with one item to stand for each list."""
    heads = [prompt for prompt in prompts[1:] if prompt.siblings[:1] in ([], [prompt.id])]
    return [prompts[0], *(prompt for prompt in heads if prompt.verbatim)]


def cap_for(planner: Planner, detectors: Sequence[Detector], enough: int) -> int:
    """Return the request's own token cap, unless that is over `enough` and nothing needs it.

    An answer that diverged needs its cap, unless its logprobs had moved within a screen's.
    """
    groups = planner.arm(written_setup(planner.prompts[0])).requests
    if (given := planner.settings.get("max_tokens")) is not None:
        return given
    needed = [
        enough,
        *(planner.dialect.min_cap_for(g.parameters) for g in groups),
    ]
    observed = (result for detector in detectors for result in detector.observations(planner.state))
    for result in [*planner.evidence.results, *observed]:
        response = result.response
        if result.difference and (point := result.difference.divergence_point) is not None:
            moved = result.difference.gap_from
            if moved is None or not moved < enough < effort.MAX_REFERENCE_TOKENS:
                needed.append(point + point // 4 + effort.TOKENS_PAST_A_WRITTEN_DIVERGENCE)
        if response.tool_calls:
            needed.append(2 * (response.completion_tokens or 0))
        if response.reasoning_tokens and not response.reasoning:
            needed.append(response.reasoning_tokens + effort.TOKENS_PAST_HIDDEN_REASONING)
    caps = [group.cap for group in groups]
    return max(needed) if None in caps else min(max(needed), max(cap or 0 for cap in caps))
