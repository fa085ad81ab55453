"""Adding the page's parts to a report."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase

from askagain.analysis.arm_results import ArmResults
from askagain.analysis.page import details
from askagain.analysis.page.answers import Answers
from askagain.analysis.page.steps import step_tree
from askagain.schema.report import Report

_FEWEST_PROMPTS = 4


def add_page(report: Report, telling: Sequence[ArmResults], *, quotes: bool) -> None:
    """`telling` are the arms, with those first in which there is most to see."""
    answers, lead = Answers(), telling[0]
    if lead.run.trace:
        report.step_trees = [step_tree(lead.run.trace, "start")]
    leading = details.least_stable(lead, details.PROMPTS)
    control = next((e for e in telling if e.arm.role == "control" and not report.is_grid), None)
    by_arm = {}
    # The control goes first, so that its usual answer is number 1.
    for results in sorted(telling, key=lambda each: each is not control):
        if results is lead or results is control:
            # The same prompts, so that the two can stand side by side.
            shown = [each for each in leading if each in results.prompts]
        elif results.arm.setup is None or results.counts("text"):
            most = max(_FEWEST_PROMPTS, details.PROMPTS // len(telling))
            shown = details.least_stable(results, most)
        else:
            continue
        name = results.arm.name
        by_arm[name] = details.detail_of(results, name, shown, answers, quotes=quotes)
    report.details = [by_arm[each.arm.name] for each in telling if each.arm.name in by_arm]


def add_compared_page(
    report: Report,
    sides: Sequence[ArmResults],
    matched: Sequence[Mapping[str, str]],
    *,
    quotes: bool,
) -> None:
    """`matched` gives each side's id for A's prompts. The gravest changes lead."""
    comparisons = report.comparisons or filter(None, [report.comparison])
    changed = [change.prompt_id for each in comparisons for change in each.changes]
    unsteady = details.least_stable(sides[0], len(sides[0].prompts))
    ranked = dict.fromkeys([*changed, *(each for each in unsteady if each in matched[1])])
    answers, order = Answers(), list(ranked)[: details.PROMPTS]
    for name, side, shared in zip(ascii_uppercase, sides, matched, strict=False):
        if side.run.trace:
            report.step_trees = [*report.step_trees, step_tree(side.run.trace, name)]
        known_as = {shared[each]: each for each in order if each in shared}
        report.details.append(
            details.detail_of(side, name, list(known_as), answers, quotes=quotes, known_as=known_as)
        )
