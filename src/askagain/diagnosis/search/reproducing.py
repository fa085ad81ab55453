"""The start of a diagnosis: the request as it was written, and then the reference for all else."""

from math import ceil

from askagain.diagnosis.findings.blindness import no_real_answers
from askagain.diagnosis.findings.evidence import is_answer
from askagain.diagnosis.findings.lasting import REPEATS_OF_A_CHANGE
from askagain.diagnosis.findings.over_time import first_result
from askagain.diagnosis.search.budget import USUAL_REACH
from askagain.diagnosis.search.planner import PlannedBatch, Planner, Steps
from askagain.difference.alignment import generated_text
from askagain.schema.batches import Setup
from askagain.schema.plan import Prompt

_MIN_REPEATS = 3
_TO_SEE_A_STRAY = 6
_PAST_A_FORK = 16
_PAST_HIDDEN_THINKING = 64


def written_setup(prompt: Prompt) -> Setup:
    return Setup(rows=prompt.rows)


def opening_batches(prompts: list[Prompt]) -> int:
    return 2 * len(_requests(prompts))


def as_written(planner: Planner) -> Steps[None]:
    """The first request comes again after each other, in case one of those changes the server.

    A bare prompt is sent much as the reference will be, so one of them is enough here.
    """
    planner.activity = "repeating the request as written"
    first, *others = requests = _requests(planner.prompts)
    repeats = ceil(_TO_SEE_A_STRAY / len(requests)) if first.verbatim else 0
    repeats = max(repeats, _MIN_REPEATS, planner.settings.get("n", 0))
    order = [first, first, *(each for other in others for each in (other, first))]
    order += [first] * max(repeats - 2 - len(others), 1)
    order += [other for other in others for _ in range(repeats - 1)]
    results = yield from planner.send([_written(planner, prompt) for prompt in order])
    texts = [generated_text(r.response) for r in results if r.source == first.id]
    if not first.rows and texts and texts[-1] not in texts[:2]:
        yield from planner.send([_written(planner, first)] * (REPEATS_OF_A_CHANGE - 1))


def lists_among(prompts: list[Prompt]) -> list[Prompt]:
    """One item stands for each list. With none, the first stands for a list of them all."""
    return list({tuple(p.siblings): p for p in prompts[::-1] if p.siblings}.values()) or prompts[:1]


def _requests(prompts: list[Prompt]) -> list[Prompt]:
    heads = [prompt for prompt in prompts[1:] if prompt.siblings[:1] in ([], [prompt.id])]
    return [prompts[0], *(prompt for prompt in heads if prompt.verbatim)]


def _written(planner: Planner, prompt: Prompt) -> PlannedBatch:
    setup = written_setup(prompt)
    planner.arm(setup, "written")
    return PlannedBatch("anchor", setup, planner.list_with(prompt) if prompt.rows else [prompt])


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
    yield from planner.send([PlannedBatch("anchor", base, [prompt] * repeats) for prompt in first])
    answers = (r for r in planner.evidence.results if r.setup == base and is_answer(r.response))
    if not any(answers) or no_real_answers(planner.evidence):
        yield from planner.learn_usual([base], planner.prompts[len(first) :], 2)
    yield from _as_written_again(planner, base)
    if not planner.so_far.can_bypass:
        base = base.but(cache="asis")
    return base, answerable(planner, planner.prompts, base)


def _as_written_again(planner: Planner, base: Setup) -> Steps[None]:
    """If the reference has another answer, the server may have changed between the two."""
    first = planner.prompts[0]

    def texts(setup: Setup) -> list[str]:
        own = (r for r in planner.evidence.results if r.source == first.id and r.setup == setup)
        return [generated_text(result.response) for result in own if is_answer(result.response)]

    written, calm = set(texts(written_setup(first))), set(texts(base))
    if first.rows or len(written) != 1 or len(calm) != 1 or min(written).startswith(min(calm)):
        return
    yield from planner.send([_written(planner, first)])
    if texts(written_setup(first))[-1] not in written:
        yield from planner.send([_written(planner, first)] * (REPEATS_OF_A_CHANGE - 1))


def answerable(planner: Planner, prompts: list[Prompt], base: Setup) -> list[Prompt]:
    results = [result for result in planner.evidence.results if result.setup == base]
    failed = {result.source for result in results} - {
        s.source for s in results if is_answer(s.response)
    }
    return [prompt for prompt in prompts if prompt.id not in failed]


def _reach(planner: Planner) -> int:
    """The request's own cap, unless that is long and nothing has been seen so far in."""
    groups = planner.arm(written_setup(planner.prompts[0])).requests
    caps = [group.cap for group in groups]
    if (given := planner.settings.get("max_tokens")) is not None:
        return given
    needed = [USUAL_REACH, *(planner.dialect.min_cap_for(group.parameters) for group in groups)]
    for result in [*planner.evidence.results, *filter(None, [first_result(planner.evidence)])]:
        response = result.response
        if result.difference and result.difference.fork is not None:
            needed.append(result.difference.fork + result.difference.fork // 4 + _PAST_A_FORK)
        if response.tool_calls:
            needed.append(2 * (response.completion_tokens or 0))
        if not response.reasoning:
            needed.append((response.reasoning_tokens or 0) + _PAST_HIDDEN_THINKING)
    return max(needed) if None in caps else min(max(needed), max(cap or 0 for cap in caps))
