"""The demo's story: answers vary, why, and that the fix works."""

from collections.abc import Iterator

from askagain.render import verdicts, wording
from askagain.render.blocks import Block, Code, Paragraph, Row, Rows
from askagain.render.screens import audit, diagnosis, parts
from askagain.schema.report import Report


def story(varying: Report, diagnosed: Report, after: Report, page: str) -> Iterator[Block]:
    yield Paragraph("[Simulated] A pretend server, with two faults planted in it.", tone="quiet")
    yield from _act("1. Is it happening?", "askagain run")
    yield from (Code(audit.fork_lines(fork)) for fork in varying.forks[:1])
    yield _verdict(varying)
    yield from _act("2. Why?", "askagain diagnose")
    yield from map(diagnosis.confirmed_row, verdicts.causes(diagnosed))
    yield _verdict(diagnosed)
    yield from _act("3. With both mended, is it fixed?", "askagain diagnose --against")
    yield Rows(list(diagnosis.fix_rows(after.against)) if after.against else [])
    yield _verdict(after)
    yield Rows(
        [
            Row("", "The evidence", commands=[page]),
            parts.command_row("Your server", "askagain run --base-url localhost:8080"),
        ]
    )


def _act(question: str, command: str) -> Iterator[Block]:
    yield parts.BLANK
    yield Paragraph(f"{question}  ({command})", tone="quiet")


def _verdict(report: Report) -> Paragraph:
    return Paragraph(wording.answer(report, with_doubts=False, with_labels=False), tone="lead")
