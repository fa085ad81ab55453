"""What a ledger shows so far: the confirmed causes, and how the request behaves when let alone."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import get_args

from askagain.analysis.backends import replay_evidence
from askagain.analysis.diagnosis.ledger import Inquiry, Ledger, Shot, is_answer
from askagain.analysis.traffic import load_of
from askagain.difference.judge import Allowances, jitter_of, judge
from askagain.difference.measuring import floor_over, said_by
from askagain.difference.repetition import repetition_in
from askagain.difference.requests import has_penalty, samples
from askagain.schema.findings import DifferenceKind
from askagain.schema.plan import SamplingRole
from askagain.schema.rates import Load
from askagain.schema.volleys import Setup

_SERIAL = 1.5
_FORKS_FOR_SAMPLING = 3


@dataclass
class Standing:
    """It is a snapshot: take another after each step."""

    ledger: Ledger

    @cached_property
    def confirmed(self) -> list[Inquiry]:
        inquiries = self.ledger.inquiries.values()
        return [each for each in inquiries if each.probe.purpose == "confirm" and each.is_found]

    @cached_property
    def found(self) -> frozenset[str]:
        return frozenset(each.probe.factor for each in self.confirmed)

    @cached_property
    def shots(self) -> list[Shot]:
        """The user's request, compared. Failed tries at steadying it say nothing of it."""
        kept = {each.probe.factor: each.controls[0][0].setup for each in self._steadyings}
        return [
            shot
            for shot in self.ledger.shots
            if shot.shift
            and shot.arm.role not in get_args(SamplingRole)
            and (not shot.setup.sampling or _samples_alike(shot.setup, kept.get("sampling")))
        ]

    @cached_property
    def current(self) -> list[Shot]:
        """Less those that were sent before a cause of varying alone was taken away."""
        shots = self.shots
        for inquiry in self._steadyings:
            before, after = inquiry.tried[0][0].setup, inquiry.controls[0][0].setup
            changed = [
                n
                for n in ("sampling", "logprobs", "kept")
                if getattr(before, n) != getattr(after, n)
            ]
            shots = [
                s for s in shots if all(getattr(s.setup, n) == getattr(after, n) for n in changed)
            ]
        return shots

    @cached_property
    def calm(self) -> list[Shot]:
        """Alone, with nothing done to provoke it."""
        return [shot for shot in self.current if _is_calm(shot)]

    @cached_property
    def noise_floor(self) -> float:
        return floor_over(shot.shift for shot in self.calm if shot.shift)

    def is_steady(self, floor: float) -> bool:
        return all(shot.distance <= floor for shot in self.calm)

    def explained_floor(self, codes: tuple[str, ...]) -> float:
        """Up to this, a difference may be the doing of those of the factors that were found."""
        found = self.found.intersection(codes)
        moved = (s.shift for s in self.current if s.shift and _is_tried_for(s, found))
        return floor_over(moved, forks_too=True)

    def tried_for(self, codes: frozenset[str] | set[str]) -> list[Shot]:
        return [shot for shot in self.shots if _is_tried_for(shot, codes)]

    def kind_of(self, shot: Shot) -> DifferenceKind:
        """Of a shot that has moved."""
        assert shot.shift
        is_sampled = "sampling" in self.found and not shot.setup.sampling
        allowed = replace(
            self.allowances,
            samples=is_sampled or samples(shot.parameters) or self.samples_regardless,
            has_penalty=has_penalty(self.ledger.run, shot.parameters),
        )
        return judge(shot.shift, allowed)

    @cached_property
    def allowances(self) -> Allowances:
        answers = {
            said_by(shot.response)
            for shot in self.ledger.shots
            if shot.arm.role == "reference" and shot.side != "tried" and is_answer(shot.response)
        }
        jitter = jitter_of(shot.shift for shot in self.shots if shot.shift)
        return Allowances(jitter, loops=any(map(repetition_in, answers)))

    @cached_property
    def samples_regardless(self) -> bool:
        """Alone, the server keeps taking tokens that it ranks well below others."""
        forks = [shot.shift for shot in self.calm if shot.shift and shot.shift.in_text]
        off_top = sum(shift.is_off_top for shift in forks)
        return off_top >= max(_FORKS_FOR_SAMPLING, len(forks) / 4)

    @cached_property
    def can_bypass(self) -> bool:
        cold = (s.response for s in self.ledger.shots if s.arm.cache == "bypass")
        return bool(self.ledger.run.server.cache_switch) and not any(r.cached_tokens for r in cold)

    @cached_property
    def counts_cached(self) -> bool:
        return any(shot.response.cached_tokens is not None for shot in self.ledger.shots)

    def was_warm(self, shot: Shot) -> bool:
        """As far as the server says."""
        counts = (each.cached_tokens for each in (shot.response, shot.anchor) if each)
        return not self.counts_cached or any(counts)

    @cached_property
    def replay(self) -> str | None:
        names = dict.fromkeys(
            s.arm.name for s in self.ledger.shots if s.arm.role in ("written", "reference")
        )
        return next(filter(None, (replay_evidence(self.ledger.results(n)) for n in names)), None)

    @cached_property
    def load(self) -> Load | None:
        """What the first volleys under load met."""
        has_arm = any(shot.arm.name == "load" for shot in self.ledger.shots)
        return load_of(self.ledger.results("load")) if has_arm else None

    @property
    def is_serial(self) -> bool:
        if slots := self.ledger.run.server.slots:
            return slots == 1
        return bool(self.load and self.load.queued and (self.load.generating_mean or 0) < _SERIAL)

    @cached_property
    def _steadyings(self) -> list[Inquiry]:
        return [each for each in self.confirmed if each.probe.steadies]


def _samples_alike(setup: Setup, other: Setup | None) -> bool:
    return other is not None and setup.sampling == other.sampling


def _is_calm(shot: Shot) -> bool:
    probe = shot.probe
    is_provoked = probe and shot.side == "tried" and not (probe.steadies or probe.factor == "alone")
    return shot.arm.role == "reference" and not is_provoked


def _is_tried_for(shot: Shot, codes: frozenset[str] | set[str]) -> bool:
    return bool(shot.probe and shot.side == "tried" and shot.probe.factor in codes)
