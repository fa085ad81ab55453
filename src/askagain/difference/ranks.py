"""Checking an answer that has no logprobs, by how its tokens rank when a server rereads it.

At temperature 0, each token should be the server's first choice.
"""

from dataclasses import dataclass

from askagain.difference.floor import NEAR_TIE_NATS
from askagain.schema.readings import UNLISTED, Reading


@dataclass(frozen=True)
class Lag:
    """How far, in nats, a token was behind the first choice of the server that reread it.

    A token that the server did not list counts as level with the last one that it did.
    """

    position: int
    offset: int
    nats: float
    passed_over: str
    """The server's first choice at this position."""
    is_certain: bool = True
    """Whether the lag can be trusted. If not, the token counts as neither a match nor a miss."""

    def is_over(self, margin: float) -> bool:
        """Tell whether the token was certainly further behind than this margin."""
        return self.is_certain and self.nats > margin


def lags_in(reading: Reading) -> list[Lag]:
    """Return the lag of each token for which the server listed at least two choices."""
    tokens, lags = reading.tokens, []
    for index, top in enumerate(tokens.top):
        if len(top) < 2:
            continue
        (first, best), last = top[0], top[-1][1]
        own, rest = tokens.text[index], "".join(tokens.text[index : index + 8])
        nats, is_certain = best - max(tokens.logprob[index], last), True
        # A server may have trimmed the start. Parts of a character all print alike.
        is_trimmed = index == 0 and own.strip() == first.strip()
        # A stop string or an editor may have cut the last token short.
        is_trimmed |= index == len(tokens.text) - 1 and first.startswith(own)
        if is_trimmed or _is_inside_a_character(own, rest, first):
            nats = 0
        elif nats > NEAR_TIE_NATS:
            # The model may have split these words otherwise than its tokenizer does.
            is_certain = not (first and rest.startswith(first)) and not (
                index == 0 and first.isspace()
            )
        elif tokens.logprob[index] == UNLISTED:
            is_certain = False
        lags.append(Lag(reading.positions[index], reading.offsets[index], nats, first, is_certain))
    return lags


def _is_inside_a_character(own: str, rest: str, first: str) -> bool:
    """Tell whether the token or the first choice may be only a part of a multi-byte character."""
    is_part = not first.strip(" ") or "\ufffd" in first or first.startswith("bytes:")
    return not own or (is_part and not rest.lstrip()[:1].isascii())
