"""`--against`: the traffic that showed an earlier diagnosis's findings, and nothing else."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from askagain.analysis import ALPHA
from askagain.analysis.traffic import spent_in
from askagain.diagnosis.findings.against import (
    earlier_of,
    is_settled,
    tries_to_clear,
)
from askagain.diagnosis.findings.cases import FOR_A_SURE_FAULT, Basis, bases_of
from askagain.diagnosis.findings.conclusions import conclusions_of
from askagain.diagnosis.findings.evidence import Evidence, Unit
from askagain.diagnosis.findings.sizes import GENERATION
from askagain.diagnosis.findings.so_far import SoFar
from askagain.diagnosis.findings.twins import shared_answer
from askagain.diagnosis.search import reproducing
from askagain.diagnosis.search.budget import OutOfBudgetError
from askagain.diagnosis.search.costing import send_timed
from askagain.diagnosis.search.experiment import Diagnosis, Scope
from askagain.diagnosis.search.facts import HIGH_K, facts_of
from askagain.diagnosis.search.outlook import work_of
from askagain.diagnosis.search.planner import Planner, Steps
from askagain.diagnosis.search.probing import USUAL, Prober, Question, copies_at
from askagain.diagnosis.search.replica_check import check_replicas
from askagain.diagnosis.search.sampler_checks import check_sampler
from askagain.diagnosis.search.sizing import Sizer
from askagain.diagnosis.search.twin_search import ask_twins
from askagain.errors import InputError
from askagain.option_names import option, option_at
from askagain.options import Settings
from askagain.runner.cost import Cost
from askagain.runner.settings import values_of
from askagain.runner.stored_plans import settings_of
from askagain.schema.batches import Setup
from askagain.schema.findings import Claim
from askagain.schema.plan import Arm, Prompt, PromptSet
from askagain.schema.run import Ending, Run

_WHOLE_ANSWER_EVERY = 4
_TRIES_OF_A_CLAIM = 20


class Recheck(Diagnosis):
    aimed_at: frozenset[str] = frozenset()
    """These findings are tried first. If all show again, nothing else is."""

    def __init__(
        self, before: Run, given: Settings, out: str | Path | None, file: str | None
    ) -> None:
        """Options that are given now win over the stored ones, since a fix may be one of them."""
        _check(before, given)
        self._before, self._now_given = before, given
        self.so_far_before = SoFar(Evidence.of(before))
        self.earlier = earlier_of(self.so_far_before, conclusions_of(self.so_far_before).findings)
        self.earlier.file = file
        stored = before.spec.settings if before.spec else {}
        users = [prompt for prompt in before.prompts if not prompt.own]
        highest = max(arm.setup.k for arm in before.arms if arm.setup)
        super().__init__(
            PromptSet(name=before.set_name, prompts=users),
            settings_of(before) | {"k": highest} | given,
            Scope(thorough=bool(stored.get("thorough"))),
            out,
        )
        self.usual_model = before.model

    def annotate(self, draft: Run) -> None:
        super().annotate(draft)
        draft.earlier = self.earlier

    def ceiling(self, run: Run) -> Cost:
        """It repeats a part of the earlier diagnosis, so it is likely to cost no more."""
        cost = replace(super().ceiling(run), likely_without_a_cause=None)
        earlier = spent_in(self._before).tokens
        if earlier is None or cost.likely_tokens is None:
            return cost
        return replace(cost, likely_tokens=min(cost.likely_tokens, earlier))

    def subjects(self, run: Run) -> list[Prompt]:
        return self.prompts.prompts

    def steps(self, planner: Planner) -> Steps[Ending]:
        claims = {claim.code: claim for claim in self.earlier.claims}
        yield from reproducing.as_written(planner)
        planner.account.release_reserve()
        prober = Prober(planner, USUAL)
        with suppress(OutOfBudgetError):
            if planner.so_far.replay:
                return "decided"
            calm = self._setup(self._before.arm("reference")) if "replayed" not in claims else None
            if calm:
                planner.arm(calm, "reference")
                yield from self.begin(prober)
                known = [planner.prompt(each.prompt_id) for each in self.earlier.answers]
                yield from planner.learn_usual([calm], known, 1)
            if planner.so_far.no_real_answers:
                return "decided"
            repeated = [
                (basis, claim)
                for basis in bases_of(self.so_far_before)
                if (claim := next((claims[code] for code in basis.codes if code in claims), None))
                and claim.code != "seed_ignored"
                and not basis.is_reread
            ]
            repeated.sort(key=lambda each: self.aimed_at.isdisjoint(each[0].codes))
            for index, (basis, claim) in enumerate(repeated):
                setups = (each.confirmed.unit[0].setup for each, _ in repeated[index:])
                planner.expect(_TRIES_OF_A_CLAIM * sum(work_of(planner, s, 1) for s in setups))
                yield from self._repeat(prober, basis, claim)
                if self.aimed_at and self.aimed_at <= _shown_again(planner):
                    return "decided"
            if calm and any(claim.gap for claim in claims.values()):
                yield from self._measure_sizes(prober, calm, claims)
            if calm and any(claim.is_shared_answer for claim in claims.values()):
                yield from self._ask_twins(prober, calm)
            if calm and "backends" in claims:
                yield from check_replicas(prober, calm, planner.prompts)
            if calm and not claims.keys().isdisjoint({"seed_ignored", "temperature_ignored"}):
                yield from check_sampler(prober, calm)
            yield from self.time(prober)
            return "decided"
        return "budget"

    def _measure_sizes(self, prober: Prober, calm: Setup, claims: dict[str, Claim]) -> Steps[None]:
        planner = prober.planner
        yield from planner.learn_usual([calm], planner.prompts[:1], 1)
        sizer = Sizer(prober, facts_of(planner, calm, planner.prompts, "light"), planner.prompts)
        yield from sizer.check_generation(_long_answers(claims.get(GENERATION)))
        planner.activity = "measuring how far logprobs move"
        for basis in bases_of(self.so_far_before):
            claim = next((claims[code] for code in basis.codes if code in claims), None)
            tests = (
                each for each in self.so_far_before.confirmed if each.probe.factor in basis.codes
            )
            if claim and claim.gap and (test := next(tests, None)):
                question = self._question(claim, basis, test.tried[0], test.probe.anchors)
                least = _long_answers(claim) if basis.is_reread else 1
                yield from sizer.size_factor(question, least)

    def _ask_twins(self, prober: Prober, calm: Setup) -> Steps[None]:
        planner, shared = prober.planner, shared_answer(self.so_far_before.evidence)
        assert shared
        facts = facts_of(planner, calm, planner.prompts, "light")
        yield from ask_twins(prober, facts, planner.prompt(shared.source))

    def _question(self, claim: Claim, basis: Basis, unit: Unit, anchors: list[str]) -> Question:
        usuals = [self._before.arm(name) for name in anchors]
        return Question(
            claim.code,
            self._setup(unit[0].arm),
            self._setup(usuals[0] if usuals else unit[0].arm).but(fresh=unit[0].setup.fresh),
            tuple(map(self._setup, usuals)),
            only_with=tuple(code for code in basis.codes if code != claim.code),
        )

    def begin(self, prober: Prober) -> Steps[None]:
        """Whatever must be asked before the server has met any of the traffic."""
        yield from ()

    def time(self, prober: Prober) -> Steps[None]:
        """The very requests that gave the earlier speed."""
        results = self.so_far_before.evidence.results
        if timed := [r for r in results if r.probe and r.probe.purpose == "cost"]:
            prompts = [prober.planner.prompt(result.source) for result in timed]
            yield from send_timed(prober, self._setup(timed[0].arm), prompts)

    def _repeat(self, prober: Prober, basis: Basis, claim: Claim) -> Steps[None]:
        planner, unit = prober.planner, basis.confirmed.unit
        planner.activity = f"trying {claim.code} again"
        question = self._question(claim, basis, unit, basis.confirmed.usuals)
        probe = prober.probe(question, "recheck", basis.floor)
        probe.alpha = ALPHA
        prompts = [planner.prompt(unit[0].source)] * min(len(unit), copies_at(question.tried.k))
        for count in range(1, max(tries_to_clear(claim), self.given.get("n", 0)) + 1):
            # A fix for the first token may leave the later ones as they were.
            is_whole = count % _WHOLE_ANSWER_EVERY == 0 and basis.reach
            asked = question.changed(cap=basis.reach) if is_whole else question
            yield from prober.put(asked, prompts, probe, controls=1 if question.usuals else 0)
            if count >= self.given.get("n", 0) and is_settled(
                planner.evidence.probes[probe.number]
            ):
                return

    def _setup(self, arm: Arm) -> Setup:
        assert arm.setup
        given = dict(self._now_given)
        chosen = {name: given[name] for name in ("stream", "logprobs") if name in given}
        return arm.setup.but(**chosen, k=min([arm.setup.k, *values_of(self._now_given, "k")]))


def _shown_again(planner: Planner) -> set[str]:
    probes = (each for each in planner.evidence.probes.values() if each.probe.purpose == "recheck")
    return {
        c for each in probes if is_settled(each) for c in (each.probe.factor, *each.probe.only_with)
    }


def _long_answers(claim: Claim | None) -> int:
    """To clear a fault that showed only in a rereading."""
    if claim is None:
        return 1
    return FOR_A_SURE_FAULT if claim.hits == claim.tries else tries_to_clear(claim)


def _check(before: Run, given: Settings) -> None:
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
    highest = max(arm.setup.k for arm in before.arms if arm.setup)
    if highest > HIGH_K and "k" not in given:
        raise InputError(
            f"That diagnosis held {highest:,} requests in flight. To allow as many, pass"
            f" {option_at('k', highest)}."
        )
