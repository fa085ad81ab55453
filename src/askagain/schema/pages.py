"""The parts of a report that only the HTML page shows.

A variant is one distinct answer to a prompt. Its number is the same in every condition.
"""

from askagain.schema.base import Model


class Branch(Model):
    """A stretch of text that some responses share, and what follows it."""

    text: str
    count: int
    variant: int | None = None
    margin: float | None = None
    children: list["Branch"] = []


class Answer(Model):
    """One variant of a prompt's answer, and the number of responses that gave it."""

    variant: int
    count: int
    text: str | None
    """The whole answer, or null once the page has no more room for whole answers."""
    capped: bool


class PromptDetail(Model):
    """The responses to one prompt under one condition."""

    id: str
    prompt: str
    cells: list[int | None]
    """The variant of each repeat, or null for a repeat that could not be scored."""
    distinct: int
    tree: Branch | None = None
    in_tree: int = 0
    """The number of variants that `tree` includes."""
    answers: list[Answer] = []
    curl: str | None = None


class Detail(Model):
    """The responses under one condition, and the number of requests in flight over time."""

    title: str
    total_prompts: int
    repeats: int
    prompts: list[PromptDetail]
    in_flight: list[tuple[float, float]]
