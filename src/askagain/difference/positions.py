"""Places: the positions of an answer that have two readings, and how far apart those are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from askagain import limits
from askagain.difference.alignment import entries_by_offset, generated_text, lined_up
from askagain.schema.readings import Reading
from askagain.schema.response import Response
from askagain.schema.text import shared_length
from askagain.schema.tokens import Tokens

MAX_POSITIONS = 256
_MIN_REST = 1e-9
# Servers clamp or round the logprob of a token as unlikely as this.
NEGLIGIBLE = -20
NOTHING_IN_COMMON = 1.0

Listed = dict[str, float]


@dataclass(frozen=True)
class Tempering:
    """Some servers take logprobs after dividing by the temperature, and some before."""

    temperature: float = 1
    is_known: bool = False
    """The engine is one that takes them after."""


@dataclass(frozen=True)
class TokenPosition:
    position: int
    """In tokens, from 0."""
    a: Listed
    b: Listed

    @property
    def agrees(self) -> bool:
        """Both rank the same token first."""
        return not _firsts(self.a).isdisjoint(_firsts(self.b))

    @property
    def shared(self) -> list[tuple[float, float]]:
        return [(value, self.b[token]) for token, value in self.a.items() if token in self.b]

    @property
    def is_narrow(self) -> bool:
        """The top two tokens move about half as far as the top five."""
        return max(len(self.a), len(self.b)) <= 3

    @property
    def gap(self) -> float:
        if shared := self.shared:
            return fmean(abs(p - q) for p, q in shared)
        # Each one's first token fell below the other's last.
        least = fmean(abs(max(x.values()) - min(y.values())) for x, y in self._both_ways)
        is_full = min(len(self.a), len(self.b)) >= limits.TOP_LOGPROBS
        return max(least, NOTHING_IN_COMMON) if is_full else least

    @property
    def kl(self) -> float | None:
        """The mean of the two directions."""
        cells = [(math.exp(min(p, 0)), math.exp(min(q, 0))) for p, q in self.shared]
        if not cells:
            return None
        rest_a, rest_b = (max(1 - math.fsum(s), _MIN_REST) for s in zip(*cells, strict=True))
        return math.fsum((p - q) * math.log(p / q) for p, q in [*cells, (rest_a, rest_b)]) / 2

    @property
    def _both_ways(self) -> list[tuple[Listed, Listed]]:
        return [(self.a, self.b), (self.b, self.a)]


def positions_between(
    a: Response, b: Response, tempering: Tempering | None = None
) -> list[TokenPosition]:
    """Of two answers, up to and including the token at which they part."""
    if (both := lined_up(a, b)) is None:
        return []
    ours, theirs = both
    reach = min(len(ours.text), len(theirs.text), MAX_POSITIONS)
    count = shared_length([ours.text[:reach], theirs.text[:reach]])
    count = min(count + (generated_text(a) != generated_text(b)), reach)
    lists = zip(range(count), lists_of(ours, count), lists_of(theirs, count), strict=True)
    return _usable([TokenPosition(*each) for each in lists], tempering)


def positions_reread(
    response: Response, reading: Reading, tempering: Tempering | None = None
) -> list[TokenPosition]:
    """Of an answer as it was generated, and as it was read again."""
    if not (tokens := response.tokens):
        return []
    entries, written = entries_by_offset(response), lists_of(tokens, len(tokens.text))
    read = lists_of(reading.tokens, len(reading.offsets))
    places = [
        TokenPosition(position, written[entries[offset]], listed)
        for position, offset, text, listed in zip(
            reading.positions, reading.offsets, reading.tokens.text, read, strict=True
        )
        if offset in entries and tokens.text[entries[offset]] == text
    ]
    return _usable(places, tempering)


def lists_of(tokens: Tokens, count: int) -> list[Listed]:
    lists = (
        {**dict(reversed(top)), tokens.text[at]: tokens.logprob[at]}
        for at, top in enumerate(tokens.first_top(count))
    )
    return [{t: value for t, value in each.items() if value > NEGLIGIBLE} for each in lists]


def _usable(places: list[TokenPosition], tempering: Tempering | None) -> list[TokenPosition]:
    """A list of one token, as greedy decoding leaves on some servers, says nothing of size."""
    places = [each for each in places if min(len(each.a), len(each.b)) > 1]
    if tempering is None or tempering.temperature == 1:
        return places
    scales = _scales(places, tempering)
    return places if scales == (1, 1) else [_untempered(each, *scales) for each in places]


def _scales(places: Sequence[TokenPosition], tempering: Tempering) -> tuple[float, float]:
    """If only one side is tempered, its lists are wider by just that factor."""
    temperature = tempering.temperature
    alike = (temperature, temperature) if tempering.is_known else (1, 1)
    columns = [list(zip(*shared, strict=True)) for each in places if (shared := each.shared)]
    wide_a, wide_b = (sum(max(c[side]) - min(c[side]) for c in columns) for side in (0, 1))
    if not (wide_a and wide_b):
        return alike
    candidates = [alike, (temperature, 1), (1, temperature)]
    return min(candidates, key=lambda each: abs(math.log(each[0] * wide_a / (each[1] * wide_b))))


def _untempered(place: TokenPosition, scale_a: float, scale_b: float) -> TokenPosition:
    """As at temperature 1, among the tokens that both list. The rest are lost either way."""

    def rescaled(listed: Listed, scale: float) -> Listed:
        shared = [listed[token] * scale for token in place.a.keys() & place.b.keys()]
        total = math.log(math.fsum(map(math.exp, shared))) if shared else 0
        return {token: value * scale - total for token, value in listed.items()}

    return TokenPosition(place.position, rescaled(place.a, scale_a), rescaled(place.b, scale_b))


def _firsts(listed: Listed) -> set[str]:
    return {token for token, value in listed.items() if value == max(listed.values())}
