"""What a result says, in order of importance. A feature builds it once, and each format draws it.

All its text is untrusted, and each format escapes it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from askagain.render.blocks import Block, Table
from askagain.render.plots import Plot
from askagain.schema.pages import Branch, Detail
from askagain.schema.rates import Interval

MINOR = "·"
"""The mark of what is neither good nor bad."""


@dataclass(frozen=True)
class Caveat:
    """Something that limits the verdict."""

    title: str
    text: str
    remedy: str = ""
    mark: str = "!"
    unquoted: str = ""
    """For the card, in place of a text that may quote a server or name a prompt."""
    is_grave: bool = False
    """It is never left out for room."""


@dataclass(frozen=True)
class Step:
    """What to do next: in words, or as something to type."""

    title: str
    text: str = ""
    words: Sequence[str] = ()
    """Quoted for a shell. A long command is broken only between them."""
    is_private: bool = False
    """It may hold a prompt or point to a folder, so the card leaves it out."""

    @property
    def line(self) -> str:
        return self.text or " ".join(self.words)


@dataclass(frozen=True)
class Example:
    """Answers to one prompt that differ."""

    answers: Sequence[tuple[str, str]]
    """Each one's label and text."""
    prompt: str = ""
    name: str = ""
    caption: str = ""
    """Where it was seen."""
    reading: str = ""
    """What the place where they part shows."""
    rarer: int = 0
    """How many more answers there were."""
    is_private: bool = False
    """Its texts are the user's own, so the card leaves it out."""

    @property
    def note(self) -> str:
        reading = f"Where they part, it is {self.reading}." if self.reading else ""
        return f"{self.caption} {reading}".strip()


@dataclass(frozen=True)
class Check:
    mark: str
    title: str
    text: str
    example: Example | None = None


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    text: str
    spread: Interval | None = None
    spread_text: str = ""


@dataclass(frozen=True)
class Chart:
    caption: str
    bars: Sequence[Bar]
    note: str = ""
    legend: str = ""
    """How to read it, where a format has the room."""

    @property
    def has_ranges(self) -> bool:
        return any(bar.spread for bar in self.bars)

    @property
    def highest(self) -> float:
        ends = (bar.spread[1] if bar.spread else bar.value for bar in self.bars)
        return max(ends, default=0) or 1


@dataclass(frozen=True)
class Figures:
    plots: Sequence[Plot]
    file: str | None = None
    """With one, they are also written as a picture, which Markdown shows."""


@dataclass(frozen=True)
class Shaded:
    """An answer whose pieces are coloured where their figure is past a limit."""

    title: str
    caption: str
    pieces: Sequence[tuple[str, float | None]]
    limit: float

    def depth(self, value: float) -> int:
        """From 0 to 3. Each step is a doubling."""
        return sum(value > self.limit * times for times in (1, 2, 4))


Part = Block | Example | Figures | Detail | Branch | Shaded
"""Only the page can draw the last three."""


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part]
    is_open: bool = False
    """On the page. The others are folded away at its end."""
    is_for_the_page: bool = False
    """It holds whole answers, which would swamp a terminal or a bug report."""


@dataclass(frozen=True)
class TestCase:
    """As a CI system shows it."""

    group: str
    name: str
    status: str
    message: str
    fault: str | None
    """JUnit's word for it: failure or error."""
    has_examples: bool


@dataclass(frozen=True, kw_only=True)
class Summary:
    verdict: str
    labels: Sequence[str] = ()
    """Such as Simulated. They go wherever the verdict goes."""
    subject: Sequence[str] = ()
    caveats: Sequence[Caveat] = ()
    """The most severe first."""
    steps: Sequence[Step] = ()
    chart: Chart | None = None
    checks: Sequence[Check] = ()
    table: Table | None = None
    """It may hold prompts, so the card leaves it out."""
    is_table_shareable: bool = False
    examples: Sequence[Example] = ()
    notes: Sequence[str] = ()
    sections: Sequence[Section] = ()
    tests: Sequence[TestCase] = ()
    digests: Sequence[str] = ()

    @property
    def headline(self) -> str:
        return "".join(f"[{label}] " for label in self.labels) + self.verdict

    @property
    def figures(self) -> list[Figures]:
        return [p for section in self.sections for p in section.parts if isinstance(p, Figures)]

    def main_checks(self, most: int) -> list[Check]:
        """In their order. The minor ones are the first to be left out."""
        ranked = sorted(range(len(self.checks)), key=lambda at: self.checks[at].mark == MINOR)
        return [self.checks[at] for at in sorted(ranked[:most])]
