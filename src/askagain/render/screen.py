"""A summary on one screen of a terminal, with the verdict last, where it stays in view."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rich.cells import cell_len, set_cell_size

from askagain.render.blocks import BLANK, Block, Code, Paragraph, Row, Table, one_line
from askagain.render.excerpts import parting
from askagain.render.summary import MINOR, Chart, Example, Step, Summary
from askagain.render.terminal import WIDTH, height_of
from askagain.schema.formatting import clipped

# A terminal has 24 lines, and the shell's next prompt takes one.
_HEIGHT = 23
_ROW_TEXT_WIDTH = 56
_LABEL_WIDTH, _BAR_WIDTH, _SHORT_BAR_WIDTH = 30, 20, 12
_EIGHTHS = " ▏▎▍▌▋▊▉"
# A shareable table is the result itself, so it always gets up to this many rows.
_SHAREABLE_ROWS = 12
# Each raises one of the `_Limits`. They are applied in turn, if the screen then still fits.
_EXPANSIONS = (
    ("rows", 5),
    ("caveats", 2),
    ("caveats", 4),
    ("heading", 1),
    ("rows", 8),
    ("table", 3),
    ("examples", 1),
    ("caveats", 6),
    ("rows", 12),
    ("asides", 1),
    ("notes", 1),
    ("examples", 2),
    ("remedies", 2),
    ("notes", 3),
    ("table", 7),
    ("examples", 4),
    ("remedies", 6),
)


@dataclass(frozen=True)
class _Limits:
    """The maximum number of items that are shown of each part of a summary."""

    rows: int = 3
    caveats: int = 1
    examples: int = 0
    table: int = 0
    notes: int = 0
    heading: int = 0
    """If 1, a blank line follows the subject."""
    asides: int = 0
    """If 1, the parts are set apart by blank lines and a chart has its note."""
    remedies: int = 0


def screen(summary: Summary) -> list[Block]:
    """Return the blocks for as much of a summary as fits on one screen."""
    limits = _Limits(table=_SHAREABLE_ROWS if summary.is_table_shareable else 0)
    for part, count in _EXPANSIONS:
        wider = replace(limits, **{part: max(count, getattr(limits, part))})
        if height_of(_blocks(summary, wider)) <= _HEIGHT:
            limits = wider
    return list(_blocks(summary, limits))


def example_lines(example: Example) -> list[str]:
    """Return an example as screen-wide lines, with its answers aligned where they diverge."""
    labels, texts = zip(*example.answers, strict=True)
    width, (opening, rests) = max(map(len, labels)), parting(texts)
    lines = [example.caption] if example.caption else []
    lines += [f'"{clipped(one_line(example.prompt), WIDTH - 6)}"'] if example.prompt else []
    for label, rest in zip(labels, rests, strict=True):
        lines.append(f"  {label:{width}}  {opening + rest or '(nothing)'}")
    rarer = f"  and {example.rarer:,} rarer " if example.rarer else ""
    if example.reading:
        lines.append(f"{rarer:{4 + width + cell_len(opening)}}^ {example.reading}")
    elif rarer:
        lines.append(rarer.rstrip())
    return list(map(_narrowed, lines))


def _step_row(step: Step) -> Row:
    """Return a next step as a row, breaking a command between words so that it can be pasted."""
    lines = list(step.words[:1])
    for word in step.words[1:]:
        if len(lines[-1]) + len(word) > _ROW_TEXT_WIDTH:
            lines[-1:] = [f"{lines[-1]} \\", f"  {word}"]
        else:
            lines[-1] += f" {word}"
    return Row("", step.title, step.text, commands=lines)


def _blocks(summary: Summary, limits: _Limits) -> Iterator[Block]:
    """Yield the blocks of a summary within the limits, ending with the verdict and next steps."""
    groups: list[list[Block]] = [
        [Paragraph(clipped(line, 2 * WIDTH - 20), tone="quiet") for line in summary.subject],
        list(_chart(summary.chart, limits)) if summary.chart else [],
        list(_checks(summary, limits)),
        list(_table(summary.table, limits.table)) if summary.table and limits.table else [],
        list(_examples(summary.examples, limits.examples)),
        [*_caveats(summary, limits), *_notes(summary.notes, limits.notes)],
    ]
    for index, group in enumerate(filter(None, groups)):
        yield from (*group, BLANK) if limits.asides or (limits.heading and not index) else group
    yield Paragraph(summary.headline, tone="lead")
    yield from map(_step_row, summary.steps)


def _chart(chart: Chart, limits: _Limits) -> Iterator[Block]:
    bars = chart.bars[: limits.rows]
    width = max(len(bar.text) for bar in bars)
    # A bar gives up some of its length where words stand beside it.
    length = _SHORT_BAR_WIDTH if any(bar.reading for bar in bars) else _BAR_WIDTH
    rows = [["", chart.caption, "95% range" if chart.has_ranges else "", ""]]
    for bar in bars:
        drawn = f"{bar.text:>{width}}  {_bar(bar.value / chart.highest, length)}"
        rows.append([clipped(bar.label, _LABEL_WIDTH), drawn, bar.spread_text, bar.reading])
    yield _columns(rows)
    yield from _more(len(chart.bars) - len(bars))
    if chart.note and limits.asides:
        yield Code([chart.note])


def _bar(share: float, length: int) -> str:
    """Return a bar of block characters for a fraction. Any fraction above zero is visible."""
    whole, part = divmod(round(8 * length * share), 8)
    return ("█" * whole + _EIGHTHS[part]).strip() or ("▏" if share else "")


def _checks(summary: Summary, limits: _Limits) -> Iterator[Block]:
    checks, examples = summary.main_checks(limits.rows), limits.examples
    for check in checks:
        lines = []
        if check.example and examples:
            examples -= 1
            lines = [f"  {line}" for line in example_lines(replace(check.example, prompt=""))]
        yield Row(check.mark, check.title, clipped(check.text, 4 * _ROW_TEXT_WIDTH), lines)
    yield from _more(len(summary.checks) - len(checks))


def _table(table: Table, max_rows: int) -> Iterator[Block]:
    rows = [[clipped(cell, 48) for cell in row] for row in table.rows[:max_rows]]
    yield _columns([table.header, *rows])
    yield from _more(len(table.rows) - len(rows))


def _examples(examples: Sequence[Example], max_examples: int) -> Iterator[Block]:
    yield from (Code(example_lines(example)) for example in examples[:max_examples])
    if max_examples and (rest := examples[max_examples:]):
        names = ", ".join(example.name for example in rest)
        yield Code([_narrowed(f"{len(rest):,} more, which -v shows: {names}")])


def _notes(notes: Sequence[str], max_notes: int) -> Iterator[Row]:
    for number, note in enumerate(notes[:max_notes], 1):
        rest = (
            f" (-v shows {len(notes) - max_notes} more.)"
            if number == max_notes < len(notes)
            else ""
        )
        yield Row(MINOR, "Note", clipped(note, 4 * _ROW_TEXT_WIDTH) + rest)


def _caveats(summary: Summary, limits: _Limits) -> Iterator[Row]:
    """Yield the caveats within the limits. A severe one is always shown, with its remedy."""
    shown = [
        caveat
        for index, caveat in enumerate(summary.caveats)
        if index < limits.caveats or caveat.is_severe
    ]
    for index, caveat in enumerate(shown):
        text = clipped(caveat.text, 4 * _ROW_TEXT_WIDTH)
        if caveat.is_severe or index < limits.remedies:
            text = f"{caveat.text} {caveat.remedy}".strip()
        if caveat is shown[-1] and (rest := len(summary.caveats) - len(shown)):
            text += f" (-v shows {rest} more.)"
        yield Row(caveat.mark, caveat.title, text)


def _more(count: int) -> list[Block]:
    """Return a line that says how many items were left out, or nothing if none were."""
    return [Code([f"and {count:,} more, which -v shows"])] if count else []


def _columns(rows: Sequence[Sequence[str]]) -> Code:
    """Align rows of cells into columns of plain text."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return Code([_narrowed("  ".join(map(set_cell_size, row, widths)).rstrip()) for row in cells])


def _narrowed(line: str) -> str:
    """Cut a line so that it fits the screen in a `Code` block, which is indented."""
    line = one_line(line)
    return line if cell_len(line) <= WIDTH - 3 else set_cell_size(line, WIDTH - 4) + "…"
