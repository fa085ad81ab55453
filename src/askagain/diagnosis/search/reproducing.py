"""The start of a diagnosis: the request as it was written, and then the reference for all else."""

from math import ceil

from askagain.diagnosis.findings.evidence import is_answer
from askagain.diagnosis.findings.observations import first_result
from askagain.diagnosis.search.budget import USUAL_REACH
from askagain.diagnosis.search.planner import PlannedVolley, Planner, Steps
from askagain.schema.plan import Prompt
from askagain.schema.volleys import Setup

WRITTEN = Setup()

_LEAST_REPEATS = 3
_TO_SEE_A_STRAY = 6
_PAST_A_FORK = 16
_PAST_HIDDEN_THINKING = 64


def as_written(planner: Planner) -> Steps[None]:
    """A bare prompt is sent much as the reference will be, so one of them is enough here."""
    planner.activity = "repeating the request as written"
    planner.arm(WRITTEN, "written")
    verbatim = [prompt for prompt in planner.prompts[1:] if prompt.verbatim]
    prompts = [planner.prompts[0], *verbatim]
    repeats = ceil(_TO_SEE_A_STRAY / len(prompts)) if prompts[0].verbatim else 0
    repeats = max(repeats, _LEAST_REPEATS, planner.settings.get("n", 0))
    yield from planner.send(
        [PlannedVolley("anchor", WRITTEN, [prompt] * repeats) for prompt in prompts]
    )


def reference(planner: Planner) -> Steps[tuple[Setup, list[Prompt]]]:
    """Returns its setup, and the prompts that the server has not turned down."""
    planner.activity = "repeating it alone"
    server, n = planner.run.server, planner.settings.get("n")
    base = Setup(
        cap=_reach(planner),
        cache="bypass" if server.cache_switch else "asis",
        logprobs=True if server.logprobs else None,
    )
    # With logprobs, one prompt soon shows whether the server is steady. The rest come as needed.
    is_quick = server.logprobs and not (n or planner.prompts[0].verbatim)
    is_quick = is_quick and not any(result.distance for result in planner.evidence.results)
    first = planner.prompts[:1] if is_quick else planner.prompts
    repeats = n or (2 if is_quick else max(ceil(_TO_SEE_A_STRAY / len(first)), 2))
    yield from planner.send([PlannedVolley("anchor", base, [prompt] * repeats) for prompt in first])
    if not any(
        is_answer(result.response) for result in planner.evidence.results if result.setup == base
    ):
        yield from planner.learn_usual([base], planner.prompts[len(first) :], 2)
    if not planner.so_far.can_bypass:
        base = base.but(cache="asis")
    return base, answerable(planner, planner.prompts, base)


def answerable(planner: Planner, prompts: list[Prompt], base: Setup) -> list[Prompt]:
    results = [result for result in planner.evidence.results if result.setup == base]
    failed = {result.source for result in results} - {
        s.source for s in results if is_answer(s.response)
    }
    return [prompt for prompt in prompts if prompt.id not in failed]


def _reach(planner: Planner) -> int:
    """The request's own cap, unless that is long and nothing has been seen so far in."""
    groups = planner.arm(WRITTEN).requests
    caps = [group.cap for group in groups]
    if (given := planner.settings.get("max_tokens")) is not None:
        return given
    needed = [USUAL_REACH, *(planner.dialect.least_cap_for(group.parameters) for group in groups)]
    for result in [*planner.evidence.results, *filter(None, [first_result(planner.evidence)])]:
        response = result.response
        if result.difference and result.difference.fork is not None:
            needed.append(result.difference.fork + result.difference.fork // 4 + _PAST_A_FORK)
        if response.tool_calls:
            needed.append(2 * (response.completion_tokens or 0))
        if not response.reasoning:
            needed.append((response.reasoning_tokens or 0) + _PAST_HIDDEN_THINKING)
    return max(needed) if None in caps else min(max(needed), max(cap or 0 for cap in caps))
