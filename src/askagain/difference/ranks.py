"""An answer without logprobs. At temperature 0, each token should be the reader's first choice."""

from dataclasses import dataclass

from askagain.difference.divergence import NEAR_TIE_NATS
from askagain.schema.readings import UNLISTED, Reading


@dataclass(frozen=True)
class Lag:
    """How far a token was behind the reader's first choice. An unlisted one counts as the last."""

    position: int
    offset: int
    nats: float
    passed_over: str
    is_certain: bool = True
    """If not, it neither agrees nor misses."""

    @property
    def is_miss(self) -> bool:
        return self.is_certain and self.nats > NEAR_TIE_NATS


def lags_in(reading: Reading) -> list[Lag]:
    tokens, lags = reading.tokens, []
    for at, top in enumerate(tokens.top):
        if len(top) < 2:
            continue
        (first, best), last = top[0], top[-1][1]
        own, rest = tokens.text[at], "".join(tokens.text[at : at + 8])
        nats, is_certain = best - max(tokens.logprob[at], last), True
        # A server may have trimmed the start. Parts of a character all print alike.
        is_trimmed = at == 0 and own.strip() == first.strip()
        # A stop string or an editor may have cut the last token short.
        is_trimmed |= at == len(tokens.text) - 1 and first.startswith(own)
        if is_trimmed or _is_inside_a_character(own, rest, first):
            nats = 0
        elif nats > NEAR_TIE_NATS:
            # The model may have split these words otherwise than its tokenizer does.
            is_certain = not (first and rest.startswith(first)) and not (
                at == 0 and first.isspace()
            )
        elif tokens.logprob[at] == UNLISTED:
            is_certain = False
        lags.append(Lag(reading.positions[at], reading.offsets[at], nats, first, is_certain))
    return lags


def _is_inside_a_character(own: str, rest: str, first: str) -> bool:
    is_part = not first.strip(" ") or "\ufffd" in first or first.startswith("bytes:")
    return not own or (is_part and not rest.lstrip()[:1].isascii())
