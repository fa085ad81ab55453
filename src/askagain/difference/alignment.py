"""Lining logprobs up by their text, since a server may leave tokens undescribed.

With speculation, llama.cpp gives a drafted token no entry when it streams, and otherwise a logprob
of 0 with no alternatives.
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
    """Tell whether the text is what its logprobs spell, as far as a parser leaves it so."""
    if not (response.tokens and response.tokens.text) or has_skips(response):
        return True
    written = "".join(response.tokens.text)
    spelled, content = (skeleton(_MARKER.sub("", text)) for text in (written, response.content))
    if response.tool_calls:
        return content in spelled
    # The tokens may go on into a stop string, which the text leaves out.
    endings = [
        spelled,
        *(spelled.rpartition(s)[0] for s in map(skeleton, stops) if s and s in spelled),
    ]
    has_reasoned = (
        response.reasoning or response.reasoning_tokens or _MARKER.match(written.lstrip())
    )
    return any(e.endswith(content) if has_reasoned else e == content for e in endings)


def generated_text(response: Response) -> str:
    """Reasoning comes first. Until its closing tag arrives, it may read as text."""
    return response.reasoning + response.text


def has_holes(response: Response) -> bool:
    return _has_blanks(response) or has_skips(response)


def has_skips(response: Response) -> bool:
    """Some of its text has no entry at all."""
    tokens, written = response.tokens, response.completion_tokens
    if not (tokens and tokens.text) or response.tool_calls:
        return False
    if written and len(tokens.text) >= written - 1:
        return False
    return response.content not in "".join(tokens.text) and _found_in_text(response) is not None


def entries_by_offset(response: Response, *, in_text: bool = False) -> dict[int, int]:
    """The index of each described token, by the character at which it starts."""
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
    """Their tokens, such that one index is one place. None unless both have some."""
    if not (a.tokens and b.tokens and a.tokens.text and b.tokens.text):
        return None
    if not (has_holes(a) or has_holes(b)):
        return a.tokens, b.tokens
    in_text = has_skips(a) or has_skips(b)
    ours, theirs = (entries_by_offset(each, in_text=in_text) for each in (a, b))
    spelled = (
        [generated_text(a), generated_text(b)]
        if in_text
        else map("".join, (a.tokens.text, b.tokens.text))
    )
    parting = shared_length(list(spelled))
    shared = sorted(offset for offset in ours.keys() & theirs.keys() if offset <= parting)
    if not shared:
        return None
    return _only(a.tokens, [ours[at] for at in shared]), _only(
        b.tokens, [theirs[at] for at in shared]
    )


def _has_blanks(response: Response) -> bool:
    tokens = response.tokens
    if tokens is None or 0 not in tokens.logprob or b",[]" not in tokens.packed_top:
        return False
    top = tokens.top
    return any(top) and not all(top)


def _found_in_text(response: Response) -> list[int | None] | None:
    """An entry has a place where matching from the start and from the end agree on it."""
    assert response.tokens
    text = generated_text(response)
    pieces = ["" if _NOT_IN_THE_TEXT.fullmatch(each) else each for each in response.tokens.text]
    earliest, at = [], 0
    for piece in pieces:
        if (at := text.find(piece, at)) < 0:
            return None
        earliest.append(at)
        at += len(piece)
    offsets: list[int | None] = []
    end = len(text)
    for piece, first in zip(reversed(pieces), reversed(earliest), strict=True):
        end = text.rfind(piece, 0, end)
        offsets.append(first if piece and end == first else None)
    # The first token comes from the prompt, and is never drafted.
    if pieces[0] and not response.reasoning and earliest[0] == 0:
        offsets[-1] = 0
    return offsets[::-1]


def _only(tokens: Tokens, indexes: list[int]) -> Tokens:
    top = tokens.top
    return Tokens.model_validate(
        {
            "text": [tokens.text[index] for index in indexes],
            "logprob": [tokens.logprob[index] for index in indexes],
            "top": [top[index] for index in indexes],
        }
    )
