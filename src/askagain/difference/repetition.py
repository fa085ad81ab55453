"""Detecting an answer that ends by saying one thing over and over.

A collapse repeats a unit of up to 12 characters, as in "!!!!". A loop repeats a longer phrase, or
characters that are used for layout.
"""

import re
from typing import Literal

from askagain.difference.alignment import generated_text
from askagain.schema.response import Response

Repetition = Literal["collapse", "loop"]

# These read a text backwards from its end. A search for the end would retry at every character.
_COLLAPSE = re.compile(r".{0,12}(.{1,12}?)\1{7}|([^\w\s])\2{2,}\Z", re.DOTALL)
_LOOP = re.compile(r".{0,120}(.{13,120}?)\1{3}", re.DOTALL)
# A rule, a table or a long number repeats characters like these for good reason.
_LAYOUT = re.compile(r"[-=_*|#.:,~+\s\d─━]+")
_CLOSING = re.compile(r"[)\]}\s]+")


def repetition_in(text: str) -> Repetition | None:
    """Return the kind of repetition with which the text ends, if any."""
    backwards = text.strip()[::-1]
    if match := _COLLAPSE.match(backwards):
        if not _LAYOUT.fullmatch(match[1] or match[2]):
            return "collapse"
        return "loop" if match[1] else None
    return "loop" if _LOOP.match(backwards) else None


def length_before_repeating(text: str) -> int:
    """Return how many characters come before the repetition with which the text ends."""
    backwards = text.rstrip()[::-1]
    match = _COLLAPSE.match(backwards) or _LOOP.match(backwards)
    if match is None:
        return len(backwards)
    period, end = len(match[1] or match[2]), match.end()
    while end < len(backwards) and backwards[end] == backwards[end - period]:
        end += 1
    return len(backwards) - end


def repetition_patterns() -> dict[str, str]:
    """Return the patterns of a repeated ending, for a script to match on the reversed text."""
    return {"collapse": _COLLAPSE.pattern, "loop": _LOOP.pattern, "layout": _LAYOUT.pattern}


def loops_by_itself(text: str) -> bool:
    """Tell whether the text ends in a repetition that a sound model could have written."""
    return repetition_in(text) is not None and not is_unnatural_collapse(text)


def has_collapsed(response: Response) -> bool:
    """Tell whether any item of the response has collapsed in a way that no sound model does."""
    return any(is_unnatural_collapse(generated_text(row)) for row in response.rows or [response])


def is_unnatural_collapse(text: str) -> bool:
    """Tell whether the text collapses as no sound model's does: into symbols, or from its start."""
    backwards = text.strip()[::-1]
    match = _COLLAPSE.match(backwards)
    if match is None or _LAYOUT.fullmatch(unit := match[1] or match[2]):
        return False
    # The first test spares most texts the second, which reads all of one.
    is_whole = unit in backwards[-2 * len(unit) :] and len(backwards.replace(unit, "")) < len(unit)
    return is_whole or not (any(map(str.isalnum, unit)) or _CLOSING.fullmatch(unit))
