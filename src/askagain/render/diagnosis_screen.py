"""A diagnosis on one screen: a line for each check, then the verdict and what to type next."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from askagain.render import verdicts, wording
from askagain.render.blocks import Block, Paragraph, Row, Rows, one_line
from askagain.schema.findings import Against, Finding, FindingStatus, FixVerdict, Pair
from askagain.schema.formatting import clipped, counted, value_text
from askagain.schema.report import Report

_WIDTH = 80
_TEXT_WIDTH = 61
_MOST_PAIRS, _MOST_WARNINGS, _MOST_ADVICE = 2, 2, 2
_MARKS: dict[FixVerdict, str] = {"fixed": "✓", "partly": "~", "not_fixed": "✗", "undecided": "?"}
_ALWAYS_SAID = ("leak", "digest_mismatch", "partial_run")


@dataclass(frozen=True)
class Names:
    """What the next commands need and a report does not hold."""

    run: str
    before: str | None
    """The diagnosis that a fix is checked against, where that is known."""
    after: str = "after.json"
    url: str | None = None
    folder: str | None = None
    """Where the report's files are, once they are written."""


def screen(report: Report, names: Names) -> Iterator[Block]:
    yield Paragraph(_subject(report), tone="quiet")
    yield Paragraph("")
    checks = _fix_rows(report.against) if report.against else _finding_rows(report)
    yield Rows([_symptom_row(report), *checks, *_warning_rows(report)])
    yield Paragraph("")
    yield Paragraph(wording.answer(report, with_doubts=False), tone="lead")
    yield Rows(list(_next_rows(report, names)))


def confirmed_row(finding: Finding) -> Rows:
    return Rows([Row("✗", verdicts.TITLES[finding.code], finding.summary)])


def _subject(report: Report) -> str:
    arm = report.arms.get("written") or report.arms[report.headline.arm]
    facts = [
        wording.subject(report.conditions),
        counted(report.conditions["prompts"], "prompt"),
        f"temperature {value_text(arm.parameters.get('temperature'))}",
    ]
    return clipped(" · ".join(facts), 2 * _WIDTH)


def _symptom_row(report: Report) -> Row:
    symptom = report.symptom
    assert symptom
    if not symptom.seen:
        said = f"None differed, in {counted(symptom.responses, 'comparison')}."
        return Row("✓" if symptom.responses else "?", "Answers", said)
    said = "Identical requests got different " + ("answers." if symptom.in_text else "logprobs.")
    is_shown = any(finding.pair for finding in verdicts.causes(report))
    return Row("✗", "Answers", said, [] if is_shown else _pair_lines(symptom.pair))


def _finding_rows(report: Report) -> Iterator[Row]:
    shown: set[str] = set()
    pairs = 0
    for finding in verdicts.causes(report):
        if shown.isdisjoint(finding.only_with):
            lines = _pair_lines(finding.pair) if pairs < _MOST_PAIRS else []
            pairs += bool(lines)
            title = "Together" if finding.only_with else verdicts.TITLES[finding.code]
            yield Row("✗", title, finding.summary or finding.evidence, lines)
        shown.add(finding.code)
    for finding in report.findings:
        if finding.code == "queued" and finding.status == "found":
            yield Row("·", verdicts.TITLES["queued"], finding.summary or finding.evidence)
    if unsure := _titles(report, "inconclusive"):
        yield Row("?", "Unsure", unsure)
    if cleared := _titles(report, "not_seen"):
        yield Row("·", "Not seen", cleared)
    if untried := "; ".join(filter(None, [_titles(report, "untested"), *report.not_tried])):
        yield Row("·", "Not tried", untried)


def _titles(report: Report, status: FindingStatus) -> str:
    """A queue or a response cache that is not there is no news."""
    codes = [
        f.code
        for f in report.findings
        if f.status == status and f.code not in ("queued", "replayed")
    ]
    return ", ".join("varying alone" if c == "alone" else verdicts.TITLES[c].lower() for c in codes)


def _fix_rows(against: Against) -> Iterator[Row]:
    for each in against.findings:
        yield Row(_MARKS[each.verdict], verdicts.TITLES.get(each.code, each.code), each.evidence)


def _warning_rows(report: Report) -> Iterator[Row]:
    codes = {finding.code for finding in report.findings}
    warnings = [warning for warning in report.warnings if warning.code not in codes]
    for warning in (each for each in warnings if each.code in _ALWAYS_SAID):
        yield Row("!", "Warning", warning.message)
    others = [warning for warning in warnings if warning.code not in _ALWAYS_SAID]
    for warning in others[:_MOST_WARNINGS]:
        yield Row("!", "Warning", clipped(warning.evidence, 2 * _TEXT_WIDTH - 10))


def _pair_lines(pair: Pair | None) -> list[str]:
    if pair is None:
        return []
    width = max(len(pair.usual_label), len(pair.odd_label))
    sides = (pair.usual_label, pair.usual), (pair.odd_label, pair.odd)
    return [
        clipped(f"    {label:{width}}  {one_line(text) or '(nothing)'}", _WIDTH - 1)
        for label, text in sides
    ]


def _next_rows(report: Report, names: Names) -> Iterator[Row]:
    found, against = verdicts.causes(report), report.against
    if settings := list(dict.fromkeys(finding.setting for finding in found if finding.setting)):
        # A variable goes before the command, and a flag after it.
        yield Row("", "Restart with", " ".join(sorted(settings, key=lambda each: "=" not in each)))
    advice = dict.fromkeys(finding.advice for finding in found if not finding.setting)
    yield from (Row("", "What to do", each) for each in list(advice)[:_MOST_ADVICE])
    url = shlex.quote(names.url) if names.url else '"$BASE_URL"'
    is_open = against.verdict != "fixed" if against else bool(found)
    if is_open and names.before and report.recheck_options is not None:
        start = " ".join([f"askagain diagnose --base-url {url}", *report.recheck_options])
        end = f"--against {_path(names.before)} --out {_path(names.after)}"
        yield Row("", "Then confirm", commands=[f"{start} \\", f"  {end}"])
    if found and names.folder:
        files = "issue.md and repro.py" if report.reproduction else "issue.md"
        yield Row("", "To report it", f"{files}, in {names.folder}")
    elif not names.folder:
        title = "To report it" if found else "Everything"
        yield Row("", title, commands=[f"askagain report {_path(names.run)}"])
    if not (found or against) and report.not_tried and not report.conditions.get("thorough"):
        yield Row("", "To go further", "add --thorough")


def _path(path: str) -> str:
    return shlex.quote(re.sub("^-", "./-", path))
