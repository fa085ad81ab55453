"""Printing blocks on a terminal. Their text is never read as Rich markup."""

import io
import os
from collections.abc import Iterable

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from askagain.render.blocks import Block, Code, Heading, Paragraph, Row, Table, one_line

WIDTH = 80

_TONES = {"plain": "", "lead": "bold", "warning": "", "quiet": "dim"}
_PIPED_WIDTH = 120
_TITLE_WIDTH = 18
_MARK_STYLES = {"✗": "red", "✓": "green", "!": "yellow", "?": "yellow", "~": "yellow"}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Discard further output.

        A reader that went away must not end a run, or change its exit code.
        """
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def make_console(*, stderr: bool = False) -> Console:
    """Return a console that interprets no markup, and has a fixed width when it is piped."""
    console = _Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    return console


def height_of(blocks: Iterable[Block]) -> int:
    """Return the number of lines that the blocks take on a terminal that is 80 columns wide."""
    screen = io.StringIO()
    show(blocks, Console(file=screen, width=WIDTH, force_terminal=True, color_system=None))
    return sum(-(-cell_len(line) // WIDTH) or 1 for line in screen.getvalue().splitlines())


def show(blocks: Iterable[Block], console: Console) -> None:
    """Print blocks to a console, with their control characters escaped."""
    for block in blocks:
        match block:
            case Heading():
                console.print()
                console.print(Text(one_line(block.text), "bold"))
            case Paragraph():
                label = Text(_labelled(block), "bold yellow" if block.tone == "warning" else "bold")
                text = Text.assemble(label, Text(one_line(block.text), _TONES[block.tone]))
                console.print(text, soft_wrap=not console.is_terminal)
            case Code():
                for line in block.lines:
                    # Never wrapped, so that a command can be copied.
                    console.print(Text("  " + one_line(line)), soft_wrap=True)
            case Table():
                console.print(_table(block))
            case Row():
                _show_row(block, console)


def _show_row(row: Row, console: Console) -> None:
    mark = (f"{row.mark:2}", _MARK_STYLES.get(row.mark, ""))
    head = Text.assemble(mark, (one_line(row.title), "bold"))
    head.pad_right(max(_TITLE_WIDTH - head.cell_len, 2))
    room = max(min(console.width, WIDTH) - head.cell_len, 20)
    wrapped = (line.plain.rstrip() for line in Text(one_line(row.text)).wrap(console, room))
    for index, line in enumerate(map(one_line, row.commands) if row.commands else wrapped):
        console.print(Text.assemble(" " * head.cell_len if index else head, line), soft_wrap=True)
    for line in row.lines:
        console.print(Text(one_line(line)), no_wrap=True, overflow="ellipsis")


def _labelled(block: Paragraph) -> str:
    """Return a paragraph's label with its separator, or "" if it has no label."""
    return (
        one_line(block.label) + (" " if block.label.endswith("?") else ": ") if block.label else ""
    )


def _table(block: Table) -> RichTable:
    table = RichTable(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="", collapse_padding=True
    )
    for name in block.header:
        table.add_column(Text(name), overflow="fold")
    for row in block.rows:
        table.add_row(*(Text(one_line(cell)) for cell in row))
    return table
