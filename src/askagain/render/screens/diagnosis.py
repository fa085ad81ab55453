"""A diagnosis on one screen: a line for each check, then the verdict and what to type next."""

from collections.abc import Iterator

from askagain.render import distances, verdicts, wording
from askagain.render.blocks import Block, Paragraph, Row, Rows
from askagain.render.screens import parts
from askagain.schema.findings import Against, Finding, Pair
from askagain.schema.formatting import counted, value_text
from askagain.schema.report import Report

_MOST_ADVICE = 2


def screen(report: Report, names: parts.Names, room: int) -> Iterator[Block]:
    arm = report.arms.get("written") or report.arms[report.headline.arm]
    yield parts.heading(
        distances.side_title(report.conditions),
        counted(report.conditions["prompts"], "prompt"),
        f"temperature {value_text(arm.parameters.get('temperature'))}",
    )
    yield parts.BLANK
    checks = fix_rows(report.against) if report.against else _finding_rows(report, room)
    codes = {finding.code for finding in report.findings}
    warnings = [warning for warning in report.warnings if warning.code not in codes]
    yield Rows([_symptom_row(report), *checks, *parts.warning_rows(warnings, min(room, 2))])
    yield parts.BLANK
    yield Paragraph(wording.answer(report, with_doubts=False), tone="lead")
    yield Rows(list(_next_rows(report, names)))


def confirmed_row(finding: Finding) -> Rows:
    return Rows([Row("✗", verdicts.TITLES[finding.code], finding.summary)])


def _symptom_row(report: Report) -> Row:
    symptom = report.symptom
    assert symptom
    if not symptom.seen:
        said = f"None differed, in {counted(symptom.responses, 'comparison')}."
        return Row("✓" if symptom.responses else "?", "Answers", said)
    said = "Identical requests got different " + ("answers." if symptom.in_text else "logprobs.")
    is_shown = any(finding.pair for finding in verdicts.causes(report))
    return Row("✗", "Answers", said, [] if is_shown else _pair_lines(symptom.pair))


def _finding_rows(report: Report, most_pairs: int) -> Iterator[Row]:
    shown: set[str] = set()
    pairs = 0
    for finding in verdicts.causes(report):
        if shown.isdisjoint(finding.only_with):
            lines = _pair_lines(finding.pair) if pairs < most_pairs else []
            pairs += bool(lines)
            title = "Together" if finding.only_with else verdicts.TITLES[finding.code]
            yield Row("✗", title, verdicts.summary(finding), lines)
        shown.add(finding.code)
    for finding in report.findings:
        if finding.code == "queued" and finding.status == "found":
            yield Row("·", verdicts.TITLES["queued"], verdicts.summary(finding))
    if unsure := verdicts.titles_with(report, "inconclusive"):
        yield Row("?", "Unsure", unsure)
    if cleared := verdicts.titles_with(report, "not_seen"):
        yield Row("·", "Not seen", cleared)
    if untried := verdicts.untried(report):
        yield Row("·", "Not tried", untried)


def fix_rows(against: Against) -> Iterator[Row]:
    for each in against.findings:
        yield Row(
            verdicts.FIX_MARKS[each.verdict],
            verdicts.TITLES.get(each.code, each.code),
            each.evidence,
        )


def _pair_lines(pair: Pair | None) -> list[str]:
    if pair is None:
        return []
    labels, texts = (pair.usual_label, pair.odd_label), (pair.usual, pair.odd)
    return [f"  {line}" for line in parts.answer_lines("", labels, texts)]


def _next_rows(report: Report, names: parts.Names) -> Iterator[Row]:
    found, against = verdicts.causes(report), report.against
    if settings := verdicts.settings(report):
        yield Row("", "Restart with", commands=[settings])
    advice = dict.fromkeys(finding.advice for finding in found if not finding.setting)
    yield from (Row("", "What to do", each) for each in list(advice)[:_MOST_ADVICE])
    is_open = against.verdict != "fixed" if against else bool(found)
    if is_open and names.before and report.recheck_options is not None:
        yield parts.command_row(
            "Then confirm",
            f"askagain diagnose {parts.url_option(names.url)}",
            *report.recheck_options,
            f"--against {parts.path_word(names.before)}",
            f"--out {parts.path_word(names.after or 'after.json')}",
        )
    elif is_open and report.recheck_options is None and found[:1] and found[0].command:
        yield Row("", "Then confirm", commands=[found[0].command])
    if found and names.folder:
        files = "issue.md and repro.py" if report.reproduction else "issue.md"
        yield Row("", "To report it", f"{files}, in {names.folder}")
    else:
        yield parts.everything_row(names, "To report it" if found else "Everything")
    if not (found or against) and report.not_tried and not report.conditions.get("thorough"):
        yield Row("", "To go further", "add --thorough")
