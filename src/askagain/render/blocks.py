"""A document as plain blocks. All their text is untrusted, and each format escapes it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

# Control characters, and those that reorder or hide text.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]"
)


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str
    label: str = ""
    tone: Literal["plain", "lead", "warning", "quiet"] = "plain"


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Code:
    """Lines to be shown as they are."""

    lines: list[str]


@dataclass(frozen=True)
class Row:
    mark: str
    title: str
    text: str = ""
    lines: Sequence[str] = ()
    """Beneath it, as they are."""
    commands: Sequence[str] = ()
    """In place of text: lines that are never wrapped, so that they can be pasted."""


Block = Heading | Paragraph | Table | Code | Row
BLANK = Paragraph("")


def visible(text: str) -> str:
    """Spell out what a terminal or viewer would obey. Newlines and tabs stay."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return visible(text).replace("\n", "\\n").replace("\t", "\\t")
