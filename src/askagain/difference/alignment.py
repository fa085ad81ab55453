"""Aligning logprob entries with an answer's text, since a server may leave tokens undescribed.

With speculative decoding, llama.cpp gives a drafted token no entry when it streams (a "skip"), and
otherwise a logprob of 0 with no alternatives (a "blank"). Either is a "hole" in the logprobs.
"""

import re
from collections.abc import Sequence
from itertools import accumulate

from askagain.schema.response import Response
from askagain.schema.text import shared_length
from askagain.schema.tokens import Tokens

_NOT_IN_THE_TEXT = re.compile(r"\s*|</?think>|<\|\w+\|>|</s>")
_MARKER = re.compile(
    r"</?think>|\[/?THINK\]|<[|｜][^<>\s]+[|｜]>|</s>|<eos>|<end_of_turn>|<turn\|>"
)
_END_MARKER = re.compile(
    r"|</s>|<eos>|<end_of_turn>|<turn\|>|<[|｜]\S*(end|eo[tms]|return|call|user)\S*[|｜]>"
)
# Servers spell a part of a character in several ways, and some trim or drop spaces.
_NOT_COMPARED = re.compile(r"bytes:(\\x\w\w| )+|<0x\w\w>|[^!-~]")

# A byte-level vocabulary spells each byte as a letter up to this one, and some servers return
# those.
_LAST_BYTE_LETTER = "\u0143"
_PART_OF_A_CHARACTER = re.compile(r"^\s*$|bytes:|<0x\w\w>|\\x\w\w|[\ufffd\x80-\u0143]")


def is_end_marker(token: str) -> bool:
    """Tell whether a token ends a turn. llama.cpp spells that token as an empty string."""
    return bool(_END_MARKER.fullmatch(token))


def is_marker(token: str) -> bool:
    """Tell whether a token is one of a chat format's own, such as the start of reasoning."""
    return bool(_MARKER.fullmatch(token))


def skeleton(text: str) -> str:
    """Reduce a text to the characters that every server spells alike: visible ASCII."""
    return _NOT_COMPARED.sub("", text)


def is_spelled_by_its_tokens(response: Response, stops: Sequence[str]) -> bool:
    """Tell whether the logprob tokens spell the text, apart from what a parser removes.

    A response whose logprobs are missing or skip some text passes, since it cannot be checked.
    """
    if not (response.tokens and response.tokens.text) or has_skips(response):
        return True
    written = "".join(response.tokens.text)
    spelled, content = (skeleton(_MARKER.sub("", text)) for text in (written, response.content))
    if response.tool_calls:
        return content in spelled
    has_reasoned = (
        response.reasoning or response.reasoning_tokens or _MARKER.match(written.lstrip())
    )
    if not _has_the_same_letters(response, stops, may_have_more=bool(has_reasoned)):
        return False
    # The tokens may go on into a stop string, which the text leaves out.
    endings = [
        spelled,
        *(spelled.rpartition(stop)[0] for stop in map(skeleton, stops) if stop and stop in spelled),
    ]
    return any(
        ending.endswith(content) if has_reasoned else ending == content for ending in endings
    )


def _has_the_same_letters(response: Response, stops: Sequence[str], *, may_have_more: bool) -> bool:
    """Compare the letters of other scripts, as far as the tokens hold them whole.

    With `may_have_more`, the tokens also spell reasoning, which the text need not hold.
    """
    assert response.tokens
    written = "".join(response.tokens.text)
    before_a_stop = min(
        [written, *(written.rpartition(s)[0] for s in stops if s in written)], key=len
    )
    if not may_have_more and not _letters_occur_in(before_a_stop, response.content):
        return False
    has_partial_characters = any(map(_PART_OF_A_CHARACTER.search, response.tokens.text[:-1]))
    return has_partial_characters or _letters_occur_in(response.content, written)


def _letters_occur_in(text: str, other: str) -> bool:
    """Tell whether the text's letters beyond Latin all occur in the other, in their order."""
    rest = iter(other)
    return all(letter in rest for letter in text if letter.isalpha() and letter > _LAST_BYTE_LETTER)


def generated_text(response: Response) -> str:
    """Return the response's reasoning followed by its text.

    The two are joined because reasoning may be taken for text until its closing tag arrives.
    """
    return response.reasoning + response.text


def has_holes(response: Response) -> bool:
    """Tell whether the logprobs skip some tokens, or list no alternatives for some."""
    return _has_blanks(response) or has_skips(response)


def has_skips(response: Response) -> bool:
    """Tell whether some of the response's text has no logprob entry at all."""
    tokens, token_count = response.tokens, response.completion_tokens
    if not (tokens and tokens.text) or response.tool_calls:
        return False
    if token_count and len(tokens.text) >= token_count - 1:
        return False
    return response.content not in "".join(tokens.text) and _found_in_text(response) is not None


def entries_by_offset(response: Response, *, in_text: bool = False) -> dict[int, int]:
    """Map the character offset of each token that lists alternatives to the index of its entry.

    With `in_text`, or if entries were skipped, offsets are found by searching the generated text.
    Otherwise, or if that search fails, they are the running total of the tokens' lengths.
    """
    tokens = response.tokens
    if tokens is None:
        return {}
    found = _found_in_text(response) if in_text or has_skips(response) else None
    offsets = found or accumulate(map(len, tokens.text), initial=0)
    return {
        offset: index
        for index, (offset, top) in enumerate(zip(offsets, tokens.top, strict=False))
        if offset is not None and top
    }


def lined_up(a: Response, b: Response) -> tuple[Tokens, Tokens] | None:
    """Return both responses' tokens, aligned so that equal indexes are the same token position.

    If either has holes, keep only the positions that both describe, up to the divergence point.
    Return None if either has no tokens, or if no position is left.
    """
    if not (a.tokens and b.tokens and a.tokens.text and b.tokens.text):
        return None
    if not (has_holes(a) or has_holes(b)):
        return a.tokens, b.tokens
    in_text = has_skips(a) or has_skips(b)
    ours, theirs = (entries_by_offset(response, in_text=in_text) for response in (a, b))
    spelled = (
        [generated_text(a), generated_text(b)]
        if in_text
        else map("".join, (a.tokens.text, b.tokens.text))
    )
    divergence_offset = shared_length(list(spelled))
    shared = sorted(offset for offset in ours.keys() & theirs.keys() if offset <= divergence_offset)
    if not shared:
        return None
    return _select_entries(a.tokens, [ours[offset] for offset in shared]), _select_entries(
        b.tokens, [theirs[offset] for offset in shared]
    )


def _has_blanks(response: Response) -> bool:
    """Tell whether a logprob is 0, and some entries list alternatives while others list none."""
    tokens = response.tokens
    if tokens is None or 0 not in tokens.logprob or b",[]" not in tokens.packed_top:
        return False
    top = tokens.top
    return any(top) and not all(top)


def _found_in_text(response: Response) -> list[int | None] | None:
    """Return each entry's character offset in the generated text, or None if one is not in it.

    An entry has an offset only where matching from the start and from the end agree on it.
    """
    assert response.tokens
    text = generated_text(response)
    pieces = ["" if _NOT_IN_THE_TEXT.fullmatch(token) else token for token in response.tokens.text]
    earliest, cursor = [], 0
    for piece in pieces:
        if (cursor := text.find(piece, cursor)) < 0:
            return None
        earliest.append(cursor)
        cursor += len(piece)
    offsets: list[int | None] = []
    end = len(text)
    for piece, first in zip(reversed(pieces), reversed(earliest), strict=True):
        end = text.rfind(piece, 0, end)
        offsets.append(first if piece and end == first else None)
    # The first token comes from the prompt, and is never drafted.
    if pieces[0] and not response.reasoning and earliest[0] == 0:
        offsets[-1] = 0
    return offsets[::-1]


def _select_entries(tokens: Tokens, indexes: list[int]) -> Tokens:
    """Return only the entries at these indexes."""
    top = tokens.top
    return Tokens.model_validate(
        {
            "text": [tokens.text[index] for index in indexes],
            "logprob": [tokens.logprob[index] for index in indexes],
            "top": [top[index] for index in indexes],
        }
    )
