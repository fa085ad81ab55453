"""Hiding a secret that a response's tokens spell, while their logprobs stay."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from askagain.schema.tokens import Tokens

Span = tuple[int, int, str]
"""Where a secret starts and ends in a text, and its placeholder."""


def fragments_with_spans_replaced(fragments: Sequence[str], spans: Sequence[Span]) -> list[str]:
    """Replace spans of the joined text, each in the fragment in which it starts."""
    characters = list("".join(fragments))
    for start, end, replacement in spans:
        characters[start:end] = [replacement] + [""] * (end - start - 1)
    ends = accumulate(map(len, fragments), initial=0)
    return ["".join(characters[start:end]) for start, end in pairwise(ends)]


def with_spans_hidden(tokens: Tokens, spans: Sequence[Span]) -> Tokens:
    """Make a secret's first token its placeholder, and the rest of its tokens empty.

    The alternatives there would spell it too, so they keep only their rank. So would the ids.
    """
    texts, tops = fragments_with_spans_replaced(tokens.text, spans), []
    for token, text, top in zip(tokens.text, texts, tokens.top, strict=True):
        ranked = [
            (text if other == token else f"[hidden choice {rank}]", logprob)
            for rank, (other, logprob) in enumerate(top, 1)
        ]
        tops.append(top if text == token else ranked)
    return Tokens(text=texts, logprob=tokens.logprob, top=tops)
