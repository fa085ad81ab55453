"""Texts cut down to the place where they part."""

import re
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size

from askagain.render.blocks import one_line
from askagain.schema.formatting import spelled_gap
from askagain.schema.text import shared_length

_BEFORE, _AFTER = 28, 160


def parting(texts: Sequence[str]) -> tuple[str, list[str]]:
    """The end of what they share, and how each goes on. All are on one line."""
    shared = texts[0][: shared_length(texts)] if texts[1:] else ""
    rests = [text[len(shared) :] for text in texts]
    if any(rest[:1].isspace() for rest in rests) and len({r.lstrip()[:1] for r in rests}) == 1:
        rests = list(map(spelled_gap, rests))
    opening = one_line(shared)
    if cell_len(opening) > _BEFORE:
        opening = set_cell_size(opening[::-1], _BEFORE).rstrip()[::-1]
        opening = "…" + re.sub(r"^\S{0,12} (?=\S)", "", opening)
    return opening, [one_line(rest[:_AFTER]) + ("…" if rest[_AFTER:] else "") for rest in rests]
