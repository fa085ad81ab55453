"""A long prompt, asked cold, cached and under load, for a fault that begins at some length.

One prompt serves all the conditions, so that it is read as seldom as can be. Its answer depends on
key words from its start to its end. A server that has no room for it gets a shorter one.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from askagain.diagnosis import effort
from askagain.diagnosis.checks.recall import RECALL, has_lost_the_key_words
from askagain.diagnosis.combinations import try_together
from askagain.diagnosis.detectors.generation import GENERATION
from askagain.diagnosis.evidence import Result, is_answer
from askagain.diagnosis.factor import Factor
from askagain.diagnosis.factors.cache import CACHE
from askagain.diagnosis.factors.length import LENGTH
from askagain.diagnosis.factors.load import LOAD
from askagain.diagnosis.long_inputs import long_question, unbound, work_of_a_reading
from askagain.diagnosis.planner import PlannedBatch, Steps
from askagain.diagnosis.prober import Candidate
from askagain.diagnosis.search import Search
from askagain.diagnosis.sizing import Sizer
from askagain.diagnosis.speed import Work, lengths_of, work_of_a_batch
from askagain.runner.events import Learned
from askagain.schema.batches import Setup

Tester = Callable[[Factor, Candidate | None], Steps[None]]
"""Follows up a screen: it looks into any failed request, and tests any candidate."""

# Until the server has counted the text, a word of it may be so many tokens. All are common words.
_MAX_TOKENS_A_WORD = 1.1
# The room for the question, its template and a short request beside it.
_SPARE_TOKENS, _NEIGHBOUR_TOKENS = 160, 80
_SHARE_OF_WHAT_IS_LEFT = 0.7


def try_long_prompts(search: Search, test: Tester) -> Steps[None]:
    """Try a prompt of about 2,000 tokens, and then longer ones as far as the effort reaches."""
    tokens_a_word, longest = None, 0
    for tokens in _lengths(search):
        words = _words_for(search, tokens, tokens_a_word)
        if words < max(effort.MIN_LONG_PROMPT_TOKENS, 3 * longest // 2) or _is_settled(search):
            return
        cold = yield from _ask_cold(search, words, longest)
        if cold is None:
            return
        known, longest = len(search.planner.evidence.sent), cold.setup.openings[0]
        yield from _try_each_condition(search, cold, test)
        _tell_if_clear(search, cold, search.planner.evidence.sent[known:])
        if longest < words or not is_answer(cold.response):
            return
        tokens_a_word = lengths_of(cold)[0] / longest
        search.planner.account.time_the_server()


def work_of_long_prompts(search: Search) -> Work:
    """Estimate what `try_long_prompts` sends."""
    return sum((_work_at(search, tokens) for tokens in _lengths(search)), Work())


def longest_prompt(search: Search) -> int:
    """Return the tokens of the longest prompt that is to be tried, or 0 if none is."""
    return max(_lengths(search), default=0)


def _lengths(search: Search) -> Iterator[int]:
    """Yield the lengths to try, in tokens. Those that the user's own prompts reach are left out."""
    facts, context = search.facts(), search.planner.run.server.context
    is_wanted = any(factor.is_wanted(search) for factor in (LENGTH, CACHE, LOAD))
    if not (is_wanted and search.generates) or LENGTH in facts.found:
        return
    room = context - _reserved(search) if context else effort.UNKNOWN_CONTEXT_TOKENS
    reach, last = min(search.effort.prompt_tokens, room), 0
    for tokens in (effort.LIGHT.prompt_tokens, effort.FAR_PROMPT_TOKENS, reach):
        tokens = min(tokens, reach)
        # At four characters a token, fewer would add little to what the prompt itself has tried.
        is_more = tokens >= max(3 * last // 2, effort.MIN_LONG_PROMPT_TOKENS)
        if is_more and 4 * tokens > facts.prompt_length:
            yield (last := tokens)


def _reserved(search: Search) -> int:
    """Return the tokens of the context that the long text must leave free."""
    system = len(search.planner.settings.get("system") or "") // 3
    return _SPARE_TOKENS + system + _cap(search)


def _cap(search: Search) -> int:
    return max(effort.LONG_PROMPT_CAP, search.reference.cap or 0)


def _words_for(search: Search, tokens: int, tokens_a_word: float | None) -> int:
    """Return the length of text that gives so many tokens, within the context and the budget."""
    account, context = search.planner.account, search.planner.run.server.context
    words = int(tokens / (tokens_a_word or 1))
    if context:
        room = context - _reserved(search)
        words = min(words, int(room / (tokens_a_word or _MAX_TOKENS_A_WORD)))
    while words >= effort.MIN_LONG_PROMPT_TOKENS and not account.affords(
        _work_at(search, words), _SHARE_OF_WHAT_IS_LEFT
    ):
        words, account.has_run_out = 3 * words // 4, True
    return words


def _is_settled(search: Search) -> bool:
    """Tell whether a longer prompt could add nothing to what has been found."""
    is_broken = not search.effort.prompt_tokens or RECALL.own_fault(search.state)
    return bool(is_broken) or LENGTH in search.state.found


def _ask_cold(search: Search, words: int, known_to_fit: int) -> Steps[Result | None]:
    """Get the long prompt's reference, halving the prompt until the server has room for it."""
    while words >= max(effort.MIN_LONG_PROMPT_TOKENS, known_to_fit + 1):
        setup = unbound(search, _cap(search)).but(openings=(words,))
        batch = PlannedBatch("anchor", setup, [long_question(search.planner)])
        (cold,) = yield from search.planner.send([batch])
        if not cold.has_met_a_limit:
            return cold
        words //= 2
    return None


def _try_each_condition(search: Search, cold: Result, test: Tester) -> Steps[None]:
    """Repeat the long prompt cold, cached, under load, and cached under load."""
    chosen, k = search.effort, _load(search, lengths_of(cold)[0])
    few = replace(chosen, combined_responses=chosen.long_tries, combined_tries_of_a_prefix=1)
    long = search.but(cold.setup, few, [long_question(search.planner)])
    long.safe_load = k
    repeats = chosen.long_prompt_repeats or int(not is_answer(cold.response))
    if LENGTH.is_wanted(search):
        yield from test(LENGTH, (yield from LENGTH.screen_repeats(long, repeats)))
    for factor in (CACHE, LOAD):
        if _is_settled(search) or not is_answer(cold.response):
            return
        setup = next(factor.setups(long.facts()), None)
        if setup and factor.is_wanted(search) and not search.has_a_bug(factor):
            candidate = yield from _screen(long, factor, setup)
            if candidate and not repeats and LENGTH.is_wanted(search):
                # A long prompt that varies by itself must not be laid on this factor.
                repeats = 1
                yield from test(LENGTH, (yield from LENGTH.screen_repeats(long, repeats)))
            yield from test(factor, None)
            yield from test(factor, None if _is_settled(search) else candidate)
    if not chosen.goes_further_at_length or _is_settled(search) or search.has_a_bug(CACHE):
        return
    yield from GENERATION.reread_a_long_prompt(search, cold)
    is_open = not search.has_a_bug(LOAD) and CACHE.is_wanted(search) and LOAD.is_wanted(search)
    if is_open and k > 1 and search.state.can_bypass:
        yield from try_together(long, (CACHE, LOAD))


def _screen(long: Search, factor: Factor, setup: Setup) -> Steps[Candidate | None]:
    """Screen a factor. One that is confirmed already is tested again only for a bug."""
    candidate = yield from factor.screen(long, setup, responses=long.effort.long_tries)
    if factor not in long.state.found:
        return candidate
    size = long.state.sizes.of([factor.code])
    if size and size.kind == "unknown" and (candidate or size.gap > size.resolution):
        yield from Sizer(long, long.prompts).measure(factor.hypothesis(setup, long.facts()))
    return candidate if long.has_a_bug(factor) else None


def _load(search: Search, tokens: int) -> int:
    """Return the load beside a long prompt, with no more than one shared context would hold."""
    facts, server = search.facts(), search.planner.run.server
    k = min(search.effort.long_k, facts.first_k) if facts.has_load else 1
    if server.slots and server.context:
        free = server.context - tokens - _cap(search)
        k = min(k, max(1 + free // (_NEIGHBOUR_TOKENS + _cap(search)), 2))
    return k


def _work_at(search: Search, tokens: int) -> Work:
    chosen, cap, k = search.effort, _cap(search), _load(search, tokens)
    cold = search.facts().fresh_reference.but(cap=cap, before=())
    warm = cold.but(cache="asis", before=("itself",))
    busy = {"k": k, "company": ("alike",)}
    tries = {cold: 1 + chosen.long_prompt_repeats * LENGTH.is_wanted(search)}
    tries[warm] = chosen.long_tries * CACHE.is_wanted(search)
    if k > 1 and LOAD.is_wanted(search):
        tries[cold.but(**busy)] = chosen.long_tries
        tries[warm.but(**busy)] = tries[warm] * chosen.goes_further_at_length
    work = work_of_a_reading(search, tokens, cap) if chosen.goes_further_at_length else Work()
    for setup, count in tries.items():
        each = work_of_a_batch(setup, 1, tokens, cap)
        # Only the first copy that warms the cache has to be read.
        read = each.read * (min(count, setup.k == 1) if setup.before else count)
        work += replace(each * count, read=read)
    return work


def _tell_if_clear(search: Search, cold: Result, results: list[Result]) -> None:
    """Put on the screen that this length showed nothing new, if every try could be compared."""
    tried = [result for result in results if result.side == "tried" and result.has_a_long_prompt]
    is_clear = all(r.difference and r.probe and r.divergence <= r.probe.floor for r in tried)
    if tried and is_clear and not (_is_settled(search) or GENERATION.has_a_bug(search.state)):
        text = f"Nothing new showed in a prompt of {lengths_of(cold)[0]:,} tokens."
        if has_lost_the_key_words(cold):
            text += " The model gave back no key word from it, which a large model should."
        search.planner.news.append(Learned("Long prompt", text))
