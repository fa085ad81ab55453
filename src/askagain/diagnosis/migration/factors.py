"""The findings `alone`, `load`, `cache` and `stream`."""

import math

from askagain.analysis import ALPHA
from askagain.analysis.arm_results import ArmResults
from askagain.analysis.first_responses import first_responses
from askagain.analysis.rates import fixed_rate, observation
from askagain.analysis.traffic import load_of
from askagain.diagnosis.migration.trials import (
    ALPHAS,
    STAGES,
    StagedArms,
    finding_of,
    rate_text,
    untested,
)
from askagain.schema.base import Level
from askagain.schema.findings import Finding
from askagain.schema.formatting import counted, p_text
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
        return untested("alone")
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
        return untested(
            "cache",
            "The server counts cached tokens and reported none: its cache is off, or the prompts"
            " are shorter than a cache block.",
        )
    if not evidence.bypassed:
        return _cache_by_order(evidence)
    finding = finding_of(evidence, "cache", "warm")
    if finding.status != "untested" and not evidence.counts_cached:
        finding.evidence += (
            " The server does not count cached tokens, so the bypass is unconfirmed."
        )
    return finding


def stream(evidence: StagedArms) -> Finding:
    if any(change.field == "stream" for change in evidence.run.preflight):
        return untested("stream", "The server refuses to stream.")
    return finding_of(evidence, "stream", "stream")


def _cache_by_order(evidence: StagedArms) -> Finding:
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
        return untested("cache")
    first, level, alpha = min(tests, key=lambda result: (result[0].p_value, -result[0].prompts))
    said = (
        f"The first response stood alone in its {level} on {first.alone} of"
        f" {counted(first.prompts, 'prompt')} ({p_text(first.p_value)}). The cache cannot be"
        " bypassed here, so first responses stand in for cold ones, which is weaker."
    )
    finding = Finding(code="cache", status="not_seen", evidence=said, p_value=first.p_value)
    if first.p_value <= alpha:
        finding.status = "found"
        finding.reaches_text = any(
            f.alone > 0 and not f.later_differ for f, each, _ in tests if each == "text"
        )
    elif (
        first.p_value <= ALPHA
        or (first.alone and not first.later_differ)
        or first.alone == first.prompts
    ):
        finding.status = "inconclusive"
    else:
        finding.upper_bound = clopper_pearson(first.alone, first.prompts)[1]
    return finding


def load(evidence: StagedArms) -> Finding:
    finding = finding_of(evidence, "load", "load")
    if finding.status == "untested":
        return finding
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
        if finding.status != "not_seen":
            said += " Responses still differed, as when prompts displace each other from the cache."
        return untested("load", said)
    if finding.status == "found":
        finding.from_k = _lowest_k(evidence, evidence.arms("load")[0].arm.k or 1)
        finding.evidence += f" Seen from K={finding.from_k}." if finding.from_k else ""
    return finding


def _lowest_k(evidence: StagedArms, top: int) -> int | None:
    """None if the ladder is unfinished. It follows a finding, so it needs no share of the 1%."""
    ladder = evidence.arms("ladder")
    rungs = {
        s.arm.k or 1: [t for level in s.levels if (t := evidence.trial(s, level))] for s in ladder
    }
    if len(rungs) < math.ceil(math.log2(top)) - 1 or not all(rungs.values()):
        return None
    alpha = ALPHA / (2 * max(sum(map(len, rungs.values())), 1))
    return min(
        (k for k, trials in rungs.items() if any(t.p_value <= alpha for t in trials)), default=top
    )
