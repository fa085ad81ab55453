"""Operations on text: making it valid UTF-8, finding where two texts diverge, and diffing."""

import difflib
import re
from collections.abc import Sequence
from typing import Any, Literal

from askagain.schema.formatting import show_leading_whitespace

_SURROGATE = re.compile("[\ud800-\udfff]")
# The number of words after the common prefix that a diff tries to match.
_DIFF_WORDS = 3000
_LETTER = r"[^\W\u0e00-\u109f\u1780-\u17ff\u2e80-\u9fff\uf900-\ufaff]"
# In a script without spaces, and in a run too long to be a word, each character stands alone.
_WORD = re.compile(rf"\s*(?:(?<!{_LETTER}){_LETTER}{{1,24}}(?!{_LETTER})|\S)|\s+")

Diff = list[tuple[Literal["same", "added", "removed"], str]]


def well_formed(text: str) -> str:
    """Join surrogate pairs that chunks split, and spell out lone halves, as UTF-8 has none."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    joined = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    return joined.encode("utf-8", "backslashreplace").decode()


def shared_length(sequences: Sequence[Sequence[Any]]) -> int:
    """Return the length of the prefix that all the sequences share.

    It is the common prefix of the first and the last in sorted order.
    """
    first, last = min(sequences), max(sequences)  # type: ignore[type-var]
    pairs = enumerate(zip(first, last, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(last)))


def words_of(text: str) -> list[str]:
    """Split text into words, each with the whitespace before it, so that they join back to it."""
    return _WORD.findall(text)


def diff_of(old: str, new: str) -> Diff:
    """Return a word-by-word diff that holds all of both texts.

    Far past the divergence point, words are not matched, and the rest is compared as one piece.
    """
    a, b = words_of(old), words_of(new)
    start = shared_length([a, b])
    end = start + _DIFF_WORDS
    parts: Diff = [("same", "".join(a[:start]))]
    for tag, i, j, k, m in difflib.SequenceMatcher(None, a[start:end], b[start:end]).get_opcodes():
        removed, added = "".join(a[start + i : start + j]), "".join(b[start + k : start + m])
        parts += [("same", added)] if tag == "equal" else _change(removed, added)
    removed, added = "".join(a[end:]), "".join(b[end:])
    parts += [("same", added)] if removed == added else _change(removed, added)
    return [(kind, text) for kind, text in parts if text]


def _change(removed: str, added: str) -> Diff:
    """Return a removal and an addition, with whitespace made visible if only that differs."""
    if removed.split() == added.split():
        removed, added = (
            "".join(map(show_leading_whitespace, words_of(text))) for text in (removed, added)
        )
    return [("removed", removed), ("added", added)]
