"""A long answer, alone and under load, for a fault that begins late in generating.

Two long answers soon diverge by rounding, and can be compared no further. So each is set against
the server's own rereading of it.
"""

from dataclasses import replace

from askagain.diagnosis import effort
from askagain.diagnosis.detectors.generation import GENERATION
from askagain.diagnosis.evidence import is_answer
from askagain.diagnosis.factors.load import LOAD
from askagain.diagnosis.long_inputs import (
    reread,
    reread_another,
    story_prompt,
    story_setup,
    work_of_a_reading,
)
from askagain.diagnosis.planner import Steps
from askagain.diagnosis.prober import Candidate
from askagain.diagnosis.search import Search
from askagain.diagnosis.speed import Work, work_of_a_batch
from askagain.schema.batches import Setup

STORY_PROMPT_TOKENS = 100
"""The room that the request for a long answer may take, with its template."""
_LIKELY_PROMPT_TOKENS = 50


def try_alone(search: Search) -> Steps[None]:
    """Get the idle long answer, and have it read again if the server gives logprobs.

    If the server will not give so long an answer, it is asked for one of half the length.
    """
    planner = search.planner
    while _is_wanted(search):
        setup = story_setup(search)
        yield from planner.get_references([setup], [story_prompt(planner)], 1)
        shorter = search.effort.answer_tokens // 2
        if not planner.evidence.sent[-1].has_met_a_limit or shorter < effort.DEFAULT_CAP:
            break
        search.effort = replace(search.effort, answer_tokens=shorter)
    if _is_wanted(search) and _has_a_story(search):
        yield from GENERATION.investigate(search)


def _has_a_story(search: Search) -> bool:
    results = search.planner.evidence.results
    return any(result.has_a_long_answer and is_answer(result.response) for result in results)


def screen_under_load(search: Search) -> Steps[Candidate | None]:
    """Get the long answer beside others, and return what calls for a test of load."""
    busy = _busy_setup(search)
    if busy is None or search.has_a_bug(LOAD) or not _has_a_story(search):
        return None
    prompt, known = story_prompt(search.planner), len(search.planner.evidence.results)
    on_the_story = search.but(story_setup(search), search.effort, [prompt])
    candidate = yield from LOAD.screen(on_the_story, busy, responses=search.effort.long_tries)
    diverged = [r for r in search.planner.evidence.results[known:] if r.in_text and r.setup == busy]
    if diverged and search.state.sizes.trusts_rereading:
        yield from reread(search, [max(diverged, key=lambda result: result.divergence)])
        probe = search.prober.probe(LOAD.hypothesis(busy, on_the_story.facts()), "size")
        for count in range(effort.LONG_SIZING_ROUNDS):
            size = search.state.sizes.of([LOAD.code])
            # An accusation takes a second answer.
            is_known = size and (size.kind == "rounding" or (count and size.kind == "corruption"))
            if is_known or not (size and (size.stretch or size.gap > size.resolution)):
                break
            yield from reread_another(search, busy, prompt, probe)
    # Where load is confirmed already, only a bug that one answer shows is worth so dear a test.
    is_new = LOAD not in search.state.found
    is_worth_a_test = candidate and (is_new or any(map(search.state.is_a_bug, candidate.hits)))
    return candidate if is_worth_a_test else None


def work_of_long_answers(search: Search) -> Work:
    """Estimate what the two functions above send."""
    if not _is_wanted(search):
        return Work()
    idle, busy = story_setup(search), _busy_setup(search)
    tokens, tries = idle.cap or 0, search.effort.long_tries
    reading = work_of_a_reading(search, _LIKELY_PROMPT_TOKENS, tokens)
    work = work_of_a_batch(idle, 1, _LIKELY_PROMPT_TOKENS, tokens) + reading
    if busy:
        work += work_of_a_batch(busy, tries, _LIKELY_PROMPT_TOKENS, tokens) + reading
    return work


def _is_wanted(search: Search) -> bool:
    return search.generates and (GENERATION.is_wanted(search) or LOAD.is_wanted(search))


def _busy_setup(search: Search) -> Setup | None:
    """Return the setup under load, with no more in flight than one shared context would hold."""
    facts, idle = search.facts(), story_setup(search)
    if not (facts.has_load and search.generates and LOAD.is_wanted(search)):
        return None
    server, k = search.planner.run.server, min(search.effort.long_k, facts.first_k)
    if server.slots and server.context:
        k = min(k, max(server.context // ((idle.cap or 0) + STORY_PROMPT_TOKENS), 2))
    return idle.but(k=k, company=("lengthy",)) if k > 1 else None
