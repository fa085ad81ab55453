"""The search for factors: steadying the reference, and then screening and testing each in turn.

Nearly every server rounds with load and with its cache. Such a finding never lightens the search.
It only raises what the later screens must show, to more than rounding.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

from askagain.diagnosis import effort, long_answers
from askagain.diagnosis.budget import OutOfBudgetError
from askagain.diagnosis.checks.check import Examination
from askagain.diagnosis.checks.errors import ERRORS
from askagain.diagnosis.checks.examination import CHECKS, follow_up
from askagain.diagnosis.checks.recall import RECALL
from askagain.diagnosis.combinations import (
    clear_together,
    combinations_to_try,
    hidden_partner,
    try_together,
)
from askagain.diagnosis.depth import choose_depth, work_after_the_search, work_of_combinations
from askagain.diagnosis.evidence import Result
from askagain.diagnosis.factor import Factor
from askagain.diagnosis.factors.cache import CACHE
from askagain.diagnosis.factors.load import LOAD
from askagain.diagnosis.factors.sampling import SAMPLING
from askagain.diagnosis.long_answers import work_of_long_answers
from askagain.diagnosis.long_prompts import try_long_prompts, work_of_long_prompts
from askagain.diagnosis.planner import PlannedBatch, Steps
from askagain.diagnosis.prober import Candidate, Confirmation, Hypothesis, Prober, batches_of
from askagain.diagnosis.reference import written_setup
from askagain.diagnosis.registry import DETECTORS, FACTORS
from askagain.diagnosis.search import Search
from askagain.diagnosis.speed import Work
from askagain.schema.batches import Setup
from askagain.schema.divergence import NO_DIVERGENCE, ONLY_TEXT, Severity

# Taking a factor away is worth a test if that lowers the share of differing answers by so much.
_CLEARLY_STEADIER = 0.3


class _ReferenceChangedError(Exception):
    """The reference is another now, so what was tried against the old one says nothing."""


class _Stage(NamedTuple):
    """A part of the search. One that the budget has no room for is left out, and the next tried."""

    activity: str
    steps: Callable[[], Steps[None]]
    work: Work


class FactorSearch:
    """Tries the factors against a reference, which it first makes as steady as it can."""

    def __init__(self, search: Search, exam: Examination, *, is_thorough: bool) -> None:
        self._search, self._planner, self._exam = search, search.planner, exam
        self._is_thorough = is_thorough
        self._factors = [factor for factor in FACTORS if factor.is_wanted(search)]
        self._monitors = list(filter(None, (detector.monitor(search) for detector in DETECTORS)))
        self._cannot_steady: set[bool] = set()
        """Steadying has failed for idle noise in text (true), or in logprobs alone (false)."""
        self._cleared: list[Factor] = []
        """The factors that a shared screen has served."""

    def run(self) -> Steps[None]:
        """Try every factor, and begin again whenever the reference changes.

        What was confirmed until then stays so, since each trial had its controls beside it.
        """
        is_broken = self._heed_the_checks()
        with suppress(OutOfBudgetError):
            yield from self._steady()
        if not self._planner.state.is_untestable:
            choose_depth(self._search, is_thorough=self._is_thorough, is_broken=is_broken)
        while not self._planner.state.is_untestable:
            with suppress(_ReferenceChangedError):
                yield from self._try_all()
                return

    def _try_all(self) -> Steps[None]:
        """Try the commonest factors, then long answers and prompts, and then all that is left."""
        search, self._cleared = self._search, []
        stages, last = self._stages(), work_after_the_search(search)
        for index, stage in enumerate(stages):
            later = sum((later.work for later in stages[index + 1 :]), last)
            self._planner.activity = stage.activity
            self._planner.forecast.begin(stage.work, later)
            steps = self._planner.evidence.steps
            with suppress(OutOfBudgetError):
                yield from stage.steps()
                yield from self._check_the_reference()
            if self._planner.evidence.steps > steps:
                search.tell_sizes()

    def _stages(self) -> list[_Stage]:
        search, facts = self._search, self._search.facts()
        turns = {
            factor: _Stage(
                f"trying {factor.title.lower()}",
                partial(self._take_its_turn, factor),
                factor.work(search, facts),
            )
            for factor in self._factors
        }
        further = sum((factor.work_after_all(search, facts) for factor in self._factors), Work())
        long_prompts = partial(try_long_prompts, search, self._test)
        return [
            _Stage("repeating it alone", self._try_before_all, Work()),
            *(turn for factor, turn in turns.items() if not factor.waits_for_long_inputs),
            _Stage("trying a long answer", self._try_long_answers, work_of_long_answers(search)),
            _Stage("trying a long prompt", long_prompts, work_of_long_prompts(search)),
            *(turn for factor, turn in turns.items() if factor.waits_for_long_inputs),
            _Stage("looking further", self._try_after_all, further),
            _Stage("trying factors together", self._try_together, work_of_combinations(search)),
        ]

    def _try_before_all(self) -> Steps[None]:
        yield from self._check_the_reference()
        for factor in self._factors:
            yield from self._test(factor, (yield from factor.candidate_before_all(self._search)))

    def _take_its_turn(self, factor: Factor) -> Steps[None]:
        search = self._search
        self._cleared += yield from clear_together(search, factor)
        if factor not in self._cleared:
            yield from self._try(factor)
        yield from self._test(factor, (yield from factor.candidate_after_its_setups(search)))
        factor.after_its_turn(search)

    def _try_long_answers(self) -> Steps[None]:
        search = self._search
        yield from long_answers.try_alone(search)
        yield from self._follow_up_the_checks()
        search.tell_sizes()
        self._planner.activity = "trying a long answer under load"
        yield from self._test(LOAD, (yield from long_answers.screen_under_load(search)))

    def _try_after_all(self) -> Steps[None]:
        search = self._search
        for factor in self._factors:
            steps = self._planner.evidence.steps
            candidate = yield from factor.candidate_after_all(search)
            if self._planner.evidence.steps > steps:
                yield from self._check_the_reference()
            if not (candidate and (yield from search.confirm(candidate))):
                yield from factor.look_further(search)
        for cause in list(search.causes):
            if candidate := (yield from hidden_partner(search, cause)):
                yield from search.confirm(candidate)

    def _try_together(self) -> Steps[None]:
        search = self._search
        for factors in combinations_to_try(search):
            is_settled = factors[0] in self._cleared or any(map(search.has_a_bug, factors))
            with suppress(OutOfBudgetError):
                if not is_settled and (yield from try_together(search, factors)):
                    break

    def _try(self, factor: Factor) -> Steps[None]:
        """Screen a factor's treatments in turn, and test each candidate, until one is a bug."""
        search = self._search
        screened: list[Setup] = []
        while not search.has_a_bug(factor):
            # What a screen learns, such as that the server queues, can change the next treatment.
            setup = next((s for s in factor.setups(search.facts()) if s not in screened), None)
            if setup is None:
                return
            is_sized_by_n = factor.is_repeated_by_n and not screened
            responses = (
                self._planner.settings.get("n", 0) * len(search.prompts) if is_sized_by_n else 0
            )
            screened.append(setup)
            candidate = yield from factor.screen(search, setup, min_responses=responses)
            yield from self._test(factor, candidate)

    def _test(self, factor: Factor, candidate: Candidate | None) -> Steps[None]:
        """Follow up a screen: look into any request that failed, and test its candidate."""
        search, activity = self._search, self._planner.activity
        yield from self._follow_up_the_checks()
        k = candidate.hypothesis.treatment.k if candidate else 0
        if candidate and k <= (search.safe_load or k):
            yield from self._check_the_reference()
            if not (yield from search.confirm(candidate)):
                yield from factor.when_unconfirmed(search, candidate)
        self._planner.activity = activity

    def _follow_up_the_checks(self) -> Steps[None]:
        """Look into any failed request or malformed answer, and keep below a load that fails."""
        if self._exam.results_seen == len(self._planner.evidence.results):
            return
        with self._planner.account.confirming():
            yield from follow_up(self._exam)
        if self._heed_the_checks() and not self._is_thorough:
            self._search.effort = effort.BROKEN

    def _heed_the_checks(self) -> bool:
        """Keep the load below any that fails, and tell whether a check has placed a fault."""
        search = self._search
        search.safe_load = ERRORS.safe_load(search.state)
        # That a model forgets says nothing of where the fault is, which the search may yet show.
        return any(check.own_fault(search.state) for check in CHECKS if check is not RECALL)

    def _check_the_reference(self) -> Steps[None]:
        """Raise _ReferenceChangedError if the server has changed, or the reference was steadied."""
        yield from self._follow_up_the_checks()
        if (yield from self.has_the_reference_changed()) or (yield from self._steady()):
            raise _ReferenceChangedError

    def has_the_reference_changed(self, *, in_full: bool = False) -> Steps[bool]:
        for monitor in self._monitors:
            if (yield from monitor.has_changed(in_full=in_full)):
                return True
        return False

    def _steady(self) -> Steps[bool]:
        """While idle answers vary, take away factors that cause it. Tell whether to begin again."""
        search, at_first = self._search, self._search.reference
        while True:
            outliers = search.state.idle_outliers
            for monitor in self._monitors:
                if (yield from monitor.explains(outliers)):
                    return True
            in_text = any(outlier.in_text for outlier in outliers)
            if not outliers or in_text in self._cannot_steady:
                return search.reference != at_first or search.state.is_untestable
            cause = yield from _find_what_unsteadies(search, outliers, in_text=in_text)
            if cause is None:
                self._cannot_steady.add(in_text)
                return search.reference != at_first
            search.confirmations.append(cause)
            control = cause.candidate.hypothesis.control
            search.reference = control.but(fresh=False, before=search.reference.before)
            batches = batches_of(search.prompts, search.reference, effort.STEADIED_PROMPTS)
            yield from self._planner.send(
                [PlannedBatch("anchor", search.reference, batch * 2) for batch in batches]
            )
            for monitor in self._monitors:
                monitor.reference_was_steadied()

    def look_for_rare_faults(self) -> Steps[None]:
        """Send enough when idle, under load and warm under load, to rule out one in a hundred."""
        search, planner, responses = self._search, self._planner, effort.RESPONSES_FOR_RARE_FAULTS
        facts = search.facts()
        busy = LOAD.add(search.reference, facts) if LOAD.is_wanted(search) else None
        setups = [search.reference, *([busy, busy] if busy else [])]
        planner.activity = "looking for rare faults"
        planner.forecast.begin(sum((search.work_of(setup, responses) for setup in setups), Work()))
        if idle := batches_of(search.prompts, search.reference, responses - len(search.state.idle)):
            prompts = sorted((batch[0] for batch in idle), key=search.prompts.index)
            yield from planner.send([PlannedBatch("anchor", search.reference, prompts)])
        if busy and (candidate := (yield from LOAD.screen(search, busy, responses=responses))):
            yield from search.confirm(candidate)
        elif busy and facts.can_bypass and CACHE.is_wanted(search):
            yield from try_together(search, (CACHE, LOAD), responses)

    def try_a_higher_cap(self) -> Steps[None]:
        """Try the commonest factors again, if the cap has been cutting the user's own answers."""
        search, planner = self._search, self._planner
        cap = search.reference.cap or effort.THOROUGH_ANSWER_TOKENS
        written = planner.arm(written_setup(planner.prompts[0])).requests
        longer = max(effort.THOROUGH_ANSWER_TOKENS, *(group.cap or 0 for group in written))
        is_cut = any(
            result.response.capped
            for result in search.state.idle
            if result.setup.cap == cap and not result.prompt.own
        )
        if cap >= longer or not is_cut or "max_tokens" in planner.settings:
            return
        search.reference, self._cannot_steady = search.reference.but(cap=longer), set()
        search.prompts = search.prompts[: effort.LONG_ANSWER_PROMPTS]
        factors = [factor for factor in self._factors if factor.is_repeated_by_n]
        planner.activity = "trying a higher cap"
        planner.forecast.begin(None)
        repeats = ([prompt] * effort.LONG_ANSWER_REPEATS for prompt in search.prompts)
        yield from planner.send(
            [PlannedBatch("anchor", search.reference, prompts) for prompts in repeats]
        )
        yield from self._steady()
        for factor in factors:
            for setup in islice(factor.setups(search.facts()), 1):
                if candidate := (
                    yield from factor.screen(search, setup, responses=effort.LONG_ANSWER_RESPONSES)
                ):
                    yield from search.confirm(candidate)


def _find_what_unsteadies(
    search: Search, outliers: list[Result], *, in_text: bool
) -> Steps[Confirmation | None]:
    """Find a factor without which idle answers hold still. Its control is the steadier setup."""
    search.planner.activity, facts = "finding why it varies alone", search.facts()
    threshold = ONLY_TEXT if in_text else NO_DIVERGENCE
    hits = [outlier for outlier in outliers if outlier.divergence > threshold]
    # Sampling draws another token from the same logprobs, so it cannot explain ones that moved far.
    is_no_draw = facts.is_at_zero and all(
        hit.divergence.severity is Severity.BEYOND_ROUNDING for hit in hits
    )
    for factor in (factor for factor in FACTORS if not (is_no_draw and factor is SAMPLING)):
        for treatment, control in factor.steadier(facts, in_text=in_text):
            # Where the two should give the same answer, one reference serves both.
            is_same_answer = (treatment.sampling, treatment.kept) == (
                control.sampling,
                control.kept,
            )
            references = (control,) if is_same_answer else ()
            hypothesis = Hypothesis(factor.code, treatment, control, references, steadies=True)
            candidate = Candidate(hypothesis, hits, len(hits), threshold)
            if (yield from _looks_steadier(search.prober, candidate)) and (
                cause := (yield from search.prober.confirm(candidate))
            ):
                return cause
    return None


def _looks_steadier(prober: Prober, candidate: Candidate) -> Steps[bool]:
    """Screen a few trials, and tell whether the control differs clearly less often."""
    hypothesis = prober.capped_past(candidate.hits, candidate.threshold, candidate.hypothesis)
    probe = prober.probe(hypothesis, "screen", candidate.threshold)
    prompt = prober.planner.prompt(candidate.hits[0].source)
    for _ in range(effort.STEADYING_TRIALS):
        yield from prober.send(hypothesis, [prompt], probe, controls=1)
    screen = prober.planner.evidence.probes[probe.number]
    if not screen.controls:
        return False
    with_it = len(screen.hits) / max(len(screen.treatments), 1)
    without_it = len(screen.control_hits) / len(screen.controls)
    return not without_it or without_it <= with_it - _CLEARLY_STEADIER
