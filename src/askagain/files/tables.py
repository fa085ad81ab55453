"""Finding a CSV or TSV table in text, reading its rows, and normalising its names and labels."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from askagain import limits
from askagain.files.text import Source

_DELIMITERS = ",;\t|"
# How many non-blank lines are searched for the header, since titles may come before it.
_TITLE_ROWS = 12
_QUOTED_OPENING = re.compile(r'(?:^|\t)"[^"\t\r\n]*"[^"\t\r\n]')
_ESCAPING_CELL = re.compile(r'(?:^|\t)"[^"\t]*""(?:[^"]|"")*+"(?:\t|\r?$)', re.MULTILINE)
_TIGHT_COMMA = re.compile(r"\",\"|,(?![\s\"'”’)]|(?<=\d,)\d{3}\b|$)")


def column_key(name: str) -> str:
    """Return a key that is the same for `Prompt ID`, `prompt-id`, `promptId` and `prompt_id`."""
    return re.sub(r"[\s_\-\ufeff]", "", name).casefold()


def plain_label(text: str) -> str:
    """Undo what saving does to an id or a name: `7.0` for `7`, and decomposed accents."""
    return unicodedata.normalize("NFC", re.sub(r"\A(-?\d+)[.,]0\Z", r"\1", text))


def family_key(family: str) -> str:
    """Return a key that is the same for all spellings of a family (a group of related prompts).

    Two spellings of one family would count as independent, and narrow the confidence interval.
    """
    return unicodedata.normalize("NFKC", plain_label(family)).casefold().removesuffix(".")


@dataclass(frozen=True)
class Table:
    """A delimited table in a file's text, whose header has been found."""

    source: Source
    delimiter: str
    header: list[str]
    header_line: int
    start: int
    """The position in the text at which the first row begins."""
    is_padded: bool
    """Whether a space that is not part of the cell follows each delimiter, as in the header."""

    @property
    def keys(self) -> list[str]:
        """Return the header's names, normalised by `column_key`."""
        return [column_key(name) for name in self.header]

    def index(self, name: str) -> int | None:
        """Return the index of the named column, or None. Raise InputError if there are two."""
        key = column_key(name)
        if self.keys.count(key) > 1:
            raise self.source.error(self.header_line, f"two columns are named {name}. Rename one.")
        return self.keys.index(key) if key in self.keys else None

    @cached_property
    def keeps_quotes(self) -> bool:
        """Tell whether the table's writer quoted nothing, so that quotes are part of the text.

        A cell such as `"Hello" in French?` shows this, in a TSV or a table of one column.
        """
        text = self.source.text[self.start :]
        if (self.delimiter != "\t" and len(self.header) > 1) or _ESCAPING_CELL.search(text):
            return False
        lines: list[str] = []
        try:
            for _ in self._reader(lines, csv.QUOTE_MINIMAL):
                lines.clear()
        except csv.Error:
            return bool(_QUOTED_OPENING.search(lines[0]))
        return False

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's line number and cells, without blank rows and repeats of the header."""
        lines: list[str] = []
        reader = self._reader(lines, csv.QUOTE_NONE if self.keeps_quotes else csv.QUOTE_MINIMAL)
        width, keys, line = len(self.header), self.keys, self.header_line + 1
        try:
            for split in reader:
                cells = self._rejoined(split, lines[0]) if width == len(lines) == 1 else split
                if any(cell.strip() for cell in cells[width:]):
                    raise self.source.error(
                        line,
                        f"{len(cells)} cells under a header of {width}. "
                        f"Put double quotes round a cell that holds {self.delimiter!r}.",
                    )
                is_header = column_key(cells[0][:80] if cells else "") == keys[0] and (
                    [column_key(cell) for cell in cells[:width]] == keys
                )
                if any(cell.strip() for cell in cells) and not is_header:
                    yield line, cells
                line += len(lines)
                lines.clear()
        except csv.Error as error:
            raise self.source.error(
                line, f"broken quoting ({error}). Close the quote, and double any quote inside it."
            ) from None

    def _reader(self, taken: list[str], quoting: Any) -> Iterator[list[str]]:
        """Return a CSV reader over the rows that appends each line it reads to `taken`."""

        def lines() -> Iterator[str]:
            for line in io.StringIO(self.source.text[self.start :], newline=""):
                taken.append(line)
                yield line

        csv.field_size_limit(limits.INPUT_FILE_BYTES)
        return csv.reader(
            lines(),
            delimiter=self.delimiter,
            skipinitialspace=self.is_padded,
            quoting=quoting,
            strict=True,
        )

    def _rejoined(self, cells: list[str], line: str) -> list[str]:
        """Rejoin a row of a one-column table that was split at a sentence's own commas.

        A comma with a space after it is taken to belong to the sentence.
        """
        is_split = any(cell.strip() for cell in cells[1:])
        if not is_split or self.delimiter != "," or _TIGHT_COMMA.search(line):
            return cells
        # Some writers end every line with a delimiter, the header's too.
        padding = "," if self.source.text[: self.start].rstrip().endswith(",") else ""
        return [line.strip().rstrip(padding)]

    def cell(self, line: int, cells: list[str], index: int) -> str:
        """Return a cell that the row must have. Raise InputError if the row ends before it."""
        if index >= len(cells):
            raise self.source.error(
                line, f"the row ends before its {self.header[index]} cell. Fix or remove it."
            )
        return cells[index]


def find_table(source: Source, is_header: Callable[[list[str]], bool]) -> Table | None:
    """Return the table whose header is the first of the top lines to satisfy `is_header`."""
    lines = re.finditer(r"([^\r\n]*)(?:\r\n|\r|\n|\Z)", source.text)
    filled = (
        (number, match)
        for number, match in enumerate(lines, 1)
        if match[1].strip(_DELIMITERS + " ")
    )
    lone: Table | None = None
    for number, match in itertools.islice(filled, _TITLE_ROWS):
        line = match[1][:4096]
        splits = [
            (delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
            for delimiter in _DELIMITERS
        ]
        for delimiter, cells in sorted(splits, key=lambda split: -len(split[1])):
            names = [cell.strip() for cell in cells]
            while names and not names[-1]:
                names.pop()
            if names and is_header(names):
                is_padded = 0 < line.count(delimiter) == line.count(delimiter + " ")
                table = Table(source, delimiter, names, number, match.end(), is_padded)
                if len(names) > 1:
                    return table
                # One word on a line may be a title above the real header.
                lone = lone or table
                break
    return lone


def looks_like_header(names: list[str]) -> bool:
    """Tell whether all the cells are short enough to be column names, and none is a question."""
    return all(len(name) <= 40 and len(name.split()) <= 4 and "?" not in name for name in names)
