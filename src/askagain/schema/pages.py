"""What only the HTML page shows. A variant's number is the same in every condition."""

from askagain.schema.base import Model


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
    in_tree: int = 0
    """How many of the variants the tree has."""
    answers: list[Answer] = []
    curl: str | None = None


class Detail(Model):
    title: str
    one_token: bool
    total_prompts: int
    repeats: int
    prompts: list[PromptDetail]
    in_flight: list[tuple[float, float]]
