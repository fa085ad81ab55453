"""The order of a diagnosis: reproduce, steady, screen and confirm each factor, and hand over."""

from contextlib import suppress
from dataclasses import replace

from askagain.difference.measuring import LOOP, said_by
from askagain.experiments.diagnosis import reproducing, together
from askagain.experiments.diagnosis.bench import Bench, Order, Steps
from askagain.experiments.diagnosis.budget import LONG_REACH, OutOfBudgetError
from askagain.experiments.diagnosis.probing import (
    THOROUGH,
    USUAL,
    Cause,
    Lead,
    Prober,
    Question,
    batches_of,
)
from askagain.experiments.diagnosis.sampler_checks import check_sampler
from askagain.experiments.diagnosis.scenes import scene_of
from askagain.experiments.diagnosis.shrinking import hand_over, rehearse_alone
from askagain.experiments.diagnosis.steadying import steadying_cause
from askagain.factors import FACTORS
from askagain.factors.factor import Depth, Factor, Scene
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
    def __init__(self, bench: Bench, *, thorough: bool) -> None:
        self._bench, self._is_thorough = bench, thorough
        self._prober = Prober(bench, THOROUGH if thorough else USUAL)
        self._base = Setup()
        self._prompts: list[Prompt] = []
        self._causes: list[Cause] = []
        self._unsteadied: set[bool] = set()
        """Steadying has failed for strays in text (true), or in logprobs only (false)."""

    def steps(self) -> Steps[Ending]:
        bench = self._bench
        self._begin("starting", len(FACTORS) + 4)
        yield from reproducing.as_written(bench)
        ending: Ending = "decided"
        try:
            if not bench.standing.replay:
                self._base, self._prompts = yield from reproducing.reference(bench)
            if self._prompts and not bench.standing.replay:
                yield from self._search()
        except OutOfBudgetError:
            ending = "budget"
        bench.account.release_reserve()
        with suppress(OutOfBudgetError):
            if self._prompts and not bench.standing.replay:
                self._begin("checking the seed and temperature", 2)
                yield from check_sampler(self._prober, self._base)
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

    def _scene(self) -> Scene:
        self._prompts = (
            reproducing.answerable(self._bench, self._prompts, self._base) or self._prompts
        )
        return scene_of(self._bench, self._base, self._prompts, self._depth)

    @property
    def _depth(self) -> Depth:
        if self._is_thorough:
            return "thorough"
        # Sampling is no fault, so the search for one goes on in earnest.
        return "light" if self._bench.standing.found - {"sampling"} else "deep"

    def _begin(self, activity: str, phases_left: int) -> None:
        self._bench.activity = activity
        self._bench.requests_left = phases_left * _REQUESTS_A_PHASE[self._depth]

    def _steady(self) -> Steps[bool]:
        """Returns whether the reference has changed."""
        before = self._base
        while True:
            strays = [shot for shot in self._bench.standing.calm if shot.distance]
            in_text = any(shot.in_text for shot in strays)
            if not strays or in_text in self._unsteadied:
                return self._base != before
            self._bench.activity = "finding why it varies alone"
            cause = yield from steadying_cause(self._prober, self._scene(), strays)
            if cause is None:
                self._unsteadied.add(in_text)
                return self._base != before
            self._causes.append(cause)
            self._base = cause.lead.question.control.but(fresh=False, before=self._base.before)
            prompts = batches_of(self._prompts, self._base, 4)
            yield from self._bench.send(
                [Order("anchor", self._base, each * 2) for each in prompts[:2]]
            )

    def _try_factors(self) -> Steps[bool]:
        """Returns False, at once, if the reference has had to be steadied on the way."""
        if not self._bench.standing.can_bypass and "previous" not in self._bench.standing.found:
            yield from self._tell_previous_from_cache()
        for index, factor in enumerate(FACTORS.values()):
            self._begin(f"trying {factor.title.lower()}", len(FACTORS) - index + 3)
            yield from self._try(factor)
            if (yield from self._steady()):
                return False
        yield from self._try_load_cold()
        self._begin("trying factors together", 3)
        for codes in together.companies(self._scene()):
            if (yield from self._try_together(codes)):
                break
        return not (yield from self._steady())

    def _try(self, factor: Factor) -> Steps[None]:
        asked: list[Setup] = []
        while factor.code not in self._bench.standing.found:
            setup = next((s for s in factor.setups(self._scene()) if s not in asked), None)
            if setup is None:
                return
            repeats = self._bench.settings.get("n", 0) if factor.code in _REPEATED_BY_N else 0
            least = 0 if asked else repeats * len(self._prompts)
            asked.append(setup)
            if lead := (yield from self._screen(factor, setup, least_responses=least)):
                yield from self._confirm(lead)

    def _screen(
        self, factor: Factor, setup: Setup, *, least_responses: int = 0, responses: int = 0
    ) -> Steps[Lead | None]:
        scene, standing = self._scene(), self._bench.standing
        count = max(responses or factor.responses(setup, scene), least_responses)
        batches = batches_of(self._prompts, setup, count)
        least = len(batches_of(self._prompts, setup, least_responses))
        if factor.code == "load":
            # Its arm leads the report, and gives the throughput.
            batches, least = batches * (2 if len(batches) < 2 else 1), max(least, 2)
        lead = yield from self._prober.screen(
            replace(_question(factor, setup, scene), anchors=factor.anchors(setup, scene)[:1]),
            batches,
            explained=standing.explained_floor((factor.code, *factor.explained_by(scene))),
            least=max(least, 1),
            calm=None if scene.depth == "light" else self._base,
            needs_warmth=factor.needs_cached_tokens(),
        )
        if lead is None:
            return None
        # The screen may have shown that the server queues, which calls for another control.
        scene = self._scene()
        floor = max(lead.floor, self._bench.standing.explained_floor(factor.explained_by(scene)))
        hits = [shot for shot in lead.hits if shot.distance > floor]
        lead = Lead(_question(factor, setup, scene), hits, lead.responses, floor)
        return self._prober.narrowed(lead) if hits else None

    def _confirm(self, lead: Lead) -> Steps[bool]:
        self._bench.activity = f"confirming {FACTORS[lead.question.factor].title.lower()}"
        cause = yield from self._prober.confirm(lead)
        if cause:
            self._causes.append(cause)
            self._shorten_reach(lead)
        return cause is not None

    def _shorten_reach(self, lead: Lead) -> None:
        settings, cap = self._bench.settings, self._base.cap
        needed = self._prober.cap_past(lead.hits, lead.floor, lead.question)
        if self._is_thorough or "n" in settings or "max_tokens" in settings or not (cap and needed):
            return
        is_verbatim = any(prompt.verbatim for prompt in self._prompts)
        short = _SHORT_VERBATIM_REACH if is_verbatim else _SHORT_REACH
        reach = short if needed == 1 else max(short, needed + _PAST_A_FORK)
        self._base = self._base.but(cap=min(cap, reach))

    def _tell_previous_from_cache(self) -> Steps[None]:
        """A request before may just evict the prompt, but then every one has the same effect."""
        factor, scene = FACTORS["previous"], self._scene()
        self._begin("trying the request before", len(FACTORS) + 3)
        lead = yield from self._screen(factor, next(factor.setups(scene)))
        if lead is None:
            return
        prompt = self._bench.prompt(lead.hits[0].source)
        more = yield from self._prober.screen(lead.question, [[prompt]] * 4, least=4)
        hits = [
            shot for shot in lead.hits + (more.hits if more else []) if shot.source == prompt.id
        ]
        if len({said_by(shot.response) for shot in hits}) > 1 or hits[0].distance >= LOOP:
            yield from self._confirm(lead)

    def _try_load_cold(self) -> Steps[None]:
        """Where the cache cannot be bypassed, load was tried warm. It may need that."""
        scene = self._scene()
        cause = next((each for each in self._causes if each.question.factor == "load"), None)
        if cause is None or scene.can_bypass or "cache" in scene.found:
            return
        warm = cause.lead.question.tried.but(fresh=True)
        cold = Question(
            "together", warm.but(before=()), scene.base, (scene.base.but(cap=warm.cap),)
        )
        batches = batches_of(
            [cause.prompt], warm, 4 * cause.lead.responses // len(cause.lead.hits) + 8
        )
        if not (yield from self._prober.screen(cold, batches, explained=cause.lead.floor)):
            question = Question("cache", warm, cold.tried, cold.anchors, only_with=("load",))
            yield from self._confirm(replace(cause.lead, question=question))

    def _try_together(self, codes: together.Codes, responses: int = 0) -> Steps[bool]:
        leads = yield from together.joint_leads(
            self._prober, self._scene(), self._prompts, codes, responses
        )
        confirmed = []
        for lead in leads:
            confirmed.append((yield from self._confirm(lead)))
        return any(confirmed)

    def _look_for_rare_faults(self) -> Steps[None]:
        self._begin("looking for rare faults", 8)
        scene, load = self._scene(), FACTORS["load"]
        alone = batches_of(
            self._prompts, self._base, _FOR_RARE_FAULTS - len(self._bench.standing.calm)
        )
        if alone:
            prompts = sorted((batch[0] for batch in alone), key=self._prompts.index)
            yield from self._bench.send([Order("anchor", self._base, prompts)])
        busy = load.add(self._base, scene)
        if busy and (lead := (yield from self._screen(load, busy, responses=_FOR_RARE_FAULTS))):
            yield from self._confirm(lead)
        elif busy and scene.can_bypass:
            yield from self._try_together(("cache", "load"), _FOR_RARE_FAULTS)

    def _try_long_answers(self) -> Steps[None]:
        bench, cap = self._bench, self._base.cap or LONG_REACH
        own = max(group.cap or 0 for group in bench.arm(reproducing.WRITTEN).requests)
        longer = max(LONG_REACH, own)
        is_cut = any(shot.response.capped for shot in bench.standing.calm if shot.setup.cap == cap)
        if cap >= longer or not is_cut or "max_tokens" in bench.settings:
            return
        self._begin("trying long answers", 2)
        self._base, self._unsteadied = self._base.but(cap=longer), set()
        self._prompts = self._prompts[:2]
        yield from bench.send([Order("anchor", self._base, [each] * 6) for each in self._prompts])
        yield from self._steady()
        for factor in (FACTORS[code] for code in _REPEATED_BY_N):
            for setup in list(factor.setups(self._scene()))[:1]:
                if lead := (yield from self._screen(factor, setup, responses=8)):
                    yield from self._confirm(lead)

    def _hand_over(self) -> Steps[None]:
        groups = {
            frozenset([cause.question.factor, *cause.question.only_with]): cause
            for cause in self._causes
        }
        for index, cause in enumerate(groups.values()):
            self._begin(
                f"shrinking {FACTORS[cause.question.factor].title.lower()}", len(groups) - index
            )
            yield from hand_over(self._prober, cause, self._prompts)
        self._begin("rehearsing", 1)
        yield from rehearse_alone(self._prober)


def _question(factor: Factor, setup: Setup, scene: Scene) -> Question:
    return Question(factor.code, setup, factor.without(setup, scene), factor.anchors(setup, scene))
