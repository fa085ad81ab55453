"""Adding the page's parts to a report."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase

from askagain.analysis.arm_results import ArmResults
from askagain.analysis.page import details, evidence
from askagain.analysis.page.answers import Answers
from askagain.schema.report import Report

_FEWEST_PROMPTS = 4


def add_page(report: Report, telling: Sequence[ArmResults], *, quotes: bool) -> None:
    """`telling` are the arms, with those first in which there is most to see."""
    answers, lead = Answers(), telling[0]
    by_arm = {results.arm.name: results for results in telling}
    if quotes and not report.redacted:
        if report.findings:
            report.evidence = list(evidence.of_findings(report.findings, by_arm, answers))
        if report.trace:
            report.evidence = evidence.of_a_split(report.trace.split, answers)
        elif not report.evidence:
            control = by_arm.get(lead.arm.reference or "") if lead.arm.role == "main" else None
            varied = next(filter(_varies, telling if report.is_grid else ()), lead)
            report.evidence = evidence.of_an_audit(varied, control, answers)
    for results in telling:
        if results is lead or results.arm.setup is None or results.counts("text"):
            share = 1 if results is lead else len(telling)
            shown = details.least_stable(results, max(_FEWEST_PROMPTS, details.PROMPTS // share))
            title = results.arm.name
            report.details.append(details.detail_of(results, title, shown, answers, quotes=quotes))


def add_compared_page(
    report: Report,
    sides: Sequence[ArmResults],
    matched: Sequence[Mapping[str, str]],
    *,
    quotes: bool,
) -> None:
    """`matched` gives each side's id for A's prompts. The gravest changes lead."""
    answers, first = Answers(), sides[0]
    order: list[str] = []
    comparisons = report.comparisons or filter(None, [report.comparison])
    for comparison, side, shared in zip(comparisons, sides[1:], matched[1:], strict=True):
        shares = evidence.most_apart(first, side, shared)
        ranked = dict.fromkeys([*(change.prompt_id for change in comparison.changes), *shares])
        order = order or list(ranked)
        if quotes and (apart := {name: shared[name] for name in ranked if shares[name]}):
            names = "A", comparison.side
            report.evidence.append(evidence.between(first, side, apart, names, answers))
    for name, side, shared in zip(ascii_uppercase, sides, matched, strict=False):
        known_as = {shared[each]: each for each in order[: details.PROMPTS] if each in shared}
        report.details.append(
            details.detail_of(side, name, list(known_as), answers, quotes=quotes, known_as=known_as)
        )


def _varies(results: ArmResults) -> bool:
    return any(len(counts) > 1 for counts in results.counts("text").values())
