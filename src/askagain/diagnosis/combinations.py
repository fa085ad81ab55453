"""Several factors at once: faults that need them together, and screens that clear them together.

A fault may need a warm cache and load at the same time. So the search turns several factors on,
drops each that is not needed, and then tests every one that is left against the others without it.
"""

from collections.abc import Sequence
from dataclasses import replace

from askagain.diagnosis import effort
from askagain.diagnosis.factor import Factor
from askagain.diagnosis.factors.cache import CACHE
from askagain.diagnosis.factors.load import LOAD
from askagain.diagnosis.factors.logprobs import LOGPROBS
from askagain.diagnosis.factors.neighbours import NEIGHBOURS
from askagain.diagnosis.factors.prefix import PREFIX
from askagain.diagnosis.factors.previous import PREVIOUS
from askagain.diagnosis.factors.rows import ROWS
from askagain.diagnosis.factors.stream import STREAM
from askagain.diagnosis.planner import Steps
from askagain.diagnosis.prober import Candidate, Confirmation, Hypothesis, batches_of
from askagain.diagnosis.search import Facts, Search, one_prompt_of_each_list
from askagain.schema.batches import Setup
from askagain.schema.plan import Prompt

Combination = tuple[Factor, ...]
"""The costliest come first, since they are dropped in this order."""

# The code of a probe that is about no one factor.
_TOGETHER = "together"

_WHEN_LIGHT: tuple[Combination, ...] = ((ROWS, LOAD), (NEIGHBOURS, CACHE, LOAD))
# All at once is not enough: a request before can undo a cache hit, and without logprobs less shows.
_WHEN_DEEP: tuple[Combination, ...] = (
    (ROWS, LOAD),
    (CACHE, LOAD),
    (PREFIX, LOAD),
    (NEIGHBOURS, PREVIOUS, STREAM, LOGPROBS, CACHE, LOAD),
)


def combinations_to_try(search: Search) -> list[Combination]:
    """List the combinations, each without the factors that are not wanted or cannot be had."""
    facts = search.facts()
    possible = (
        tuple(f for f in factors if f.is_wanted(search) and f.add(facts.reference, facts))
        for factors in (_WHEN_LIGHT if facts.is_light else _WHEN_DEEP)
    )
    return [factors for factors in possible if len(factors) > 1]


def combined(factors: Combination, facts: Facts) -> Setup:
    """Return the reference setup with all of these factors at work."""
    setup = facts.reference
    for factor in reversed(factors):
        setup = factor.add(setup, facts) or setup
    return setup


def responses_to_screen(setup: Setup, facts: Facts) -> int:
    if setup.rows:
        return facts.effort.busy_lists
    of_openings = len(setup.openings) * facts.effort.combined_tries_of_a_prefix
    return max(facts.effort.combined_responses, of_openings)


def try_together(search: Search, factors: Combination, min_responses: int = 0) -> Steps[bool]:
    """Find the fewest of these factors that show a difference, and tell if a test confirms it."""
    facts, prober = search.facts(), search.prober
    explained = search.state.threshold_explained_by(facts.found)

    def screen(factors: Combination, like: Candidate | None) -> Steps[Candidate | None]:
        setup, prompts, responses = combined(factors, facts), search.prompts, min_responses
        if like:
            prompts = list(
                map(search.planner.prompt, dict.fromkeys(hit.source for hit in like.hits))
            )
            setup = (
                setup.but(openings=like.hypothesis.treatment.openings) if setup.openings else setup
            )
            # This misses a difference as common as the one just seen one time in twenty.
            responses = max(responses, 3 * like.responses // len(like.hits))
        prompts = one_prompt_of_each_list(prompts) if setup.rows else prompts
        batches = batches_of(prompts, setup, max(responses, responses_to_screen(setup, facts)))
        reference = facts.fresh_reference if setup.fresh else facts.reference
        hypothesis = Hypothesis(_TOGETHER, setup, facts.reference, (reference,))
        candidate = yield from prober.screen(hypothesis, batches, explained=explained)
        return candidate and prober.narrowed(candidate)

    candidate = yield from screen(factors, None)
    if candidate is None:
        return False
    for factor in factors:
        rest = tuple(other for other in factors if other is not factor)
        if (
            rest
            and not _is_implied(factor, rest)
            and (fewer := (yield from screen(rest, candidate)))
        ):
            factors, candidate = rest, fewer
    needed, is_confirmed = [f for f in factors if not _is_implied(f, factors)], False
    for factor in needed:
        hypothesis = replace(
            candidate.hypothesis,
            code=factor.code,
            control=factor.without(candidate.hypothesis.treatment, facts),
            only_with=tuple(other.code for other in needed if other is not factor),
        )
        is_confirmed |= yield from search.confirm(replace(candidate, hypothesis=hypothesis))
    return is_confirmed


def clear_together(search: Search, factor: Factor) -> Steps[Combination]:
    """In a light search, let one screen serve several factors, and return them.

    If anything shows in that screen, none is cleared, and each has a screen of its own.
    """
    facts, found = search.facts(), search.state.found
    if not facts.is_light or "n" in search.planner.settings or factor in found:
        return ()
    if factor is LOGPROBS and STREAM.is_wanted(search) and STREAM not in found:
        # Only the text can show these two, so it is read to its end.
        whole = replace(facts, reference=facts.reference.but(cap=search.first_cap))
        prompts = [
            prompt for prompt in search.prompts if prompt.verbatim or prompt is search.prompts[0]
        ]
        return (yield from _cleared(search, whole, prompts, (LOGPROBS, STREAM)))
    if factor is NEIGHBOURS and LOAD in found:
        return (yield from _cleared(search, facts, search.prompts, (NEIGHBOURS, CACHE, LOAD)))
    return ()


def hidden_partner(search: Search, cause: Confirmation) -> Steps[Candidate | None]:
    """See whether a cause also needs streaming or the cache, where it was tested with that on."""
    facts, hypothesis = search.facts(), cause.candidate.hypothesis
    if hypothesis.only_with or hypothesis.steadies:
        return None
    treatment, partners = hypothesis.treatment, []
    is_reparsed = any(hit.difference and hit.difference.is_reparsed for hit in cause.candidate.hits)
    if (
        facts.streams
        and facts.can_stream
        and STREAM not in facts.found
        and (is_reparsed or facts.has_tools)
    ):
        streamed, plain = treatment.but(stream=True), treatment.but(stream=False)
        partners.append(
            Hypothesis(STREAM.code, streamed, plain, hypothesis.references, hypothesis.codes)
        )
    # Where the cache cannot be bypassed, load was tried warm.
    is_about_load = treatment.at_once > hypothesis.control.at_once
    if is_about_load and facts.generates and not (facts.can_bypass or CACHE in facts.found):
        warm, references = treatment.but(fresh=True), (facts.reference.but(cap=treatment.cap),)
        partners.append(
            Hypothesis(CACHE.code, warm, warm.but(before=()), references, hypothesis.codes)
        )
    for partner in partners:
        if not (yield from _shows_without(search, cause, partner)):
            return replace(cause.candidate, hypothesis=partner)
    return None


def _is_implied(factor: Factor, others: Combination) -> bool:
    return any(factor in other.implies for other in others)


def _cleared(
    search: Search, facts: Facts, prompts: Sequence[Prompt], factors: Combination
) -> Steps[Combination]:
    possible = tuple(factor for factor in factors if factor.add(facts.reference, facts))
    if len(possible) < 2 or factors[0] not in possible:
        return ()
    setup, codes = combined(possible, facts), tuple(factor.code for factor in possible)
    hypothesis = Hypothesis(_TOGETHER, setup, facts.reference, (facts.reference,), covers=codes)
    responses = factors[0].responses(setup, facts) if setup.k > 1 else len(prompts)
    explained = search.state.threshold_explained_by(possible)
    candidate = yield from search.prober.screen(
        hypothesis, batches_of(prompts, setup, responses), explained=explained
    )
    sent = (result for result in search.planner.evidence.results if result.setup == setup)
    return possible if candidate is None and all(result.difference for result in sent) else ()


def _shows_without(search: Search, cause: Confirmation, partner: Hypothesis) -> Steps[bool]:
    """Screen a cause with its partner taken away, for long enough to see it four times over."""
    candidate = cause.candidate
    without = Hypothesis(
        _TOGETHER, partner.control, candidate.hypothesis.control, partner.references
    )
    responses = 4 * candidate.responses // len(candidate.hits) + effort.DEEP.responses
    batches = batches_of([cause.prompt], without.treatment, responses)
    return (
        yield from search.prober.screen(without, batches, explained=candidate.threshold)
    ) is not None
