"""The findings `alone`, `load`, `cache` and `stream`."""

import math

from askagain.analysis import ALPHA
from askagain.analysis.arm_results import ArmResults
from askagain.analysis.first_responses import first_responses
from askagain.analysis.rates import fixed_rate, observation
from askagain.analysis.traffic import load_of
from askagain.diagnosis.migration.trials import (
    ALPHAS,
    NOT_RUN,
    STAGES,
    StagedArms,
    finding_of,
    judgement_of,
    rate_text,
)
from askagain.engines.catalogue import engine_named
from askagain.schema.base import Level
from askagain.schema.findings import Finding
from askagain.schema.formatting import counted, p_text, percent
from askagain.stats.intervals import clopper_pearson

_SERIAL = 1.5


def alone(evidence: StagedArms) -> Finding:
    rates = [
        (results, level, fixed_rate([observation("", counts) for counts in strata.values()]))
        for results in evidence.arms("reference")
        for level in results.levels
        if (strata := evidence.strata(results, level))
    ]
    if not any(rate[0] or not results.arm.one_token for results, _, rate in rates):
        return Finding(code="alone", status="untested", evidence=NOT_RUN)
    results, level, rate = max(rates, key=lambda each: _telling(*each))
    how = "with the cache bypassed" if evidence.bypassed else "after each prompt's first response"
    how += ", within one backend" if evidence.namer else ""
    if not rate[0]:
        said = f"One at a time, {how}, no pair differed: {rate_text(rate)}."
        return Finding(code="alone", status="not_seen", evidence=said, upper_bound=rate[1][1])
    said = f"One at a time, {how}, {level} differed in {rate_text(rate)} of pairs."
    if results.arm.parameters().get("temperature") != 0:
        said += " The temperature was not 0, so that is consistent with ordinary sampling."
    return Finding(code="alone", status="found", evidence=said, reaches_text=level == "text")


def _telling(results: ArmResults, level: Level, rate: tuple[float, object]) -> tuple[bool, ...]:
    share, _ = rate
    return share > 0, level == "text", not results.arm.one_token


def cache(evidence: StagedArms) -> Finding:
    warm = (
        evidence.arms("warm")
        if evidence.bypassed
        else evidence.arms("reference") + evidence.arms("first")
    )
    if (
        warm
        and evidence.counts_cached
        and not any(r.cached_tokens for s in warm for r in s.scorable)
    ):
        said = (
            "The server counts cached tokens and reported none: its cache is off, or the prompts"
            " are shorter than a cache block."
        )
        engine = engine_named(evidence.run.server.engine)
        said += f" {engine.cache_block}" if engine and engine.cache_block else ""
        return Finding(code="cache", status="untested", evidence=said)
    if not evidence.bypassed:
        return _cache_by_order(evidence)
    judgement = judgement_of(evidence, "cache", "warm")
    if judgement is None:
        return Finding(code="cache", status="untested", evidence=NOT_RUN)
    finding = finding_of("cache", judgement, "when warm", "when cold", "the prompt cache")
    if not evidence.counts_cached:
        finding.evidence += (
            " The server does not count cached tokens, so the bypass is unconfirmed."
        )
    return finding


def stream(evidence: StagedArms) -> Finding:
    if any(change.field == "stream" for change in evidence.run.preflight):
        return Finding(code="stream", status="untested", evidence="The server refuses to stream.")
    judgement = judgement_of(evidence, "stream", "stream")
    if judgement is None:
        return Finding(code="stream", status="untested", evidence=NOT_RUN)
    ways = ("when streamed", "when plain")
    here, there = ways if judgement.trial.results.arm.stream else reversed(ways)
    return finding_of("stream", judgement, here, there, "streaming")


def _cache_by_order(evidence: StagedArms) -> Finding:
    weaker = (
        " The cache cannot be bypassed here, so first responses stand in for cold ones, which is"
        " weaker."
    )
    tests = []
    for stage in STAGES:
        by_arm = evidence.arms("first", stage) + [
            s for s in evidence.arms("reference", 1) if stage == 1 and not s.arm.one_token
        ]
        levels = dict.fromkeys(level for results in by_arm for level in results.levels)
        for level in levels:
            tested = [
                s
                for s in by_arm
                if (level == "logprobs" or not s.arm.one_token) and evidence.strata(s, level)
            ]
            if (first := first_responses(tested, level, evidence.namer)).prompts:
                tests.append((first, level, ALPHAS["cache"] / (len(STAGES) * len(levels))))
    if not tests:
        return Finding(code="cache", status="untested", evidence=NOT_RUN)
    first, level, alpha = min(tests, key=lambda result: (result[0].p_value, -result[0].prompts))
    said = (
        f"The first response stood alone in its {level} on {first.alone} of"
        f" {counted(first.prompts, 'prompt')}"
    )
    finding = Finding(code="cache", status="not_seen", evidence="", p_value=first.p_value)
    if first.p_value <= alpha:
        finding.status = "found"
        finding.reaches_text = any(
            f.alone > 0 and not f.later_differ for f, each, _ in tests if each == "text"
        )
        said += (
            f" ({p_text(first.p_value)}). That is consistent with an effect of the prompt cache."
        )
    elif (
        first.p_value <= ALPHA
        or (first.alone and not first.later_differ)
        or first.alone == first.prompts
    ):
        finding.status = "inconclusive"
        said += f" ({p_text(first.p_value)}), too few or too noisy to attribute."
    else:
        finding.upper_bound = clopper_pearson(first.alone, first.prompts)[1]
        said += f" (at most {percent(finding.upper_bound)}), no more than any other response."
    finding.evidence = said + weaker
    return finding


def load(evidence: StagedArms) -> Finding:
    judgement = judgement_of(evidence, "load", "load")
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


def _descend(evidence: StagedArms, finding: Finding, top: int) -> None:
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
