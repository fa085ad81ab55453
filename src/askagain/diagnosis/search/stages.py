"""The order of a diagnosis: reproduce, steady, screen and confirm each factor, and hand over."""

from contextlib import suppress
from dataclasses import replace

from askagain.diagnosis.factors import FACTORS
from askagain.diagnosis.factors.factor import Depth, Factor, Facts
from askagain.diagnosis.search import joint_factors as together
from askagain.diagnosis.search import reproducing
from askagain.diagnosis.search.budget import LONG_REACH, OutOfBudgetError
from askagain.diagnosis.search.facts import facts_of
from askagain.diagnosis.search.planner import PlannedVolley, Planner, Steps
from askagain.diagnosis.search.probing import (
    THOROUGH,
    USUAL,
    ConfirmedFactor,
    Lead,
    Prober,
    Question,
    batches_of,
)
from askagain.diagnosis.search.sampler_checks import check_sampler
from askagain.diagnosis.search.shrinking import hand_over, rehearse_alone
from askagain.diagnosis.search.sizing import Sizer
from askagain.diagnosis.search.steadying import steadying_cause
from askagain.difference.alignment import said_by
from askagain.difference.measuring import LOOP
from askagain.schema.plan import Prompt
from askagain.schema.run import Ending
from askagain.schema.volleys import Setup

# With no fault in so many responses, one in a hundred is ruled out.
_FOR_RARE_FAULTS = 300
# Once a cause shows early in an answer, the other factors are screened on so many tokens.
_SHORT_REACH, _SHORT_VERBATIM_REACH, _PAST_A_FORK = 16, 64, 24
_REPEATED_BY_N = ("cache", "stream", "load")
_REQUESTS_A_PHASE: dict[Depth, int] = {"light": 12, "deep": 14, "thorough": 120}


class Search:
    def __init__(self, planner: Planner, *, thorough: bool) -> None:
        self._planner, self._is_thorough = planner, thorough
        self._prober = Prober(planner, THOROUGH if thorough else USUAL)
        self._base = Setup()
        self._prompts: list[Prompt] = []
        self._causes: list[ConfirmedFactor] = []
        self._unsteadied: set[bool] = set()
        """Steadying has failed for strays in text (true), or in logprobs only (false)."""

    def steps(self) -> Steps[Ending]:
        planner = self._planner
        self._begin("starting", len(FACTORS) + 4)
        yield from reproducing.as_written(planner)
        ending: Ending = "decided"
        try:
            if not planner.so_far.replay:
                self._base, self._prompts = yield from reproducing.reference(planner)
            if self._prompts and not planner.so_far.replay:
                yield from self._search()
        except OutOfBudgetError:
            ending = "budget"
        planner.account.release_reserve()
        with suppress(OutOfBudgetError):
            if self._prompts and not planner.so_far.replay:
                self._begin("checking the seed and temperature", 2)
                yield from check_sampler(self._prober, self._base)
                yield from self._measure_sizes()
        with suppress(OutOfBudgetError):
            yield from self._hand_over()
        return ending

    def _search(self) -> Steps[None]:
        yield from self._steady()
        # What was tried on a request that would not hold still is tried again.
        while not (yield from self._try_factors()):
            pass
        if self._is_thorough:
            yield from self._look_for_rare_faults()
            yield from self._try_long_answers()

    def _facts(self) -> Facts:
        self._prompts = (
            reproducing.answerable(self._planner, self._prompts, self._base) or self._prompts
        )
        return facts_of(self._planner, self._base, self._prompts, self._depth)

    @property
    def _depth(self) -> Depth:
        if self._is_thorough:
            return "thorough"
        # Sampling is no fault, so the search for one goes on in earnest.
        return "light" if self._planner.so_far.found - {"sampling"} else "deep"

    def _begin(self, activity: str, phases_left: int) -> None:
        self._planner.activity = activity
        self._planner.requests_left = phases_left * _REQUESTS_A_PHASE[self._depth]

    def _steady(self) -> Steps[bool]:
        """Returns whether the reference has changed."""
        before = self._base
        while True:
            strays = [result for result in self._planner.so_far.calm if result.distance]
            in_text = any(result.in_text for result in strays)
            if not strays or in_text in self._unsteadied:
                return self._base != before
            self._planner.activity = "finding why it varies alone"
            cause = yield from steadying_cause(self._prober, self._facts(), strays)
            if cause is None:
                self._unsteadied.add(in_text)
                return self._base != before
            self._causes.append(cause)
            self._base = cause.lead.question.control.but(fresh=False, before=self._base.before)
            prompts = batches_of(self._prompts, self._base, 4)
            yield from self._planner.send(
                [PlannedVolley("anchor", self._base, each * 2) for each in prompts[:2]]
            )

    def _try_factors(self) -> Steps[bool]:
        """Returns False, at once, if the reference has had to be steadied on the way."""
        if not self._planner.so_far.can_bypass and "previous" not in self._planner.so_far.found:
            yield from self._tell_previous_from_cache()
        for index, factor in enumerate(FACTORS.values()):
            self._begin(f"trying {factor.title.lower()}", len(FACTORS) - index + 3)
            yield from self._try(factor)
            if (yield from self._steady()):
                return False
        yield from self._try_load_cold()
        self._begin("trying factors together", 3)
        for codes in together.companies(self._facts()):
            if (yield from self._try_together(codes)):
                break
        return not (yield from self._steady())

    def _try(self, factor: Factor) -> Steps[None]:
        asked: list[Setup] = []
        while factor.code not in self._planner.so_far.found:
            setup = next((s for s in factor.setups(self._facts()) if s not in asked), None)
            if setup is None:
                return
            repeats = self._planner.settings.get("n", 0) if factor.code in _REPEATED_BY_N else 0
            least = 0 if asked else repeats * len(self._prompts)
            asked.append(setup)
            if lead := (yield from self._screen(factor, setup, least_responses=least)):
                yield from self._confirm(lead)

    def _screen(
        self, factor: Factor, setup: Setup, *, least_responses: int = 0, responses: int = 0
    ) -> Steps[Lead | None]:
        facts, so_far = self._facts(), self._planner.so_far
        count = max(responses or factor.responses(setup, facts), least_responses)
        batches = batches_of(self._prompts, setup, count)
        least = len(batches_of(self._prompts, setup, least_responses))
        if factor.code == "load":
            # Its arm leads the report, and gives the throughput.
            batches, least = batches * (2 if len(batches) < 2 else 1), max(least, 2)
        lead = yield from self._prober.screen(
            replace(_question(factor, setup, facts), usuals=factor.usuals(setup, facts)[:1]),
            batches,
            explained=so_far.explained_floor((factor.code, *factor.explained_by(facts))),
            least=max(least, 1),
            calm=None if facts.depth == "light" else self._base,
            needs_warmth=factor.needs_cached_tokens(),
        )
        if lead is None:
            return None
        # The screen may have shown that the server queues, which calls for another control.
        facts = self._facts()
        floor = max(lead.floor, self._planner.so_far.explained_floor(factor.explained_by(facts)))
        hits = [result for result in lead.hits if result.distance > floor]
        lead = Lead(_question(factor, setup, facts), hits, lead.responses, floor)
        return self._prober.narrowed(lead) if hits else None

    def _confirm(self, lead: Lead) -> Steps[bool]:
        self._planner.activity = f"confirming {FACTORS[lead.question.factor].title.lower()}"
        cause = yield from self._prober.confirm(lead)
        if cause:
            self._causes.append(cause)
            self._shorten_reach(lead)
        return cause is not None

    def _shorten_reach(self, lead: Lead) -> None:
        settings, cap = self._planner.settings, self._base.cap
        needed = self._prober.cap_past(lead.hits, lead.floor, lead.question)
        if self._is_thorough or "n" in settings or "max_tokens" in settings or not (cap and needed):
            return
        is_verbatim = any(prompt.verbatim for prompt in self._prompts)
        short = _SHORT_VERBATIM_REACH if is_verbatim else _SHORT_REACH
        reach = short if needed == 1 else max(short, needed + _PAST_A_FORK)
        self._base = self._base.but(cap=min(cap, reach))

    def _tell_previous_from_cache(self) -> Steps[None]:
        """A request before may just evict the prompt, but then every one has the same effect."""
        factor, facts = FACTORS["previous"], self._facts()
        self._begin("trying the request before", len(FACTORS) + 3)
        lead = yield from self._screen(factor, next(factor.setups(facts)))
        if lead is None:
            return
        prompt = self._planner.prompt(lead.hits[0].source)
        more = yield from self._prober.screen(lead.question, [[prompt]] * 4, least=4)
        hits = [
            result
            for result in lead.hits + (more.hits if more else [])
            if result.source == prompt.id
        ]
        if len({said_by(result.response) for result in hits}) > 1 or hits[0].distance >= LOOP:
            yield from self._confirm(lead)

    def _try_load_cold(self) -> Steps[None]:
        """Where the cache cannot be bypassed, load was tried warm. It may need that."""
        facts = self._facts()
        cause = next((each for each in self._causes if each.question.factor == "load"), None)
        if cause is None or facts.can_bypass or "cache" in facts.found:
            return
        warm = cause.lead.question.tried.but(fresh=True)
        cold = Question(
            "together", warm.but(before=()), facts.base, (facts.base.but(cap=warm.cap),)
        )
        batches = batches_of(
            [cause.prompt], warm, 4 * cause.lead.responses // len(cause.lead.hits) + 8
        )
        if not (yield from self._prober.screen(cold, batches, explained=cause.lead.floor)):
            question = Question("cache", warm, cold.tried, cold.usuals, only_with=("load",))
            yield from self._confirm(replace(cause.lead, question=question))

    def _try_together(self, codes: together.Codes, responses: int = 0) -> Steps[bool]:
        leads = yield from together.joint_leads(
            self._prober, self._facts(), self._prompts, codes, responses
        )
        confirmed = []
        for lead in leads:
            confirmed.append((yield from self._confirm(lead)))
        return any(confirmed)

    def _look_for_rare_faults(self) -> Steps[None]:
        self._begin("looking for rare faults", 8)
        facts, load = self._facts(), FACTORS["load"]
        alone = batches_of(
            self._prompts, self._base, _FOR_RARE_FAULTS - len(self._planner.so_far.calm)
        )
        if alone:
            prompts = sorted((batch[0] for batch in alone), key=self._prompts.index)
            yield from self._planner.send([PlannedVolley("anchor", self._base, prompts)])
        busy = load.add(self._base, facts)
        if busy and (lead := (yield from self._screen(load, busy, responses=_FOR_RARE_FAULTS))):
            yield from self._confirm(lead)
        elif busy and facts.can_bypass:
            yield from self._try_together(("cache", "load"), _FOR_RARE_FAULTS)

    def _try_long_answers(self) -> Steps[None]:
        planner, cap = self._planner, self._base.cap or LONG_REACH
        own = max(group.cap or 0 for group in planner.arm(reproducing.WRITTEN).requests)
        longer = max(LONG_REACH, own)
        is_cut = any(
            result.response.capped for result in planner.so_far.calm if result.setup.cap == cap
        )
        if cap >= longer or not is_cut or "max_tokens" in planner.settings:
            return
        self._begin("trying long answers", 2)
        self._base, self._unsteadied = self._base.but(cap=longer), set()
        self._prompts = self._prompts[:2]
        yield from planner.send(
            [PlannedVolley("anchor", self._base, [each] * 6) for each in self._prompts]
        )
        yield from self._steady()
        for factor in (FACTORS[code] for code in _REPEATED_BY_N):
            for setup in list(factor.setups(self._facts()))[:1]:
                if lead := (yield from self._screen(factor, setup, responses=8)):
                    yield from self._confirm(lead)

    def _measure_sizes(self) -> Steps[None]:
        self._begin("having answers read again", len(self._groups) + 2)
        sizer = Sizer(self._prober, self._facts(), self._prompts)
        yield from sizer.check_generation()
        self._planner.activity = "measuring how far logprobs move"
        for cause in self._groups:
            if cause.question.factor != "sampling":
                yield from sizer.size_factor(cause.lead.question)
        yield from sizer.size_alone()

    @property
    def _groups(self) -> list[ConfirmedFactor]:
        """One for factors that act together."""
        groups = {
            frozenset([cause.question.factor, *cause.question.only_with]): cause
            for cause in self._causes
        }
        return list(groups.values())

    def _hand_over(self) -> Steps[None]:
        groups = self._groups
        for index, cause in enumerate(groups):
            self._begin(
                f"shrinking {FACTORS[cause.question.factor].title.lower()}", len(groups) - index
            )
            yield from hand_over(self._prober, cause, self._prompts)
        self._begin("rehearsing", 1)
        yield from rehearse_alone(self._prober)


def _question(factor: Factor, setup: Setup, facts: Facts) -> Question:
    return Question(factor.code, setup, factor.without(setup, facts), factor.usuals(setup, facts))
