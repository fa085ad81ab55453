"""The blocks that a document is made of, in any format: headings, paragraphs, tables and so on.

All their text is untrusted, and each format escapes it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from askagain.schema.formatting import WHITESPACE_MARKS

# Control characters, and those that reorder or hide text.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]"
)


@dataclass(frozen=True)
class Heading:
    """The title of a section."""

    text: str


@dataclass(frozen=True)
class Paragraph:
    """Running text, with an optional label in front of it."""

    text: str
    label: str = ""
    tone: Literal["plain", "lead", "warning", "quiet"] = "plain"


@dataclass(frozen=True)
class Table:
    """Rows of text cells under a header."""

    header: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Code:
    """Lines to be shown as they are."""

    lines: list[str]


@dataclass(frozen=True)
class Row:
    """A status mark such as ✓, a title, and text beside them."""

    mark: str
    title: str
    text: str = ""
    lines: Sequence[str] = ()
    """Lines that are shown beneath the row, as they are."""
    commands: Sequence[str] = ()
    """Lines that are shown in place of `text`, and never wrapped, so that they can be pasted."""


Block = Heading | Paragraph | Table | Code | Row
BLANK = Paragraph("")


def visible(text: str) -> str:
    """Escape the characters that a terminal or viewer would obey, except newlines and tabs."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """Escape the characters that a terminal or viewer would obey, and mark newlines and tabs."""
    return visible(text).translate(WHITESPACE_MARKS)
