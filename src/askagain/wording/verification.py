"""The output of `askagain verify`, which recomputes a report's figures from its run file."""

from collections.abc import Iterator

from askagain.render.blocks import Block, Paragraph
from askagain.schema.baseline import Verification


def verification_blocks(result: Verification) -> Iterator[Block]:
    """Yield the verdict of a verification, then what was unchecked, what differs and what held."""
    verdict = "Verified." if result.ok else "Not verified: something could not be checked."
    yield Paragraph("Verification failed." if result.problems else verdict, tone="lead")
    yield from (Paragraph(what, "Unchecked", "warning") for what in result.unchecked)
    yield from (Paragraph(problem, "Differs", "warning") for problem in result.problems)
    yield from (Paragraph(f"{claim}.", "Checked") for claim in result.checked)
    yield from (Paragraph(note, "Note", "quiet") for note in result.notes)
    yield Paragraph("A digest catches accidents and edits, not a forger.", tone="quiet")
