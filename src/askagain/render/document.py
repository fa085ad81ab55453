"""A whole summary as plain blocks, with the verdict first, for Markdown and for `-v`."""

from collections.abc import Iterable, Iterator, Sequence

from askagain.render.blocks import Block, Code, Heading, Paragraph, Table
from askagain.render.summary import MINOR, Example, Glossary, Part, Summary, Term


def in_full(summary: Summary) -> Iterator[Block]:
    """Yield all of a summary as blocks, except what only the HTML page shows."""
    return with_terms(_unexplained(summary), summary.terms)


def with_terms(blocks: Iterable[Block], terms: Sequence[Term]) -> Iterator[Block]:
    """Yield the blocks, with each term explained after the first one that uses it."""
    glossary = Glossary(terms)
    for block in blocks:
        yield block
        if used := glossary.new_in(*words_in(block)):
            explanations = (f"{term.name} {term.meaning}" for term in used)
            yield Paragraph(" ".join(explanations), tone="quiet")


def words_in(part: Part) -> list[str]:
    """Return the texts of a paragraph or a table, which is where askagain's own terms may be."""
    if isinstance(part, Table):
        return [*part.header, *(cell for row in part.rows for cell in row)]
    return [part.label, part.text] if isinstance(part, Paragraph) else []


def _unexplained(summary: Summary) -> Iterator[Block]:
    yield Paragraph(summary.headline, tone="lead")
    yield from (Paragraph(line, tone="quiet") for line in [*summary.subject, summary.about] if line)
    for caveat in summary.caveats:
        yield Paragraph(f"{caveat.text} {caveat.remedy}".strip(), caveat.title, "warning")
    for step in summary.steps:
        yield Paragraph(step.text, step.title)
        yield from [Code([step.line])] if step.words else []
        yield from [Paragraph(step.note, tone="quiet")] if step.note else []
    if chart := summary.chart:
        rows = [[bar.label, bar.text, bar.spread_text, bar.reading] for bar in chart.bars]
        yield Table(["", chart.caption, "95% range" if chart.has_ranges else "", ""], rows)
        yield from (Paragraph(text, tone="quiet") for text in (chart.note, chart.legend) if text)
    for check in summary.checks:
        title = f"{check.mark} {check.title}".removeprefix(f"{MINOR} ")
        yield Paragraph(f"{check.text} {check.note}".strip(), title)
        yield from _as_blocks(check.example) if check.example else []
    yield from [summary.table] if summary.table else []
    for example in summary.examples:
        yield from _as_blocks(example)
    yield from (Paragraph(note, "Note") for note in summary.notes)
    for section in summary.sections:
        blocks = [block for part in section.parts for block in _as_blocks(part)]
        if blocks and not section.is_for_the_page:
            yield from (Heading(section.title), *blocks)


def full_example_lines(example: Example) -> list[str]:
    """Return an example's prompt and answers as lines, without shortening them."""
    lines = [f"prompt: {example.prompt}"] if example.prompt else []
    lines += [f"{label}: {text}" for label, text in example.answers]
    return lines + ([f"and {example.rarer:,} rarer"] if example.rarer else [])


def _as_blocks(part: Part) -> Iterator[Block]:
    """Yield the blocks for one part of a section, or none if it has no plain form."""
    if isinstance(part, Example):
        yield from [Paragraph(part.note, part.name)] if part.note or part.name else []
        yield Code(full_example_lines(part))
    elif isinstance(part, Block):
        yield part
