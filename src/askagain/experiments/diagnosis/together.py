"""Factors that act only in company: all at once, and then the fewest that still show it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from askagain.experiments.diagnosis.bench import Steps
from askagain.experiments.diagnosis.probing import Lead, Prober, Question, batches_of
from askagain.factors import FACTORS
from askagain.factors.factor import Depth, Scene
from askagain.schema.plan import Prompt
from askagain.schema.volleys import Setup

Codes = tuple[str, ...]

# The costliest come first, since they are dropped in this order.
_ALL: Codes = ("neighbours", "previous", "stream", "logprobs", "cache", "load")
# A request before can undo a cache hit, and without logprobs less can be seen.
_COMPANIES: dict[Depth, tuple[Codes, ...]] = {
    "light": (("neighbours", "cache", "load"),),
    "deep": (("cache", "load"), ("prefix", "load"), _ALL),
    "thorough": (("cache", "load"), ("prefix", "load"), _ALL),
}
_RESPONSES: dict[Depth, int] = {"light": 2, "deep": 12, "thorough": 32}
_TRIES_OF_AN_OPENING: dict[Depth, int] = {"light": 1, "deep": 5, "thorough": 8}


def companies(scene: Scene) -> Iterator[Codes]:
    for codes in _COMPANIES[scene.depth]:
        possible = tuple(code for code in codes if FACTORS[code].add(scene.base, scene))
        if len(possible) > 1:
            yield possible


def combined(codes: Codes, scene: Scene) -> Setup:
    setup = scene.base
    for code in reversed(codes):
        setup = FACTORS[code].add(setup, scene) or setup
    return setup


def joint_leads(
    prober: Prober, scene: Scene, prompts: Sequence[Prompt], codes: Codes, responses: int = 0
) -> Steps[list[Lead]]:
    """For each of the fewest factors, a lead against the others without it."""
    explained = prober.bench.standing.explained_floor(tuple(scene.found))

    def screen(codes: Codes, among: Sequence[Prompt], like: Lead | None) -> Steps[Lead | None]:
        setup = combined(codes, scene)
        if like and setup.openings:
            setup = setup.but(openings=like.question.tried.openings)
        count = max(
            responses,
            _RESPONSES[scene.depth],
            len(setup.openings) * _TRIES_OF_AN_OPENING[scene.depth],
            # Enough to miss a difference as common as the one just seen one time in twenty.
            3 * like.responses // len(like.hits) if like else 0,
        )
        anchor = scene.calm if setup.fresh else scene.base
        question = Question("together", setup, scene.base, (anchor,))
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
            prober.bench.prompt(source) for source in dict.fromkeys(s.source for s in lead.hits)
        ]
        if fewer := (yield from screen(rest, among, lead)):
            codes, lead = rest, fewer
    named = tuple(code for code in codes if code != "load" or "neighbours" not in codes)
    return [_against_the_rest(lead, code, named, scene) for code in named]


def _against_the_rest(lead: Lead, code: str, codes: Codes, scene: Scene) -> Lead:
    question = replace(
        lead.question,
        factor=code,
        control=FACTORS[code].without(lead.question.tried, scene),
        only_with=tuple(each for each in codes if each != code),
    )
    return replace(lead, question=question)
