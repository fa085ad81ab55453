"""Hiding a secret that a response's tokens spell, while their logprobs stay."""

from collections.abc import Sequence

from askagain.schema.tokens import Tokens

Span = tuple[int, int, str]
"""Where a secret starts and ends in a text, and its placeholder."""


def with_spans_hidden(tokens: Tokens, spans: Sequence[Span]) -> Tokens:
    """A secret's first token becomes its placeholder, and the rest become empty.

    The alternatives there would spell it too, so they keep only their rank. So would the ids.
    """
    characters = list("".join(tokens.text))
    for start, end, placeholder in spans:
        characters[start:end] = [placeholder] + [""] * (end - start - 1)
    texts, tops, at = [], [], 0
    for token, top in zip(tokens.text, tokens.top, strict=True):
        text = "".join(characters[at : at + len(token)])
        at += len(token)
        texts.append(text)
        ranked = [
            (text if other == token else f"[hidden choice {rank}]", logprob)
            for rank, (other, logprob) in enumerate(top, 1)
        ]
        tops.append(top if text == token else ranked)
    return Tokens(text=texts, logprob=tokens.logprob, top=tops)
