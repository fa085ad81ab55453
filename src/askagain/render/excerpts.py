"""Excerpts of texts around the point at which they diverge."""

import re
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size

from askagain.render.blocks import one_line
from askagain.schema.formatting import show_leading_whitespace
from askagain.schema.text import shared_length

# How much is kept before the divergence point, in terminal cells, and after it, in characters.
_BEFORE, _AFTER = 28, 160


def parting(texts: Sequence[str]) -> tuple[str, list[str]]:
    """Return the end of the texts' common prefix, and how each text continues after it.

    All are shortened and escaped to fit on one line. Whitespace is made visible where it is the
    first difference.
    """
    shared = texts[0][: shared_length(texts)] if texts[1:] else ""
    rests = [text[len(shared) :] for text in texts]
    if (
        any(rest[:1].isspace() for rest in rests)
        and len({rest.lstrip()[:1] for rest in rests}) == 1
    ):
        rests = list(map(show_leading_whitespace, rests))
    opening = one_line(shared)
    if cell_len(opening) > _BEFORE:
        opening = set_cell_size(opening[::-1], _BEFORE).rstrip()[::-1]
        opening = "…" + re.sub(r"^\S{0,12} (?=\S)", "", opening)
    return opening, [one_line(rest[:_AFTER]) + ("…" if rest[_AFTER:] else "") for rest in rests]
