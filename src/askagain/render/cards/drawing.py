"""The card's layout: the verdict, its evidence, a pair of answers, and what to do."""

from askagain.render import wording
from askagain.render.cards import canvas as paper
from askagain.render.cards.canvas import BLUE, GREEN, GREY, INK, LEFT, ORANGE, RIGHT, Canvas
from askagain.render.cards.content import MOST_ROWS, Bar, Check, content_of
from askagain.render.screens.parts import parting
from askagain.schema.report import Report
from askagain.schema.sequences import shared_length

_TEXT_LEFT = 300
_TRACK = (_TEXT_LEFT, 820)
_EVIDENCE_TOP, _ROW = 262, 40
_ANSWER_SIZE = 21
_MARK_COLOURS = {"✗": ORANGE, "✓": GREEN}


def card_png(report: Report) -> bytes:
    canvas, content = Canvas(), content_of(report)
    canvas.text(LEFT, 30, "askagain", 22, bold=True, colour=GREY)
    marks = "  ·  ".join(label.upper() for label in wording.labels(report))
    canvas.text(RIGHT, 30, marks, 22, bold=True, align="right")
    canvas.text(LEFT, 62, content.subject, 20, colour=GREY)
    head, _, rest = wording.answer(report, with_labels=False).partition(". ")
    canvas.text(LEFT, 102, head.removesuffix("."), 42, bold=True, height=102 if rest else 140)
    is_short = paper.width_of(head, 42, bold=True) < RIGHT - LEFT
    canvas.text(LEFT, 162 if is_short else 204, rest, 23, height=84 if is_short else 52)
    top = _EVIDENCE_TOP
    if content.caption and content.bars:
        canvas.text(LEFT, top, content.caption, 18, colour=GREY)
        top += 30
    rows = _bars(canvas, content.bars, top) + _checks(canvas, content.checks, top)
    if len(content.pair) == 2:
        _pair(canvas, content.pair, min(top + rows * _ROW + 16, 456))
    if content.next_step:
        title, text = content.next_step
        canvas.text(LEFT, 556, title, 22, bold=True, colour=BLUE)
        canvas.text(_TEXT_LEFT, 556, text, 22, bold=True, width=RIGHT - _TEXT_LEFT, height=42)
    _footer(canvas, report)
    return canvas.png()


def _bars(canvas: Canvas, bars: list[Bar], top: int) -> int:
    """Returns how many rows it took."""
    left, right = _TRACK
    shown = bars if len(bars) <= MOST_ROWS else bars[: MOST_ROWS - 1]
    highest = max((bar.spread[1] if bar.spread else bar.value for bar in shown), default=0) or 1
    for index, bar in enumerate(shown):
        y, scale = top + index * _ROW, (right - left) / highest
        canvas.text(LEFT, y, bar.label, 21, width=left - LEFT - 16, height=32)
        canvas.box(
            left, y, left + max(bar.value * scale, 1), y + 26, "#9db7d1" if index else "#6f97bf"
        )
        if bar.spread:
            low, high = (left + end * scale for end in bar.spread)
            canvas.line(low, y + 13, high, y + 13, INK, 2)
            for end in (low, high):
                canvas.line(end, y + 7, end, y + 19, INK, 2)
        canvas.text(right + 20, y, bar.text, 21, width=RIGHT - right - 20)
    return len(shown) + _more(canvas, len(bars) - len(shown), top)


def _checks(canvas: Canvas, checks: list[Check], top: int) -> int:
    shown = checks if len(checks) <= MOST_ROWS else checks[: MOST_ROWS - 1]
    for index, (mark, title, text) in enumerate(shown):
        y, colour = top + index * _ROW, _MARK_COLOURS.get(mark, GREY)
        canvas.text(LEFT, y, f"{mark} {title}", 22, bold=True, colour=colour, width=225)
        canvas.text(_TEXT_LEFT, y + 1, text, 21, width=RIGHT - _TEXT_LEFT, height=_ROW - 1)
    return len(shown) + _more(canvas, len(checks) - len(shown), top)


def _more(canvas: Canvas, count: int, top: int) -> int:
    if count:
        y = top + (MOST_ROWS - 1) * _ROW
        canvas.text(_TEXT_LEFT, y, f"and {count:,} more, in the report", 18, colour=GREY)
    return bool(count)


def _pair(canvas: Canvas, pair: list[tuple[str, str]], top: int) -> None:
    texts, _ = parting([text for _, text in pair])
    canvas.box(LEFT, top, RIGHT, top + 84, paper.PANEL)
    if not paper.can_draw("".join(texts)):
        said = "The two answers are in a script that this card cannot draw. The report shows them."
        canvas.text(LEFT + 16, top + 28, said, 20, colour=GREY, width=RIGHT - LEFT - 32)
        return
    opening = texts[0][: shared_length(texts)]
    # The whole word in which they part stands out.
    opening = opening[: opening.rfind(" ") + 1] or opening
    fork = _TEXT_LEFT + paper.width_of(opening, _ANSWER_SIZE)
    for index, ((label, _), text) in enumerate(zip(pair, texts, strict=True)):
        y, colour = top + 12 + 34 * index, ORANGE if index else BLUE
        rest = paper.cut_to(text[len(opening) :] or "(ends here)", _ANSWER_SIZE, RIGHT - 16 - fork)
        canvas.text(LEFT + 16, y, label, _ANSWER_SIZE, bold=True, colour=colour, width=210)
        canvas.text(_TEXT_LEFT, y, opening, _ANSWER_SIZE)
        canvas.text(fork, y, rest, _ANSWER_SIZE, colour=colour)


def _footer(canvas: Canvas, report: Report) -> None:
    canvas.line(LEFT, 604, RIGHT, 604, paper.RULE)
    # The range beside each rate says how few the prompts were.
    warnings = [each for each in report.warnings if each.code != "few_prompts"]
    warnings.sort(key=lambda warning: not (warning.blocks or warning.doubt))
    said = "Seeing no difference does not prove that there is none."
    if warnings:
        # Their evidence may quote a server or name a prompt.
        said = "The report warns of: " + ", ".join(
            dict.fromkeys(map(wording.warning_title, warnings))
        )
    canvas.text(LEFT, 614, said, 16, colour=GREY, width=860, height=40)
    canvas.text(RIGHT, 614, f"run {report.run_sha256[:12]}", 16, colour=GREY, align="right")
    if report.comparison and not report.comparisons:
        other = report.comparison.run_sha256[:12]
        canvas.text(RIGHT, 634, f"and {other}", 16, colour=GREY, align="right")
