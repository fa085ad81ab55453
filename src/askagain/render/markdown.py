"""Blocks as Markdown that is safe to paste into an issue."""

import re
from collections.abc import Iterable

from askagain.render.blocks import Block, Code, Heading, Paragraph, Row, Table, one_line
from askagain.render.document import in_full
from askagain.render.summary import Summary

_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")
# GitHub links these after it has parsed the Markdown, so a backslash does not stop it.
_AUTOLINK = re.compile(r"@|(?<=#)(?=\d)|(?<=\w:)(?=//)|(?<=\bwww)(?=\.)", re.IGNORECASE)
_WORD_JOINER = "&#8288;"


def markdown_summary(title: str, summary: Summary) -> str:
    """Return a whole summary as Markdown, followed by links to its plots' image files."""
    pictures = (
        f"\n![{figure.file.removesuffix('.svg')} plot]({figure.file})\n"
        for figure in summary.figures
        if figure.file
    )
    return markdown(title, in_full(summary)) + "".join(pictures)


def markdown(title: str, blocks: Iterable[Block]) -> str:
    """Return blocks as a Markdown document under a title."""
    return "\n\n".join([f"# {title}", *map(_block, blocks)]) + "\n"


def escaped(text: str) -> str:
    """Escape text so that it is not read as markup, and so that GitHub makes no links in it."""
    text = _MARKUP.sub(lambda match: "\\" + match[0], one_line(text).strip())
    text = re.sub(r"^(\d+)([.)])(?=\s|$)", r"\1\\\2", text)
    return _AUTOLINK.sub(lambda match: match[0] + _WORD_JOINER, text)


def _block(block: Block) -> str:
    match block:
        case Heading():
            return f"## {escaped(block.text)}"
        case Paragraph(text, tone="lead"):
            return f"**{escaped(text)}**"
        case Paragraph(text, label):
            head = f"**{escaped(label)}{'' if label.endswith('?') else ':'}** " if label else ""
            return (head + escaped(text)).rstrip()
        case Code():
            text = "\n".join(map(one_line, block.lines))
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            return f"{fence}text\n{text}\n{fence}"
        case Row():
            return f"- {block.mark} **{escaped(block.title)}:** {escaped(block.text)}"
        case Table():
            rows = [list(map(escaped, row)) for row in [block.header, *block.rows]]
            rows.insert(1, ["---"] * len(block.header))
            return "\n".join(f"| {' | '.join(row)} |" for row in rows)
