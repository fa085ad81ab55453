"""The finding `load`, and the K from which it shows."""

import math

from askagain.analysis import ALPHA
from askagain.analysis.staged.judging import NOT_RUN, finding_of, judge
from askagain.analysis.staged.trials import Evidence
from askagain.analysis.traffic import load_of
from askagain.schema.findings import Finding

_SERIAL = 1.5


def load(evidence: Evidence) -> Finding:
    judgement = judge(evidence, "load", "load")
    if judgement is None:
        return Finding(code="load", status="untested", evidence=NOT_RUN)
    top = judgement.trial.results.arm
    finding = finding_of("load", judgement, f"at K={top.k}", "alone", "load")
    report = load_of(evidence.headline)
    at_once = (
        evidence.run.server.slots or report.generating_mean
        if report.queued
        else report.in_flight_mean
    )
    # With a cache that cannot be bypassed, taking turns alone changes what is cached.
    if (
        at_once is not None
        and at_once < _SERIAL
        and not (evidence.bypassed and finding.status == "found")
    ):
        said = "The server worked on one request at a time, so it never met any load."
        if judgement.status == "not_seen":
            said += f" {finding.evidence}"
        else:
            said += (
                " Responses still differed, which is consistent with prompts displacing each other"
                f" from the cache. {judgement.trial.figures('in turns', 'back to back')}"
            )
        return Finding(code="load", status="untested", evidence=said)
    if finding.status == "found":
        _descend(evidence, finding, top.k or 1)
    elif report.is_saturated:
        finding.evidence += " The client was saturated, so the load that was reached is unknown."
    elif at_once is not None and at_once < 0.75 * (top.k or 1):
        finding.evidence += (
            f" Only about {at_once:.0f} were served at once, so higher load is untested."
        )
    return finding


def load_arm(evidence: Evidence) -> str | None:
    """The cheapest arm that shows load by itself, to be repeated at lower K."""
    judgement = judge(evidence, "load", "load")
    if judgement is None or judgement.status != "found":
        return None
    cheap = (
        t
        for t in judgement.trials
        if t.results.arm.one_token and t.p_value <= judgement.trial.p_value
    )
    return next(cheap, judgement.trial).results.arm.name


def _descend(evidence: Evidence, finding: Finding, top: int) -> None:
    """Say from which K load shows. This follows a finding, so it needs no share of the 1%."""
    ladder = evidence.arms("ladder")
    rungs = {
        s.arm.k or 1: [t for level in s.levels if (t := evidence.trial(s, level))] for s in ladder
    }
    if len(rungs) < math.ceil(math.log2(top)) - 1 or not all(rungs.values()):
        finding.evidence += " The ladder of lower K is unfinished or unscorable."
        return
    alpha = ALPHA / (2 * max(sum(map(len, rungs.values())), 1))
    lowest = min(
        (k for k, trials in rungs.items() if any(t.p_value <= alpha for t in trials)), default=top
    )
    finding.from_k = lowest
    finding.evidence += f" Seen from K={lowest}"
    if below := max((k for k in rungs if k < lowest), default=None):
        hints = any(t.differs and not evidence.is_noisy_alone(t.level) for t in rungs[below])
        is_unsure = hints or all(trial.is_blind(alpha) for trial in rungs[below])
        finding.evidence += f"; {'inconclusive' if is_unsure else 'not seen'} at K={below}"
    finding.evidence += "."
