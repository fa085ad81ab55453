"""An answer without logprobs. At temperature 0, each token should be the reader's first choice."""

from dataclasses import dataclass

from askagain.difference.margins import NEAR_TIE_NATS
from askagain.schema.readings import Reading

WIDE_NATS = 1.5
"""One such miss is enough."""


@dataclass(frozen=True)
class Lag:
    """How far a token was behind the reader's first choice. An unlisted one counts as the last."""

    position: int
    offset: int
    nats: float
    passed_over: str

    @property
    def is_miss(self) -> bool:
        return self.nats > NEAR_TIE_NATS


def lags_in(reading: Reading) -> list[Lag]:
    tokens, lags = reading.tokens, []
    for at, top in enumerate(tokens.top):
        if len(top) < 2:
            continue
        (first, best), last = top[0], top[-1][1]
        rest = "".join(tokens.text[at:])
        # The model may have split a word otherwise, and a server may have trimmed the start.
        fits = bool(first) and (rest.startswith(first) or first.startswith(rest))
        fits |= at == 0 and rest.lstrip().startswith(first.strip())
        nats = 0 if fits else best - max(tokens.logprob[at], last)
        lags.append(Lag(reading.positions[at], reading.offsets[at], nats, first))
    return lags
