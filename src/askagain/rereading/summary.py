"""The summary of a rereading: which answers the server would not have given, and from where."""

from collections.abc import Iterator, Sequence

from askagain.difference.floor import NEAR_TIE_NATS
from askagain.difference.size_words import in_brief, scale_sentences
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
# An example quotes this many tokens before the first wrong one, and this many from it on.
_TOKENS_BEFORE, _TOKENS_AFTER = 8, 16
# Only these warnings are shown. The others are about rates, which a rereading does not have.
_WARNINGS = ("digest_mismatch", "incomplete", "model_not_listed")
_LEGEND = (
    "A token is coloured where it moved further than rounding takes it, and more deeply the further"
    " it moved. A grey one was not compared. Point at a token for its figure."
)


def summary(report: Report, symptom: Symptom, names: Names) -> Summary:
    """Build the summary of a rereading, with one check for each answer."""
    answers = report.reread
    rows = ({"Finding": finding.code, "Evidence": finding.evidence} for finding in report.findings)
    own = Summary(
        subject=[f"Read by {server_title(report.conditions)}"],
        verdict=_verdict(report, symptom),
        caveats=list(_caveats(report, symptom)),
        steps=[*_steps(report, symptom, names), *files_steps(names, "In colour")],
        checks=[
            Check(
                _MARKS[answer.kind],
                clipped(answer.prompt_id, 16),
                answer.evidence,
                _example(answer),
            )
            for answer in answers
        ],
        sections=[shaded_section(answers), sections.table_section("Evidence", rows)],
    )
    kept = report.model_copy(
        update={"warnings": [warning for warning in report.warnings if warning.code in _WARNINGS]}
    )
    return sections.completed(own, kept, kept.warnings)


def shaded_section(answers: Sequence[RereadAnswer]) -> Section:
    """Build the page's section that colours each token of the answers by how far it moved."""
    parts = [
        Shaded(
            title=answer.prompt or answer.prompt_id,
            caption=answer.evidence,
            pieces=answer.shown,
            # One token may move twice as far as the typical one.
            limit=2 * answer.size.resolution
            if answer.size and answer.basis != "ranks"
            else answer.near_tie or NEAR_TIE_NATS,
        )
        for answer in answers
        if answer.basis
    ]
    legend = [sections.quiet(_LEGEND)] if parts else []
    return Section("Answers, read again", [*legend, *parts], is_open=True, is_for_the_page=True)


def _verdict(report: Report, symptom: Symptom) -> str:
    """Say whether the server would have given the answers."""
    answers = report.reread
    wrong = [answer for answer in answers if answer.kind == "corruption"]
    these = "that answer" if len(answers) == 1 else "these answers"
    if report.redacted:
        return report.findings[0].evidence
    if not symptom.responses:
        return f"Nothing is known. {report.findings[0].evidence}"
    if symptom.kind == "rounding":
        return f"This server could have given {these}: all that differs is the size of rounding."
    if symptom.kind != "corruption":
        agreed = sum(answer.kind == "rounding" for answer in answers)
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
    """Yield the limits of the verdict, and a warning if the server disagrees with itself."""
    reader = next((finding for finding in report.findings if finding.code == "reader"), None)
    if reader and reader.status == "found" and reader.size:
        message = f"It disagrees with its own rereading too. {in_brief(reader.size)}"
        yield Caveat("This server", message, is_severe=True)
    if any(answer.basis == "before_fork" for answer in report.reread):
        message = "This server cannot reread, so answers were compared only until they part."
        yield Caveat("Not reread", message, mark="?")
    if symptom.size:
        yield Caveat("Rounding", scale_sentences(symptom.size), mark=MINOR)
    elif symptom.kind == "rounding":
        message = "Without their logprobs, a fault that changed no choice would pass."
        yield Caveat("Too small", message, mark=MINOR)


def _steps(report: Report, symptom: Symptom, names: Names) -> Iterator[Step]:
    """Yield what to do next, if the server would not have given the answers."""
    if symptom.kind != "corruption":
        return
    yield Step(
        "It means",
        "Other weights, another chat template, a lossy setting or a bug, on either side.",
    )
    is_suspect = any(
        finding.code == "reader" and finding.status == "found" for finding in report.findings
    )
    yield Step(
        "Find out why", words=[f"askagain diagnose {url_option(names.url if is_suspect else None)}"]
    )


def _example(answer: RereadAnswer) -> Example | None:
    """Quote the answer around the token at which it goes wrong, if it does."""
    if answer.wrong_from is None or len(answer.shown) < answer.wrong_from:
        return None
    texts, index = [text for text, _ in answer.shown], answer.wrong_from - 1
    before = ("…" if index > _TOKENS_BEFORE else "") + "".join(
        texts[max(index - _TOKENS_BEFORE, 0) : index]
    )
    return Example(
        [(f"token {index + 1:,}", f"{before}▶{''.join(texts[index : index + _TOKENS_AFTER])}")]
    )
