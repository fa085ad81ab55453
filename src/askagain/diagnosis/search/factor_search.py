"""The search for causes: steady the request, then screen each factor and confirm what shows."""

from collections.abc import Sequence
from dataclasses import replace

from askagain.diagnosis.factors import FACTORS
from askagain.diagnosis.factors.factor import Depth, Factor, Facts
from askagain.diagnosis.findings.over_time import first_result
from askagain.diagnosis.search import implied, joint_factors, outlook, reproducing
from askagain.diagnosis.search.facts import USUAL_K, facts_of
from askagain.diagnosis.search.planner import PlannedBatch, Steps
from askagain.diagnosis.search.probing import ConfirmedFactor, Lead, Prober, Question, batches_of
from askagain.diagnosis.search.replica_check import check_replicas
from askagain.diagnosis.search.steadying import steadying_cause
from askagain.diagnosis.search.twin_search import ask_twins, twin_leads
from askagain.diagnosis.search.watching import Watch
from askagain.difference.alignment import generated_text
from askagain.difference.divergence import LOOP, OUTSIZED
from askagain.schema.batches import Setup
from askagain.schema.plan import Prompt

REPEATED_BY_N = ("cache", "stream", "load")

# Once a cause shows early in an answer, the other factors are screened on so many tokens.
_REACH_BY_LOGPROBS, _SHORT_REACH, _SHORT_VERBATIM_REACH, _PAST_A_FORK = 8, 16, 64, 24


class _BeginAgain(Exception):
    """The reference is another now, so what was tried against the old one says nothing."""


class FactorSearch:
    def __init__(
        self,
        prober: Prober,
        base: Setup,
        prompts: list[Prompt],
        *,
        thorough: bool,
        only: Sequence[str],
    ) -> None:
        self.prober, self._planner = prober, prober.planner
        self.base, self.prompts, self.reach = base, prompts, base.cap
        self._is_thorough, self._only = thorough, only
        self.watch = Watch(prober, base, prompts[0], self._planner.so_far.noise_floor)
        self._causes: list[ConfirmedFactor] = []
        self.unsteadied: set[bool] = set()
        """Steadying has failed for strays in text (true), or in logprobs only (false)."""
        self._checked_for_replicas: set[object] = set()

    @property
    def groups(self) -> list[ConfirmedFactor]:
        """The causes so far, with one for factors that act together."""
        groups = {
            frozenset([cause.question.factor, *cause.question.only_with]): cause
            for cause in self._causes
        }
        return list(groups.values())

    def wants(self, code: str) -> bool:
        is_possible = self._planner.dialect.gives == "text" or (
            code in FACTORS and not FACTORS[code].needs_text
        )
        return is_possible and (not self._only or code in self._only)

    def facts(self) -> Facts:
        self.prompts = (
            reproducing.answerable(self._planner, self.prompts, self.base) or self.prompts
        )
        return facts_of(self._planner, self.base, self.prompts, self._depth)

    def begin(
        self,
        activity: str,
        factors_left: Sequence[Factor],
        companies_left: Sequence[joint_factors.Codes] = (),
    ) -> None:
        planner, causes = self._planner, [cause.question.tried for cause in self.groups]
        planner.activity = activity
        planner.may_end_sooner = bool(factors_left or companies_left) and self._depth == "deep"
        planner.expect(
            outlook.work_left(planner, self.facts(), factors_left, companies_left, causes)
        )

    def try_all(self) -> Steps[None]:
        self.begin("repeating it alone", self._factors, self._companies)
        yield from self.steady()
        while not self._planner.so_far.is_pointless:
            try:
                yield from self._try_factors()
                return
            except _BeginAgain:
                continue

    def steady(self) -> Steps[bool]:
        """Returns whether the reference has changed, or turns out to be of several servers."""
        planner, before = self._planner, self.base
        while True:
            strays = [result for result in planner.so_far.calm if result.distance]
            if strays and (yield from self.watch.explains(strays[0])):
                return True
            yield from self._check_for_replicas(strays[0].source if strays else None)
            in_text = any(result.in_text for result in strays)
            if planner.so_far.replicas or not strays or in_text in self.unsteadied:
                return self.base != before or planner.so_far.is_pointless
            planner.activity = "finding why it varies alone"
            cause = yield from steadying_cause(self.prober, self.facts(), strays)
            if cause is None:
                self.unsteadied.add(in_text)
                return self.base != before
            self._causes.append(cause)
            self.base = cause.lead.question.control.but(fresh=False, before=self.base.before)
            prompts = batches_of(self.prompts, self.base, 4)
            yield from planner.send(
                [PlannedBatch("anchor", self.base, each * 2) for each in prompts[:2]]
            )
            whole = self.base.but(cap=self.reach)
            self.watch = Watch(self.prober, whole, self.prompts[0], planner.so_far.noise_floor)

    def screen(
        self, factor: Factor, setup: Setup, *, least_responses: int = 0, responses: int = 0
    ) -> Steps[Lead | None]:
        facts, so_far = self.facts(), self._planner.so_far
        count = max(responses or factor.responses(setup, facts), least_responses)
        prompts = reproducing.lists_among(self.prompts) if setup.rows else self.prompts
        least = max(len(batches_of(prompts, setup, least_responses)), 1)
        if factor.code == "load" and not setup.long_words:
            # Its arm leads the report, and a rate takes two answers to one prompt.
            is_quick = facts.depth == "light" and facts.base.logprobs and setup.k >= USUAL_K
            prompts = [each for each in prompts for _ in range(2)] if is_quick else prompts
            least = max(least, 1 if is_quick else 2)
        lead = yield from self.prober.screen(
            replace(_question(factor, setup, facts), usuals=factor.usuals(setup, facts)[:1]),
            batches_of(prompts, setup, count),
            explained=so_far.explained_floor((factor.code, *factor.explained_by(facts))),
            least=least,
            calm=None if facts.depth == "light" else self.base,
            needs_warmth=factor.needs_cached_tokens(),
        )
        if lead is None:
            return None
        # The screen may have shown that the server queues, which calls for another control.
        facts = self.facts()
        floor = max(lead.floor, self._planner.so_far.explained_floor(factor.explained_by(facts)))
        hits = [result for result in lead.hits if result.distance > floor]
        lead = Lead(_question(factor, setup, facts), hits, lead.responses, floor)
        return self.prober.narrowed(lead) if hits else None

    def confirm(self, lead: Lead) -> Steps[bool]:
        planner = self._planner
        planner.activity = f"confirming {FACTORS[lead.question.factor].title.lower()}"
        planner.expect(planner.work_left + outlook.confirming(planner, lead.question.tried))
        with planner.account.confirming():
            cause = yield from self.prober.confirm(lead)
        if cause:
            self._causes.append(cause)
            self._shorten_reach(lead)
        return cause is not None

    def try_together(self, codes: joint_factors.Codes, responses: int = 0) -> Steps[bool]:
        leads = yield from joint_factors.joint_leads(
            self.prober, self.facts(), self.prompts, codes, responses
        )
        confirmed = []
        for lead in leads:
            confirmed.append((yield from self.confirm(lead)))
        return any(confirmed)

    @property
    def _factors(self) -> list[Factor]:
        return [factor for code, factor in FACTORS.items() if self.wants(code)]

    @property
    def _companies(self) -> list[joint_factors.Codes]:
        return list(joint_factors.companies(self.facts(), [each.code for each in self._factors]))

    @property
    def _depth(self) -> Depth:
        if self._is_thorough:
            return "thorough"
        # Sampling is no fault, so the search for one goes on in earnest.
        return "light" if self._planner.so_far.found - {"sampling"} else "deep"

    def _try_factors(self) -> Steps[None]:
        planner, factors = self._planner, self._factors
        yield from self._look_back()
        if not planner.so_far.can_bypass and "previous" not in planner.so_far.found:
            yield from self._tell_previous_from_cache()
        cleared: set[str] = set()
        for index, factor in enumerate(factors):
            self.begin(f"trying {factor.title.lower()}", factors[index:], self._companies)
            cleared |= yield from self._clear_together(factor.code)
            if factor.code not in cleared:
                yield from self._try(factor)
            if factor.code == "previous":
                planner.spares_lead_ins = "previous" not in planner.so_far.found
            yield from self._look_back()
        yield from self._try_twins()
        for cause in list(self._causes):
            if lead := (yield from implied.lead_from(self.prober, self.facts(), cause)):
                yield from self.confirm(lead)
        companies = [codes for codes in self._companies if not cleared.issuperset(codes[:1])]
        for index, codes in enumerate(companies):
            self.begin("trying factors together", [], companies[index:])
            if (yield from self.try_together(codes)):
                break
        yield from self._look_back()

    def _look_back(self) -> Steps[None]:
        if (yield from self.watch.has_changed()) or (yield from self.steady()):
            raise _BeginAgain

    def _try(self, factor: Factor) -> Steps[None]:
        asked: list[Setup] = []
        while factor.code not in self._planner.so_far.found:
            setup = next((s for s in factor.setups(self.facts()) if s not in asked), None)
            if setup is None:
                return
            repeats = self._planner.settings.get("n", 0) if factor.code in REPEATED_BY_N else 0
            least = 0 if asked else repeats * len(self.prompts)
            asked.append(setup)
            if lead := (yield from self.screen(factor, setup, least_responses=least)):
                yield from self._look_back()
                if not (yield from self.confirm(lead)) and factor.code == "neighbours":
                    yield from self._follow_the_controls(lead)

    def _follow_the_controls(self, lead: Lead) -> Steps[None]:
        """Neighbours are set against plain load, so those controls may show what it missed."""
        planner = self._planner
        probed = list(planner.evidence.probes.values())[-1]
        hits = [each for unit in probed.control_hits for each in unit if each.distance > lead.floor]
        if hits and self.wants("load") and "load" not in planner.so_far.found:
            question = _question(FACTORS["load"], lead.question.control, self.facts())
            yield from self.confirm(Lead(question, hits, len(probed.controls), lead.floor))

    def _clear_together(self, code: str) -> Steps[set[str]]:
        """Once there is a cause, one screen serves several factors unless something shows in it."""
        facts, found = self.facts(), self._planner.so_far.found
        if facts.depth != "light" or "n" in self._planner.settings:
            return set()
        if code == "logprobs" and self.wants("stream") and found.isdisjoint((code, "stream")):
            # Only the text can show these, so it is read to the end.
            whole = replace(facts, base=self.base.but(cap=self.reach))
            prompts = [p for p in self.prompts if p.verbatim or p is self.prompts[0]]
            return (yield from joint_factors.cleared(self.prober, whole, prompts, (code, "stream")))
        if code == "neighbours" and "load" in found and code not in found:
            together = code, "cache", "load"
            return (yield from joint_factors.cleared(self.prober, facts, self.prompts, together))
        return set()

    def _try_twins(self) -> Steps[None]:
        planner, facts = self._planner, self.facts()
        if not self.wants("previous") or "previous" in planner.so_far.found:
            return
        if facts.depth == "light" and planner.has_default_prompts and facts.generates:
            return
        self.begin("trying near twins", [], self._companies)
        lead = yield from twin_leads(self.prober, facts, self.prompts)
        yield from self._look_back()
        if not (lead and (yield from self.confirm(lead))):
            yield from ask_twins(self.prober, facts, self.prompts[0])

    def _check_for_replicas(self, strayed: str | None) -> Steps[None]:
        planner, first = self._planner, first_result(self._planner.evidence)
        has_sign = strayed or planner.run.server.unsteady or (first and first.distance > OUTSIZED)
        if has_sign and self.base.sampling not in self._checked_for_replicas:
            self._checked_for_replicas.add(self.base.sampling)
            prompts = sorted(self.prompts, key=lambda prompt: prompt.id != strayed)
            yield from check_replicas(self.prober, self.base, prompts)

    def _shorten_reach(self, lead: Lead) -> None:
        settings, cap = self._planner.settings, self.base.cap
        needed = self.prober.cap_past(lead.hits, lead.floor, lead.question)
        if self._is_thorough or "n" in settings or "max_tokens" in settings or not (cap and needed):
            return
        short = _REACH_BY_LOGPROBS if self.base.logprobs else _SHORT_REACH
        if any(prompt.verbatim for prompt in self.prompts):
            short = _SHORT_VERBATIM_REACH
        reach = short if needed == 1 else max(short, needed + _PAST_A_FORK)
        self.base = self.base.but(cap=min(cap, reach))

    def _tell_previous_from_cache(self) -> Steps[None]:
        """A request before may just evict the prompt, but then every one has the same effect."""
        if not self.wants("previous"):
            return
        factor = FACTORS["previous"]
        self.begin("trying the request before", self._factors, self._companies)
        lead = yield from self.screen(factor, next(factor.setups(self.facts())))
        if lead is None:
            return
        prompt = self._planner.prompt(lead.hits[0].source)
        more = yield from self.prober.screen(lead.question, [[prompt]] * 4, least=4)
        hits = [r for r in lead.hits + (more.hits if more else []) if r.source == prompt.id]
        if (
            len({generated_text(result.response) for result in hits}) > 1
            or hits[0].distance >= LOOP
        ):
            yield from self._look_back()
            yield from self.confirm(lead)


def _question(factor: Factor, setup: Setup, facts: Facts) -> Question:
    return Question(factor.code, setup, factor.without(setup, facts), factor.usuals(setup, facts))
