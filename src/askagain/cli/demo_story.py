"""The demo's story: answers vary, why, and that the fix works."""

from collections.abc import Iterator

from askagain.render.blocks import BLANK, Block, Code, Paragraph, Row
from askagain.render.screen import example_lines
from askagain.render.summary import MINOR, Summary


def story(varying: Summary, diagnosed: Summary, after: Summary, page: str) -> Iterator[Block]:
    yield Paragraph("[Simulated] A pretend server, with two faults planted in it.", tone="quiet")
    yield from _act("1. Is it happening?  (askagain run)", varying)
    yield from _act("2. Why?  (askagain diagnose)", diagnosed)
    yield from _act("3. With both mended, is it fixed?  (askagain diagnose --against)", after)
    yield Row("", "The evidence", commands=[page])
    yield Row("", "Your server", commands=["askagain run --base-url localhost:8080"])


def _act(question: str, summary: Summary) -> Iterator[Block]:
    yield from (BLANK, Paragraph(question, tone="quiet"))
    yield from (Code(example_lines(example)) for example in summary.examples)
    # The first check only says again whether answers differed.
    causes = [check for check in summary.checks[1:] if check.mark != MINOR]
    for check in causes:
        # There is no room for its size, and the verdict says what that comes to.
        yield Row(check.mark, check.title, check.text.partition(" Gap ")[0])
    yield Paragraph(summary.verdict, tone="lead")
