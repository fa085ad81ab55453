"""From a factor's trials to its status and evidence."""

from dataclasses import dataclass

from askagain.analysis import ALPHA
from askagain.analysis.staged.trials import ALPHAS, STAGES, Evidence, Trial, rate_text
from askagain.schema.findings import Finding, FindingStatus
from askagain.schema.plan import Role

NOT_RUN = "Its arms are unfinished, unscorable or without visible text. See the warnings."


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
    longer = [trial for trial in everything if not trial.results.arm.one_token]
    if not longer:
        return None
    telling = max(longer, key=lambda trial: (trial.results.arm.stage, trial.level == "text"))
    return Judgement("not_seen", telling, everything)


def finding_of(code: str, judgement: Judgement, here: str, there: str, factor: str) -> Finding:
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
            cap = text.results.arm.requests[0].cap if text.results.arm.requests else None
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
