"""The text that the demo prints: that answers vary, why they do, and that the fix works."""

from collections.abc import Iterator

from askagain.render.blocks import BLANK, Block, Code, Paragraph, Row
from askagain.render.screen import example_lines
from askagain.render.summary import MINOR, Summary


def story(varying: Summary, diagnosed: Summary, after: Summary, page: str) -> Iterator[Block]:
    """Yield the demo's screen from the summaries of its three runs and the HTML report's path."""
    yield Paragraph("[Simulated] A pretend server, with two faults planted in it.", tone="quiet")
    yield from _step("1. Is it happening?  (askagain run)", varying)
    yield from _step("2. Why?  (askagain diagnose)", diagnosed)
    yield from _step("3. With both put right, is it fixed?  (askagain diagnose --against)", after)
    yield Row("", "The evidence", commands=[page])
    yield Row("", "Your server", commands=["askagain run --base-url localhost:8080"])


def _step(heading: str, summary: Summary) -> Iterator[Block]:
    """Yield one step of the demo: its heading, example answers, causes and verdict."""
    yield from (BLANK, Paragraph(heading, tone="quiet"))
    yield from (Code(example_lines(example)) for example in summary.examples)
    # The first check only says again whether answers differed.
    causes = [check for check in summary.checks[1:] if check.mark != MINOR]
    for check in causes:
        # There is no room for the size of the difference, and the verdict says what it means.
        yield Row(check.mark, check.title, check.text.partition(" Gap ")[0])
    yield Paragraph(summary.verdict, tone="lead")
