"""The summary: what a result tells its reader, in order of importance.

A feature builds it once, and each format draws it: the terminal, Markdown, the HTML page, and the
card, which is an image made to be posted in public.

All its text is untrusted, and each format escapes it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from askagain.render.blocks import Block, Table
from askagain.render.plots import Plot
from askagain.schema.pages import Branch, Detail
from askagain.schema.rates import Interval

MINOR = "·"
"""The mark of a row that is neither good nor bad."""
_RANKS = {"✗": 0, "✓": 2, MINOR: 3}


@dataclass(frozen=True)
class Caveat:
    """Something that limits the verdict."""

    title: str
    text: str
    remedy: str = ""
    mark: str = "!"
    unquoted: str = ""
    """What the card shows in place of a `text` that may quote a server or name a prompt."""
    is_severe: bool = False
    """Whether the caveat is severe, so that the terminal never leaves it out for lack of room."""


@dataclass(frozen=True)
class Step:
    """What to do next, as prose or as a command to type."""

    title: str
    text: str = ""
    words: Sequence[str] = ()
    """The command's words, quoted for a shell. A long command is broken only between them."""
    is_private: bool = False
    """Whether the step may hold a prompt or point to a folder, so that the card leaves it out."""
    note: str = ""
    """What a reader who was sent the report must know, such as the files that the command needs."""

    @property
    def line(self) -> str:
        """Return the step's text, or else its command on one line."""
        return self.text or " ".join(self.words)


@dataclass(frozen=True)
class Example:
    """Answers to one prompt that differ."""

    answers: Sequence[tuple[str, str]]
    """The label and text of each answer."""
    prompt: str = ""
    name: str = ""
    caption: str = ""
    """Where the difference was seen."""
    reading: str = ""
    """What the divergence point shows, such as "a near tie"."""
    rarer: int = 0
    """The number of rarer answers that are not listed."""
    is_private: bool = False
    """Whether the texts are the user's own, so that the card leaves the example out."""

    @property
    def note(self) -> str:
        """Return the caption, followed by a sentence on what the divergence point shows."""
        reading = f"Where they diverge, it is {self.reading}." if self.reading else ""
        return f"{self.caption} {reading}".strip()


class Piece(NamedTuple):
    """A token of a coloured answer, or a run of tokens that were not compared."""

    text: str
    depth: int | None
    """How deeply it is coloured, from 0 to 3, or None if it was not compared."""
    figure: str = ""


@dataclass(frozen=True)
class Shaded:
    """An answer whose tokens are coloured where they moved far."""

    prompt: str
    pieces: Sequence[Piece]
    is_wrong: bool
    """Whether the answer was judged wrong. Only then is its colour red."""


@dataclass(frozen=True)
class Check:
    """One thing that was checked, with a mark such as ✓ or ✗ for its result."""

    mark: str
    title: str
    text: str
    example: Example | None = None
    unquoted: str = ""
    """What the card shows in place of a `text` that may quote a server or name a prompt."""
    note: str = ""
    """How sure the result is, for formats that have the room."""
    shaded: Shaded | None = None
    """The answer that the check is about, which the page shows in place of the example."""


@dataclass(frozen=True)
class Bar:
    """One bar of a chart. `spread` is the 95% interval of its value."""

    label: str
    value: float
    text: str
    spread: Interval | None = None
    spread_text: str = ""
    mark: str = ""
    reading: str = ""
    """What the value means, in a word or two."""


class Line(NamedTuple):
    """A dashed line across a chart, and the sentence that says what it marks."""

    value: float
    meaning: str


@dataclass(frozen=True)
class Chart:
    """A horizontal bar chart."""

    caption: str
    bars: Sequence[Bar]
    note: str = ""
    legend: str = ""
    """How to read the chart, for formats that have the room."""
    line: Line | None = None

    @property
    def has_ranges(self) -> bool:
        """Tell whether any bar has an interval."""
        return any(bar.spread for bar in self.bars)

    @property
    def highest(self) -> float:
        """Return the value at the end of the axis: the largest that is drawn, or else 1."""
        ends = (bar.spread[1] if bar.spread else bar.value for bar in self.bars)
        return max([*ends, self.line.value if self.line else 0]) or 1


@dataclass(frozen=True)
class Figures:
    """Plots that are shown together."""

    plots: Sequence[Plot]
    file: str | None = None
    """The name of an image file to which the plots are also written, for Markdown to show."""


Part = Block | Example | Figures | Detail | Branch | Check
"""One item of a section. Only the HTML page can draw the last three kinds."""


@dataclass(frozen=True)
class Section:
    """A titled group of details that follows the main findings."""

    title: str
    parts: Sequence[Part]
    is_open: bool = False
    """Whether the HTML page shows the section open. The others are folded away at its end."""
    is_for_the_page: bool = False
    """Whether only the HTML page shows the section.

    Such a section holds whole answers, which would swamp a terminal or a bug report.
    """


@dataclass(frozen=True)
class TestCase:
    """One test result, as a CI system shows it."""

    group: str
    name: str
    status: str
    message: str
    fault: str | None
    """JUnit's word for what went wrong, "failure" or "error", or None if nothing did."""
    has_examples: bool


@dataclass(frozen=True)
class Attachment:
    """A file that the HTML page carries, so that the page can be sent by itself."""

    name: str
    purpose: str
    text: str


@dataclass(frozen=True)
class Term:
    """A term, and the rest of a sentence that begins with it and explains it."""

    pattern: str
    """A regular expression for the words that call for the explanation."""
    name: str
    meaning: str


class Glossary:
    """Hands out each term's explanation once, for the first text that uses the term."""

    def __init__(self, terms: Sequence[Term]) -> None:
        self._unexplained = list(terms)

    def new_in(self, *texts: str) -> list[Term]:
        """Return the terms that these texts use, and that no earlier text did."""
        text = " ".join(texts)
        used = [t for t in self._unexplained if re.search(rf"(?i)\b(?:{t.pattern})\b", text)]
        self._unexplained = [term for term in self._unexplained if term not in used]
        return used


@dataclass(frozen=True, kw_only=True)
class Summary:
    """All that a reader is told about one result, independent of the format."""

    verdict: str
    labels: Sequence[str] = ()
    """Qualifiers such as "Simulated", which are shown wherever the verdict is."""
    subject: Sequence[str] = ()
    about: str = ""
    """What was done, in a sentence, for a reader who did not run the command."""
    caveats: Sequence[Caveat] = ()
    """What limits the verdict, the most severe first."""
    steps: Sequence[Step] = ()
    chart: Chart | None = None
    checks: Sequence[Check] = ()
    table: Table | None = None
    """The main table. It may hold prompts, so the card leaves it out unless it is shareable."""
    is_table_shareable: bool = False
    examples: Sequence[Example] = ()
    notes: Sequence[str] = ()
    evidence: Sequence[Section] = ()
    """The pictures that the verdict rests on. They come before the examples and other sections."""
    sections: Sequence[Section] = ()
    terms: Sequence[Term] = ()
    attachments: Sequence[Attachment] = ()
    tests: Sequence[TestCase] = ()
    digests: Sequence[str] = ()

    @property
    def headline(self) -> str:
        """Return the verdict with its labels in front."""
        return "".join(f"[{label}] " for label in self.labels) + self.verdict

    @property
    def figures(self) -> list[Figures]:
        """Return the groups of plots from all sections."""
        parts = (part for section in (*self.evidence, *self.sections) for part in section.parts)
        return [part for part in parts if isinstance(part, Figures)]

    @property
    def warnings(self) -> list[Caveat]:
        """Return the caveats that may change what the verdict means."""
        return [caveat for caveat in self.caveats if caveat.mark != MINOR]

    @property
    def limits(self) -> list[Caveat]:
        """Return the caveats that only say how far the verdict holds."""
        return [caveat for caveat in self.caveats if caveat.mark == MINOR]

    def main_checks(self, max_checks: int) -> list[Check]:
        """Return at most `max_checks` checks in their order, leaving out the least severe first."""
        ranks = [_RANKS.get(check.mark, 1) for check in self.checks]
        ranked = sorted(range(len(ranks)), key=ranks.__getitem__)
        return [self.checks[index] for index in sorted(ranked[:max_checks])]
