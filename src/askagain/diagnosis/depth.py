"""Choosing how far a diagnosis goes, by the server's speed, by whose it is, and by the budget.

A fast server of the user's own gets long prompts, long answers and a high load within about a
minute. A slow one gets fewer screens, and still the least reach. Any other server may be paid for
or shared, so it gets what fits into the budget of tokens, and no high load.
"""

from collections.abc import Iterator
from dataclasses import replace

from askagain.diagnosis import effort
from askagain.diagnosis.budget import is_the_users_own
from askagain.diagnosis.combinations import combinations_to_try, combined, responses_to_screen
from askagain.diagnosis.effort import Effort
from askagain.diagnosis.long_answers import STORY_PROMPT_TOKENS, work_of_long_answers
from askagain.diagnosis.long_inputs import story_setup
from askagain.diagnosis.long_prompts import longest_prompt, work_of_long_prompts
from askagain.diagnosis.reference import cap_for
from askagain.diagnosis.registry import DETECTORS, FACTORS
from askagain.diagnosis.search import Search
from askagain.diagnosis.speed import ServerSpeed, Work
from askagain.runner.events import Estimated
from askagain.schema.formatting import listed, roughly

# The drift checks, the sampler's check, the first rereading and the timing: so many short answers.
_SHORT_REQUESTS_BESIDE, _SHORT_TOKENS = 36, 6
# Under `--max-time`, a search is planned for this share of it, and the rest is for what it finds.
_SHARE_PLANNED = 0.5
_SHARE_FOR_A_LONG_ANSWER = 0.08
# A token that takes less than this is lost in the time that a request takes.
_TOO_FAST_TO_TIME = 2e-6


def choose_depth(search: Search, *, is_thorough: bool, is_broken: bool) -> None:
    """Set the search's effort and the cap of its screens, and tell what that is likely to cost."""
    account = search.planner.account
    account.time_the_server()
    if is_thorough:
        search.effort = _fitted(search, effort.THOROUGH)
    elif is_broken:
        search.reference = search.reference.but(cap=_caps(search)[-1])
        search.effort = _fitted(search, effort.BROKEN)
    else:
        chosen = next(filter(None, _affordable(search)))
        search.reference, search.effort = chosen.reference, chosen.effort
    work = work_of_screens(search) + work_of_long_answers(search) + work_of_long_prompts(search)
    total, seconds = account.spent + work, account.seconds + account.speed.seconds(work)
    search.planner.news.append(
        Estimated(
            reach=f"{_speed_sentence(account.speed)} {_reach_sentence(search)}".strip(),
            requests=round(total.requests),
            tokens=(tokens := round(min(total.tokens, account.tokens_to_plan_for))),
            dollars=account.dollars_for(tokens),
            seconds=min(seconds, account.max_seconds or seconds),
        )
    )


def work_of_screens(search: Search) -> Work:
    """Estimate all that a search sends beside its long prompts and long answers."""
    facts = search.facts()
    work = work_of_combinations(search) + work_after_the_search(search)
    for factor in (factor for factor in FACTORS if factor.is_wanted(search)):
        work += factor.work(search, facts) + factor.work_after_all(search, facts)
    return work


def work_of_combinations(search: Search) -> Work:
    """Estimate the screens of several factors at once."""
    facts = search.facts()
    setups = (combined(factors, facts) for factors in combinations_to_try(search))
    return sum((search.work_of(s, responses_to_screen(s, facts)) for s in setups), Work())


def work_after_the_search(search: Search) -> Work:
    """Estimate what the detectors send."""
    wanted = sum(detector.is_wanted(search) for detector in DETECTORS) / len(DETECTORS)
    short = search.reference.but(cap=_SHORT_TOKENS, before=())
    return search.work_of(short, round(_SHORT_REQUESTS_BESIDE * max(wanted, 0.3)))


def _affordable(search: Search) -> Iterator[Search | None]:
    """Yield the searches to consider, the best first, and None for each that costs too much."""
    account, caps, scale = search.planner.account, _caps(search), _time_scale(search)
    is_own = is_the_users_own(search.planner.run)
    quick = effort.SCREEN_SECONDS if is_own else effort.SHARED_SCREEN_SECONDS
    slow = effort.SLOW_SCREEN_SECONDS if is_own else effort.SHARED_SCREEN_SECONDS
    options: list[tuple[Effort, int | None, float]] = []
    for depth, patience in ((effort.DEEP, slow / 2), (effort.MODERATE, slow)):
        options += [*((depth, cap, quick) for cap in caps), (depth, caps[-1], patience)]
    for depth, cap, seconds in options:
        option = search.but(search.reference.but(cap=cap), _with_its_reach(search, depth))
        screens = work_of_screens(option)
        whole = screens + work_of_long_answers(option) + work_of_long_prompts(option)
        is_quick = account.speed.seconds(screens) <= max(scale, 1) * seconds
        yield option if is_quick and account.affords(whole, 0.9) else None
    yield search.but(search.reference.but(cap=caps[-1]), _fitted(search, effort.LIGHT))


def _caps(search: Search) -> list[int | None]:
    """List the caps that the screens may have, the highest first."""
    planner, first = search.planner, search.reference.cap
    if not first or "n" in planner.settings or "max_tokens" in planner.settings:
        return [first]
    lowest = 1 if search.reference.logprobs else effort.SHORT_CAP_WITHOUT_LOGPROBS
    if any(prompt.verbatim for prompt in search.prompts):
        lowest = effort.SHORT_CAP_AS_WRITTEN
    lower = (cap_for(planner, DETECTORS, cap) for cap in effort.SCREEN_CAPS if cap >= lowest)
    return list(dict.fromkeys([first, *(min(cap, first) for cap in lower)]))


def _time_scale(search: Search) -> float:
    """Return how much longer than usual each part may take, by `--max-time`."""
    max_seconds = search.planner.account.max_seconds
    return _SHARE_PLANNED * max_seconds / effort.USUAL_SECONDS if max_seconds else 1


def _with_its_reach(search: Search, depth: Effort) -> Effort:
    """Raise the reach as far as the speed of the user's own server allows.

    A server of another kind on this machine gets a higher load, which costs few tokens.
    """
    run, speed, scale = search.planner.run, search.planner.account.speed, _time_scale(search)
    loads = [effort.HIGH_K] if run.endpoint and run.endpoint.is_loopback else []
    if is_the_users_own(run):
        prompt = _tokens_in(scale * effort.PREFILL_SECONDS, speed.read, effort.FAR_PROMPT_TOKENS)
        answer = _tokens_in(
            scale * effort.ANSWER_SECONDS, speed.generated, effort.FAR_ANSWER_TOKENS
        )
        depth = replace(
            depth,
            prompt_tokens=max(prompt, depth.prompt_tokens),
            answer_tokens=max(answer, depth.answer_tokens),
        )
        loads = [effort.HIGH_K, effort.TOP_K]
    busy = search.reference.but(cap=effort.SCREEN_CAPS[-1], company=("alike",))
    seconds = {k: speed.seconds(search.work_of(busy.but(k=k), 1)) for k in loads}
    quick = (k for k in loads if seconds[k] <= scale * effort.BATCH_SECONDS)
    return _fitted(search, replace(depth, max_k=max(quick, default=depth.max_k)))


def _fitted(search: Search, depth: Effort) -> Effort:
    """Shorten the long answer to fit `--max-time`, and a context that two slots may share."""
    account, server, answer = search.planner.account, search.planner.run.server, depth.answer_tokens
    if account.max_seconds:
        seconds = _SHARE_FOR_A_LONG_ANSWER * account.max_seconds
        answer = _tokens_in(seconds, account.speed.generated, answer)
        answer = max(answer, effort.BROKEN.answer_tokens)
    if server.context:
        answer = min(answer, server.context // min(server.slots or 1, 2) - STORY_PROMPT_TOKENS)
    return replace(depth, answer_tokens=max(answer, 1))


def _tokens_in(seconds: float, seconds_a_token: float, at_most: int) -> int:
    return at_most if seconds_a_token * at_most <= seconds else int(seconds / seconds_a_token)


def _speed_sentence(speed: ServerSpeed) -> str:
    if min(speed.read, speed.generated) < _TOO_FAST_TO_TIME:
        return ""
    rates = (roughly(max(1 / seconds, 1)) for seconds in (speed.read, speed.generated))
    return "The server reads about {} tokens a second, and generates {}.".format(*rates)


def _reach_sentence(search: Search) -> str:
    facts, parts = search.facts(), []
    if tokens := longest_prompt(search):
        parts.append(f"prompts of up to about {roughly(tokens)} tokens")
    if work_of_long_answers(search).requests:
        parts.append(f"answers of up to {story_setup(search).cap:,} tokens")
    parts.append(f"{facts.top_k:,} requests at once" if facts.has_load else "one request at a time")
    return f"It gets {' and '.join(filter(None, [listed(parts[:-1]), parts[-1]]))}."
