"""A request that varies even alone: taking factors away until it holds still."""

from collections.abc import Sequence
from statistics import fmean

from askagain.diagnosis.factors import FACTORS
from askagain.diagnosis.factors.factor import Facts
from askagain.diagnosis.findings.evidence import Result, Unit
from askagain.diagnosis.search.planner import Steps
from askagain.diagnosis.search.probing import ConfirmedFactor, Lead, Prober, Question
from askagain.difference.divergence import LOGPROBS_ONLY

_SCREEN_TRIALS = 4
_CLEARLY_LESS = 0.3


def steadying_cause(
    prober: Prober, facts: Facts, strays: list[Result]
) -> Steps[ConfirmedFactor | None]:
    """`strays` are the calm responses that moved. The cause's control is the steadier setup."""
    in_text = any(result.in_text for result in strays)
    floor = LOGPROBS_ONLY if in_text else 0.0
    hits = [result for result in strays if result.distance > floor]
    for factor in FACTORS.values():
        for tried, control in factor.steadier(facts, in_text=in_text):
            # Where the two should give the same answer, one usual answer serves both.
            is_same_answer = (tried.sampling, tried.kept) == (control.sampling, control.kept)
            usuals = (control,) if is_same_answer else ()
            question = Question(factor.code, tried, control, usuals, steadies=True)
            lead = Lead(question, hits, len(hits), floor)
            if (yield from _looks_steadier(prober, lead)) and (
                cause := (yield from prober.confirm(lead))
            ):
                return cause
    return None


def _looks_steadier(prober: Prober, lead: Lead) -> Steps[bool]:
    planner = prober.planner
    question = lead.question.changed(cap=prober.cap_past(lead.hits, lead.floor, lead.question))
    probe = prober.probe(question, "screen", lead.floor)
    prompt = planner.prompt(lead.hits[0].source)
    for _ in range(_SCREEN_TRIALS):
        yield from prober.put(question, [prompt], probe, controls=1)
    probed = planner.evidence.probes[probe.number]
    if not probed.controls:
        return False
    tried, control = _share(probed.tried, lead.floor), _share(probed.controls, lead.floor)
    return not control or control <= tried - _CLEARLY_LESS


def _share(units: Sequence[Unit], floor: float) -> float:
    return fmean([unit[0].distance > floor for unit in units] or [False])
