"""Whether an answer ends by saying one thing over and over."""

import re
from typing import Literal

Repetition = Literal["collapse", "loop"]

# These read a text backwards from its end. A search for the end would retry at every character.
_COLLAPSE = re.compile(r".{0,12}(.{1,12}?)\1{7}|([^\w\s])\2{2,}\Z", re.DOTALL)
_LOOP = re.compile(r".{0,120}(.{13,120}?)\1{3}", re.DOTALL)
# A rule, a table or a long number repeats characters like these for good reason.
_LAYOUT = re.compile(r"[-=_*|#.:,~+\s\d─━]+")


def repetition_in(text: str) -> Repetition | None:
    backwards = text.strip()[::-1]
    if match := _COLLAPSE.match(backwards):
        if not _LAYOUT.fullmatch(match[1] or match[2]):
            return "collapse"
        return "loop" if match[1] else None
    return "loop" if _LOOP.match(backwards) else None
