"""The algorithm of a diagnosis, from the first request to the traffic that repro.py will send.

Every routine here is a generator. It yields a step of requests, and when it is resumed, their
results are in `planner.evidence`. What is particular to one cause is in that cause's own file.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from askagain import limits
from askagain.diagnosis import effort
from askagain.diagnosis.budget import OutOfBudgetError
from askagain.diagnosis.checks.check import Examination
from askagain.diagnosis.checks.errors import ERRORS
from askagain.diagnosis.checks.examination import CHECKS, check_named, examine, follow_up
from askagain.diagnosis.checks.recall import RECALL
from askagain.diagnosis.combinations import (
    Combination,
    clear_together,
    combinations_to_try,
    combined,
    hidden_partner,
    responses_to_screen,
    try_together,
)
from askagain.diagnosis.evidence import Result
from askagain.diagnosis.factor import Factor
from askagain.diagnosis.factors.cache import CACHE
from askagain.diagnosis.factors.load import LOAD
from askagain.diagnosis.planner import PlannedBatch, Planner, Steps
from askagain.diagnosis.prober import Candidate, Confirmation, Hypothesis, Prober, batches_of
from askagain.diagnosis.reference import repeat_as_written, take_reference, written_setup
from askagain.diagnosis.registry import DETECTORS, FACTORS, cause_named
from askagain.diagnosis.search import Search, answerable
from askagain.diagnosis.shrinking import shrink
from askagain.diagnosis.sizing import Sizer, time_own_traffic
from askagain.runner.settings import values_of
from askagain.schema.batches import Setup
from askagain.schema.divergence import NO_DIVERGENCE, ONLY_TEXT
from askagain.schema.run import Ending

# Taking a factor away is worth a test if that lowers the share of differing answers by so much.
_CLEARLY_STEADIER = 0.3


def diagnose(planner: Planner, *, thorough: bool, only: Sequence[str]) -> Steps[Ending]:
    """Find what differences between answers go with. With codes in `only`, try nothing else."""
    # 1. Repeat the request as written, check that the server works, and take each prompt's idle
    # answer as its reference.
    yield from repeat_as_written(planner, DETECTORS)
    if planner.state.stopped_by:
        return "decided"
    exam = examination_for(planner, only)
    try:
        yield from examine(exam)
        reference = yield from take_reference(planner, DETECTORS)
    except OutOfBudgetError:
        return "budget"
    prompts = answerable(planner.state, planner.prompts, reference)
    if not prompts or planner.state.is_untestable or (only and all(map(check_named, only))):
        return "decided"

    # 2. Screen each factor, and confirm what shows with a sequential test on fresh requests.
    prober = Prober(planner, effort.THOROUGH_PATIENCE if thorough else effort.DEFAULT_PATIENCE)
    search = Search(
        prober, reference, prompts, fixed_effort=effort.THOROUGH if thorough else None, only=only
    )
    factor_search = FactorSearch(search, exam)
    with suppress(OutOfBudgetError):
        yield from factor_search.run()
        if thorough and not planner.state.is_untestable:
            yield from factor_search.look_for_rare_faults()
            yield from factor_search.try_long_answers()
    if planner.state.is_untestable:
        return "decided"

    # 3. Let the detectors look, and measure whether each difference is rounding or a bug.
    planner.account.release_reserve()
    with suppress(OutOfBudgetError):
        yield from _investigate_and_measure(search)
        # The search is over, so a change that shows only now is reported and no more.
        yield from factor_search.has_the_reference_changed(in_full=True)
        if search.causes:
            yield from time_own_traffic(search)

    # 4. Shrink each cause to the least traffic that shows it, and rehearse that.
    with suppress(OutOfBudgetError):
        yield from _shrink_all(search)
        yield from follow_up(exam)
    return "budget" if planner.account.has_run_out else "decided"


def examination_for(planner: Planner, only: Sequence[str] = ()) -> Examination:
    """Begin the checks, with no more load than the options and the server allow."""
    may_load = not only or LOAD.code in only or ERRORS.code in only
    max_k = min(values_of(planner.settings, "k"), default=limits.K) if may_load else 1
    caps = [group.cap for group in planner.arm(written_setup(planner.prompts[0])).requests]
    cap = min(max(cap or effort.CHECK_LOAD_TOKENS for cap in caps), effort.CHECK_LOAD_TOKENS)
    if planner.has_default_prompts and "max_tokens" not in planner.settings:
        cap = effort.CHECK_LOAD_TOKENS
    return Examination(planner, min(max_k, planner.run.server.slots or max_k), cap)


class _ReferenceChangedError(Exception):
    """The reference is another now, so what was tried against the old one says nothing."""


class FactorSearch:
    """Tries the factors against a reference, which it first makes as steady as it can."""

    def __init__(self, search: Search, exam: Examination) -> None:
        self._search, self._planner, self._exam = search, search.planner, exam
        self._heed_the_checks()
        self._factors = [factor for factor in FACTORS if factor.is_wanted(search)]
        self._monitors = list(filter(None, (detector.monitor(search) for detector in DETECTORS)))
        self._cannot_steady: set[bool] = set()
        """Steadying has failed for idle noise in text (true), or in logprobs alone (false)."""

    def run(self) -> Steps[None]:
        """Try every factor, and begin again whenever the reference changes.

        What was confirmed until then stays so, since each trial had its controls beside it.
        """
        self._announce("repeating it alone", self._factors, combinations_to_try(self._search))
        yield from self._steady()
        while not self._planner.state.is_untestable:
            with suppress(_ReferenceChangedError):
                yield from self._try_all()
                return

    def _try_all(self) -> Steps[None]:
        """Try the factors one at a time, and then together."""
        search = self._search
        yield from self._check_the_reference()
        for factor in self._factors:
            if candidate := (yield from factor.candidate_before_all(search)):
                yield from self._check_the_reference()
                yield from search.confirm(candidate)

        cleared: list[Factor] = []
        for index, factor in enumerate(self._factors):
            self._announce(
                f"trying {factor.title.lower()}", self._factors[index:], combinations_to_try(search)
            )
            cleared += yield from clear_together(search, factor)
            if factor not in cleared:
                yield from self._try(factor)
            if candidate := (yield from factor.candidate_after_its_setups(search)):
                yield from self._check_the_reference()
                yield from search.confirm(candidate)
            factor.after_its_turn(search)
            yield from self._check_the_reference()

        for factor in self._factors:
            steps = self._planner.evidence.steps
            candidate = yield from factor.candidate_after_all(search)
            if self._planner.evidence.steps > steps:
                yield from self._check_the_reference()
            if not (candidate and (yield from search.confirm(candidate))):
                yield from factor.look_further(search)

        for cause in list(search.confirmations):
            if candidate := (yield from hidden_partner(search, cause)):
                yield from search.confirm(candidate)
        combinations = [
            factors for factors in combinations_to_try(search) if factors[0] not in cleared
        ]
        for index, factors in enumerate(combinations):
            self._announce("trying factors together", [], combinations[index:])
            if (yield from try_together(search, factors)):
                break
        yield from self._check_the_reference()

    def _try(self, factor: Factor) -> Steps[None]:
        """Screen a factor's treatments in turn, and test each candidate, until one is confirmed."""
        search = self._search
        screened: list[Setup] = []
        while factor not in search.state.found:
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
            yield from self._follow_up_the_checks()
            if candidate and setup.k <= (search.safe_load or setup.k):
                yield from self._check_the_reference()
                if not (yield from search.confirm(candidate)):
                    yield from factor.when_unconfirmed(search, candidate)

    def _follow_up_the_checks(self) -> Steps[None]:
        """Look into any failed request or malformed answer, and keep below a load that fails."""
        yield from follow_up(self._exam)
        self._heed_the_checks()

    def _heed_the_checks(self) -> None:
        search = self._search
        search.safe_load = ERRORS.safe_load(search.state)
        # That a model forgets says nothing of where the fault is, which the search may yet show.
        others = (check for check in CHECKS if check is not RECALL)
        search.has_failed_a_check = any(check.own_fault(search.state) for check in others)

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
        search.announce("looking for rare faults", [(setup, responses) for setup in setups])
        if idle := batches_of(search.prompts, search.reference, responses - len(search.state.idle)):
            prompts = sorted((batch[0] for batch in idle), key=search.prompts.index)
            yield from planner.send([PlannedBatch("anchor", search.reference, prompts)])
        if busy and (candidate := (yield from LOAD.screen(search, busy, responses=responses))):
            yield from search.confirm(candidate)
        elif busy and facts.can_bypass and CACHE.is_wanted(search):
            yield from try_together(search, (CACHE, LOAD), responses)

    def try_long_answers(self) -> Steps[None]:
        """Try the commonest factors again with a higher cap, if that has been cutting answers."""
        search, planner = self._search, self._planner
        cap = search.reference.cap or effort.THOROUGH_ANSWER_TOKENS
        written = planner.arm(written_setup(planner.prompts[0])).requests
        longer = max(effort.THOROUGH_ANSWER_TOKENS, *(group.cap or 0 for group in written))
        is_cut = any(
            result.response.capped for result in search.state.idle if result.setup.cap == cap
        )
        if cap >= longer or not is_cut or "max_tokens" in planner.settings:
            return
        search.reference, self._cannot_steady = search.reference.but(cap=longer), set()
        search.prompts = search.prompts[: effort.LONG_ANSWER_PROMPTS]
        factors = [factor for factor in self._factors if factor.is_repeated_by_n]
        self._announce("trying long answers", factors, [])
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

    def _announce(
        self, activity: str, factors: Sequence[Factor], combinations: Sequence[Combination]
    ) -> None:
        """Tell the progress bar what is going on, and which screens are still to come."""
        facts = self._search.facts()
        screens = [(setup, f.responses(setup, facts)) for f in factors for setup in f.setups(facts)]
        for setup in (combined(factors, facts) for factors in combinations):
            screens.append((setup, responses_to_screen(setup, facts)))
        self._search.announce(activity, screens)


def _find_what_unsteadies(
    search: Search, outliers: list[Result], *, in_text: bool
) -> Steps[Confirmation | None]:
    """Find a factor without which idle answers hold still. Its control is the steadier setup."""
    search.planner.activity, facts = "finding why it varies alone", search.facts()
    threshold = ONLY_TEXT if in_text else NO_DIVERGENCE
    hits = [outlier for outlier in outliers if outlier.divergence > threshold]
    for factor in FACTORS:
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


def _investigate_and_measure(search: Search) -> Steps[None]:
    search.announce(search.planner.activity, [])
    for detector in DETECTORS:
        if detector.is_wanted(search):
            yield from detector.investigate(search)
    search.planner.activity = "measuring how far logprobs move"
    for cause in search.causes:
        hypothesis = cause.candidate.hypothesis
        if cause_named(hypothesis.code).is_a_fault:
            # A long answer under load is dear, so it waits until the load has been shrunk.
            long_answers = 1 if hypothesis.treatment.k == 1 else 0
            yield from Sizer.for_a_cause(search, cause).measure(hypothesis, long_answers)
    for detector in DETECTORS:
        yield from detector.measure(search)


def _shrink_all(search: Search) -> Steps[None]:
    planner, causes = search.planner, search.causes
    for index, cause in enumerate(causes):
        planner.activity = f"shrinking {cause_named(cause.hypothesis.code).title.lower()}"
        planner.expect(search.work_of_shrinking(causes[index:]))
        yield from shrink(search, cause)
    planner.activity = "rehearsing"
    for detector in DETECTORS:
        yield from detector.rehearse(search)
