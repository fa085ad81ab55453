"""What an audit, an import or a repeated function comes to, in a sentence or two."""

from collections.abc import Iterator

from askagain.schema.formatting import counted, percent
from askagain.schema.rates import ArmReport, LevelReport
from askagain.schema.report import Report
from askagain.wording.caveats import is_blind

_FINER = {"text": "The wording", "reasoning": "Only the reasoning", "logprobs": "Only the logprobs"}
_BLIND = "Nothing can be told: no two answers differed, and a difference might not have shown."


def has_changed(report: Report) -> bool:
    return any(warning.code == "changed_during_run" for warning in report.warnings)


def verdict(report: Report) -> str:
    if report.is_grid:
        return _of_a_grid(report)
    lead = report.lead
    if lead.rate is None or lead.shown is None:
        return f"No rate can be given: {lead.withheld}."
    noun = "outcome" if report.headline.level == "outcome" else "answer"
    if has_changed(report):
        return "The server's answers changed at one moment of the run, and stayed changed."
    if lead.rate:
        return f"{noun.capitalize()}s vary: {_varied(lead, noun)}."
    if is_blind(report.warnings):
        return _BLIND
    return " ".join([_none_seen(lead, noun), *_beneath(report.arms[report.headline.arm])])


def _varied(lead: LevelReport, noun: str) -> str:
    if unusual := lead.unusual:
        if unusual.count == unusual.responses - 1:
            return f"all {unusual.responses:,} tries gave different {noun}s"
        were = "was" if unusual.count == 1 else "were"
        return f"{unusual.count:,} of {unusual.responses:,} {were} not the usual one"
    return f"{lead.prompts_disagreeing:,} of {counted(lead.prompts, 'prompt')} got more than one"


def _none_seen(lead: LevelReport, noun: str) -> str:
    assert lead.shown
    said = "No difference was seen" if noun == "answer" else "No outcome was seen to differ"
    if unusual := lead.unusual:
        return (
            f"{said} in {unusual.responses:,} tries, though up to {percent(unusual.ci[1])} of"
            f" {noun}s may still be unusual."
        )
    scope = "on these prompts" if lead.these_prompts_only else "on prompts like these"
    return (
        f"{said} on {counted(lead.prompts, 'prompt')}, though {scope} two identical requests may"
        f" still differ up to {percent(lead.shown[1])} of the time."
    )


def _beneath(arm: ArmReport) -> Iterator[str]:
    """The first thing that did differ, where the headline did not."""
    for level, each in arm.levels.items():
        if level in _FINER and each.rate:
            where = (
                "" if each.unusual else f" on {counted(each.prompts_disagreeing or 0, 'prompt')}"
            )
            yield f"{_FINER[level]} differed{where}."
            return


def _of_a_grid(report: Report) -> str:
    level = report.headline.level
    rates = [arm.levels[level].rate for arm in report.arms.values() if level in arm.levels]
    known, varied = sum(rate is not None for rate in rates), sum(map(bool, rates))
    what = "Grades" if report.scores else "Outcomes" if level == "outcome" else "Answers"
    rest = f" {len(rates) - known:,} more have no rate." if 0 < known < len(rates) else ""
    if not known:
        return f"No rate can be given: {report.lead.withheld}."
    if varied:
        return f"{what} vary under {varied:,} of {counted(known, 'condition')}.{rest}"
    if is_blind(report.warnings):
        return _BLIND
    return (
        f"No difference was seen within any of {counted(known, 'condition')}, which does not prove"
        f" that there is none.{rest}"
    )
