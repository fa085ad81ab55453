"""The summary of a rereading: which answers the server would not have given, and from where."""

from collections.abc import Iterator, Sequence

from askagain.difference.floor import NEAR_TIE_NATS
from askagain.difference.size_words import floor_for_a_ratio, in_brief
from askagain.render.summary import (
    MINOR,
    Caveat,
    Check,
    Example,
    Piece,
    Section,
    Shaded,
    Step,
    Summary,
)
from askagain.schema.findings import Symptom
from askagain.schema.formatting import clipped, counted
from askagain.schema.readings import RereadAnswer
from askagain.schema.report import Report
from askagain.schema.sizes import Size, SizeKind
from askagain.wording import sections
from askagain.wording.commands import Names, files_steps, url_option
from askagain.wording.conditions import server_title
from askagain.wording.sizes import rounding_caveat, size_chart

_MARKS: dict[SizeKind, str] = {"corruption": "✗", "unknown": "?", "rounding": "✓"}
_JUDGEMENTS: dict[SizeKind, str] = {
    "corruption": "Disagrees.",
    "unknown": "Undecided.",
    "rounding": "Agrees.",
}
_MAX_DEPTHS: dict[SizeKind, int] = {"corruption": 3, "unknown": 1, "rounding": 0}
# An example quotes this many tokens before the first wrong one, and this many from it on.
_TOKENS_BEFORE, _TOKENS_AFTER = 8, 16
_ID_ON_A_SCREEN, _ID_ON_A_PAGE = 14, 40
# Only these warnings are shown. The others are about rates, which a rereading does not have.
_WARNINGS = ("digest_mismatch", "incomplete", "model_not_listed")
_ABOUT = (
    "askagain gave this server answers that were recorded earlier, on it or on another server. It"
    " had the server compute their tokens again, to learn whether it would have given them."
)
_LEGEND = (
    "A token is marked where it moved further than rounding takes it: in red where the answer"
    " disagrees, and in grey where that is undecided. Pale text was not compared."
)
_FIGURES = {
    True: "A small figure with × is that token's gap, as a multiple of this server's rounding.",
    False: "A small figure without × is how far that token moved or lagged, in nats.",
}


def summary(report: Report, symptom: Symptom, names: Names) -> Summary:
    """Build the summary of a rereading, with one check for each answer."""
    answers = report.reread
    rows = ({"Finding": finding.code, "Evidence": finding.evidence} for finding in report.findings)
    own = Summary(
        subject=[f"This server: {server_title(report.conditions)}"],
        verdict=_verdict(report, symptom),
        caveats=list(_caveats(report, symptom)),
        about=_ABOUT,
        chart=size_chart(_sizes(answers, symptom)),
        evidence=[shaded_section(answers, "Each answer", by_id=True)],
        steps=[*_steps(report, symptom, names), *files_steps(names, "In colour")],
        checks=_checks(answers, _ID_ON_A_SCREEN),
        sections=[sections.table_section("Evidence", rows)],
    )
    kept = report.model_copy(
        update={"warnings": [warning for warning in report.warnings if warning.code in _WARNINGS]}
    )
    return sections.completed(own, kept, kept.warnings)


def shaded_section(answers: Sequence[RereadAnswer], title: str, *, by_id: bool = False) -> Section:
    """Build the page's section with each answer's verdict, and the tokens that moved far."""
    shown = [check for check in _checks(answers, _ID_ON_A_PAGE if by_id else 0) if check.shaded]
    marked = [answer for answer in answers if answer.kind != "rounding" and answer.basis]
    figures = dict.fromkeys(_FIGURES[bool(_floor_of(answer))] for answer in marked)
    legend = [sections.quiet(" ".join([_LEGEND, *figures]))] if marked else []
    return Section(title, [*legend, *shown], is_for_the_page=True)


def _checks(answers: Sequence[RereadAnswer], id_width: int) -> list[Check]:
    """Return a numbered line for each answer, titled by its prompt's id if that has any room."""
    return [
        Check(
            _MARKS[answer.kind],
            clipped(f"{number}. {answer.prompt_id}", id_width) if id_width else f"Answer {number}",
            f"{_JUDGEMENTS[answer.kind]} {answer.evidence}",
            _example(answer),
            shaded=_shaded(answer) if answer.basis else None,
        )
        for number, answer in enumerate(answers, 1)
    ]


def _sizes(answers: Sequence[RereadAnswer], symptom: Symptom) -> dict[str, Size]:
    """Return the size that the verdict rests on: that of all the answers, or else of the worst."""
    if symptom.size and symptom.size.kind == symptom.kind:
        return {"all the answers" if answers[1:] else "the answer": symptom.size}
    size = answers[0].size if answers else None
    return {"the first answer": size} if size and size.kind == symptom.kind else {}


def _floor_of(answer: RereadAnswer) -> float | None:
    """Return the floor that the answer's figures are multiples of, or None if they are in nats."""
    return floor_for_a_ratio(answer.size) if answer.size and answer.basis != "ranks" else None


def _shaded(answer: RereadAnswer) -> Shaded:
    """Mark the tokens that moved far. Only a wrong answer has deep marks; a sound one has none."""
    limit = answer.near_tie or NEAR_TIE_NATS
    if answer.size and answer.basis != "ranks":
        # One token may move twice as far as the typical one.
        limit = 2 * answer.size.resolution
    floor, max_depth = _floor_of(answer), _MAX_DEPTHS[answer.kind]
    pieces = []
    for text, value in answer.shown:
        if value is None:
            pieces.append(Piece(text, None))
            continue
        depth = min(sum(value > limit * multiple for multiple in (1, 2, 4)), max_depth)
        pieces.append(Piece(text, depth, f"{value / floor:.0f}×" if floor else f"{value:.1f}"))
    return Shaded(answer.prompt or answer.prompt_id, pieces, answer.kind == "corruption")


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
        share = "any" if len(wrong) == len(answers) else f"{len(wrong):,}"
        return f"This server would not have given {share} of these {len(answers):,} answers."
    return f"Taken together, this server would not have given {these}."


def _caveats(report: Report, symptom: Symptom) -> Iterator[Caveat]:
    """Yield the limits of the verdict, and a warning if the server disagrees with itself."""
    reader = next((finding for finding in report.findings if finding.code == "reader"), None)
    if reader and reader.status == "found" and reader.size:
        message = f"It disagrees with its own rereading too. {in_brief(reader.size)}"
        yield Caveat("This server", message, is_severe=True)
    if any(answer.basis == "before_fork" for answer in report.reread):
        message = "This server cannot reread, so answers were compared only until they diverge."
        yield Caveat("Not reread", message, mark="?")
    if symptom.size and symptom.kind != "corruption":
        yield rounding_caveat(symptom.size)
    elif symptom.kind == "rounding":
        message = "Without their logprobs, a fault that changed no choice would pass."
        yield Caveat("Could miss", message, mark=MINOR)


def _steps(report: Report, symptom: Symptom, names: Names) -> Iterator[Step]:
    """Yield what the verdict means for the user, and what to do next."""
    if symptom.kind != "corruption":
        if symptom.kind == "rounding":
            yield Step(
                "It means", "The model itself says this, so look at the prompt or the model."
            )
        elif symptom.size and not symptom.size.is_floor_firm:
            yield Step("To learn more", "Diagnose this server, which measures how far it rounds.")
        elif symptom.responses:
            yield Step("To learn more", "Give more or longer answers, with their logprobs.")
        return
    yield Step(
        "It means",
        "Other weights, another chat template, a lossy setting or a bug, on either side.",
    )
    is_suspect = any(
        finding.code == "reader" and finding.status == "found" for finding in report.findings
    )
    which = "this server" if is_suspect else "the server that gave the answers"
    yield Step(
        "Find out why",
        words=[f"askagain diagnose {url_option(names.url if is_suspect else None)}"],
        note=f"It needs BASE_URL set to the address of {which}.",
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
