"""`diagnose --against`: send the traffic that showed an earlier diagnosis's findings, and no other.

Each earlier finding is kept as a claim. `fix_verdict.py` then judges whether it still holds.
"""

from dataclasses import replace
from pathlib import Path

from askagain import limits
from askagain.analysis import ALPHA
from askagain.diagnosis import effort
from askagain.diagnosis.algorithm import examination_for
from askagain.diagnosis.budget import OutOfBudgetError
from askagain.diagnosis.checks.examination import check_named, examine
from askagain.diagnosis.conclusions import conclusions_of
from askagain.diagnosis.detector import long_answers_to_clear, tries_to_clear
from askagain.diagnosis.detectors.generation import GENERATION
from askagain.diagnosis.evidence import ProbeResults, Result
from askagain.diagnosis.experiment import Diagnosis, Scope
from askagain.diagnosis.fix_verdict import earlier_of, repeatable_triggers, tries_to_recheck
from askagain.diagnosis.long_inputs import reread_another
from askagain.diagnosis.planner import Planner, Steps
from askagain.diagnosis.prober import Hypothesis, Prober, copies_in
from askagain.diagnosis.reference import repeat_as_written
from askagain.diagnosis.registry import DETECTORS, all_causes, cause_named, state_of
from askagain.diagnosis.search import Search
from askagain.diagnosis.sizing import Sizer
from askagain.diagnosis.speed import Work
from askagain.diagnosis.timing import send_timed
from askagain.diagnosis.triggers import Trigger
from askagain.errors import InputError
from askagain.option_names import option, option_with_value
from askagain.options import Settings
from askagain.runner.settings import values_of
from askagain.runner.stored_plans import settings_of
from askagain.schema.batches import Setup
from askagain.schema.findings import Claim
from askagain.schema.plan import Arm, Prompt, PromptSet
from askagain.schema.run import Ending, Run


class FixCheck(Diagnosis):
    """The experiment that checks a fix."""

    aimed_at: frozenset[str] = frozenset()
    """The codes of the findings to try first. If all of them show again, nothing else is tried."""

    def __init__(
        self, before: Run, given: Settings, out: str | Path | None, file: str | None
    ) -> None:
        """Options that are given now win over the stored ones, since a fix may be one of them."""
        _refuse_unless_repeatable(before, given)
        self.before, self._now_given = state_of(before), given
        self.earlier = earlier_of(self.before, conclusions_of(self.before))
        self.earlier.file = file
        stored = before.spec.settings if before.spec else {}
        super().__init__(
            PromptSet(name=before.set_name, prompts=[p for p in before.prompts if not p.own]),
            settings_of(before) | {"k": _highest_load(before)} | given,
            Scope(thorough=bool(stored.get("thorough"))),
            out,
        )
        self.default_model = before.model

    def annotate(self, draft: Run) -> None:
        super().annotate(draft)
        draft.earlier = self.earlier

    def subjects(self, run: Run) -> list[Prompt]:
        return self.prompts.prompts

    def steps(self, planner: Planner) -> Steps[Ending]:
        yield from repeat_as_written(planner, DETECTORS)
        planner.account.release_reserve()
        try:
            if not (planner.state.stopped_by and planner.state.stopped_by.spoils_the_checks):
                yield from self.examine(planner)
            if not planner.state.stopped_by:
                yield from self._check(Prober(planner, effort.DEFAULT_PATIENCE))
        except OutOfBudgetError:
            return "budget"
        return "decided"

    def examine(self, planner: Planner) -> Steps[None]:
        """Check that the server works, and send again what failed a check before."""
        exam = examination_for(planner)
        yield from examine(exam)
        for claim in self.earlier.claims:
            check = check_named(claim.code)
            if (
                check
                and not check.own_fault(planner.state)
                and (fault := check.own_fault(self.before))
            ):
                exam.max_k = min(values_of(self._now_given, "k"), default=limits.K)
                yield from check.retry(exam, fault, tries_to_recheck(claim), self.before.run)

    def begin(self, prober: Prober) -> Steps[None]:
        """Send whatever must be asked before the server has met any of the traffic."""
        yield from ()

    def time(self, prober: Prober) -> Steps[None]:
        """Time the very requests that gave the earlier speed."""
        if timed := [
            result for result in self.before.evidence.results if result.has_purpose("cost")
        ]:
            prompts = [prober.planner.prompt(result.source) for result in timed]
            yield from send_timed(prober, self._setup_of(timed[0].arm), prompts)

    def _check(self, prober: Prober) -> Steps[None]:
        planner = prober.planner
        claims = {claim.code: claim for claim in self.earlier.claims if not check_named(claim.code)}
        if any(cause_named(code).hides_the_engine for code in claims):
            # That diagnosis got no further than the written requests, which have been repeated.
            return
        if self.earlier.claims and not claims:
            return
        reference = self._setup_of(self.before.run.arm("reference"))
        planner.arm(reference, "reference")
        yield from self.begin(prober)
        identifying = [planner.prompt(answer.prompt_id) for answer in self.earlier.answers]
        yield from planner.get_references([reference], identifying, 1)
        if planner.state.no_real_answers:
            return
        search = Search(prober, reference, planner.prompts, effort=effort.BROKEN)
        triggers = [
            (trigger, claim)
            for trigger in repeatable_triggers(self.before)
            if (claim := next((claims[code] for code in trigger.codes if code in claims), None))
        ]
        if (yield from self._repeat_all(search, triggers)):
            return
        if any(claim.gap for claim in claims.values()):
            yield from planner.get_references([reference], planner.prompts[:1], 1)
            own = (t for t, claim in triggers if claim.code == GENERATION.code)
            like = next((self._as_before(planner, trigger) for trigger in own), None)
            answers = long_answers_to_clear(claims.get(GENERATION.code))
            yield from GENERATION.reread_idle_answers(search, answers, like)
            yield from self._measure_sizes(search, triggers)
        for cause in all_causes():
            if cause.code in claims:
                yield from cause.retry(search, claims[cause.code], self.before)
        yield from self.time(prober)

    def _repeat_all(self, search: Search, triggers: list[tuple[Trigger, Claim]]) -> Steps[bool]:
        """Repeat each trigger, and tell whether all that it is aimed at have shown again."""
        left = [
            (trigger, claim)
            for trigger, claim in triggers
            if cause_named(claim.code).is_rechecked_by_its_trigger and not trigger.needs_rereading
        ]
        left.sort(key=lambda pair: self.aimed_at.isdisjoint(pair[0].codes))
        shown_again: set[str] = set()
        for index, (trigger, claim) in enumerate(left):
            works = (
                search.work_of(later.confirmed.batch[0].setup, 1) * 2 * tries_to_clear(its_claim)
                for later, its_claim in left[index:]
            )
            search.planner.forecast.begin(None, sum(works, Work()))
            if (yield from self._repeat(search.prober, trigger, claim)):
                shown_again.update(trigger.codes)
            if self.aimed_at and self.aimed_at <= shown_again:
                return True
        return False

    def _repeat(self, prober: Prober, trigger: Trigger, claim: Claim) -> Steps[bool]:
        """Send a trigger until it would have shown, and tell whether it certainly still does."""
        planner, batch, min_tries = prober.planner, trigger.confirmed.batch, self.given.get("n", 0)
        planner.activity = f"trying {claim.code} again"
        hypothesis = self._hypothesis(claim, trigger, batch[0], trigger.confirmed.reference_arms)
        probe = prober.probe(hypothesis, "recheck", trigger.threshold)
        probe.alpha = ALPHA
        prompts = [planner.prompt_from(self.before.run, batch[0].source)] * min(
            len(batch), copies_in(hypothesis.treatment)
        )
        for count in range(1, max(tries_to_clear(claim), min_tries) + 1):
            is_whole = count % effort.WHOLE_ANSWER_EVERY == 0
            asked = self._as_screened(hypothesis, trigger) if is_whole else hypothesis
            yield from prober.send(
                asked, prompts, probe, controls=1 if hypothesis.references else 0
            )
            if count >= min_tries and _is_still_there(planner.evidence.probes[probe.number]):
                return True
        return False

    def _as_screened(self, hypothesis: Hypothesis, trigger: Trigger) -> Hypothesis:
        """Return the hypothesis with the cap and the load of its screen, which a test may lower."""
        k = min([trigger.screened_k, *values_of(self._now_given, "k")])
        treatment = hypothesis.treatment
        if treatment.company == ("alike",):
            hypothesis = replace(hypothesis, treatment=treatment.but(k=max(k, treatment.k)))
        return hypothesis.changed(cap=trigger.screened_cap or treatment.cap)

    def _as_before(self, planner: Planner, trigger: Trigger) -> tuple[Setup, Prompt]:
        """Return the setup and the prompt of the answer that showed a fault."""
        shown = trigger.confirmed.batch[0]
        return self._setup_of(shown.arm), planner.prompt_from(self.before.run, shown.source)

    def _measure_sizes(self, search: Search, triggers: list[tuple[Trigger, Claim]]) -> Steps[None]:
        """Measure again each factor that was a bug by its size."""
        search.planner.activity = "measuring how far logprobs move"
        for trigger, claim in triggers:
            tests = [test for test in self.before.confirmed if test.probe.factor in trigger.codes]
            if not (claim.gap and tests):
                continue
            tested = tests[-1].treatments[-1][0]
            anchors = tested.probe.anchors if tested.probe else []
            hypothesis = self._hypothesis(claim, trigger, tested, anchors)
            probe = search.prober.probe(hypothesis, "size")
            for _ in range(long_answers_to_clear(claim) if trigger.needs_rereading else 0):
                if search.state.sizes.trusts_rereading and not search.state.shows_a_bug(
                    trigger.codes
                ):
                    yield from reread_another(
                        search, *self._as_before(search.planner, trigger), probe
                    )
            own = [search.planner.prompt_from(self.before.run, tested.source)]
            prompts = own if tested.prompt.is_long_input else search.prompts
            yield from Sizer(search, prompts).measure(hypothesis)

    def _hypothesis(
        self, claim: Claim, trigger: Trigger, like: Result, reference_arms: list[str]
    ) -> Hypothesis:
        """Make the hypothesis whose treatment is sent like an earlier response."""
        references = tuple(self._setup_of(self.before.run.arm(name)) for name in reference_arms)
        treatment = self._setup_of(like.arm)
        control = (references[0] if references else treatment).but(fresh=treatment.fresh)
        only_with = tuple(code for code in trigger.codes if code != claim.code)
        return Hypothesis(claim.code, treatment, control, references, only_with)

    def _setup_of(self, arm: Arm) -> Setup:
        """Return an earlier arm's setup, with the streaming, logprobs and load given now."""
        assert arm.setup
        given = dict(self._now_given)
        chosen = {name: given[name] for name in ("stream", "logprobs") if name in given}
        return arm.setup.but(**chosen, k=min([arm.setup.k, *values_of(self._now_given, "k")]))


def _is_still_there(retried: ProbeResults) -> bool:
    is_plain = not retried.control_hits and 2 * len(retried.hits) >= len(retried.treatments)
    return retried.is_confirmed or (is_plain and len(retried.hits) >= effort.HITS_TO_SETTLE)


def _highest_load(run: Run) -> int:
    return max(arm.setup.k for arm in run.arms if arm.setup)


def _refuse_unless_repeatable(before: Run, given: Settings) -> None:
    again = f"Run a diagnosis without {option('against')} first, and name its file."
    faults = {
        "is not a diagnosis": before.kind != "diagnosis",
        "is from an askagain that stored no plan to repeat": not before.is_search,
        "is redacted, so it has no prompts to send": before.redacted,
        "does not match its digest": not before.intact,
        "is itself a check of a fix": before.earlier is not None,
    }
    if fault := next((fault for fault, holds in faults.items() if holds), None):
        raise InputError(f"The run for {option('against')} {fault}. {again}")
    for name in ("system", "system_file"):
        if name in given:
            raise InputError(
                f"{option('against')} sends the stored prompts. Leave {option(name)} out."
            )
    if (highest := _highest_load(before)) > effort.TOP_K and "k" not in given:
        raise InputError(
            f"That diagnosis held {highest:,} requests in flight. To allow as many, pass"
            f" {option_with_value('k', highest)}."
        )
