"""A summary on one screen of a terminal, with the verdict last, where it stays in view."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rich.cells import cell_len, set_cell_size

from askagain.render.blocks import BLANK, Block, Code, Paragraph, Row, Table, one_line
from askagain.render.excerpts import parting
from askagain.render.summary import MINOR, Chart, Example, Step, Summary
from askagain.render.terminal import WIDTH, height_of
from askagain.schema.formatting import clipped

# Of 24, one is the shell's next prompt.
_HEIGHT = 23
_ROW_LINE = 56
_LABEL, _BAR = 30, 20
_EIGHTHS = " ▏▎▍▌▋▊▉"


@dataclass(frozen=True)
class _Room:
    """The most that is shown of each part."""

    rows: int = 3
    caveats: int = 1
    examples: int = 0
    table: int = 0
    notes: int = 0
    asides: int = 0
    """With one, the parts are set apart by blank lines and a chart has its note."""
    remedies: int = 0


_SHAREABLE_ROWS = 12
"""Such a table is the result itself."""
# Each is granted in turn, if the screen then still fits.
_WISHES = (
    ("rows", 5),
    ("caveats", 2),
    ("caveats", 4),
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


def screen(summary: Summary) -> list[Block]:
    room = _Room(table=_SHAREABLE_ROWS if summary.is_table_shareable else 0)
    for part, most in _WISHES:
        wider = replace(room, **{part: max(most, getattr(room, part))})
        if height_of(_blocks(summary, wider)) <= _HEIGHT:
            room = wider
    return list(_blocks(summary, room))


def example_lines(example: Example) -> list[str]:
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
    """A command is broken between its words, so that it can still be pasted."""
    lines = list(step.words[:1])
    for word in step.words[1:]:
        if len(lines[-1]) + len(word) > _ROW_LINE:
            lines[-1:] = [f"{lines[-1]} \\", f"  {word}"]
        else:
            lines[-1] += f" {word}"
    return Row("", step.title, step.text, commands=lines)


def _blocks(summary: Summary, room: _Room) -> Iterator[Block]:
    groups: list[list[Block]] = [
        [Paragraph(clipped(line, 2 * WIDTH - 20), tone="quiet") for line in summary.subject],
        list(_chart(summary.chart, room)) if summary.chart else [],
        list(_checks(summary, room)),
        list(_table(summary.table, room.table)) if summary.table and room.table else [],
        list(_examples(summary.examples, room.examples)),
        [*_caveats(summary, room), *_notes(summary.notes, room.notes)],
    ]
    for at, group in enumerate(filter(None, groups)):
        yield from (*group, BLANK) if room.asides or not at else group
    yield Paragraph(summary.headline, tone="lead")
    yield from map(_step_row, summary.steps)


def _chart(chart: Chart, room: _Room) -> Iterator[Block]:
    bars = chart.bars[: room.rows]
    width = max(len(bar.text) for bar in bars)
    rows = [["", chart.caption, "95% range" if chart.has_ranges else ""]]
    for bar in bars:
        drawn = f"{bar.text:>{width}}  {_bar(bar.value / chart.highest)}"
        rows.append([clipped(bar.label, _LABEL), drawn, bar.spread_text])
    yield _columns(rows)
    yield from _more(len(chart.bars) - len(bars))
    if chart.note and room.asides:
        yield Code([chart.note])


def _bar(share: float) -> str:
    whole, part = divmod(round(8 * _BAR * share), 8)
    return ("█" * whole + _EIGHTHS[part]).strip() or ("▏" if share else "")


def _checks(summary: Summary, room: _Room) -> Iterator[Block]:
    checks, examples = summary.main_checks(room.rows), room.examples
    for check in checks:
        lines = []
        if check.example and examples:
            examples -= 1
            lines = [f"  {line}" for line in example_lines(replace(check.example, prompt=""))]
        yield Row(check.mark, check.title, clipped(check.text, 4 * _ROW_LINE), lines)
    yield from _more(len(summary.checks) - len(checks))


def _table(table: Table, most: int) -> Iterator[Block]:
    rows = [[clipped(cell, 48) for cell in row] for row in table.rows[:most]]
    yield _columns([table.header, *rows])
    yield from _more(len(table.rows) - len(rows))


def _examples(examples: Sequence[Example], most: int) -> Iterator[Block]:
    yield from (Code(example_lines(example)) for example in examples[:most])
    if most and (rest := examples[most:]):
        names = ", ".join(example.name for example in rest)
        yield Code([_narrowed(f"{len(rest):,} more, which -v shows: {names}")])


def _notes(notes: Sequence[str], most: int) -> Iterator[Row]:
    for at, note in enumerate(notes[:most], 1):
        rest = f" (-v shows {len(notes) - most} more.)" if at == most < len(notes) else ""
        yield Row(MINOR, "Note", clipped(note, 4 * _ROW_LINE) + rest)


def _caveats(summary: Summary, room: _Room) -> Iterator[Row]:
    shown = [c for at, c in enumerate(summary.caveats) if at < room.caveats or c.is_grave]
    for at, caveat in enumerate(shown):
        text = clipped(caveat.text, 3 * _ROW_LINE)
        if caveat.is_grave or at < room.remedies:
            text = f"{caveat.text} {caveat.remedy}"
        if caveat is shown[-1] and (rest := len(summary.caveats) - len(shown)):
            text += f" (-v shows {rest} more.)"
        yield Row(caveat.mark, caveat.title, text)


def _more(count: int) -> list[Block]:
    return [Code([f"and {count:,} more, which -v shows"])] if count else []


def _columns(rows: Sequence[Sequence[str]]) -> Code:
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return Code([_narrowed("  ".join(map(set_cell_size, row, widths)).rstrip()) for row in cells])


def _narrowed(line: str) -> str:
    """To fit as code, which is indented."""
    line = one_line(line)
    return line if cell_len(line) <= WIDTH - 3 else set_cell_size(line, WIDTH - 4) + "…"
