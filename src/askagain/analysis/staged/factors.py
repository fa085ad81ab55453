"""The findings `alone`, `cache` and `stream`."""

from askagain.analysis import ALPHA
from askagain.analysis.arm_results import ArmResults
from askagain.analysis.first_responses import first_responses
from askagain.analysis.rates import fixed_rate, observation
from askagain.analysis.staged.judging import NOT_RUN, finding_of, judge
from askagain.analysis.staged.trials import ALPHAS, STAGES, Evidence, rate_text
from askagain.engines.catalogue import engine_named
from askagain.schema.base import Level
from askagain.schema.findings import Finding
from askagain.schema.formatting import counted, p_text, percent
from askagain.stats.intervals import clopper_pearson


def alone(evidence: Evidence) -> Finding:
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


def cache(evidence: Evidence) -> Finding:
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
    judgement = judge(evidence, "cache", "warm")
    if judgement is None:
        return Finding(code="cache", status="untested", evidence=NOT_RUN)
    finding = finding_of("cache", judgement, "when warm", "when cold", "the prompt cache")
    if not evidence.counts_cached:
        finding.evidence += (
            " The server does not count cached tokens, so the bypass is unconfirmed."
        )
    return finding


def stream(evidence: Evidence) -> Finding:
    if any(change.field == "stream" for change in evidence.run.preflight):
        return Finding(code="stream", status="untested", evidence="The server refuses to stream.")
    judgement = judge(evidence, "stream", "stream")
    if judgement is None:
        return Finding(code="stream", status="untested", evidence=NOT_RUN)
    ways = ("when streamed", "when plain")
    here, there = ways if judgement.trial.results.arm.stream else reversed(ways)
    return finding_of("stream", judgement, here, there, "streaming")


def _cache_by_order(evidence: Evidence) -> Finding:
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
