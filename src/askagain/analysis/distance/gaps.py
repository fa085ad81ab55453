"""Two responses, token by token, up to and including the first at which they part."""

import math
from dataclasses import dataclass
from statistics import fmean

from askagain import limits
from askagain.analysis.forks import NEAR_TIE_NATS
from askagain.schema.comparisons import ForkReading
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


def fork_reading(a: Response, b: Response, wide: float, *, both_penalise: bool) -> ForkReading:
    """Of two different answers. `wide` is the margin, in nats, that rounding cannot bridge."""
    if not (a.tokens and a.tokens.text and b.tokens and b.tokens.text):
        return "unknown"
    ours, theirs = a.tokens, b.tokens
    at = shared_length([ours.text, theirs.text])
    if at == len(ours.text) or at == len(theirs.text):
        is_partly_described = a.tool_calls or b.tool_calls or a.reasoning != b.reasoning
        longer = max(ours, theirs, key=lambda tokens: len(tokens.text))
        return "unknown" if is_partly_described else _at_an_end(longer, at, wide)
    lead_a, lists_b = _lead(ours, at, theirs.text[at])
    lead_b, lists_a = _lead(theirs, at, ours.text[at])
    if lead_a is None or lead_b is None:
        return "unknown"
    # Logprobs are from before a penalty, so with one only their change says anything.
    margin = 0 if both_penalise else max(abs(lead_a), abs(lead_b))
    if max(margin, abs(lead_a + lead_b)) > wide:
        return "not_rounding"
    if lists_a and lists_b:
        return "near_tie"
    unlisted_lead = max(0 if lists_b else lead_a, 0 if lists_a else lead_b)
    is_full = min(len(ours.top_at(at)), len(theirs.top_at(at))) >= limits.ALTERNATIVES
    if unlisted_lead > NEAR_TIE_NATS or (is_full and not (lists_a or lists_b)):
        return "not_rounding"
    # A short list of close rivals leaves room for one more, which the other side shows to be close.
    return "near_tie" if lists_a or lists_b else "unknown"


def _lead(tokens: Tokens, at: int, rival: str) -> tuple[float | None, bool]:
    """Of the chosen token over the rival, and whether that is listed. If not, its least."""
    top = dict(tokens.top_at(at))
    if len(top) < 2:
        return None, False
    return tokens.logprob[at] - top.get(rival, min(top.values())), rival in top


def _at_an_end(longer: Tokens, at: int, wide: float) -> ForkReading:
    """Most servers do not describe the token that ends an answer."""
    if at == len(longer.text):
        return "not_rounding"
    rivals = [value for token, value in longer.top_at(at) if token != longer.text[at]]
    if not rivals:
        return "unknown"
    return "not_rounding" if longer.logprob[at] - max(rivals) > wide else "near_tie"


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
