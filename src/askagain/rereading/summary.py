"""A rereading: which answers the server would not have given, and from where."""

from collections.abc import Iterator, Sequence

from askagain.difference.divergence import NEAR_TIE_NATS
from askagain.difference.size import BEYOND, MIN_FLOOR
from askagain.difference.size_words import in_brief, too_small
from askagain.render.summary import MINOR, Caveat, Check, Example, Section, Shaded, Step, Summary
from askagain.schema.findings import Symptom
from askagain.schema.formatting import clipped, counted
from askagain.schema.readings import RereadAnswer
from askagain.schema.report import Report
from askagain.schema.sizes import SizeKind
from askagain.wording import sections
from askagain.wording.commands import Names, files_steps, url_option
from askagain.wording.conditions import server_title

_MARKS: dict[SizeKind, str] = {"corruption": "✗", "unknown": "?", "rounding": "✓"}
_LEAD_IN, _QUOTED = 8, 16
# The others are about rates, which a rereading does not have.
_WARNINGS = ("digest_mismatch", "incomplete", "model_not_listed")
_LEGEND = (
    "A token is coloured where it moved further than rounding takes it, and more deeply the further"
    " it moved. A grey one was not compared. Point at a token for its figure."
)


def summary(report: Report, symptom: Symptom, names: Names) -> Summary:
    answers = report.reread
    rows = ({"Finding": each.code, "Evidence": each.evidence} for each in report.findings)
    own = Summary(
        subject=[f"Read by {server_title(report.conditions)}"],
        verdict=_verdict(report, symptom),
        caveats=list(_caveats(report, symptom)),
        steps=[*_steps(report, symptom, names), *files_steps(names, "In colour")],
        checks=[
            Check(_MARKS[each.kind], clipped(each.prompt_id, 16), each.evidence, _example(each))
            for each in answers
        ],
        sections=[shaded_section(answers), sections.table_section("Evidence", rows)],
    )
    kept = report.model_copy(
        update={"warnings": [w for w in report.warnings if w.code in _WARNINGS]}
    )
    return sections.completed(own, kept, kept.warnings)


def shaded_section(answers: Sequence[RereadAnswer]) -> Section:
    parts = [
        Shaded(
            title=each.prompt or each.prompt_id,
            caption=each.evidence,
            pieces=each.shown,
            limit=NEAR_TIE_NATS
            if each.basis == "ranks"
            else BEYOND * (each.size.floor if each.size else MIN_FLOOR),
        )
        for each in answers
        if each.basis
    ]
    legend = [sections.quiet(_LEGEND)] if parts else []
    return Section("Answers, read again", [*legend, *parts], is_open=True, is_for_the_page=True)


def _verdict(report: Report, symptom: Symptom) -> str:
    answers = report.reread
    wrong = [each for each in answers if each.kind == "corruption"]
    these = "that answer" if len(answers) == 1 else "these answers"
    if report.redacted:
        return report.findings[0].evidence
    if not symptom.responses:
        return f"Nothing is known. {report.findings[0].evidence}"
    if symptom.kind == "rounding":
        return f"This server could have given {these}: all that differs is the size of rounding."
    if symptom.kind != "corruption":
        agreed = sum(each.kind == "rounding" for each in answers)
        if agreed:
            total = counted(len(answers), "answer")
            return f"This server could have given {agreed:,} of {total}. The rest cannot be told."
        return f"Whether this server would have given {these} cannot be told."
    if len(answers) == 1 and wrong:
        where = f"It goes wrong from token {wrong[0].wrong_from:,}."
        return f"This server would not have given that answer. {where}"
    if wrong:
        return f"This server would not have given {len(wrong):,} of {len(answers):,} answers."
    return f"Taken together, this server would not have given {these}."


def _caveats(report: Report, symptom: Symptom) -> Iterator[Caveat]:
    reader = next((each for each in report.findings if each.code == "reader"), None)
    if reader and reader.status == "found" and reader.size:
        said = f"It disagrees with its own rereading too. {in_brief(reader.size)}"
        yield Caveat("This server", said, is_severe=True)
    if any(each.basis == "before_fork" for each in report.reread):
        said = "This server cannot reread, so answers were compared only until they part."
        yield Caveat("Not reread", said, mark="?")
    if symptom.kind == "rounding" and symptom.size:
        yield Caveat("Too small", too_small(symptom.size), mark=MINOR)
    elif symptom.kind == "rounding":
        said = "Without their logprobs, a fault that changed no choice would pass."
        yield Caveat("Too small", said, mark=MINOR)


def _steps(report: Report, symptom: Symptom, names: Names) -> Iterator[Step]:
    if symptom.kind != "corruption":
        return
    yield Step(
        "It means",
        "Other weights, another chat template, a lossy setting or a bug, on either side.",
    )
    is_suspect = any(each.code == "reader" and each.status == "found" for each in report.findings)
    yield Step(
        "Find out why", words=[f"askagain diagnose {url_option(names.url if is_suspect else None)}"]
    )


def _example(answer: RereadAnswer) -> Example | None:
    if answer.wrong_from is None or len(answer.shown) < answer.wrong_from:
        return None
    texts, at = [text for text, _ in answer.shown], answer.wrong_from - 1
    before = ("…" if at > _LEAD_IN else "") + "".join(texts[max(at - _LEAD_IN, 0) : at])
    return Example([(f"token {at + 1:,}", f"{before}▶{''.join(texts[at : at + _QUOTED])}")])
