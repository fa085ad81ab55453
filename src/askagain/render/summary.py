"""The summary: what a result tells its reader, in order of importance.

A feature builds it once, and each format draws it: the terminal, Markdown, the HTML page, and the
card, which is an image made to be posted in public.

All its text is untrusted, and each format escapes it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from askagain.render.blocks import Block, Table
from askagain.render.plots import Plot
from askagain.schema.pages import Branch, Detail
from askagain.schema.rates import Interval

MINOR = "·"
"""The mark of a row that is neither good nor bad."""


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
        reading = f"Where they part, it is {self.reading}." if self.reading else ""
        return f"{self.caption} {reading}".strip()


@dataclass(frozen=True)
class Check:
    """One thing that was checked, with a mark such as ✓ or ✗ for its result."""

    mark: str
    title: str
    text: str
    example: Example | None = None
    unquoted: str = ""
    """What the card shows in place of a `text` that may quote a server or name a prompt."""


@dataclass(frozen=True)
class Bar:
    """One bar of a chart. `spread` is the 95% interval of its value."""

    label: str
    value: float
    text: str
    spread: Interval | None = None
    spread_text: str = ""


@dataclass(frozen=True)
class Chart:
    """A horizontal bar chart."""

    caption: str
    bars: Sequence[Bar]
    note: str = ""
    legend: str = ""
    """How to read the chart, for formats that have the room."""

    @property
    def has_ranges(self) -> bool:
        """Tell whether any bar has an interval."""
        return any(bar.spread for bar in self.bars)

    @property
    def highest(self) -> float:
        """Return the value at the end of the axis: the largest bar or upper bound, or else 1."""
        ends = (bar.spread[1] if bar.spread else bar.value for bar in self.bars)
        return max(ends, default=0) or 1


@dataclass(frozen=True)
class Figures:
    """Plots that are shown together."""

    plots: Sequence[Plot]
    file: str | None = None
    """The name of an image file to which the plots are also written, for Markdown to show."""


@dataclass(frozen=True)
class Shaded:
    """An answer in pieces, each of which is coloured if its value exceeds a limit."""

    title: str
    caption: str
    pieces: Sequence[tuple[str, float | None]]
    limit: float

    def depth(self, value: float) -> int:
        """Return a value's shade, from 0 to 3: one step each for 1, 2 and 4 times the limit."""
        return sum(value > self.limit * times for times in (1, 2, 4))


Part = Block | Example | Figures | Detail | Branch | Shaded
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


@dataclass(frozen=True, kw_only=True)
class Summary:
    """All that a reader is told about one result, independent of the format."""

    verdict: str
    labels: Sequence[str] = ()
    """Qualifiers such as "Simulated", which are shown wherever the verdict is."""
    subject: Sequence[str] = ()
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
    sections: Sequence[Section] = ()
    tests: Sequence[TestCase] = ()
    digests: Sequence[str] = ()

    @property
    def headline(self) -> str:
        """Return the verdict with its labels in front."""
        return "".join(f"[{label}] " for label in self.labels) + self.verdict

    @property
    def figures(self) -> list[Figures]:
        """Return the groups of plots from all sections."""
        return [
            part for section in self.sections for part in section.parts if isinstance(part, Figures)
        ]

    def main_checks(self, max_checks: int) -> list[Check]:
        """Return at most `max_checks` checks in their order, leaving out the minor ones first."""
        ranked = sorted(range(len(self.checks)), key=lambda index: self.checks[index].mark == MINOR)
        return [self.checks[index] for index in sorted(ranked[:max_checks])]
