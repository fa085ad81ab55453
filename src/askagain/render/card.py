"""A summary as one picture, made to be posted. It holds no URL and no prompt."""

import io
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Literal

from PIL import Image, ImageDraw, ImageFont

from askagain.render.blocks import Row, Table, one_line
from askagain.render.excerpts import parting
from askagain.render.summary import MINOR, Chart, Check, Example, Summary

WIDTH, HEIGHT = 1200, 675
LEFT, RIGHT = 60, 1140
PAPER, INK, GREY, RULE, BLUE = "#fafaf8", "#1d232a", "#5d6772", "#d9dde1", "#35618f"
PANEL, ORANGE, GREEN = "#eeefec", "#b35900", "#1f7a66"

_SAVED_SCALE = 2
# Pillow does not smooth shapes, so the card is drawn larger and then reduced.
_SCALE = 2 * _SAVED_SCALE
_LEADING = 1.2
_SMALLEST = 12
_ALIGNMENTS = {"left": "la", "right": "ra"}


class Canvas:
    def __init__(self) -> None:
        self._image = Image.new("RGB", (WIDTH * _SCALE, HEIGHT * _SCALE), PAPER)
        self._draw = ImageDraw.Draw(self._image)

    def text(
        self,
        x: float,
        y: float,
        text: str,
        size: int,
        *,
        bold: bool = False,
        colour: str = INK,
        align: Literal["left", "right"] = "left",
        width: float = RIGHT - LEFT,
        height: float | None = None,
    ) -> float:
        """Wraps and shrinks, or else loses its middle, visibly. Returns the height that it took."""
        size, lines = fitted(one_line(text), size, bold, width, height or size * _LEADING)
        for index, line in enumerate(lines):
            place = (x * _SCALE, (y + index * size * _LEADING) * _SCALE)
            self._draw.text(place, line, colour, _font(size, bold), _ALIGNMENTS[align])
        return len(lines) * size * _LEADING

    def line(self, x0: float, y0: float, x1: float, y1: float, colour: str, width: int = 1) -> None:
        self._draw.line([value * _SCALE for value in (x0, y0, x1, y1)], colour, width * _SCALE)

    def box(self, x0: float, y0: float, x1: float, y1: float, colour: str) -> None:
        self._draw.rectangle([value * _SCALE for value in (x0, y0, x1, y1)], colour)

    def png(self) -> bytes:
        buffer = io.BytesIO()
        self._image.reduce(_SCALE // _SAVED_SCALE).save(buffer, "PNG")
        return buffer.getvalue()


def width_of(text: str, size: int, *, bold: bool = False) -> float:
    return _font(size, bold).getlength(text) / _SCALE


def cut_to(text: str, size: int, width: float, *, bold: bool = False) -> str:
    line, *rest = _wrapped(text, _font(size, bold), (width - size) * _SCALE)
    return line + "…" if rest else line


def can_draw(text: str) -> bool:
    """The font has no Chinese, for one, and would draw the same box for every character."""
    font = _font(_SMALLEST, False)
    missing = bytes(font.getmask("\U0010ffff"))
    lacking = sum(not each.isascii() and bytes(font.getmask(each)) == missing for each in text)
    return 10 * lacking <= len(text)


def fitted(text: str, size: int, bold: bool, width: float, height: float) -> tuple[int, list[str]]:
    whole, kept = text, min(len(text), 600)
    while True:
        text = whole if kept == len(whole) else f"{whole[: kept // 2]}…{whole[-(kept // 2) :]}"
        for trial in range(size, _SMALLEST - 1, -2):
            lines = _wrapped(text, _font(trial, bold), width * _SCALE)
            if len(lines) * trial * _LEADING <= height + 0.01:
                return trial, lines
        kept = kept * 4 // 5


def _wrapped(text: str, font: ImageFont.FreeTypeFont, width: float) -> list[str]:
    lines = []
    while font.getlength(text) > width:
        end = max(1, int(len(text) * width / font.getlength(text)))
        while end > 1 and font.getlength(text[:end]) > width:
            end -= 1
        space = text.rfind(" ", end // 2, end + 1)
        end = space if space > 0 else end
        lines.append(text[:end])
        text = text[end:].lstrip()
    return [*lines, text]


@cache
def _font(size: int, bold: bool) -> ImageFont.FreeTypeFont:
    path = Path(__file__).parent / "fonts" / ("DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf")
    return ImageFont.truetype(path, size * _SCALE, layout_engine=ImageFont.Layout.BASIC)


_TEXT_LEFT, _TRACK_RIGHT = 320, 840
_TITLE_WIDTH, _TEXT_WIDTH = _TEXT_LEFT - LEFT - 12, RIGHT - _TEXT_LEFT
_FOOT, _ROW, _EXAMPLE = 632, 36, 108
_SIZE, _SMALL = 21, 18
_MAX_CAVEATS, _MAX_STEPS = 4, 3
_MARK_COLOURS = {"✗": ORANGE, "!": ORANGE, "✓": GREEN, "": BLUE}


def card_png(summary: Summary) -> bytes:
    canvas = Canvas()
    caveats = [Row(c.mark, c.title, c.unquoted or c.text) for c in summary.caveats]
    top = _rows(canvas, _first(caveats, _MAX_CAVEATS), _verdict(canvas, summary), _SMALL) + 14
    steps = [Row("", s.title, s.line) for s in summary.steps if not s.is_private][:_MAX_STEPS]
    bottom = _FOOT - 8 - sum(_height(row, _SIZE) for row in steps)
    _rows(canvas, steps, bottom, _SIZE)
    examples = [*(check.example for check in summary.checks), *summary.examples]
    example = next((each for each in examples if each and not each.is_private), None)
    if summary.chart and bottom - top > 2 * _ROW:
        top = _chart(canvas, summary.chart, top, int((bottom - top) // _ROW) - 1)
    top = _checks(canvas, summary, top, bottom - 8)
    if example and bottom - top >= _EXAMPLE:
        _example(canvas, example, top + 4)
    canvas.line(LEFT, _FOOT, RIGHT, _FOOT, RULE)
    said = "askagain  ·  Seeing no difference does not prove that there is none."
    canvas.text(LEFT, _FOOT + 8, said, 16, colour=GREY)
    runs = " and ".join(digest[:12] for digest in summary.digests[:2])
    canvas.text(RIGHT, _FOOT + 8, f"run {runs}", 16, colour=GREY, align="right")
    return canvas.png()


def _verdict(canvas: Canvas, summary: Summary) -> float:
    """Returns where it ends, as the other parts do."""
    labels = "  ·  ".join(label.upper() for label in summary.labels)
    canvas.text(RIGHT, 30, labels, 20, bold=True, align="right")
    width = RIGHT - LEFT - width_of(labels + "  ", 20, bold=True)
    subject = _without_urls("   |   ".join(summary.subject))
    top = 44 + canvas.text(LEFT, 30, subject, 19, colour=GREY, width=width, height=46)
    head, _, rest = summary.verdict.partition(". ")
    # A little smaller is better than a word alone on a second line.
    height = 44 if width_of(head, 30, bold=True) < RIGHT - LEFT else 88
    top += 10 + canvas.text(LEFT, top, head.removesuffix("."), 36, bold=True, height=height)
    return top + 14 + canvas.text(LEFT, top, rest, 23, height=56) if rest else top + 4


def _first(rows: list[Row], most: int) -> list[Row]:
    return rows if len(rows) <= most else [*rows[: most - 1], _more(len(rows) - most + 1)]


def _more(count: int) -> Row:
    return Row(MINOR, "And", f"{count:,} more, in the report")


def _height(row: Row, size: int) -> int:
    """A text takes a second line, unless it fits one when a little smaller."""
    is_long = width_of(row.text[:200], size - 4) > _TEXT_WIDTH
    return size + 10 + (size if is_long else 0)


def _rows(canvas: Canvas, rows: Sequence[Row], top: float, size: int) -> float:
    for row in rows:
        title, colour = f"{row.mark} {row.title}".strip(), _MARK_COLOURS.get(row.mark, GREY)
        height, text = _height(row, size), _without_urls(row.text)
        canvas.text(LEFT, top, title, size, bold=True, colour=colour, width=_TITLE_WIDTH)
        canvas.text(_TEXT_LEFT, top, text, size, width=_TEXT_WIDTH, height=height - 4)
        top += height
    return top


def _checks(canvas: Canvas, summary: Summary, top: float, end: float) -> float:
    if summary.table and summary.is_table_shareable:
        summary = replace(summary, checks=[_as_check(summary.table, r) for r in summary.table.rows])
    for most in range(min(len(summary.checks), 12), 0, -1):
        rows = [Row(each.mark, each.title, each.text) for each in summary.main_checks(most)]
        rows += [_more(len(summary.checks) - most)] if summary.checks[most:] else []
        if top + sum(_height(row, _SIZE) for row in rows) <= end:
            return _rows(canvas, rows, top, _SIZE)
    return top


def _as_check(table: Table, row: list[str]) -> Check:
    """Its second cell is the short one."""
    named = (f"{name} {cell}" for name, cell in zip(table.header[2:], row[2:], strict=True) if cell)
    return Check("", row[1], " · ".join([row[0], *named]))


def _chart(canvas: Canvas, chart: Chart, top: float, most: int) -> float:
    caption = f"{chart.caption[0].upper()}{chart.caption[1:]}"
    ranged = ", with the 95% range" if chart.has_ranges else ""
    canvas.text(LEFT, top, f"{caption}{ranged}. {chart.note}", _SMALL, colour=GREY)
    bars = chart.bars if len(chart.bars) <= most else chart.bars[: most - 1]
    top, scale = top + 32, (_TRACK_RIGHT - _TEXT_LEFT) / chart.highest
    for bar in bars:
        canvas.text(LEFT, top, bar.label, _SIZE, width=_TITLE_WIDTH, height=_ROW - 4)
        canvas.box(_TEXT_LEFT, top, _TEXT_LEFT + max(bar.value * scale, 1), top + 26, "#8fadcc")
        if bar.spread:
            low, high = (_TEXT_LEFT + each * scale for each in bar.spread)
            canvas.line(low, top + 13, high, top + 13, INK, 2)
            for x in (low, high):
                canvas.line(x, top + 7, x, top + 19, INK, 2)
        said = f"{bar.text}  ({bar.spread_text})" if bar.spread_text else bar.text
        canvas.text(_TRACK_RIGHT + 20, top, said, _SIZE, width=RIGHT - _TRACK_RIGHT - 20)
        top += _ROW
    rest = len(chart.bars) - len(bars)
    return _rows(canvas, [_more(rest)] if rest else [], top, _SIZE)


def _example(canvas: Canvas, example: Example, top: float) -> None:
    labels, texts = zip(*example.answers[:2], strict=True)
    shared, rests = parting(texts)
    # The whole word in which they part stands out.
    opening = shared[: shared.rfind(" ") + 1] or shared
    rests = [shared.removeprefix(opening) + rest or "(ends here)" for rest in rests]
    canvas.box(LEFT, top, RIGHT, top + (98 if example.note else 74), PANEL)
    if not can_draw("".join([opening, *rests])):
        said = "The two answers are in a script that this card cannot draw. The report shows them."
        canvas.text(LEFT + 16, top + 24, said, 20, colour=GREY, width=RIGHT - LEFT - 32)
        return
    canvas.text(LEFT + 16, top + 8, example.note, 16, colour=GREY, width=RIGHT - LEFT - 32)
    top += 33 if example.note else 9
    fork = _TEXT_LEFT + width_of(opening, _SIZE)
    for label, rest, colour in zip(labels, rests, (BLUE, ORANGE), strict=False):
        canvas.text(LEFT + 16, top, label, _SIZE, bold=True, colour=colour, width=200)
        canvas.text(_TEXT_LEFT, top, opening, _SIZE)
        canvas.text(fork, top, cut_to(rest, _SIZE, RIGHT - 16 - fork), _SIZE, colour=colour)
        top += 30


def _without_urls(text: str) -> str:
    return re.sub(r"\w+://[^/\s]*/?", "", text)
