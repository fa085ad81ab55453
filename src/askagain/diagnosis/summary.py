"""The summary of a diagnosis or of the check of a fix. `verdict.py` and `next_steps.py` add to it.

In a summary, a check is one marked line of results, a caveat limits the verdict, and a step is
something for the user to do next. `report.against` is set if the run checks a fix.
"""

from collections.abc import Iterator
from dataclasses import replace

from askagain.diagnosis.checks.examination import check_named
from askagain.diagnosis.next_steps import next_steps
from askagain.diagnosis.registry import cause_named
from askagain.diagnosis.verdict import blind_spots_of, causes, title_of, verdict, when_phrase
from askagain.render.summary import MINOR, Caveat, Check, Example, Section, Summary
from askagain.rereading.summary import shaded_section
from askagain.schema.checks import failed
from askagain.schema.findings import (
    Against,
    DifferenceKind,
    Finding,
    FindingStatus,
    FixVerdict,
    Pair,
    Symptom,
    most_severe,
)
from askagain.schema.formatting import counted, percent, value_text
from askagain.schema.readings import RereadAnswer
from askagain.schema.report import Report
from askagain.schema.sizes import Size
from askagain.stats.intervals import share_at_most
from askagain.wording import sections
from askagain.wording.checks import failure_rows, names_with, working_row
from askagain.wording.commands import Names
from askagain.wording.conditions import (
    differences_text,
    server_title,
)
from askagain.wording.rates import first_divergence_example
from askagain.wording.sections import doubts_of
from askagain.wording.sizes import gap_section, least_sensitive, rounding_caveat, size_chart
from askagain.wording.speed import timing_caveat

_FIX_MARKS: dict[FixVerdict, str] = {
    "fixed": "✓",
    "partly": "~",
    "not_fixed": "✗",
    "undecided": "?",
}
_TOLD_BY_A_FAILED_CHECK = (
    *("unscorable", "failing_prompts", "cut_responses", "empty_responses", "invalid_tool_calls"),
)
_MAX_NAMED = 8
_BUGS = ("leak", "corruption", "mismatch")
_MARKS: dict[DifferenceKind | None, str] = {"rounding": "~", "unknown": "?"}
_ABOUT = (
    "askagain checked whether this server works. It then sent the same requests many times, under"
    " one condition after another, to find whether the answers differ, and why."
)
_ABOUT_A_FIX = (
    "An earlier diagnosis found what makes this server's answers differ or go wrong. The server was"
    " then changed, and askagain repeated the traffic that had shown each cause. A try is one such"
    " repeat, whose answers are compared with those of the idle server."
)
_MAY_BE_MORE = "Other settings do not show from outside, and any of them may be what helped."
_MOVED_FURTHEST = "The answers that moved furthest"
_NOTE = sections.quiet("Intervals and bounds in findings are 95%, on these prompts only.")


def summary(report: Report, symptom: Symptom, names: Names) -> Summary:
    """Build the summary of a diagnosis, or of the check of a fix."""
    arm = report.arms.get("written") or report.arms[report.headline.arm]
    prompts = counted(report.conditions["prompts"], "prompt")
    temperature = value_text(arm.parameters.get("temperature"))
    codes = {finding.code for finding in report.findings}
    warnings = [warning for warning in report.warnings if warning.code not in codes]
    against = report.against
    checks = list(_fix_checks(report, against) if against else _cause_checks(report))
    is_shown = any(check.example for check in checks)
    is_broken = bool(failed(report.checks))
    if is_broken:
        # The requests that a broken server lost, and the like, have been told of.
        warnings = [w for w in warnings if w.code not in _TOLD_BY_A_FAILED_CHECK]
    # Beside a confirmed bug, some other pair of answers would most likely show only rounding.
    has_a_bug = any(finding.kind in _BUGS for finding in causes(report))
    answers = _symptom_check(symptom, None if is_shown or has_a_bug else symptom.pair)
    is_of_vectors = not any(cause_named(code).needs_text for code in codes)
    facts = [server_title(report.conditions), prompts]
    sizes = _sizes(report, symptom)
    # A cause's own line says that answers differ.
    is_said = is_broken or _is_only_of_checks(report) or (causes(report) and not answers.example)
    own = Summary(
        about=_ABOUT_A_FIX if against else _ABOUT,
        chart=size_chart(sizes),
        evidence=[gap_section(sizes), shaded_section(_wrong_answers(report), _MOVED_FURTHEST)],
        subject=[" · ".join(facts if is_of_vectors else [*facts, f"temperature {temperature}"])],
        # A leak is the verdict itself.
        verdict=verdict(report, symptom)
        + doubts_of([warning for warning in warnings if warning.code != "leak"]),
        caveats=list(_fix_caveats(report, against) if against else _caveats(report, symptom)),
        steps=list(next_steps(report, symptom, names)),
        checks=[
            *failure_rows(report.checks),
            *([] if against else working_row(report.checks)),
            *([] if is_said else [answers]),
            *checks,
            *sections.retrieval_checks(report),
        ],
        examples=first_divergence_example(report)
        if symptom.in_text and not (is_shown or symptom.pair or is_broken or has_a_bug)
        else [],
        sections=list(_sections(report)),
    )
    return sections.completed(own, report, warnings)


def _sizes(report: Report, symptom: Symptom) -> dict[str, Size]:
    """Return the sizes that the verdict rests on, by the title of their causes."""
    found = causes(report)
    if failed(report.checks):
        found = most_severe(found, report.checks)
    sizes: dict[str, Size] = {}
    for finding, title in _titled(found):
        # A cause that is judged by something else, such as a leak, may have a harmless size.
        if (size := finding.size) and size.gap and size.kind == finding.kind:
            sizes[title] = size
    is_unexplained = symptom.kind not in {finding.kind for finding in found}
    if (size := symptom.size) and size.gap and size.kind == symptom.kind and is_unexplained:
        sizes = {} if failed(report.checks) else {"All that moved": size} | sizes
    is_misleading = symptom.kind in _BUGS and all(s.kind == "rounding" for s in sizes.values())
    return {} if is_misleading else sizes


def _titled(found: list[Finding]) -> Iterator[tuple[Finding, str]]:
    """Yield the findings with their titles. Causes that act only together are one finding."""
    seen: set[str] = set()
    for finding in found:
        if seen.isdisjoint(finding.only_with):
            yield finding, "Together" if finding.only_with else title_of(finding.code)
        seen.add(finding.code)


def _wrong_answers(report: Report) -> list[RereadAnswer]:
    return [answer for answer in report.reread if answer.kind == "corruption"]


def _is_only_of_checks(report: Report) -> bool:
    """Tell whether this checks the fix of failed checks alone, and so compared few answers."""
    rechecks = report.against.findings if report.against else []
    return bool(rechecks) and all(check_named(recheck.code) for recheck in rechecks)


def _example(pair: Pair | None) -> Example | None:
    """Return a pair of answers as an example, with their whole texts if those differ."""
    if pair is None:
        return None
    reference, outlier = pair.usual, pair.odd
    # Where only the reasoning differs, the excerpts show it and the whole texts would not.
    if pair.responses and pair.responses[0].text != pair.responses[1].text:
        reference, outlier = (response.text for response in pair.responses)
    return Example([(pair.usual_label, reference), (pair.odd_label, outlier)], pair.prompt)


def _symptom_check(symptom: Symptom, pair: Pair | None) -> Check:
    """Return the line that says whether answers differed at all."""
    if blind_spots_of(symptom) and (symptom.has_no_answers or not symptom.seen):
        return Check("?", "Answers", "A difference might not have shown.")
    if not symptom.seen:
        message = f"None differed, in {counted(symptom.responses, 'comparison')}."
        mark = "✓" if symptom.responses and not symptom.cut_short else "?"
        return Check(mark, "Answers", message, note=_bound_note(symptom.responses))
    message = "Identical requests got different " + ("answers." if symptom.in_text else "logprobs.")
    if not (symptom.in_text or symptom.size):
        message = "They repeat, but that does not make them right."
    return Check("✗", "Answers", message, _example(pair))


def _bound_note(comparisons: int) -> str:
    """Say how common a difference could be, and still have shown in none of these comparisons."""
    if not comparisons:
        return ""
    bound = percent(share_at_most(0, comparisons))
    return f"A fault in under {bound} of such answers could have been missed (95% bound)."


def _cause_check(finding: Finding, title: str, found: list[Finding]) -> Check:
    """Return a cause's line. The chart has its size, so this adds only where it begins."""
    text = cause_named(finding.code).gist(finding)
    stretch = finding.size.stretch if finding.size and finding.kind == "corruption" else None
    if stretch and stretch.begins_at > 1:
        text += f" It begins at about token {stretch.begins_at:,} of an answer."
    is_beside_a_bug = finding.kind not in _BUGS and any(other.kind in _BUGS for other in found)
    example = None if is_beside_a_bug else _example(finding.pair)
    note = finding.how_sure or ("" if finding.size else finding.evidence.removeprefix(text).strip())
    return Check(_MARKS.get(finding.kind, "✗"), title, text, example, note=note)


def _cause_checks(report: Report) -> Iterator[Check]:
    """Yield a line for each cause and each note that was found, then a count of those not seen."""
    found = causes(report)
    severe = most_severe(found, report.checks) if failed(report.checks) else found
    yield from (_cause_check(finding, title, found) for finding, title in _titled(severe))
    if failed(report.checks):
        if when := when_phrase([finding for finding in found if finding not in severe]):
            yield Check(
                MINOR, "Also varies", f"{when[0].upper()}{when[1:]}. Judge that after the fix."
            )
        return
    for finding in report.findings:
        if (cause := cause_named(finding.code)).is_only_a_note and finding.status == "found":
            yield Check(MINOR, cause.title, cause.gist(finding))
    if (cleared := _titles_with(report, "not_seen")) and not (
        report.symptom and report.symptom.has_no_answers
    ):
        other = "other " if found else ""
        count = counted(len(cleared), f"{other}possible cause")
        note = f"Each was tried, and no difference was traced to it: {', '.join(cleared)}."
        yield Check(MINOR, "Not seen", f"{count}.", note=note)


def _fix_checks(report: Report, against: Against) -> Iterator[Check]:
    """Yield a line for each earlier finding and each new one, then the advice and the changes."""
    found = {finding.code: finding for finding in causes(report)}
    broken = {check.code for check in failed(report.checks)}
    for recheck in (recheck for recheck in against.findings if recheck.code not in broken):
        still = found.pop(recheck.code, None)
        title, pair = title_of(recheck.code), still.pair if still else None
        yield Check(_FIX_MARKS[recheck.verdict], title, recheck.evidence, _example(pair))
    for new in found.values():
        check = _cause_check(new, title_of(new.code), causes(report))
        yield replace(check, text=f"New: {check.text}")
    if against.advised:
        # Advice opens with what to do, and goes on to the reasons.
        openings = (advice.partition(". ")[0].removesuffix(".") for advice in against.advised)
        yield Check(MINOR, "Was advised", " · ".join(openings))
    if against.differences:
        # A label stands in for the model's name, so that name must not show here.
        is_hidden = report.options.model_label and any(
            difference.name == "model" for difference in against.differences
        )
        changes = differences_text(against.differences, 0 if is_hidden else 4)
        yield Check(MINOR, "What changed", f"{changes}.", note=_MAY_BE_MORE)


def _titles_with(report: Report, status: FindingStatus) -> list[str]:
    """Name the causes with this status, except for those whose absence is no news."""
    named = (cause_named(finding.code) for finding in report.findings if finding.status == status)
    return [cause.tried_as or cause.title.lower() for cause in named if cause.is_news_when_absent]


def _caveats(report: Report, symptom: Symptom) -> Iterator[Caveat]:
    """Yield what a diagnosis left open: the size, and the causes that are unsure or untested."""
    if failed(report.checks):
        return
    sizes = list(filter(None, [*(finding.size for finding in causes(report)), symptom.size]))
    if symptom.kind == "unknown" and (reasons := [size.why for size in sizes if size.why]):
        yield Caveat("Size unknown", f"{reasons[0][0].upper()}{reasons[0][1:]}.", mark="?")
    elif symptom.kind == "unknown" and sizes and all(size.kind == "rounding" for size in sizes):
        text = "The logprobs move like rounding, but they do not explain every changed answer."
        yield Caveat("Size unknown", text, mark="?")
    elif symptom.kind == "rounding" and sizes:
        charted = [*_sizes(report, symptom).values()]
        yield rounding_caveat(least_sensitive(charted or sizes))
    if unsure := _titles_with(report, "inconclusive"):
        seen = (f.summary for f in report.findings if f.status == "inconclusive" and f.summary)
        yield Caveat("Unsure", ". ".join([", ".join(unsure), *seen]), mark="?")
    untested = ", ".join(titles := _titles_with(report, "untested"))
    if len(titles) > _MAX_NAMED:
        untested = f"{counted(len(titles), 'possible cause')}, which -v names"
    # Where no check was sent, as by an earlier release, there is no call to name them all.
    unchecked = names_with(report.checks, "untested") if names_with(report.checks, "passed") else []
    if unchecked and any(cause_named(finding.code).needs_text for finding in report.findings):
        yield Caveat("Not checked", ", ".join(unchecked), mark=MINOR)
    if untried := "; ".join(filter(None, [untested, *report.not_tried])):
        yield Caveat("Not tried", untried, mark=MINOR)


def _fix_caveats(report: Report, against: Against) -> Iterator[Caveat]:
    """Yield a caveat if it is unknown what changed on the server since the earlier diagnosis.

    Also say how the cost of a fix was timed.
    """
    if against.timed_load and against.verdict in ("fixed", "partly") and against.throughput_ratio:
        yield timing_caveat(against.timed_load)
    if against.differences is None:
        message = "Unknown, as is what was advised: this file does not describe the earlier server."
        slots = report.conditions["slots"]
        slots_text = f" This one has {counted(slots, 'slot')}." if slots else ""
        yield Caveat("What changed", message + slots_text, mark="?")
    elif not (against.differences or against.held_to):
        message = (
            "Unknown: the server describes itself as before, and not every setting shows there."
        )
        yield Caveat("What changed", message, mark="?")


def _sections(report: Report) -> Iterator[Section]:
    """Yield the detailed sections, which include a table of the findings."""
    # What was tried again has its own line, which says more than its finding does.
    rechecked = {recheck.code for recheck in report.against.findings} if report.against else set()
    rows = (
        {
            "Finding": f"{title_of(finding.code)}: {finding.status.replace('_', ' ')}",
            "Code": finding.code,
            "Evidence": finding.evidence + (f" To try: {finding.advice}" if finding.advice else ""),
        }
        for finding in sorted(report.findings, key=lambda finding: finding.status != "found")
        if finding.code not in rechecked
    )
    title = "What else was seen" if rechecked else "Each possible cause, with its evidence"
    table = sections.table_section(title, rows, _NOTE)
    checks = (
        {
            "Check": f"{title_of(check.code)}: {check.status}",
            "Code": check.code,
            "Evidence": check.evidence + (f" To try: {check.advice}" if check.advice else ""),
        }
        for check in report.checks
    )
    yield sections.table_section("Whether the server works", checks)
    yield table
    yield replace(sections.every_response(report), is_open=False)
    yield from sections.measurements(report, of_these_prompts=True)
