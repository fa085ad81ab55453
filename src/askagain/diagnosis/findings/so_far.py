"""What the evidence shows so far: the confirmed factors, and how the request behaves alone."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import get_args

from askagain.analysis.backends import replay_evidence
from askagain.analysis.blind_spots import BlindSpot
from askagain.analysis.traffic import load_of
from askagain.diagnosis.findings.blindness import no_real_answers
from askagain.diagnosis.findings.evidence import Evidence, ProbeResults, Result, is_answer
from askagain.diagnosis.findings.lasting import Change, watched_change
from askagain.diagnosis.findings.replicas import Replicas, replicas_in
from askagain.diagnosis.findings.sizes import Sizes
from askagain.difference.alignment import generated_text
from askagain.difference.divergence import LOOP, floor_over
from askagain.difference.judge import (
    Allowances,
    jitter_of,
    judge,
    samples,
    server_penalises,
    sets_a_penalty,
)
from askagain.difference.repetition import loops_by_itself
from askagain.schema.batches import Setup
from askagain.schema.findings import DifferenceKind
from askagain.schema.plan import SEED_FIELDS, SamplingRole
from askagain.schema.rates import Load
from askagain.schema.run import Run

_SERIAL = 1.5
_FORKS_FOR_SAMPLING = 3


@dataclass
class SoFar:
    """It is a snapshot: take another after each step."""

    evidence: Evidence

    @cached_property
    def confirmed(self) -> list[ProbeResults]:
        probes = self.evidence.probes.values()
        return [each for each in probes if each.probe.purpose == "confirm" and each.is_found]

    @cached_property
    def found(self) -> frozenset[str]:
        return frozenset(each.probe.factor for each in self.confirmed)

    def may_act(self, codes: Collection[str]) -> bool:
        """Tell whether any of these factors was found, or was left out and so never cleared."""
        return any(code in self.found or is_left_out(self.evidence.run, code) for code in codes)

    @cached_property
    def results(self) -> list[Result]:
        """The user's request, compared. Failed tries at steadying it say nothing of it."""
        kept = {each.probe.factor: each.controls[0][0].setup for each in self._steadyings}
        # Around a lasting change, a response may have been set against an answer from before it.
        change = self.watched_change
        doubtful = (
            {id(r) for r in change.between if not r.is_tried_for(self.found)} if change else ()
        )
        return [
            result
            for result in self.evidence.results
            if result.difference
            and id(result) not in doubtful
            and result.arm.role not in get_args(SamplingRole)
            and (not result.setup.sampling or _samples_alike(result.setup, kept.get("sampling")))
        ]

    @cached_property
    def watched_change(self) -> Change | None:
        return watched_change(self.evidence) if self.evidence.rebased else None

    @cached_property
    def replicas(self) -> Replicas | None:
        return replicas_in(self.evidence)

    @cached_property
    def no_real_answers(self) -> BlindSpot | None:
        return no_real_answers(self.evidence)

    @property
    def is_pointless(self) -> bool:
        """No factor can be tested on such a server."""
        return bool(self.replay or self.replicas or self.no_real_answers)

    @property
    def is_of_vectors(self) -> bool:
        return any(result.response.vectors for result in self.evidence.results[:8])

    @property
    def was_steadied(self) -> bool:
        return bool(self._steadyings)

    @cached_property
    def current(self) -> list[Result]:
        """Less those that were sent before a cause of varying alone was taken away."""
        results = self.results
        for probed in self._steadyings:
            before, after = probed.tried[0][0].setup, probed.controls[0][0].setup
            changed = [
                n
                for n in ("sampling", "logprobs", "kept")
                if getattr(before, n) != getattr(after, n)
            ]
            results = [
                s for s in results if all(getattr(s.setup, n) == getattr(after, n) for n in changed)
            ]
        return results

    @cached_property
    def calm(self) -> list[Result]:
        """Alone, with nothing done to provoke it."""
        return [result for result in self.current if _is_calm(result)]

    @cached_property
    def noise_floor(self) -> float:
        return floor_over(result.difference for result in self.calm if result.difference)

    def is_steady(self, floor: float) -> bool:
        return all(result.distance <= floor for result in self.calm)

    def explained_floor(self, codes: tuple[str, ...]) -> float:
        """Up to this, a difference may be the doing of those of the factors that were found."""
        found = self.found.intersection(codes)
        moved = (s.difference for s in self.current if s.difference and s.is_tried_for(found))
        return floor_over(moved, forks_too=True)

    def tried_for(self, codes: frozenset[str] | set[str]) -> list[Result]:
        return [result for result in self.results if result.is_tried_for(codes)]

    def kind_of(self, result: Result) -> DifferenceKind:
        """Of a result that has moved."""
        assert result.difference
        is_sampled = "sampling" in self.found and not result.setup.sampling
        allowed = replace(
            self.allowances,
            samples=is_sampled or samples(result.parameters) or self.samples_regardless,
            has_penalty=self.allowances.has_penalty or sets_a_penalty(result.parameters),
            # A seed that is lost beside requests without one is sampling, and has its own advice.
            has_a_seed=not result.parameters.keys().isdisjoint(SEED_FIELDS)
            and "unseeded" not in result.setup.company
            and not (is_sampled or self._varies_alone),
        )
        return judge(result.difference, allowed)

    @cached_property
    def allowances(self) -> Allowances:
        answers = {
            generated_text(result.response)
            for result in self.evidence.results
            if result.arm.role == "reference"
            and result.side != "tried"
            and is_answer(result.response)
        }
        jitter = jitter_of(result.difference for result in self.results if result.difference)
        return Allowances(
            jitter,
            loops=any(map(loops_by_itself, answers)),
            has_penalty=server_penalises(self.evidence.run),
        )

    @cached_property
    def has_collapsed(self) -> bool:
        """No lossy setting excuses that."""
        grave = (result for result in self.results if result.distance >= LOOP)
        return any(self.kind_of(result) in ("leak", "corruption") for result in grave)

    @cached_property
    def sizes(self) -> Sizes:
        return Sizes(self.evidence, self.results, self.calm)

    @cached_property
    def samples_regardless(self) -> bool:
        """Alone, the server keeps taking tokens that it ranks well below others."""
        forks = [
            result.difference
            for result in self.calm
            if result.difference and result.difference.in_text
        ]
        off_top = sum(difference.is_off_top for difference in forks)
        has_own_penalty = self.evidence.run.server.repeat_penalty is not None
        return not has_own_penalty and off_top >= max(_FORKS_FOR_SAMPLING, len(forks) / 4)

    @cached_property
    def can_bypass(self) -> bool:
        cold = (s.response for s in self.evidence.results if s.arm.cache == "bypass")
        return bool(self.evidence.run.server.cache_switch) and not any(
            r.cached_tokens for r in cold
        )

    @cached_property
    def counts_cached(self) -> bool:
        return any(result.response.cached_tokens is not None for result in self.evidence.results)

    def was_warm(self, result: Result) -> bool:
        """As far as the server says."""
        counts = (each.cached_tokens for each in (result.response, result.usual) if each)
        return not self.counts_cached or any(counts)

    @cached_property
    def replay(self) -> str | None:
        names = dict.fromkeys(
            s.arm.name for s in self.evidence.results if s.arm.role in ("written", "reference")
        )
        return next(
            filter(None, (replay_evidence(self.evidence.arm_results(n)) for n in names)), None
        )

    @cached_property
    def load(self) -> Load | None:
        """What the first volleys under load met."""
        has_arm = any(result.arm.name == "load" for result in self.evidence.results)
        return load_of(self.evidence.arm_results("load")) if has_arm else None

    @property
    def is_serial(self) -> bool:
        if slots := self.evidence.run.server.slots:
            return slots == 1
        return bool(self.load and self.load.queued and (self.load.generating_mean or 0) < _SERIAL)

    @cached_property
    def _varies_alone(self) -> bool:
        return any(result.in_text for result in self.calm)

    @cached_property
    def _steadyings(self) -> list[ProbeResults]:
        return [each for each in self.confirmed if each.probe.steadies]


def is_left_out(run: Run, code: str) -> bool:
    """Tell whether `--only` kept the diagnosis from trying this."""
    only = run.spec.settings.get("only") if run.spec else None
    return isinstance(only, str) and code not in only.split(",")


def _samples_alike(setup: Setup, other: Setup | None) -> bool:
    return other is not None and setup.sampling == other.sampling


def _is_calm(result: Result) -> bool:
    probe = result.probe
    is_provoked = (
        probe and result.side == "tried" and not (probe.steadies or probe.factor == "alone")
    )
    return result.arm.role == "reference" and not is_provoked
