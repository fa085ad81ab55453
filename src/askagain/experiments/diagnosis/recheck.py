"""`--against`: the traffic that showed an earlier diagnosis's findings, and nothing else."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from askagain.analysis import ALPHA
from askagain.analysis.diagnosis.against import (
    THROUGHPUT_VOLLEYS,
    earlier_of,
    is_settled,
    tries_to_clear,
)
from askagain.analysis.diagnosis.cases import Basis, bases_of
from askagain.analysis.diagnosis.conclusions import conclusions_of
from askagain.analysis.diagnosis.ledger import Ledger
from askagain.analysis.diagnosis.standing import Standing
from askagain.analysis.traffic import spent_in
from askagain.errors import InputError
from askagain.experiments.diagnosis import reproducing
from askagain.experiments.diagnosis.bench import Bench, Order, Steps
from askagain.experiments.diagnosis.budget import OutOfBudgetError
from askagain.experiments.diagnosis.diagnosis import Diagnosis
from askagain.experiments.diagnosis.probing import USUAL, Prober, Question, copies_at
from askagain.experiments.diagnosis.sampler_checks import check_sampler
from askagain.experiments.diagnosis.scenes import HIGH_K
from askagain.experiments.stored_plans import settings_of
from askagain.measuring.cost import Cost
from askagain.measuring.settings import values_of
from askagain.option_names import option, option_at
from askagain.options import Settings
from askagain.schema.plan import Arm, Prompt, PromptSet
from askagain.schema.run import Ending, Run
from askagain.schema.volleys import Claim, Setup

_WHOLE_ANSWER_EVERY = 4
_FOR_BACKENDS = 24


class Recheck(Diagnosis):
    def __init__(
        self, before: Run, given: Settings, out: str | Path | None, file: str | None
    ) -> None:
        """Options that are given now win over the stored ones, since a fix may be one of them."""
        _check(before, given)
        self._before, self._now_given = before, given
        self._standing = Standing(Ledger.of(before))
        self._earlier = earlier_of(self._standing, conclusions_of(self._standing).findings)
        self._earlier.file = file
        if not self._earlier.claims:
            raise InputError(
                f"That diagnosis found nothing, so there is nothing to confirm. Leave"
                f" {option('against')} out."
            )
        stored = before.spec.settings if before.spec else {}
        users = [prompt for prompt in before.prompts if not prompt.own]
        highest = max(arm.setup.k for arm in before.arms if arm.setup)
        super().__init__(
            PromptSet(name=before.set_name, prompts=users),
            settings_of(before) | {"k": max(highest, 2)} | given,
            thorough=bool(stored.get("thorough")),
            out=out,
        )
        self.usual_model = before.model

    def annotate(self, draft: Run) -> None:
        super().annotate(draft)
        draft.earlier = self._earlier

    def ceiling(self, run: Run) -> Cost:
        """It repeats a part of the earlier diagnosis, so it is likely to cost no more."""
        cost = super().ceiling(run)
        earlier = spent_in(self._before).tokens
        if earlier is None or cost.likely_tokens is None:
            return cost
        return replace(cost, likely_tokens=min(cost.likely_tokens, earlier))

    def subjects(self, run: Run) -> list[Prompt]:
        return self.prompts.prompts

    def steps(self, bench: Bench) -> Steps[Ending]:
        claims = {claim.code: claim for claim in self._earlier.claims}
        bench.requests_left = 20 * len(claims)
        yield from reproducing.as_written(bench)
        bench.account.release_reserve()
        prober = Prober(bench, USUAL)
        with suppress(OutOfBudgetError):
            if bench.standing.replay:
                return "decided"
            yield from self._repeat_load(bench)
            for basis in bases_of(self._standing):
                claim = next((claims[code] for code in basis.codes if code in claims), None)
                if claim and claim.code != "seed_ignored":
                    yield from self._repeat(prober, basis, claim)
                    bench.requests_left = max(bench.requests_left - 20 * len(basis.codes), 1)
            calm = self._setup(self._before.arm("reference")) if "replayed" not in claims else None
            if calm and "backends" in claims:
                yield from bench.send([Order("anchor", calm, bench.prompts[:1] * _FOR_BACKENDS)])
            if calm and not claims.keys().isdisjoint({"seed_ignored", "temperature_ignored"}):
                yield from check_sampler(prober, calm)
            return "decided"
        return "budget"

    def _repeat_load(self, bench: Bench) -> Steps[None]:
        """The very volleys that gave the earlier throughput."""
        bench.activity = "measuring throughput"
        volleys = [v for step in self._before.steps for v in step.volleys if v.arm == "load"]
        sources = {prompt.id: prompt.source or prompt.id for prompt in self._before.prompts}
        for volley in volleys[:THROUGHPUT_VOLLEYS]:
            prompts = [bench.prompt(sources[prompt_id]) for prompt_id, _ in volley.requests]
            setup = self._setup(self._before.arm("load"))
            bench.arm(setup, "load")
            yield from bench.send([Order("anchor", setup, prompts[: setup.k])])

    def _repeat(self, prober: Prober, basis: Basis, claim: Claim) -> Steps[None]:
        bench, unit = prober.bench, basis.confirmed.unit
        bench.activity = f"trying {claim.code} again"
        anchors = [self._before.arm(name) for name in basis.confirmed.anchors]
        question = Question(
            claim.code,
            self._setup(unit[0].arm),
            self._setup(anchors[0] if anchors else unit[0].arm).but(fresh=unit[0].setup.fresh),
            tuple(map(self._setup, anchors)),
            only_with=tuple(code for code in basis.codes if code != claim.code),
        )
        probe = prober.probe(question, "recheck", basis.floor)
        probe.alpha = ALPHA
        prompts = [bench.prompt(unit[0].source)] * min(len(unit), copies_at(question.tried.k))
        for count in range(1, max(tries_to_clear(claim), self.given.get("n", 0)) + 1):
            # A fix for the first token may leave the later ones as they were.
            is_whole = count % _WHOLE_ANSWER_EVERY == 0 and basis.reach
            asked = question.changed(cap=basis.reach) if is_whole else question
            yield from prober.put(asked, prompts, probe, controls=1 if anchors else 0)
            if count >= self.given.get("n", 0) and is_settled(bench.ledger.inquiries[probe.number]):
                return

    def _setup(self, arm: Arm) -> Setup:
        assert arm.setup
        given = dict(self._now_given)
        chosen = {name: given[name] for name in ("stream", "logprobs") if name in given}
        return arm.setup.but(**chosen, k=min([arm.setup.k, *values_of(self._now_given, "k")]))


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
