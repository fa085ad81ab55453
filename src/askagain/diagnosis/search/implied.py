"""A cause was confirmed on a request that was streamed, or warm. It may need that too."""

from dataclasses import replace

from askagain.diagnosis.factors.factor import Facts
from askagain.diagnosis.search.planner import Steps
from askagain.diagnosis.search.probing import ConfirmedFactor, Lead, Prober, Question, batches_of


def lead_from(prober: Prober, facts: Facts, cause: ConfirmedFactor) -> Steps[Lead | None]:
    question = cause.lead.question
    if question.only_with or question.steadies:
        return None
    is_reparsed = any(hit.difference and hit.difference.is_reparsed for hit in cause.lead.hits)
    may_be_the_stream = facts.streams and "stream" in facts.can_vary and "stream" not in facts.found
    if may_be_the_stream and (is_reparsed or facts.has_tools):
        streamed, plain = (question.tried.but(stream=each) for each in (True, False))
        with_it = Question("stream", streamed, plain, question.usuals, (question.factor,))
        if not (yield from _shows_without(prober, cause, with_it)):
            return replace(cause.lead, question=with_it)
    # Where the cache cannot be bypassed, load was tried warm.
    if (
        question.factor == "load"
        and facts.generates
        and not (facts.can_bypass or "cache" in facts.found)
    ):
        warm = question.tried.but(fresh=True)
        usuals = (facts.base.but(cap=warm.cap),)
        with_it = Question("cache", warm, warm.but(before=()), usuals, ("load",))
        if not (yield from _shows_without(prober, cause, with_it)):
            return replace(cause.lead, question=with_it)
    return None


def _shows_without(prober: Prober, cause: ConfirmedFactor, with_it: Question) -> Steps[bool]:
    without = Question("together", with_it.control, cause.lead.question.control, with_it.usuals)
    responses = 4 * cause.lead.responses // len(cause.lead.hits) + 8
    batches = batches_of([cause.prompt], without.tried, responses)
    return (yield from prober.screen(without, batches, explained=cause.lead.floor)) is not None
