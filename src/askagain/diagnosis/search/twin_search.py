"""Sending each request straight after its near twins."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest

from askagain.diagnosis.factors.factor import Depth, Facts
from askagain.diagnosis.findings.twins import TWINS, is_over_reused
from askagain.diagnosis.search.planner import PlannedBatch, Planner, Steps
from askagain.diagnosis.search.probing import Lead, Prober, Question
from askagain.dialects.request_parts import texts_of
from askagain.difference.divergence import floor_over
from askagain.runner.twins import OTHER_ENDING, OTHER_IMAGE, twins_of, with_other_queries
from askagain.schema.base import Json, canonical
from askagain.schema.plan import Prompt

_MOST: dict[Depth, int] = {"light": 8, "deep": 20, "thorough": 80}
# A fork at a margin that rounding cannot bridge.
_WIDE = 2.5
_COMPARED = 2000
# CLIP reads only 77.
_NEVER_CUT_TOKENS = 64


def twin_leads(prober: Prober, facts: Facts, prompts: Sequence[Prompt]) -> Steps[Lead | None]:
    """The first twin after which an answer moves further than the cache alone takes it."""
    planner = prober.planner
    for prompt, name in list(_pairs(planner, prompts))[: _MOST[facts.depth]]:
        # With a bypass for its usual answer, a tag keeps the request's own entry out of the cache.
        tried = facts.base.but(cache="asis", before=("twin",), twin=name, fresh=facts.can_bypass)
        warm = tried.but(before=("itself",), twin=None)
        usuals = (facts.calm if tried.fresh else facts.base,)
        question = Question("previous", tried, warm, usuals)
        so_far = planner.so_far
        explained = so_far.explained_floor(("prefix",))
        if facts.base.logprobs or not facts.can_bypass:
            explained = min(so_far.explained_floor(("cache", "prefix")), _WIDE)
        floor = max(explained, so_far.noise_floor)
        probe = prober.probe(question, "screen", floor)
        for result in (yield from prober.put(question, [prompt], probe)):
            if is_over_reused(result) and result.distance > so_far.noise_floor:
                cold = Question("previous", tried, warm.but(before=()), usuals)
                return Lead(cold, [result], 1, so_far.noise_floor)
            if result.distance > floor:
                seen = yield from planner.send([question.batch("control", [prompt])], probe)
                by_cache = floor_over((r.difference for r in seen if r.difference), forks_too=True)
                if result.distance > by_cache:
                    return Lead(question, [result], 1, max(floor, by_cache))
    return None


def ask_twins(prober: Prober, facts: Facts, prompt: Prompt) -> Steps[None]:
    """The request and then twins that must get other answers, in case they get the same."""
    planner, setup = prober.planner, facts.base.but(cache="asis", before=())
    bodies = twins_of(prompt, (), planner.dialect)
    names = [OTHER_ENDING] if _must_show_its_ending(planner, facts, prompt) else []
    asked = [bodies[name] for name in (*names, OTHER_IMAGE) if name in bodies]
    if planner.dialect.gives == "scores":
        asked = with_other_queries(prompt)
    twins = [planner.adopt(_as_prompt(prompt, body)) for body in asked]
    if twins:
        probe = prober.probe(Question(TWINS, setup, setup, ()), "show", 0)
        yield from planner.send([PlannedBatch("follow", setup, [prompt, *twins])], probe)


def _must_show_its_ending(planner: Planner, facts: Facts, prompt: Prompt) -> bool:
    """Words or a score may overlook a last sentence, and a long text is cut off to be embedded."""
    if planner.dialect.gives != "vectors":
        return facts.generates and bool(facts.base.logprobs)
    alone = (r for r in planner.evidence.results if r.prompt.id == prompt.id and not r.setup.rows)
    counted = max((result.response.prompt_tokens or 0 for result in alone), default=0)
    at_most = len("".join(texts_of(prompt.body)).encode())
    return (counted or at_most) <= _NEVER_CUT_TOKENS


def _as_prompt(like: Prompt, body: Json) -> Prompt:
    made = {"id": f"{like.id}~twin", "body": body, "neutral": None, "own": True, "source": like.id}
    return like.model_copy(update=made)


def _pairs(planner: Planner, prompts: Sequence[Prompt]) -> Iterator[tuple[Prompt, str]]:
    """The prompts take turns, each with its nearest twin first."""

    def ranked(prompt: Prompt) -> list[tuple[Prompt, str]]:
        twins, own = twins_of(prompt, planner.prompts, planner.dialect), canonical(prompt.body)
        strangers = {
            name
            for name, body in twins.items()
            if SequenceMatcher(None, own[-_COMPARED:], canonical(body)[-_COMPARED:]).ratio() < 0.5
            and name.startswith("your")
        }
        return [(prompt, name) for name in sorted(twins, key=strangers.__contains__)]

    return (pair for turn in zip_longest(*map(ranked, prompts)) for pair in turn if pair)
