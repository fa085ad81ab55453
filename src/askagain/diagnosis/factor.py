"""A factor: a cause that can be turned on and off, so that an experiment can test it.

A subclass says how to put its factor into a setup (`add`, `setups`) and how to take it out again
(`without`). From that, this class screens it, has it tested, and writes its finding. Every other
method has a default, which a factor overrides only for what is particular to it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from askagain.analysis.traffic import load_of
from askagain.diagnosis import effort
from askagain.diagnosis.detector import Detector, engine_of, recheck_by_size
from askagain.diagnosis.evidence import ProbeResults, Result
from askagain.diagnosis.findings import (
    ENDED_FIRST,
    LEFT_OUT,
    NOT_REPEATED,
    best_example,
    kind_among,
    layer_among,
    none_differed,
    pair_of,
    size_sentence,
    unproven,
)
from askagain.diagnosis.onset import from_this_length, note_onset
from askagain.diagnosis.planner import Steps
from askagain.diagnosis.prober import Candidate, Hypothesis, batches_of
from askagain.diagnosis.search import Facts, Search, one_prompt_of_each_list
from askagain.diagnosis.speed import Work
from askagain.diagnosis.state import DiagnosisState
from askagain.diagnosis.triggers import Trigger, triggers_of_tests
from askagain.difference.size_words import what_moves
from askagain.schema.batches import Setup
from askagain.schema.divergence import NO_DIVERGENCE, ONLY_TEXT, Divergence
from askagain.schema.findings import Claim, DifferenceKind, Finding, Recheck
from askagain.schema.formatting import counted, p_text
from askagain.schema.plan import Prompt
from askagain.schema.sizes import Size
from askagain.stats.intervals import share_at_most

# A test that ends below this p-value without being won leaves its factor inconclusive.
_SUGGESTIVE = 0.05
# Below this share of the load that was meant, a finding says how many were really served at once.
_ENOUGH_LOAD = 0.6
TEXT_HELD = "The text held, so change nothing unless you use the logprobs themselves."


@dataclass(frozen=True)
class ConfirmedCase:
    """What a confirmed finding is written from."""

    test: ProbeResults
    trigger: Trigger
    results: list[Result]
    """Every response under the factor, from its screen to its rehearsal."""

    @property
    def hits(self) -> list[Result]:
        """List the responses of the test's batches that showed the difference."""
        return [result for batch in self.test.hits for result in batch]


class Factor(Detector):
    """A treatment and its control."""

    advice: str
    """What anyone can do, with no access to the server."""
    is_worked_around = True
    implies: tuple["Factor", ...] = ()
    """Factors that are always at work when this one is."""
    is_graded = True
    """What shows in one of the setups of `smaller` shows in the later ones too."""
    needs_cached_tokens = False
    """A try with no cached token counted was no try at all."""
    is_repeated_by_n = False
    """`--n` sets the size of its first screen, and `--thorough` tries it on long answers."""
    shows_only_in_text = False
    """Logprobs cannot show it early, so where answers are cut short it gets a few whole ones."""
    usually_rounds = False
    """Most servers round with it, so its test is part of what a diagnosis is likely to cost."""
    waits_for_long_inputs = False
    """It is at fault less often than a long prompt or answer is, so those are tried before it."""
    sets_the_prompt_length = False
    """It is shrunk by length itself, so its prompt must not be cut short as well."""

    # Its treatment and its control.

    def add(self, setup: Setup, facts: Facts) -> Setup | None:
        """Return the setup with this factor at work too, or None if it cannot be tried."""
        return None

    def without(self, setup: Setup, facts: Facts) -> Setup:
        """Return the control, which is as like the setup as can be but for this factor."""
        return facts.reference

    def setups(self, facts: Facts) -> Iterator[Setup]:
        """Yield the treatments to screen, in order, until one shows something."""
        cap = facts.first_cap if self.shows_only_in_text else facts.reference.cap
        if setup := self.add(facts.reference.but(cap=cap), facts):
            yield setup

    def references(self, setup: Setup, facts: Facts) -> tuple[Setup, ...]:
        """Return what gives the reference. With none, each response is set against its repeat."""
        return ((facts.fresh_reference if setup.fresh else facts.reference).but(cap=setup.cap),)

    def explained_by(self, facts: Facts) -> tuple["Factor", ...]:
        """Return the factors that come with this one. Once they are found, only worse counts."""
        return ()

    def too_slight(self, setup: Setup, facts: Facts, state: DiagnosisState) -> Divergence:
        """Return the divergence up to which a screen of this setup is not worth a test."""
        return NO_DIVERGENCE

    def responses(self, setup: Setup, facts: Facts) -> int:
        """Return how many responses to screen."""
        if facts.is_light and facts.reference.logprobs:
            return facts.effort.responses
        responses = facts.effort.responses
        if self.shows_only_in_text and setup.cap and facts.reference.cap:
            responses = max(responses * facts.reference.cap // setup.cap, effort.LIGHT.responses)
        return max(responses, min(facts.prompts, effort.MAX_PROMPTS_COVERED))

    def steadier(self, facts: Facts, *, in_text: bool) -> Iterator[tuple[Setup, Setup]]:
        """Yield pairs to try on a request that varies when idle: as it is, and without this."""
        return iter(())

    def smaller(self, setup: Setup, prompt_length: int) -> list[Setup]:
        """List setups with less of this factor, the least first."""
        return []

    def setup_for_the_floor(self, facts: Facts) -> Setup | None:
        """Return the plainest setup that takes its path, if it stands for that path's rounding."""
        return None

    def hypothesis(self, setup: Setup, facts: Facts) -> Hypothesis:
        return Hypothesis(
            self.code, setup, self.without(setup, facts), self.references(setup, facts)
        )

    # What it sends.

    def screen(
        self, search: Search, setup: Setup, *, min_responses: int = 0, responses: int = 0
    ) -> Steps[Candidate | None]:
        """Screen one treatment. What the factors already found can explain does not count."""
        facts, state = search.facts(), search.state
        count = max(responses or self.responses(setup, facts), min_responses)
        prompts = one_prompt_of_each_list(search.prompts) if setup.rows else search.prompts
        min_batches = max(len(batches_of(prompts, setup, min_responses)), 1)
        prompts, min_batches = self.adjust_screen(prompts, min_batches, setup, facts)
        hypothesis = self.hypothesis(setup, facts)
        explained = state.threshold_explained_by([self, *self.explained_by(facts)])
        candidate = yield from search.prober.screen(
            replace(hypothesis, references=hypothesis.references[:1]),
            batches_of(prompts, setup, count),
            explained=max(explained, self.too_slight(setup, facts, state)),
            min_batches=min_batches,
            idle=None if facts.is_light else search.reference,
            needs_warmth=self.needs_cached_tokens,
        )
        if candidate is None:
            return None
        # The screen may have shown that the server queues, which calls for another control.
        facts = search.facts()
        explained = search.state.threshold_explained_by(self.explained_by(facts))
        threshold = max(candidate.threshold, explained)
        hits = [hit for hit in candidate.hits if hit.divergence > threshold]
        candidate = Candidate(self.hypothesis(setup, facts), hits, candidate.responses, threshold)
        return search.prober.narrowed(candidate) if hits else None

    def work(self, search: Search, facts: Facts) -> Work:
        """Estimate what its turn will send, if it finds nothing worse than rounding."""
        work, setups = Work(), list(self.setups(facts))
        for index, setup in enumerate(setups):
            by_n = search.planner.settings.get("n", 0) * len(search.prompts)
            least = by_n if self.is_repeated_by_n and not index else 0
            work += search.work_of(setup, max(self.responses(setup, facts), least))
        if setups and self.usually_rounds and self not in facts.found:
            setup = setups[0].but(k=min(setups[0].k, 2))
            cap = 1 if setup.logprobs else setup.cap
            work += search.work_of_a_test(self.hypothesis(setup, facts).changed(cap=cap))
        return work

    def work_after_all(self, search: Search, facts: Facts) -> Work:
        """Estimate what it sends once every factor has been screened."""
        return Work()

    def adjust_screen(
        self, prompts: list[Prompt], min_batches: int, setup: Setup, facts: Facts
    ) -> tuple[list[Prompt], int]:
        """Return the prompts of a screen in their order, and the fewest batches to send."""
        return prompts, min_batches

    def candidate_before_all(self, search: Search) -> Steps[Candidate | None]:
        """Look for a candidate before any factor is screened."""
        yield from ()
        return None

    def candidate_after_its_setups(self, search: Search) -> Steps[Candidate | None]:
        """Look for a candidate in another way, before the next factor is screened."""
        yield from ()
        return None

    def after_its_turn(self, search: Search) -> None:
        """Act on what is known once it has been screened and tested."""

    def when_unconfirmed(self, search: Search, candidate: Candidate) -> Steps[None]:
        """Follow up a candidate that its test did not confirm."""
        yield from ()

    def candidate_after_all(self, search: Search) -> Steps[Candidate | None]:
        """Look for a candidate in another way, once every factor has been screened."""
        yield from ()
        return None

    def look_further(self, search: Search) -> Steps[None]:
        """Send what can show it without a test, after `candidate_after_all` found nothing."""
        yield from ()

    # What it concludes.

    def conclude(self, state: DiagnosisState) -> Finding:
        tests = [test for test in state.confirmed if test.probe.factor == self.code]
        return self._confirmed(state, tests[-1]) if tests else self.not_confirmed(state)

    def first_finding(self, state: DiagnosisState, test: ProbeResults) -> Finding:
        """Write its finding as that stands when its test is won, before any shrinking."""
        hits = [result for batch in test.hits for result in batch]
        condition = partial(conditions_of, state, test.codes, with_implied=False)
        results = hits + state.treatments_of([self.code])
        return self._found(state, test, results, test.hits[-1][0].setup, condition)

    def labels(self, setup: Setup) -> tuple[str, str]:
        """Return a word for the reference answer, and one for the answer under this setup."""
        return "once", "again"

    def size(self, state: DiagnosisState, test: ProbeResults, results: list[Result]) -> Size | None:
        """Return how far logprobs move under it."""
        if test.probe.steadies:
            return state.sizes.of_results(results, state.sizes.floor_beside(test.codes))
        return state.sizes.of(test.codes)

    def describe(self, finding: Finding, state: DiagnosisState, case: ConfirmedCase) -> None:
        """Add to a confirmed finding what is particular to this factor."""

    def is_always_on(self, state: DiagnosisState) -> bool:
        """Tell whether other factors are tried with this one at work, for want of a way round."""
        return False

    def why_not_tried(self, state: DiagnosisState) -> str | None:
        """Say in a sentence why none of its treatments was sent, if that is known."""
        return None

    def why_no_real_try(self, state: DiagnosisState, results: list[Result]) -> str | None:
        """Say why its treatments, though they were answered, did not put it to work."""
        if self.needs_cached_tokens and not any(map(state.was_warm, results)):
            return (
                "The server counts cached tokens and reported none: its cache is off, or the"
                f" prompts are shorter than a cache block. {engine_of(state).cache_block}"
            ).strip()
        return None

    def cleared_condition(self, results: list[Result], furthest: Result) -> str:
        """Describe the condition under which nothing was seen, by its most demanding try."""
        return self.condition(furthest.setup)

    def reservations(self, state: DiagnosisState, furthest: Result) -> Iterator[str]:
        """Yield sentences on how its most demanding try fell short of what was meant."""
        if self.needs_cached_tokens and not state.counts_cached_tokens:
            yield "The server does not count cached tokens, so no hit was confirmed."
        if furthest.setup.k > 1:
            load = load_of(state.evidence.arm_results(furthest.arm.name))
            at_once = load.generating_mean if load.queued else load.in_flight_mean
            if at_once is not None and at_once < _ENOUGH_LOAD * furthest.setup.k:
                yield f"Only about {at_once:.0f} were served at once."

    def not_confirmed(self, state: DiagnosisState) -> Finding:
        """Write the finding of a factor that no test confirmed: untested, unsure or not seen."""
        evidence = state.evidence
        results, sent = self.tries_among(state.current), self.tries_among(evidence.results)
        failures = evidence.failures_before(sent)
        if failures and len(failures) == len(sent):
            label = next(iter(failures.values())).label
            return self.finding(
                "untested", f"The requests that were to come first failed ({label})."
            )
        results, sent = (
            [r for r in tries if r.response.key not in failures] for tries in (results, sent)
        )
        # A request of ours that the server will not take is no try at all.
        is_refused = all(r.response.error and r.response.error.rejects_request for r in sent)
        has_load = any(result.setup.k > 1 for result in sent) and not state.is_serial
        if (has_load or not is_refused) and (blind_spot := evidence.blind_spot(sent)):
            return unproven(self.code, self.condition(sent[-1].setup), blind_spot)
        if why := self.why_no_real_try(state, results) if results else self.why_untested(state):
            return self.finding("untested", why)
        probes = evidence.probes_of(self.code)
        tests = [probe for probe in probes if probe.probe.purpose == "confirm"]
        p_value = min((test.bet.p_value for test in tests), default=None)
        if (p_value or 1) <= _SUGGESTIVE or _has_an_unexplained_hit(state, results, tests):
            finding = self.finding(
                "inconclusive",
                f"{sum(bool(result.divergence) for result in results)} of"
                f" {counted(len(results), 'response')} differed"
                f" {self.condition(results[-1].setup)},"
                " too few to confirm with new tries.",
            )
        else:
            finding = self._not_seen(state, results)
        finding.p_value = p_value
        return finding

    def tries_among(self, results: list[Result]) -> list[Result]:
        """Return its own treatments, or else those of a screen that it shared."""
        own = [result for result in results if result.is_treatment_of([self.code])]
        return own or [
            r for r in results if r.probe and r.side == "tried" and self.code in r.probe.covers
        ]

    def why_untested(self, state: DiagnosisState) -> str:
        """Say why it has no try that could be compared."""
        if state.is_left_out(self):
            return LEFT_OUT
        sent = [result.response for result in state.evidence.results_of(self.code)]
        if failure := next((response.error for response in sent if response.error), None):
            return f"Its requests failed ({failure.label})."
        if sent:
            return "Its responses were empty, or had no usual answer to be set against."
        if state.run.earlier:
            return NOT_REPEATED
        if not state.idle:
            return "No answer could be compared with another."
        return self.why_not_tried(state) or ENDED_FIRST

    def _confirmed(self, state: DiagnosisState, test: ProbeResults) -> Finding:
        trigger = next(t for t in state.memo(triggers_of_tests) if set(t.codes) == set(test.codes))
        results = state.treatments_of(trigger.codes)
        if test.probe.steadies:
            # The reference before it was steadied may have logprobs, which the control lacks.
            unsteady = test.treatments[0][0].setup
            anchors = (result for result in state.compared if result.side == "anchor")
            results += [r for r in anchors if r.setup == unsteady.but(cap=r.setup.cap)]
        smallest = trigger.smallest.batch[0].setup
        condition = partial(conditions_of, state, trigger.codes)
        finding = self._found(state, test, results, smallest, condition)
        if smallest.k > 1:
            finding.from_k = smallest.k
            finding.evidence += _lowest_load(results, smallest.k)
        if self.sets_the_prompt_length or trigger.smallest.batch[0].has_a_long_prompt:
            self._note_onset(finding, results, trigger)
        if not finding.only_with:
            # It was tried with another factor at work, and a later test showed that that matters.
            later = (t.probe.factor for t in state.confirmed if self.code in t.probe.only_with)
            finding.only_with = [
                f.code for f in factors_named(state, later) if f.is_always_on(state)
            ]
        self.describe(finding, state, ConfirmedCase(test, trigger, results))
        return finding

    def _note_onset(self, finding: Finding, results: list[Result], trigger: Trigger) -> None:
        """Say from how many prompt tokens it showed."""
        by_length = (r for r in results if r.has_a_long_prompt or self.sets_the_prompt_length)
        shown = [
            r for r in by_length if r.held_to(trigger.threshold).divergence > trigger.threshold
        ]
        if not shown:
            return
        note_onset(finding, shown, results)
        assert finding.from_tokens
        onset = from_this_length(finding.from_tokens)
        if self.sets_the_prompt_length:
            finding.summary = f"{'Answers' if finding.reaches_text else 'Logprobs'} vary {onset}."
        else:
            finding.summary = f"{finding.summary.removesuffix('.')}, {onset}."

    def _found(
        self,
        state: DiagnosisState,
        test: ProbeResults,
        results: list[Result],
        smallest: Setup,
        condition: Callable[[Setup], str],
    ) -> Finding:
        """Write a confirmed finding. `smallest` is the least traffic that showed it."""
        # Below the threshold is what the server also does without this factor.
        moved = [result for result in results if result.divergence > test.probe.floor]
        example, size = best_example(moved), self.size(state, test, results)
        summary = _what_changes(state, moved, smallest, condition)
        how_sure = (
            f"In a test to confirm it, the result differed in {len(test.hits)} of"
            f" {len(test.treatments)} tries under this condition, and in {len(test.control_hits)}"
            f" of {len(test.controls)} without it, in random order ({p_text(test.bet.p_value)})."
        )
        evidence = f"{summary} {how_sure}"
        if self.is_a_fault:
            evidence += f" {size_sentence(size)}"
        if not example:
            tokens = counted(max(result.setup.cap or 0 for result in results), "token")
            evidence += f" It was not seen to reach the visible answer within {tokens}."
        kind = _own_kind(state, moved, size)
        shown = (
            best_example(filter(state.shows_its_fault, moved)) if kind == "corruption" else example
        )
        return Finding(
            code=self.code,
            status="found",
            how_sure=how_sure,
            summary=summary,
            evidence=evidence,
            p_value=test.bet.p_value,
            reaches_text=example is not None,
            kind=kind,
            size=size,
            layer=layer_among(state, moved, kind),
            only_with=test.probe.only_with,
            pair=shown and pair_of(shown, self.labels(shown.setup)),
        )

    def _not_seen(self, state: DiagnosisState, results: list[Result]) -> Finding:
        if self.needs_cached_tokens:
            results = list(filter(state.was_warm, results))
        furthest = max(results, key=lambda r: (r.setup.k, r.response.prompt_tokens or 0))
        condition = self.cleared_condition(results, furthest)
        results = [result for result in results if result.setup.k == furthest.setup.k]
        differing = sum(r.divergence > min(r.probe.floor, ONLY_TEXT) for r in results if r.probe)
        if furthest.probe and furthest.probe.steadies:
            evidence = "Taking it away did not steady the answers."
        elif any(result.divergence for result in results):
            evidence = (
                f"{differing} of {counted(len(results), 'response')} {condition} differed in text,"
                " which is not beyond what happens without it."
            )
        else:
            evidence = none_differed(len(results), condition)
        finding = self.finding(
            "not_seen", " ".join([evidence, *self.reservations(state, furthest)])
        )
        finding.upper_bound = share_at_most(differing, len(results))
        return finding

    # What it advises, and how it checks a fix.

    def general_advice(self, finding: Finding, state: DiagnosisState) -> str:
        return self.advice

    def advise_on_no_bug(self, finding: Finding, state: DiagnosisState) -> None:
        super().advise_on_no_bug(finding, state)
        if finding.reaches_text is False:
            finding.advice, finding.setting = f"{TEXT_HELD} {finding.advice}", None

    def recheck(self, state: DiagnosisState, claim: Claim, now: Finding | None) -> Recheck:
        if not claim.gap:
            return super().recheck(state, claim, now)
        codes = {p.probe.factor for p in state.evidence.probes.values() if self.code in p.codes}
        by_tries = self.recheck_by_tries(state, claim)
        return recheck_by_size(claim, state.sizes.of(codes), state.sizes.measured(codes), by_tries)

    def mark_as_still_there(
        self, finding: Finding, recheck: Recheck, state: DiagnosisState
    ) -> None:
        super().mark_as_still_there(finding, recheck, state)
        finding.size = state.sizes.of([self.code])
        finding.kind = kind_among(state, state.treatments_of([self.code]), finding.size)


def factors_named(state: DiagnosisState, codes: Iterable[str]) -> list[Factor]:
    """Return the factors with these codes, leaving out any code that is a detector's."""
    return [cause for code in codes if isinstance(cause := state.cause(code), Factor)]


def conditions_of(
    state: DiagnosisState, codes: Sequence[str], setup: Setup, *, with_implied: bool = True
) -> str:
    """Complete "Answers change …" for causes that act together under a setup."""
    causes = [cause for code in codes if (cause := state.cause(code))]
    if with_implied and len(causes) == 1 and isinstance(causes[0], Factor):
        causes += causes[0].implies
    return ", ".join(cause.condition(setup) for cause in causes)


def _what_changes(
    state: DiagnosisState, moved: list[Result], smallest: Setup, condition: Callable[[Setup], str]
) -> str:
    """Say what changes under the least traffic, and under what the text does if that takes more."""
    if state.is_of_vectors:
        return f"{what_moves(state.sizes.overall).capitalize()} change {condition(smallest)}."
    in_text = [result.setup for result in moved if result.in_text]
    if not in_text:
        return f"Logprobs change {condition(smallest)}."
    least = min(in_text, key=lambda setup: (setup.k, max(setup.openings, default=0)))
    if _is_within(least, smallest) or condition(least) == condition(smallest):
        return f"Answers change {condition(smallest)}."
    is_only_busier = condition(least.but(k=smallest.k)) == condition(smallest)
    more = f"with {least.k:,}" if is_only_busier else condition(least)
    return f"Logprobs change {condition(smallest)}, and the text {more}."


def _is_within(setup: Setup, other: Setup) -> bool:
    """Tell whether a setup has no more load, and no longer a prefix, than another."""
    longest, limit = (max(each.openings, default=0) for each in (setup, other))
    return setup.k <= other.k and longest <= limit


def _own_kind(
    state: DiagnosisState, moved: list[Result], size: Size | None
) -> DifferenceKind | None:
    """Judge a factor's difference. A fault that strikes idle answers too is not that factor's."""
    kind = kind_among(state, moved, size)
    if kind != "corruption" or (size and size.kind == "corruption"):
        return kind
    is_faulty_when_idle = state.sizes.is_faulty_when_idle or any(
        state.classify(outlier) == "corruption" for outlier in state.idle_outliers
    )
    corrupt = sum(state.classify(result) == "corruption" for result in moved)
    return "unknown" if is_faulty_when_idle and 2 * corrupt < len(moved) else kind


def _has_an_unexplained_hit(
    state: DiagnosisState, results: list[Result], tests: list[ProbeResults]
) -> bool:
    """Tell whether a response went further off than any control, and no test has put that down."""
    is_refuted = state.found and any(
        len(test.treatments) >= effort.TRIES_TO_REFUTE and not test.wins for test in tests
    )
    if is_refuted or any(test.control_hits for test in tests):
        return False
    return any(
        result.divergence > max(result.probe.floor, state.noise_threshold)
        for result in results
        if result.probe and not result.probe.steadies
    )


def _lowest_load(results: list[Result], k: int) -> str:
    """Say from what load a factor showed, and what shrinking found just below that."""
    lower = [result for result in results if result.has_purpose("shrink") and result.setup.k < k]
    if not lower:
        return f" Seen from {k} requests at once."
    below = max(result.setup.k for result in lower)
    tries = [result for result in lower if result.setup.k == below]
    is_seen = any(result.probe and result.divergence > result.probe.floor for result in tries)
    how = "too rare to reproduce" if is_seen else "not seen"
    return (
        f" Seen from {k} requests at once; {how} at {below}, in {counted(len(tries), 'response')}."
    )
