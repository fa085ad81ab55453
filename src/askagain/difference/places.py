"""Two responses, token by token, up to and including the first at which they part."""

import math
from dataclasses import dataclass
from statistics import fmean

from askagain.schema.response import Response
from askagain.schema.sequences import shared_length
from askagain.schema.tokens import Tokens

_MOST_POSITIONS = 64
_LEAST_REST = 1e-9
# Servers clamp or round the logprob of a token as unlikely as this.
_NEGLIGIBLE = -20

_Listed = dict[str, float]


@dataclass(frozen=True)
class Position:
    agrees: bool
    """Both rank the same token first."""
    shared: int
    gap: float | None
    kl: float | None


def positions_of(a: Response, b: Response) -> list[Position]:
    """None at all unless both have logprobs."""
    if not (a.tokens and b.tokens):
        return []
    ours, theirs = a.tokens, b.tokens
    reach = min(len(ours.text), len(theirs.text), _MOST_POSITIONS)
    count = min(shared_length([ours.text[:reach], theirs.text[:reach]]) + 1, reach)
    return list(map(_position, _lists(ours, count), _lists(theirs, count)))


def mean_gap(positions: list[Position]) -> float | None:
    gaps = [each.gap for each in positions if each.gap is not None]
    return fmean(gaps) if gaps else None


def _lists(tokens: Tokens, count: int) -> list[_Listed]:
    return [
        {**dict(reversed(top)), tokens.text[at]: tokens.logprob[at]}
        for at, top in enumerate(tokens.first_top(count))
    ]


def _position(a: _Listed, b: _Listed) -> Position:
    firsts = [{t for t, value in side.items() if value == max(side.values())} for side in (a, b)]
    agrees = not firsts[0].isdisjoint(firsts[1])
    pairs = [(a[t], b[t]) for t in a if t in b and min(a[t], b[t]) > _NEGLIGIBLE]
    if not pairs:
        return Position(agrees, 0, None, None)
    cells = [(math.exp(min(p, 0)), math.exp(min(q, 0))) for p, q in pairs]
    rest_a, rest_b = (max(1 - math.fsum(side), _LEAST_REST) for side in zip(*cells, strict=True))
    # The mean of the two directions.
    kl = math.fsum((p - q) * math.log(p / q) for p, q in [*cells, (rest_a, rest_b)]) / 2
    return Position(agrees, len(pairs), fmean(abs(p - q) for p, q in pairs), kl)
