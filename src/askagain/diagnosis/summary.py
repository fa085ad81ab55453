"""What a diagnosis or the check of a fix tells the user: a verdict, its causes, and what to do.

In a summary, a check is one marked line of results, a caveat limits the verdict, and a step is
something for the user to do next. `report.against` is set if the run checks a fix.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from askagain.diagnosis.checks.examination import check_named
from askagain.diagnosis.detectors.restart import RESTARTS_NOT_TRIED
from askagain.diagnosis.factors.sampling import MUST_SAMPLE
from askagain.diagnosis.registry import cause_named
from askagain.diagnosis.state import EnginePath
from askagain.difference.size_words import BUG_OR_SETTING, in_brief, scale_sentences, what_moves
from askagain.render.summary import MINOR, Caveat, Check, Example, Section, Step, Summary
from askagain.rereading.summary import shaded_section
from askagain.schema.checks import HealthCheck, failed, is_always_wrong
from askagain.schema.findings import (
    UNFINISHED,
    Against,
    CutShort,
    DifferenceKind,
    Finding,
    FindingStatus,
    FixVerdict,
    Layer,
    Pair,
    Symptom,
    most_severe,
)
from askagain.schema.formatting import counted, listed, value_text
from askagain.schema.report import Report
from askagain.wording import sections
from askagain.wording.checks import advice_steps, failure_rows, lead_of, names_with, working_row
from askagain.wording.commands import Names, diagnose_step, files_steps, path_word, url_option
from askagain.wording.conditions import (
    cost_sentence,
    coverage_sentence,
    differences_text,
    server_title,
)
from askagain.wording.plots import plots_section
from askagain.wording.rates import first_divergence_example
from askagain.wording.sections import doubts_of

_LEAK = "Words from one request leak into another's answer."
_KINDS: dict[DifferenceKind | None, str] = {
    "rounding": "It looks like rounding.",
    "unknown": "Whether that is only rounding cannot be told.",
}
_CUT_SHORT: dict[CutShort | None, str] = {
    "time": "The search was cut short by --max-time.",
    "tokens": "The search was cut short by its budget.",
    "stopped": "The diagnosis was stopped before its end.",
}
_FIXES: dict[FixVerdict, str] = {
    "fixed": "Fixed, as far as these tries show.",
    "partly": "Partly fixed.",
    "not_fixed": "Not fixed.",
    "undecided": "Undecided: these tries cannot tell whether it is fixed.",
}
_BUGS: dict[Layer | None, str] = {"sampler": "'s sampler", "parser": "'s parser"}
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
_TUNE = "askagain tune -- YOUR SERVER COMMAND --port {port}"
_NOTE = sections.quiet("Intervals and bounds in findings are 95%, on these prompts only.")


def causes(report: Report) -> list[Finding]:
    """List the causes that were found, the most severe first."""
    found = [
        finding
        for finding in report.findings
        if finding.status == "found"
        if not ((cause := cause_named(finding.code)).is_only_a_note or cause.is_redundant(report))
    ]
    return sorted(
        found,
        key=lambda f: (
            f.kind != "leak",
            f.kind != "corruption",
            f.kind != "mismatch",
            f.kind == "rounding",
            cause_named(f.code).phrase is None,
        ),
    )


def title_of(code: str) -> str:
    """Return what heads the line of a finding or a check on a screen."""
    return (check_named(code) or cause_named(code)).title


def verdict(report: Report, symptom: Symptom) -> str:
    """Say whether the server works, whether its answers vary, and what that goes with."""
    broken = lead_of(report.checks)
    if report.against:
        return f"{_of_a_fix(report.against, symptom, is_broken=bool(broken))} {broken}".strip()
    if not broken:
        return _of_differences(causes(report), symptom)
    # How a broken server rounds is beside the point, but a second bug is not.
    bugs = most_severe(causes(report), report.checks)
    is_severe = symptom.kind == "leak" or (
        symptom.kind == "corruption" and not is_always_wrong(report.checks)
    )
    if symptom.has_no_answers or not (bugs or is_severe):
        return broken
    return f"{broken} {_of_differences(bugs, symptom)}"


def _of_differences(found: list[Finding], symptom: Symptom) -> str:
    """Say whether answers vary, what that goes with, and whether it is rounding or a bug."""
    named = [cause_named(finding.code) for finding in found]
    if hidden := next((cause.verdict for cause in named if cause.hides_the_engine), None):
        return hidden
    asides = [cause.aside for cause in named if cause.aside]
    if not symptom.responses and not symptom.seen:
        return "No two answers could be compared, so nothing is known."
    spots, cut_short = _blind_spots(symptom), _CUT_SHORT.get(symptom.cut_short)
    if symptom.has_no_answers or (spots and not symptom.seen):
        return " ".join([f"Nothing can be told. {symptom.blind_spots[0]}", *asides])
    if not symptom.seen:
        seen = f"difference was seen in {counted(symptom.responses, 'response')}"
        nothing = f"No {seen}, which does not prove that there is none."
        if cut_short:
            nothing = f"{cut_short} Until then no {seen}, which says little."
        nothing += coverage_sentence(symptom.reach)
        return " ".join([nothing, *asides])
    # From here on, a cause that has a phrase is told of by that.
    asides = [cause.aside for cause in named if cause.aside and not cause.phrase]
    what = "Answers vary" if symptom.in_text else "The text never differed, but logprobs move"
    if symptom.size and symptom.size.unit != "nats":
        what = f"{what_moves(symptom.size).capitalize()} vary"
    lead = f"{what} {when}." if (when := _when(found)) else f"{what}, but no cause was confirmed."
    if symptom.kind == "leak":
        return " ".join([_LEAK, lead, *asides])
    if symptom.kind == "corruption":
        return " ".join([*_of_corruption(found, symptom), *asides])
    if symptom.kind == "mismatch":
        others = [f"They also vary {when}."] if (when := _when(found[1:])) else []
        return " ".join([named[0].verdict_on(found[0]) or found[0].summary, *others, *asides])
    is_measured = symptom.kind != "unknown" or any(finding.kind for finding in found)
    is_around_the_engine = named and all(cause.verdict for cause in named)
    kind = _KINDS.get(symptom.kind) if is_measured and not is_around_the_engine else None
    if spots:
        asides.append(f"Something worse may be hidden. {spots[0]}")
    elif cut_short:
        asides.append(f"{cut_short} Something worse may be hidden.")
    is_reassuring = symptom.kind == "rounding" or cut_short
    reach = coverage_sentence(symptom.reach).strip() if is_reassuring else None
    return " ".join(filter(None, [lead, kind, reach, *asides]))


def _blind_spots(symptom: Symptom) -> list[str]:
    """List the blind spots, but for the early end of a run, which has a sentence of its own."""
    return [spot for spot in symptom.blind_spots if spot != UNFINISHED or not symptom.cut_short]


def _of_corruption(found: list[Finding], symptom: Symptom) -> Iterator[str]:
    """Lead with the findings that are bugs, and tell the others apart from them."""
    bugs = [finding for finding in found if finding.kind == "corruption"]
    when = _when(bugs) or "in some answers"
    sizes = [finding.size for finding in bugs] or [symptom.size]
    if not symptom.has_collapsed and all(size and size.kind == "corruption" for size in sizes):
        yield f"{what_moves(sizes[0]).capitalize()} move beyond rounding {when}: {BUG_OR_SETTING}."
    else:
        where = f"the server{_BUGS.get(symptom.layer, '')}"
        yield f"Answers are corrupted {when if bugs else 'at times'}: that is a bug in {where}."
    rest = [f for f in found if f.kind != "corruption" and cause_named(f.code).phrase]
    if rest:
        is_rounding = all(finding.kind == "rounding" for finding in rest)
        yield f"They also vary {_when(rest)}{', which looks like rounding' if is_rounding else ''}."


def _when(found: list[Finding]) -> str:
    """Complete "Answers vary …" for these findings, joining those that act only together."""
    groups: dict[frozenset[str], list[str]] = {}
    for finding in found:
        if phrase := cause_named(finding.code).phrase_for(finding):
            groups.setdefault(frozenset([finding.code, *finding.only_with]), []).append(phrase)
    phrases = [" and only ".join(group) for group in groups.values()]
    return " and ".join(filter(None, [listed(phrases[:-1]), *phrases[-1:]]))


def _of_a_fix(against: Against, symptom: Symptom, *, is_broken: bool) -> str:
    """Say whether the fault is fixed, within what limits, and at what cost."""
    sentences = [_FIXES[against.verdict]]
    if symptom.kind == "leak":
        sentences.insert(0, _LEAK)
    elif is_broken:
        return sentences[0]
    elif against.verdict == "fixed" and symptom.kind == "rounding":
        sentences.append("What still differs looks like rounding.")
    elif against.verdict == "fixed" and symptom.seen:
        sentences.append(
            f"But {'answers' if symptom.in_text else 'logprobs'} still differed in another way."
        )
    if against.verdict == "fixed":
        sentences[0] += coverage_sentence(symptom.reach)
    if against.held_to and against.verdict in ("fixed", "partly"):
        sentences.append(
            f"That is at {against.held_to:,} at a time: the earlier load was not tried."
        )
    if against.unsure:
        sentences.append(
            f"Still unsure: {listed([title_of(code).lower() for code in against.unsure])}."
        )
    if against.verdict in ("fixed", "partly"):
        sentences += filter(None, [cost_sentence(against)])
    return " ".join(sentences)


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
    answers = _symptom_check(symptom, None if is_shown else symptom.pair)
    is_of_vectors = not any(cause_named(code).needs_text for code in codes)
    facts = [server_title(report.conditions), prompts]
    own = Summary(
        subject=[" · ".join(facts if is_of_vectors else [*facts, f"temperature {temperature}"])],
        # A leak is the verdict itself.
        verdict=verdict(report, symptom)
        + doubts_of([warning for warning in warnings if warning.code != "leak"]),
        caveats=list(_fix_caveats(report, against) if against else _caveats(report, symptom)),
        steps=list(_steps(report, symptom, names)),
        checks=[
            *failure_rows(report.checks),
            *([] if against else working_row(report.checks)),
            *([] if is_broken or _is_only_of_checks(report) else [answers]),
            *checks,
            *sections.retrieval_checks(report),
        ],
        examples=first_divergence_example(report)
        if symptom.in_text and not (is_shown or symptom.pair or is_broken)
        else [],
        sections=list(_sections(report)),
    )
    return sections.completed(own, report, warnings)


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
    if _blind_spots(symptom) and (symptom.has_no_answers or not symptom.seen):
        return Check("?", "Answers", "A difference might not have shown.")
    if not symptom.seen:
        message = f"None differed, in {counted(symptom.responses, 'comparison')}."
        return Check(
            "✓" if symptom.responses and not symptom.cut_short else "?", "Answers", message
        )
    message = "Identical requests got different " + ("answers." if symptom.in_text else "logprobs.")
    if not (symptom.in_text or symptom.size):
        message = "They repeat, but that does not make them right."
    return Check("✗", "Answers", message, _example(pair))


def _sized_gist(finding: Finding) -> str:
    """Describe a finding in a few words, followed by its size if that is known."""
    gist = cause_named(finding.code).gist(finding)
    return f"{gist} {in_brief(finding.size)}" if finding.size else gist


def _cause_checks(report: Report) -> Iterator[Check]:
    """Yield a line for each cause and each note that was found, then a count of those not seen."""
    shown: set[str] = set()
    found = causes(report)
    severe = most_severe(found, report.checks) if failed(report.checks) else found
    for finding in severe:
        if shown.isdisjoint(finding.only_with):
            title = "Together" if finding.only_with else title_of(finding.code)
            yield Check("✗", title, _sized_gist(finding), _example(finding.pair))
        shown.add(finding.code)
    if failed(report.checks):
        if when := _when([finding for finding in found if finding not in severe]):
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
        other = "other " if shown else ""
        yield Check(MINOR, "Not seen", f"{counted(len(cleared), f'{other}possible cause')}.")


def _fix_checks(report: Report, against: Against) -> Iterator[Check]:
    """Yield a line for each earlier finding and each new one, then the advice and the changes."""
    found = {finding.code: finding for finding in causes(report)}
    broken = {check.code for check in failed(report.checks)}
    for recheck in (recheck for recheck in against.findings if recheck.code not in broken):
        still = found.pop(recheck.code, None)
        title, pair = title_of(recheck.code), still.pair if still else None
        yield Check(_FIX_MARKS[recheck.verdict], title, recheck.evidence, _example(pair))
    for new in found.values():
        yield Check("✗", title_of(new.code), f"New: {_sized_gist(new)}", _example(new.pair))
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
        yield Check(MINOR, "What changed", changes)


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
    elif symptom.kind == "rounding" and sizes:
        widest = max(sizes, key=lambda size: size.resolution)
        yield Caveat("Rounding", scale_sentences(widest), mark=MINOR)
    elif bug := next((size for size in sizes if size.kind == "corruption"), None):
        yield Caveat("Rounding", scale_sentences(bug), mark=MINOR)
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
    """Yield a caveat if it is unknown what changed on the server since the earlier diagnosis."""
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


def _steps(report: Report, symptom: Symptom, names: Names) -> Iterator[Step]:
    """Yield what to do next: change settings, confirm the fix, report the bug or search further."""
    found, against = causes(report), report.against
    advised, broken = most_severe(found, report.checks), failed(report.checks)
    yield from advice_steps(broken)
    # Dropping what reuses a twin's text is narrower than turning the whole cache off.
    is_narrowed = any(finding.twin and finding.setting for finding in advised)
    of_the_cache = (
        finding for finding in advised if cause_named(finding.code).engine_path is EnginePath.CACHE
    )
    wider = [
        finding.setting
        for finding in of_the_cache
        if is_narrowed and finding.setting and not finding.twin
    ]
    if settings := dict.fromkeys(
        finding.setting for finding in advised if finding.setting and finding.setting not in wider
    ):
        # A variable goes before the server's command, and a flag after.
        ordered = sorted(settings, key=lambda setting: "=" not in setting)
        yield Step("Restart with", words=[" ".join(ordered)])
    if wider:
        yield Step("If that is too little", f"Add {wider[0]}, which costs far more.")
    # Where only logprobs moved, there is nothing to do beside a setting.
    needed = [
        finding
        for finding in advised
        if not finding.setting and (finding.reaches_text is not False or not settings)
    ]
    advice = dict.fromkeys(finding.advice for finding in needed)
    for title, text in zip(("What to do", "And"), advice, strict=False):
        yield Step(title, text)
    if against and against.verdict == "fixed":
        if symptom.seen and symptom.kind != "rounding" and not report.redacted:
            yield diagnose_step(replace(names, after=_next_file(report, names)))
    elif against or broken or any(map(_can_be_fixed, found)):
        yield from _confirmation(report, [*broken, *found], names)
    if (found or broken) and (names.folder or names.is_shared):
        files = "issue.md and repro.py" if report.reproduction else "issue.md"
        folder = names.folder or "the folder of this report"
        yield Step("To report it", f"{files}, in {folder}", is_private=True)
    else:
        yield from files_steps(names, "To report it" if found or broken else "Everything")
    if broken:
        return
    if symptom.cut_short in ("time", "tokens") and not against:
        limit = "--max-time" if symptom.cut_short == "time" else "--max-total-tokens"
        yield Step("To go further", f"Diagnose again with a higher {limit}.")
    elif report.not_tried and not (
        found or against or symptom.cut_short or report.conditions.get("thorough")
    ):
        yield Step("To go further", "Diagnose again with --thorough.")
    if RESTARTS_NOT_TRIED in report.not_tried and not report.conditions.get("hosted"):
        yield Step("Try restarts", words=[_TUNE])
    elif not against and any(finding.setting for finding in advised):
        yield Step("Or search", words=[_TUNE])


def _can_be_fixed(finding: Finding) -> bool:
    """Tell whether repeating the diagnosis could show a fix. A router still has its providers."""
    return finding.summary != MUST_SAMPLE and not finding.providers


def _confirmation(
    report: Report, found: list[HealthCheck | Finding], names: Names
) -> Iterator[Step]:
    """Yield the step whose command confirms a fix, if such a command can be given."""
    before = names.before or (report.against.file if report.against else names.run)
    if report.recheck_options is not None and (before or report.against):
        earlier = path_word(before) if before else '"$DIAGNOSIS_FILE"'
        words = [f"askagain diagnose {url_option(names.url)}", *report.recheck_options]
        words += [f"--against {earlier}", f"--out {path_word(_next_file(report, names))}"]
        yield Step("Then confirm", words=words)
    elif found and found[0].command:
        yield Step("Then confirm", words=[found[0].command], is_private=True)


def _next_file(report: Report, names: Names) -> str:
    """Return a name for the next run's file.

    It is never the run's own file, which the command would refuse to replace.
    """
    run = Path(names.run or "after.json")
    is_taken = report.against or (names.run and run.name == "after.json")
    return names.after or str(run.with_name(f"{run.stem}-2.json" if is_taken else "after.json"))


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
    table = sections.table_section(
        "What else was seen" if rechecked else "All that was tried", rows, _NOTE
    )
    checks = (
        {
            "Check": f"{title_of(check.code)}: {check.status}",
            "Code": check.code,
            "Evidence": check.evidence + (f" To try: {check.advice}" if check.advice else ""),
        }
        for check in report.checks
    )
    yield replace(sections.table_section("Whether the server works", checks), is_open=True)
    yield shaded_section(report.reread)
    yield replace(table, is_open=not rechecked)
    yield sections.every_response(report)
    yield plots_section(report, max_ladders=1)
    yield from sections.measurements(report, of_these_prompts=True)
