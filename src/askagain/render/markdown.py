"""Blocks as Markdown that is safe to paste into an issue."""

import re
from collections.abc import Iterable

from askagain.render import sections
from askagain.render.blocks import Block, Code, Heading, Paragraph, Rows, Table, one_line
from askagain.schema.report import Report

_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")
# GitHub links these after it has parsed the Markdown, so a backslash does not stop it.
_AUTOLINK = re.compile(r"@|(?<=#)(?=\d)|(?<=\w:)(?=//)|(?<=\bwww)(?=\.)", re.IGNORECASE)
_WORD_JOINER = "&#8288;"


def markdown_report(report: Report, plots: Iterable[str] = ()) -> str:
    """`plots` are the names of picture files beside it."""
    pictures = "".join(f"\n![{name.removesuffix('.svg')} plot]({name})\n" for name in plots)
    return markdown("askagain report", sections.in_full(report)) + pictures


def markdown(title: str, blocks: Iterable[Block]) -> str:
    return "\n\n".join([f"# {title}", *map(_block, blocks)]) + "\n"


def escaped(text: str) -> str:
    text = _MARKUP.sub(lambda match: "\\" + match[0], one_line(text).strip())
    text = re.sub(r"^(\d+)([.)])(?=\s|$)", r"\1\\\2", text)
    return _AUTOLINK.sub(lambda match: match[0] + _WORD_JOINER, text)


def _block(block: Block) -> str:
    match block:
        case Heading():
            return f"## {escaped(block.text)}"
        case Paragraph():
            label = (
                f"**{escaped(block.label)}{'' if block.label.endswith('?') else ':'}** "
                if block.label
                else ""
            )
            return (
                f"**{escaped(block.text)}**"
                if block.tone == "lead"
                else label + escaped(block.text)
            )
        case Code():
            text = "\n".join(map(one_line, block.lines))
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            return f"{fence}text\n{text}\n{fence}"
        case Rows():
            return "\n".join(f"- {escaped(f'{row.title}: {row.text}')}" for row in block.rows)
        case Table():
            rows = [list(map(escaped, row)) for row in [block.header, *block.rows]]
            rows.insert(1, ["---"] * len(block.header))
            return "\n".join(f"| {' | '.join(row)} |" for row in rows)
