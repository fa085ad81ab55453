"""A request that varies even alone: taking factors away until it holds still."""

from collections.abc import Sequence
from statistics import fmean

from askagain.analysis.diagnosis.ledger import Shot, Unit
from askagain.difference.measuring import LOGPROBS_ONLY
from askagain.experiments.diagnosis.bench import Steps
from askagain.experiments.diagnosis.probing import Cause, Lead, Prober, Question
from askagain.factors import FACTORS
from askagain.factors.factor import Scene

_SCREEN_TRIALS = 4
_CLEARLY_LESS = 0.3


def steadying_cause(prober: Prober, scene: Scene, strays: list[Shot]) -> Steps[Cause | None]:
    """`strays` are the calm responses that moved. The cause's control is the steadier setup."""
    in_text = any(shot.in_text for shot in strays)
    floor = LOGPROBS_ONLY if in_text else 0.0
    hits = [shot for shot in strays if shot.distance > floor]
    for factor in FACTORS.values():
        for tried, control in factor.steadier(scene, in_text=in_text):
            # Where the two should give the same answer, one anchor serves both.
            is_same_answer = (tried.sampling, tried.kept) == (control.sampling, control.kept)
            anchors = (control,) if is_same_answer else ()
            question = Question(factor.code, tried, control, anchors, steadies=True)
            lead = Lead(question, hits, len(hits), floor)
            if (yield from _looks_steadier(prober, lead)) and (
                cause := (yield from prober.confirm(lead))
            ):
                return cause
    return None


def _looks_steadier(prober: Prober, lead: Lead) -> Steps[bool]:
    bench = prober.bench
    question = lead.question.changed(cap=prober.cap_past(lead.hits, lead.floor, lead.question))
    probe = prober.probe(question, "screen", lead.floor)
    prompt = bench.prompt(lead.hits[0].source)
    for _ in range(_SCREEN_TRIALS):
        yield from prober.put(question, [prompt], probe, controls=1)
    inquiry = bench.ledger.inquiries[probe.number]
    if not inquiry.controls:
        return False
    tried, control = _share(inquiry.tried, lead.floor), _share(inquiry.controls, lead.floor)
    return not control or control <= tried - _CLEARLY_LESS


def _share(units: Sequence[Unit], floor: float) -> float:
    return fmean([unit[0].distance > floor for unit in units] or [False])
