"""What the screens share."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.cells import cell_len, set_cell_size

from askagain.render.blocks import Block, Code, Paragraph, Row, one_line
from askagain.render.terminal import WIDTH, height_of
from askagain.schema.comparisons import ChangedAnswer
from askagain.schema.formatting import clipped, spelled_gap
from askagain.schema.report import RunWarning
from askagain.schema.sequences import shared_length

BLANK = Paragraph("")
ROW_TEXT = 2 * 56
"""So many characters fill two lines of a row."""

# Of 24, one is the shell's next prompt.
_HEIGHT = 23
_MOST_ROOM = 6
_BAR = 20
_EIGHTHS = " ▏▎▍▌▋▊▉"
_BEFORE_THE_FORK = 28
_ALWAYS_SAID = ("leak", "digest_mismatch", "partial_run")
_NAMES_A_CAUSE = ("prompt_tokens_differ", "penalty_differs")


@dataclass(frozen=True)
class Names:
    """What the next commands need and a report does not hold."""

    run: str
    others: Sequence[str] = ()
    """The runs that it is compared with."""
    sides: Sequence[str | None] = ()
    """What the user called each side of a comparison."""
    url: str | None = None
    again: Sequence[str] = ()
    """The options that reach the same server with the same prompts, quoted for a shell."""
    folder: str | None = None
    """Where the report's files are, once they are written."""
    before: str | None = None
    """The diagnosis that a fix is checked against, where that is known."""
    after: str | None = None
    """A free name for the next run, where its usual one will not do."""


def fitted(build: Callable[[int], Iterable[Block]]) -> list[Block]:
    """`build(room)` shows at most so many examples and warnings. The fullest one that fits."""
    for room in range(_MOST_ROOM, -1, -1):
        blocks = list(build(room))
        if height_of(blocks) <= _HEIGHT:
            break
    return blocks


def heading(*facts: str | None) -> Paragraph:
    return Paragraph(clipped(" · ".join(filter(None, facts)), 2 * WIDTH - 20), tone="quiet")


def bar(value: float, highest: float) -> str:
    whole, part = divmod(round(8 * _BAR * value / highest) if highest else 0, 8)
    return ("█" * whole + _EIGHTHS[part]).strip() or ("▏" if value else "")


def columns(rows: Sequence[Sequence[str]]) -> Code:
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return Code([narrowed("  ".join(map(set_cell_size, row, widths)).rstrip()) for row in cells])


def narrowed(line: str) -> str:
    """To fit as code, which is indented."""
    line = one_line(line)
    return line if cell_len(line) <= WIDTH - 3 else set_cell_size(line, WIDTH - 4) + "…"


def parting(texts: Sequence[str]) -> tuple[list[str], int]:
    """Each text from a little before they part, and the column at which they do."""
    shared = texts[0][: shared_length(texts)] if texts[1:] else ""
    rests = [text[len(shared) :] for text in texts]
    if any(rest[:1].isspace() for rest in rests) and len({r.lstrip()[:1] for r in rests}) == 1:
        rests = list(map(spelled_gap, rests))
    opening = one_line(shared)
    if cell_len(opening) > _BEFORE_THE_FORK:
        opening = set_cell_size(opening[::-1], _BEFORE_THE_FORK).rstrip()[::-1]
        opening = "…" + re.sub(r"^\S{0,12} (?=\S)", "", opening)
    return [opening + one_line(rest[: 2 * WIDTH]) for rest in rests], cell_len(opening)


def answer_lines(prompt: str, labels: Sequence[str], texts: Sequence[str]) -> list[str]:
    width = max(map(len, labels))
    shown, _ = parting(texts)
    lines = [f'"{clipped(one_line(prompt), WIDTH - 6)}"'] if prompt else []
    lines += [
        f"  {label:{width}}  {text or '(nothing)'}"
        for label, text in zip(labels, shown, strict=True)
    ]
    return list(map(narrowed, lines))


def changed_answers(
    changes: Sequence[ChangedAnswer], total: int, labels: tuple[str, str], most: int
) -> Iterator[Block]:
    """The first few, and the names of the rest."""
    for change in changes[:most]:
        prompt, texts = change.prompt or change.prompt_id, change.outcomes or (change.a, change.b)
        known = [
            (label, text) for label, text in zip(labels, texts, strict=True) if text is not None
        ]
        yield Code(answer_lines(prompt, [each[0] for each in known], [each[1] for each in known]))
    if rest := [change.prompt_id for change in changes[most:]]:
        yield Code([narrowed(f"{total - most:,} more, which -v shows: {', '.join(rest)}")])


def warning_rows(warnings: Sequence[RunWarning], most: int) -> Iterator[Row]:
    """Those that undo a verdict come first."""
    for warning in (each for each in warnings if each.code in _ALWAYS_SAID):
        yield Row("!", "Warning", warning.message)
    firsts = {warning.code: warning for warning in reversed(warnings)}
    others = [w for w in warnings if w.code not in _ALWAYS_SAID and firsts[w.code] is w]
    others.sort(key=lambda w: not (w.blocks or w.doubt or w.code in _NAMES_A_CAUSE))
    shown = others[: min(max(most, 1), 3)]
    for warning in shown:
        said = (
            f"{warning.summary} {warning.remedy}"
            if most > 3
            else clipped(warning.summary, ROW_TEXT)
        )
        rest = len(others) - len(shown) if warning is shown[-1] else 0
        yield Row("!", "Warning", said + (f" (-v shows {rest} more.)" if rest else ""))


def command_row(title: str, *words: str) -> Row:
    """Broken between the words, where it is long, so that it can still be pasted."""
    lines = [words[0]]
    for word in words[1:]:
        if len(lines[-1]) + len(word) > ROW_TEXT // 2:
            lines[-1:] = [f"{lines[-1]} \\", f"  {word}"]
        else:
            lines[-1] += f" {word}"
    return Row("", title, commands=lines)


def url_option(url: str | None) -> str:
    return "--base-url " + (shlex.quote(url) if url else '"$BASE_URL"')


def path_word(path: str) -> str:
    return shlex.quote(re.sub("^-", "./-", path))


def everything_row(names: Names, title: str = "Everything") -> Row:
    if names.folder:
        return Row("", title, commands=[str(Path(names.folder, "report.html"))])
    others = [f"--compare {path_word(other)}" for other in names.others]
    return command_row(title, f"askagain report {path_word(names.run)}", *others)
