"""Drawing on a 1200 × 675 card, with text that always fits its box."""

import io
from functools import cache
from pathlib import Path
from typing import Literal

from PIL import Image, ImageDraw, ImageFont

from askagain.render.blocks import one_line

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
