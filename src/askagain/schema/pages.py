"""What only the HTML page shows. A variant's number is the same in every condition."""

from typing import Literal

from askagain.schema.base import Model

Diff = list[tuple[Literal["same", "added", "removed"], str]]


class Branch(Model):
    """A stretch of text that some responses share, and what follows it."""

    text: str
    count: int
    variant: int | None = None
    margin: float | None = None
    children: list["Branch"] = []


class Answer(Model):
    variant: int
    count: int
    text: str | None
    """Null once the page has no more room for whole answers."""
    capped: bool


class PromptDetail(Model):
    id: str
    prompt: str
    cells: list[int | None]
    """The variant of each repeat; null if unscorable."""
    distinct: int
    tree: Branch | None = None
    answers: list[Answer] = []
    curl: str | None = None


class Detail(Model):
    title: str
    one_token: bool
    total_prompts: int
    repeats: int
    prompts: list[PromptDetail]
    in_flight: list[tuple[float, float]]


class Facing(Model):
    """One prompt's answers in two conditions."""

    id: str
    prompt: str
    left: list[Answer]
    right: list[Answer]
    diff: Diff
    """From the first on the left to the first on the right."""


class SideBySide(Model):
    left: str
    right: str
    finding: str | None = None
    differing: int
    """Prompts, of which the first few are here."""
    prompts: list[Facing]
