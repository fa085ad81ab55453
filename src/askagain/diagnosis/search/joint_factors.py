"""Factors that act only in company: all at once, and then the fewest that still show it."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from askagain.diagnosis.factors import FACTORS
from askagain.diagnosis.factors.factor import Depth, Facts
from askagain.diagnosis.search.planner import Steps
from askagain.diagnosis.search.probing import Lead, Prober, Question, batches_of
from askagain.diagnosis.search.reproducing import lists_among
from askagain.schema.batches import Setup
from askagain.schema.plan import Prompt

Codes = tuple[str, ...]

# The costliest come first, since they are dropped in this order.
_ALL: Codes = ("neighbours", "previous", "stream", "logprobs", "cache", "load")
_BUSY_LIST: Codes = ("rows", "load")
# A request before can undo a cache hit, and without logprobs less can be seen.
_COMPANIES: dict[Depth, tuple[Codes, ...]] = {
    "light": (_BUSY_LIST, ("neighbours", "cache", "load")),
    "deep": (_BUSY_LIST, ("cache", "load"), ("prefix", "load"), _ALL),
    "thorough": (_BUSY_LIST, ("cache", "load"), ("prefix", "load"), _ALL),
}
_RESPONSES: dict[Depth, int] = {"light": 2, "deep": 16, "thorough": 32}
_BUSY_LISTS: dict[Depth, int] = {"light": 4, "deep": 8, "thorough": 24}
_TRIES_OF_AN_OPENING: dict[Depth, int] = {"light": 1, "deep": 8, "thorough": 12}


def companies(facts: Facts, wanted: Container[str]) -> Iterator[Codes]:
    for codes in _COMPANIES[facts.depth]:
        possible = tuple(c for c in codes if c in wanted and FACTORS[c].add(facts.base, facts))
        if len(possible) > 1:
            yield possible


def combined(codes: Codes, facts: Facts) -> Setup:
    setup = facts.base
    for code in reversed(codes):
        setup = FACTORS[code].add(setup, facts) or setup
    return setup


def responses_for(setup: Setup, facts: Facts) -> int:
    if setup.rows:
        return _BUSY_LISTS[facts.depth]
    return max(_RESPONSES[facts.depth], len(setup.openings) * _TRIES_OF_AN_OPENING[facts.depth])


def cleared(
    prober: Prober, facts: Facts, prompts: Sequence[Prompt], codes: Codes
) -> Steps[set[str]]:
    """One screen of them all. If anything shows in it, each must have its own."""
    possible = tuple(code for code in codes if FACTORS[code].add(facts.base, facts))
    if len(possible) < 2 or codes[0] not in possible:
        return set()
    setup, so_far = combined(possible, facts), prober.planner.so_far
    question = Question("together", setup, facts.base, (facts.base,), covers=possible)
    responses = FACTORS[codes[0]].responses(setup, facts) if setup.k > 1 else len(prompts)
    batches = batches_of(prompts, setup, responses)
    lead = yield from prober.screen(question, batches, explained=so_far.explained_floor(possible))
    sent = [r for r in prober.planner.evidence.results if r.setup == setup]
    return set() if lead or not all(result.difference for result in sent) else set(possible)


def joint_leads(
    prober: Prober, facts: Facts, prompts: Sequence[Prompt], codes: Codes, responses: int = 0
) -> Steps[list[Lead]]:
    """For each of the fewest factors, a lead against the others without it."""
    explained = prober.planner.so_far.explained_floor(tuple(facts.found))

    def screen(codes: Codes, among: Sequence[Prompt], like: Lead | None) -> Steps[Lead | None]:
        setup = combined(codes, facts)
        if like and setup.openings:
            setup = setup.but(openings=like.question.tried.openings)
        count = max(
            responses,
            responses_for(setup, facts),
            # Enough to miss a difference as common as the one just seen one time in twenty.
            3 * like.responses // len(like.hits) if like else 0,
        )
        among = lists_among(list(among)) if setup.rows else among
        usual = facts.calm if setup.fresh else facts.base
        question = Question("together", setup, facts.base, (usual,))
        lead = yield from prober.screen(
            question, batches_of(among, setup, count), explained=explained
        )
        return lead and prober.narrowed(lead)

    lead = yield from screen(codes, prompts, None)
    if lead is None:
        return []
    for code in codes:
        rest = tuple(each for each in codes if each != code)
        # Neighbours cannot be had without load.
        if not rest or (code == "load" and "neighbours" in rest):
            continue
        among = [
            prober.planner.prompt(source) for source in dict.fromkeys(s.source for s in lead.hits)
        ]
        if fewer := (yield from screen(rest, among, lead)):
            codes, lead = rest, fewer
    named = tuple(code for code in codes if code != "load" or "neighbours" not in codes)
    return [_against_the_rest(lead, code, named, facts) for code in named]


def _against_the_rest(lead: Lead, code: str, codes: Codes, facts: Facts) -> Lead:
    question = replace(
        lead.question,
        factor=code,
        control=FACTORS[code].without(lead.question.tried, facts),
        only_with=tuple(each for each in codes if each != code),
    )
    return replace(lead, question=question)
