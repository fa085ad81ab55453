"""The card: a summary as one PNG image, made to be posted.

It holds no URL and no prompt.

Coordinates are in pixels of a WIDTH by HEIGHT image, before any scaling.
"""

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
PANEL, ORANGE, GREEN, RED = "#eeefec", "#b35900", "#1f7a66", "#b3263e"

_SAVED_SCALE = 2
# Pillow does not smooth shapes, so the card is drawn larger and then reduced.
_SCALE = 2 * _SAVED_SCALE
_LINE_SPACING = 1.2
_MIN_FONT_SIZE = 12
_ALIGNMENTS = {"left": "la", "right": "ra"}

_TEXT_LEFT, _TRACK_RIGHT = 320, 680
_TITLE_WIDTH, _TEXT_WIDTH = _TEXT_LEFT - LEFT - 12, RIGHT - _TEXT_LEFT
_FOOTER_TOP, _BAR_ROW_HEIGHT, _EXAMPLE_HEIGHT = 632, 36, 108
_FONT_SIZE, _SMALL_FONT_SIZE = 21, 18
_MAX_CAVEATS, _MAX_STEPS = 4, 3
_MARK_COLOURS = {"✗": RED, "!": ORANGE, "~": ORANGE, "?": ORANGE, "✓": GREEN, "": BLUE}
_BAR_COLOURS = {"✗": "#d98a97", "?": "#dcb58f"}


class Canvas:
    """An image to draw on, which scales the card's coordinates to its own larger size."""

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
        """Draw text within `width` and `height`, and return the height that it took.

        The text is wrapped and shrunk to fit. If that is not enough, an ellipsis replaces its
        middle.
        """
        size, lines = fitted(one_line(text), size, bold, width, height or size * _LINE_SPACING)
        for index, line in enumerate(lines):
            position = (x * _SCALE, (y + index * size * _LINE_SPACING) * _SCALE)
            self._draw.text(position, line, colour, _font(size, bold), _ALIGNMENTS[align])
        return len(lines) * size * _LINE_SPACING

    def line(self, x0: float, y0: float, x1: float, y1: float, colour: str, width: int = 1) -> None:
        """Draw a straight line between two points."""
        self._draw.line([value * _SCALE for value in (x0, y0, x1, y1)], colour, width * _SCALE)

    def box(self, x0: float, y0: float, x1: float, y1: float, colour: str) -> None:
        """Draw a filled rectangle between two corners."""
        self._draw.rectangle([value * _SCALE for value in (x0, y0, x1, y1)], colour)

    def png(self) -> bytes:
        """Return the image as PNG, reduced to the size at which it is saved."""
        buffer = io.BytesIO()
        self._image.reduce(_SCALE // _SAVED_SCALE).save(buffer, "PNG")
        return buffer.getvalue()


def width_of(text: str, size: int, *, bold: bool = False) -> float:
    """Return the width of the text on one line, at the given font size."""
    return _font(size, bold).getlength(text) / _SCALE


def cut_to(text: str, size: int, width: float, *, bold: bool = False) -> str:
    """Return as much of the text as fits in `width`, with an ellipsis if any was cut."""
    line, *rest = _wrapped(text, _font(size, bold), (width - size) * _SCALE)
    return line + "…" if rest else line


def can_draw(text: str) -> bool:
    """Tell whether the font has glyphs for at least nine tenths of the text.

    It has no Chinese, for example, and would draw the same box for every character.
    """
    font = _font(_MIN_FONT_SIZE, False)
    missing = bytes(font.getmask("\U0010ffff"))
    lacking = sum(not char.isascii() and bytes(font.getmask(char)) == missing for char in text)
    return 10 * lacking <= len(text)


def fitted(text: str, size: int, bold: bool, width: float, height: float) -> tuple[int, list[str]]:
    """Return the font size and lines with which text fits a box, cutting its middle if need be."""
    whole, kept = text, min(len(text), 600)
    while True:
        text = whole if kept == len(whole) else f"{whole[: kept // 2]}…{whole[-(kept // 2) :]}"
        for trial in range(size, _MIN_FONT_SIZE - 1, -2):
            lines = _wrapped(text, _font(trial, bold), width * _SCALE)
            if len(lines) * trial * _LINE_SPACING <= height + 0.01:
                return trial, lines
        kept = kept * 4 // 5


def _wrapped(text: str, font: ImageFont.FreeTypeFont, width: float) -> list[str]:
    """Break text into lines no wider than `width`, at a space where one is near enough."""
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


def card_png(summary: Summary) -> bytes:
    """Draw a summary as a card, leaving out what is private or does not fit."""
    canvas = Canvas()
    caveats = [
        Row(caveat.mark, caveat.title, caveat.unquoted or caveat.text)
        for caveat in (*summary.warnings, *summary.limits)
    ]
    caveats = _truncated(caveats, _MAX_CAVEATS)
    warnings, limits = caveats[: len(summary.warnings)], caveats[len(summary.warnings) :]
    top = _rows(canvas, warnings, _verdict(canvas, summary), _SMALL_FONT_SIZE) + 6
    steps = [Row("", step.title, step.line) for step in summary.steps if not step.is_private][
        :_MAX_STEPS
    ]
    bottom = _FOOTER_TOP - 8 - sum(_height(row, _FONT_SIZE) for row in steps)
    _rows(canvas, steps, bottom, _FONT_SIZE)
    bottom -= 6 + sum(_height(row, _SMALL_FONT_SIZE) for row in limits)
    _rows(canvas, limits, bottom, _SMALL_FONT_SIZE)
    examples = [*(check.example for check in summary.checks), *summary.examples]
    example = next((example for example in examples if example and not example.is_private), None)
    if summary.chart and bottom - top > 2 * _BAR_ROW_HEIGHT:
        top = _chart(canvas, summary.chart, top, int((bottom - top) // _BAR_ROW_HEIGHT) - 1)
    # A chart of sizes names the causes, so an example then matters more than their lines do.
    is_named = summary.chart and summary.chart.line and bottom - top >= _EXAMPLE_HEIGHT
    top = _checks(canvas, summary, top, bottom - (_EXAMPLE_HEIGHT if example and is_named else 8))
    if example and bottom - top >= _EXAMPLE_HEIGHT:
        _example(canvas, example, top + 4)
    canvas.line(LEFT, _FOOTER_TOP, RIGHT, _FOOTER_TOP, RULE)
    footer = "askagain  ·  Seeing no difference does not prove that there is none."
    canvas.text(LEFT, _FOOTER_TOP + 8, footer, 16, colour=GREY)
    runs = " and ".join(digest[:12] for digest in summary.digests[:2])
    canvas.text(RIGHT, _FOOTER_TOP + 8, f"run {runs}", 16, colour=GREY, align="right")
    return canvas.png()


def _verdict(canvas: Canvas, summary: Summary) -> float:
    """Draw the labels, the subject and the verdict, and return the y at which they end."""
    labels = "  ·  ".join(label.upper() for label in summary.labels)
    canvas.text(RIGHT, 30, labels, 20, bold=True, align="right")
    width = RIGHT - LEFT - width_of(labels + "  ", 20, bold=True)
    subject = _without_urls("   |   ".join(summary.subject))
    top = 44 + canvas.text(LEFT, 30, subject, 19, colour=GREY, width=width, height=46)
    head, _, rest = summary.verdict.partition(". ")
    # A little smaller is better than a word alone on a second line.
    height = 44 if width_of(head, 30, bold=True) < RIGHT - LEFT else 88
    top += 10 + canvas.text(LEFT, top, head.removesuffix("."), 36, bold=True, height=height)
    return (
        top + 14 + canvas.text(LEFT, top, rest, 23, height=56 if len(rest) < 160 else 84)
        if rest
        else top + 4
    )


def _truncated(rows: list[Row], max_rows: int) -> list[Row]:
    """Return at most `max_rows` rows, of which the last counts any that were left out."""
    return (
        rows if len(rows) <= max_rows else [*rows[: max_rows - 1], _more(len(rows) - max_rows + 1)]
    )


def _more(count: int) -> Row:
    """Return a row that says how many rows were left out."""
    return Row(MINOR, "And", f"{count:,} more, in the report")


def _height(row: Row, size: int) -> int:
    """Return a row's height: two lines, unless its text fits on one when a little smaller."""
    is_long = width_of(row.text[:200], size - 4) > _TEXT_WIDTH
    return size + 10 + (size if is_long else 0)


def _rows(canvas: Canvas, rows: Sequence[Row], top: float, size: int) -> float:
    """Draw rows downwards from `top`, and return the y at which they end."""
    for row in rows:
        title, colour = f"{row.mark} {row.title}".strip(), _MARK_COLOURS.get(row.mark, GREY)
        height, text = _height(row, size), _without_urls(row.text)
        canvas.text(LEFT, top, title, size, bold=True, colour=colour, width=_TITLE_WIDTH)
        canvas.text(_TEXT_LEFT, top, text, size, width=_TEXT_WIDTH, height=height - 4)
        top += height
    return top


def _checks(canvas: Canvas, summary: Summary, top: float, end: float) -> float:
    """Draw as many checks as fit above `end`, and return the y at which they end.

    If the summary has a shareable table, its rows are drawn in place of the checks.
    """
    if summary.table and summary.is_table_shareable:
        summary = replace(
            summary, checks=[_as_check(summary.table, cells) for cells in summary.table.rows]
        )
    for count in range(min(len(summary.checks), 12), 0, -1):
        rows = [
            Row(check.mark, check.title, check.unquoted or check.text)
            for check in summary.main_checks(count)
        ]
        rows += [_more(len(summary.checks) - count)] if summary.checks[count:] else []
        if top + sum(_height(row, _FONT_SIZE) for row in rows) <= end:
            return _rows(canvas, rows, top, _FONT_SIZE)
    return top


def _as_check(table: Table, row: list[str]) -> Check:
    """Turn a table row into a check, with the second cell, which is the short one, as its title."""
    named = (
        f"{name}: {cell}" for name, cell in zip(table.header[2:], row[2:], strict=True) if cell
    )
    return Check("", row[1], " · ".join([row[0], *named]))


def _chart(canvas: Canvas, chart: Chart, top: float, max_rows: int) -> float:
    """Draw a bar chart in at most `max_rows` rows, and return the y at which it ends."""
    caption = f"{chart.caption[0].upper()}{chart.caption[1:]}"
    range_note = ", with the 95% range" if chart.has_ranges else ""
    note = chart.line.meaning if chart.line else chart.note
    canvas.text(LEFT, top, f"{caption}{range_note}. {note}", _SMALL_FONT_SIZE, colour=GREY)
    bars = chart.bars if len(chart.bars) <= max_rows else chart.bars[: max_rows - 1]
    top, scale = top + 32, (_TRACK_RIGHT - _TEXT_LEFT) / chart.highest
    for bar in bars:
        colour = _BAR_COLOURS.get(bar.mark, "#8fadcc")
        canvas.text(
            LEFT, top, bar.label, _FONT_SIZE, width=_TITLE_WIDTH, height=_BAR_ROW_HEIGHT - 4
        )
        canvas.box(_TEXT_LEFT, top, _TEXT_LEFT + max(bar.value * scale, 1), top + 26, colour)
        if chart.line:
            x = _TEXT_LEFT + chart.line.value * scale
            for y in range(-4, _BAR_ROW_HEIGHT - 4, 9):
                canvas.line(x, top + y, x, top + y + 5, INK)
        if bar.spread:
            low, high = (_TEXT_LEFT + bound * scale for bound in bar.spread)
            canvas.line(low, top + 13, high, top + 13, INK, 2)
            for x in (low, high):
                canvas.line(x, top + 7, x, top + 19, INK, 2)
        value_label = f"{bar.text}  ({bar.spread_text})" if bar.spread_text else bar.text
        value_label += f":  {bar.reading}" if bar.reading else ""
        canvas.text(
            _TRACK_RIGHT + 20, top, value_label, _FONT_SIZE, width=RIGHT - _TRACK_RIGHT - 20
        )
        top += _BAR_ROW_HEIGHT
    rest = len(chart.bars) - len(bars)
    return _rows(canvas, [_more(rest)] if rest else [], top, _FONT_SIZE)


def _example(canvas: Canvas, example: Example, top: float) -> None:
    """Draw an example's first two answers, coloured from the word in which they diverge."""
    labels, texts = zip(*example.answers[:2], strict=True)
    shared, rests = parting(texts)
    # The whole word in which they diverge stands out.
    opening = shared[: shared.rfind(" ") + 1] or shared
    rests = [shared.removeprefix(opening) + rest or "(ends here)" for rest in rests]
    canvas.box(LEFT, top, RIGHT, top + (98 if example.note else 74), PANEL)
    if not can_draw("".join([opening, *rests])):
        message = (
            "The two answers are in a script that this card cannot draw. The report shows them."
        )
        canvas.text(LEFT + 16, top + 24, message, 20, colour=GREY, width=RIGHT - LEFT - 32)
        return
    canvas.text(LEFT + 16, top + 8, example.note, 16, colour=GREY, width=RIGHT - LEFT - 32)
    top += 33 if example.note else 9
    divergence_x = _TEXT_LEFT + width_of(opening, _FONT_SIZE)
    for label, rest, colour in zip(labels, rests, (BLUE, ORANGE), strict=False):
        canvas.text(LEFT + 16, top, label, _FONT_SIZE, bold=True, colour=colour, width=200)
        canvas.text(_TEXT_LEFT, top, opening, _FONT_SIZE)
        canvas.text(
            divergence_x,
            top,
            cut_to(rest, _FONT_SIZE, RIGHT - 16 - divergence_x),
            _FONT_SIZE,
            colour=colour,
        )
        top += 30


def _without_urls(text: str) -> str:
    return re.sub(r"\w+://[^/\s]*/?", "", text)
