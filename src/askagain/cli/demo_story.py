"""The text that the demo prints: a server that varies, its cause and fix, and a broken one."""

from collections.abc import Iterator

from askagain.render.blocks import BLANK, Block, Code, Paragraph, Row
from askagain.render.screen import example_lines
from askagain.render.summary import Summary


def story(
    varying: Summary, diagnosed: Summary, after: Summary, broken: Summary, page: str
) -> Iterator[Block]:
    """Yield the demo's screen from the summaries of its four runs and the HTML report's path."""
    yield Paragraph("[Simulated] A pretend server, with two faults planted in it.", tone="quiet")
    yield from _step("1. Is it happening?  (askagain run)", varying)
    yield from _step("2. Why?  (askagain diagnose)", diagnosed)
    yield from _step("3. With both put right, is it fixed?  (askagain diagnose --against)", after)
    yield from _step(
        "4. Another server rounds just so, but is broken too.  (askagain diagnose)", broken
    )
    yield Row("", "The evidence", commands=[page])
    yield Row("", "Your server", commands=["askagain run --base-url localhost:8080"])


def _step(heading: str, summary: Summary) -> Iterator[Block]:
    """Yield one step of the demo: its heading, example answers, causes and verdict."""
    yield from (BLANK, Paragraph(heading, tone="quiet"))
    yield from (Code(example_lines(example)) for example in summary.examples)
    # There is room only for what is wrong, and for a sentence on each.
    for check in (c for c in summary.checks if c.mark in ("✗", "~") and c.title != "Answers"):
        yield Row(check.mark, check.title, check.text.partition(". ")[0].removesuffix(".") + ".")
    yield Paragraph(summary.verdict, tone="lead")
