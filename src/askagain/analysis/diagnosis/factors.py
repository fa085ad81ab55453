"""The findings `alone`, `load`, `cache` and `stream`."""

import math
from dataclasses import dataclass

from askagain.analysis import ALPHA
from askagain.analysis.diagnosis.trials import ALPHAS, STAGES, Evidence, Trial, rate_text
from askagain.analysis.first_responses import first_responses
from askagain.analysis.rates import fixed_rate, observation
from askagain.schema.phrases import counted, p_text, percent
from askagain.schema.plan import Role
from askagain.schema.rates import ArmReport
from askagain.schema.report import Finding, FindingStatus
from askagain.stats.intervals import clopper_pearson

NOT_RUN = "Its arms are unfinished, unscorable or without visible text. See the warnings."

_SERIAL = 1.5


@dataclass(frozen=True)
class Judgement:
    status: FindingStatus
    trial: Trial
    """The one that says most."""
    trials: list[Trial]


def judge(evidence: Evidence, code: str, role: Role) -> Judgement | None:
    stages = [trials for stage in STAGES if (trials := evidence.trials(role, stage))]
    if not stages:
        return None
    everything = [trial for trials in stages for trial in trials]
    for trials in stages:
        # Each trial makes two tests.
        alpha = ALPHAS[code] / (len(STAGES) * 2 * len(trials))
        if significant := [trial for trial in trials if trial.p_value <= alpha]:
            return Judgement(
                "found", min(significant, key=lambda t: (t.level != "text", t.p_value)), everything
            )
    last = stages[-1]
    unexplained = [t for t in everything if t.differs and not evidence.is_noisy_alone(t.level)]
    suggestive = [t for t in last if t.p_value <= ALPHA]
    blind = [t for t in last if t.level == "text" and t.differs and t.is_blind(alpha)]
    if doubts := unexplained or suggestive or blind:
        return Judgement("inconclusive", min(doubts, key=lambda trial: trial.p_value), everything)
    # One token tests only prefill, so it cannot clear a factor by itself.
    longer = [trial for trial in everything if not trial.sample.arm.one_token]
    if not longer:
        return None
    telling = max(longer, key=lambda trial: (trial.sample.arm.stage, trial.level == "text"))
    return Judgement("not_seen", telling, everything)


def alone(evidence: Evidence) -> Finding:
    rates = [
        (sample, level, fixed_rate([observation("", counts) for counts in strata.values()]))
        for sample in evidence.arms("reference")
        for level in sample.levels
        if (strata := evidence.strata(sample, level))
    ]
    if not any(rate[0] or not sample.arm.one_token for sample, _, rate in rates):
        return Finding(code="alone", status="untested", evidence=NOT_RUN)
    sample, level, rate = max(
        rates, key=lambda r: (r[2][0] > 0, r[1] == "text", not r[0].arm.one_token)
    )
    how = "with the cache bypassed" if evidence.bypassed else "after each prompt's first response"
    how += ", within one backend" * bool(evidence.namer)
    if not rate[0]:
        said = f"One at a time, {how}, no pair differed: {rate_text(rate)}."
        return Finding(code="alone", status="not_seen", evidence=said, upper_bound=rate[1][1])
    said = f"One at a time, {how}, {level} differed in {rate_text(rate)} of pairs."
    if sample.arm.parameters().get("temperature") != 0:
        said += " The temperature was not 0, so that is consistent with ordinary sampling."
    return Finding(code="alone", status="found", evidence=said, reaches_text=level == "text")


def load(evidence: Evidence, arms: dict[str, ArmReport]) -> Finding:
    judgement = judge(evidence, "load", "load")
    if judgement is None:
        return Finding(code="load", status="untested", evidence=NOT_RUN)
    top = judgement.trial.sample.arm
    finding = _finding("load", judgement, f"at K={top.k}", "alone", "load")
    report = arms[evidence.run.headline_arm]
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
    elif at_once is not None and at_once < 0.75 * (top.k or 1):
        finding.evidence += (
            f" Only about {at_once:.0f} were served at once, so higher load is untested."
        )
    return finding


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


def load_arm(evidence: Evidence) -> str | None:
    """The cheapest arm that shows load by itself, to be repeated at lower K."""
    judgement = judge(evidence, "load", "load")
    if judgement is None or judgement.status != "found":
        return None
    cheap = (
        t
        for t in judgement.trials
        if t.sample.arm.one_token and t.p_value <= judgement.trial.p_value
    )
    return next(cheap, judgement.trial).sample.arm.name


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
        return Finding(code="cache", status="untested", evidence=said)
    if not evidence.bypassed:
        return _cache_by_order(evidence)
    judgement = judge(evidence, "cache", "warm")
    if judgement is None:
        return Finding(code="cache", status="untested", evidence=NOT_RUN)
    finding = _finding("cache", judgement, "when warm", "when cold", "the prompt cache")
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
    here, there = ways if judgement.trial.sample.arm.stream else reversed(ways)
    return _finding("stream", judgement, here, there, "streaming")


def _finding(code: str, judgement: Judgement, here: str, there: str, factor: str) -> Finding:
    trial = judgement.trial
    finding = Finding(
        code=code,
        status=judgement.status,
        evidence=trial.figures(here, there),
        p_value=trial.p_value,
    )
    texts = [t for t in judgement.trials if t.level == "text"]
    if judgement.status == "not_seen":
        finding.upper_bound = trial.across[1][1]
        if trial.differs:
            finding.evidence += " That is not beyond the reference's own variation."
        else:
            levels = " or ".join(dict.fromkeys(t.level for t in judgement.trials if not t.differs))
            finding.evidence = (
                f"No difference in {levels} {here} against {there}: {rate_text(trial.across)} of"
                " pairs."
            )
    elif judgement.status == "inconclusive":
        finding.evidence += " That is too little to attribute; try a larger --n, or more prompts."
    else:
        finding.evidence += f" That is consistent with an effect of {factor}."
        if texts and code != "stream":
            text = max(texts, key=lambda t: t.across[0])
            cap = text.sample.arm.requests[0].cap if text.sample.arm.requests else None
            within = f" within {cap} tokens" if cap else ""
            finding.reaches_text = trial.level == "text" or (
                text.differs and not text.within_reference[0]
            )
            if trial.level == "text":
                finding.evidence += " It reaches the visible answer."
            elif finding.reaches_text:
                finding.evidence += (
                    f" It reaches the visible answer: text differed in {rate_text(text.across)} of"
                    " pairs across the two."
                )
            else:
                finding.evidence += f" It was not seen to reach the visible answer{within}."
    return finding


def _cache_by_order(evidence: Evidence) -> Finding:
    weaker = (
        " The cache cannot be bypassed here, so first responses stand in for cold ones, which is"
        " weaker."
    )
    results = []
    for stage in STAGES:
        samples = evidence.arms("first", stage) + [
            s for s in evidence.arms("reference", 1) if stage == 1 and not s.arm.one_token
        ]
        levels = dict.fromkeys(level for sample in samples for level in sample.levels)
        for level in levels:
            tested = [
                s
                for s in samples
                if (level == "logprobs" or not s.arm.one_token) and evidence.strata(s, level)
            ]
            if (first := first_responses(tested, level, evidence.namer)).prompts:
                results.append((first, level, ALPHAS["cache"] / (len(STAGES) * len(levels))))
    if not results:
        return Finding(code="cache", status="untested", evidence=NOT_RUN)
    first, level, alpha = min(results, key=lambda result: (result[0].p_value, -result[0].prompts))
    said = (
        f"The first response stood alone in its {level} on {first.alone} of"
        f" {counted(first.prompts, 'prompt')}"
    )
    finding = Finding(code="cache", status="not_seen", evidence="", p_value=first.p_value)
    if first.p_value <= alpha:
        finding.status = "found"
        finding.reaches_text = any(
            f.alone > 0 and not f.later_differ for f, each, _ in results if each == "text"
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
