"""The token positions for which there are two lists of top logprobs, and how far apart those are.

The lists come from two answers with the same prefix, or from one answer and the server's rereading
of it. A position's gap is the mean change in logprob of the tokens that both list.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from askagain import limits
from askagain.difference.alignment import entries_by_offset, generated_text, lined_up
from askagain.schema.readings import Reading
from askagain.schema.response import Response
from askagain.schema.text import shared_length
from askagain.schema.tokens import Tokens

MAX_POSITIONS = 256
_MIN_UNLISTED_MASS = 1e-9
# Servers clamp or round the logprob of a token as unlikely as this.
NEGLIGIBLE = -20
# Tokens that both sides put below this move most and matter least, so no gap counts them.
UNLIKELY = -10
# This is more than any one position moved on a sound server.
NOTHING_IN_COMMON = 2.0

Listed = dict[str, float]
"""The logprob of each token that a server listed at one position."""


@dataclass(frozen=True)
class Tempering:
    """How temperature may have scaled a response's logprobs.

    Some servers take logprobs after dividing the logits by the temperature, and some before.
    """

    temperature: float = 1
    is_known: bool = False
    """Whether the engine is known to take logprobs after dividing by the temperature."""


@dataclass(frozen=True)
class TokenPosition:
    """Two lists of top logprobs for the same position in an answer."""

    position: int
    """The position in tokens, from 0."""
    a: Listed
    b: Listed

    @property
    def agrees(self) -> bool:
        """Tell whether both lists rank the same token first."""
        return not _top_tokens(self.a).isdisjoint(_top_tokens(self.b))

    @cached_property
    def shared(self) -> list[tuple[float, float]]:
        """Return the two logprobs of each token that is in both lists, unless both are unlikely."""
        both = ((value, self.b[token]) for token, value in self.a.items() if token in self.b)
        return [pair for pair in both if max(pair) > UNLIKELY]

    @property
    def is_measurable(self) -> bool:
        """Tell whether the model had a choice here. A certain token stays so, however it rounds.

        A list of one token, as greedy decoding leaves on some servers, says nothing either.
        """
        if min(len(self.a), len(self.b)) < 2:
            return False
        likely = {token for top in (self.a, self.b) for token in top if top[token] > UNLIKELY}
        return len(likely) > 1

    @property
    def is_narrow(self) -> bool:
        """Tell whether either list has at most three tokens.

        That understates the gap: the top two tokens move about half as far as the top five.
        """
        return min(len(self.a), len(self.b)) <= 3

    @property
    def gap(self) -> float:
        """Return the mean change in logprob of the shared tokens, or a bound if there are none."""
        if shared := self.shared:
            return fmean(abs(p - q) for p, q in shared)
        # Each one's first token fell below the other's last.
        min_gap = fmean(
            abs(max(ours.values()) - min(theirs.values())) for ours, theirs in self._both_ways
        )
        is_full = min(len(self.a), len(self.b)) >= limits.TOP_LOGPROBS
        return max(min_gap, NOTHING_IN_COMMON) if is_full else min_gap

    @property
    def kl(self) -> float | None:
        """Return the KL divergence, averaged over both directions. None if no token is shared."""
        if self.a == self.b:
            return 0.0
        cells = [(math.exp(min(p, 0)), math.exp(min(q, 0))) for p, q in self.shared]
        if not cells:
            return None
        rest_a, rest_b = (
            max(1 - math.fsum(s), _MIN_UNLISTED_MASS) for s in zip(*cells, strict=True)
        )
        return math.fsum((p - q) * math.log(p / q) for p, q in [*cells, (rest_a, rest_b)]) / 2

    @property
    def _both_ways(self) -> list[tuple[Listed, Listed]]:
        return [(self.a, self.b), (self.b, self.a)]


def positions_between(
    a: Response, b: Response, tempering: Tempering | None = None, max_positions: int = MAX_POSITIONS
) -> list[TokenPosition]:
    """Pair the logprobs of two answers, up to and including their divergence point."""
    if (both := lined_up(a, b)) is None:
        return []
    ours, theirs = both
    max_length = min(len(ours.text), len(theirs.text), max_positions)
    count = shared_length([ours.text[:max_length], theirs.text[:max_length]])
    count = min(count + (generated_text(a) != generated_text(b)), max_length)
    lists = zip(range(count), lists_of(ours, count), lists_of(theirs, count), strict=True)
    return _usable([TokenPosition(*fields) for fields in lists], tempering)


def positions_reread(
    response: Response, reading: Reading, tempering: Tempering | None = None
) -> list[TokenPosition]:
    """Pair an answer's logprobs as it was generated with those from its rereading."""
    if not (tokens := response.tokens):
        return []
    entries, written = entries_by_offset(response), lists_of(tokens, len(tokens.text))
    read = lists_of(reading.tokens, len(reading.offsets))
    positions = [
        TokenPosition(position, written[entries[offset]], listed)
        for position, offset, text, listed in zip(
            reading.positions, reading.offsets, reading.tokens.text, read, strict=True
        )
        if offset in entries and tokens.text[entries[offset]] == text
    ]
    return _usable(positions, tempering)


def lists_of(tokens: Tokens, count: int) -> list[Listed]:
    """Return the non-negligible logprobs at the first `count` positions, with the chosen token."""
    lists = (
        {**dict(reversed(top)), tokens.text[index]: tokens.logprob[index]}
        for index, top in enumerate(tokens.first_top(count))
    )
    return [
        {token: value for token, value in listed.items() if value > NEGLIGIBLE} for listed in lists
    ]


def _usable(positions: list[TokenPosition], tempering: Tempering | None) -> list[TokenPosition]:
    """Undo any temperature scaling, and keep the positions at which a gap can be measured."""
    positions = [position for position in positions if min(len(position.a), len(position.b)) > 1]
    scales = _scales(positions, tempering) if tempering and tempering.temperature != 1 else (1, 1)
    if scales != (1, 1):
        positions = [_untempered(position, *scales) for position in positions]
    return [position for position in positions if position.is_measurable]


def _scales(positions: Sequence[TokenPosition], tempering: Tempering) -> tuple[float, float]:
    """Return the factor by which to multiply each side's logprobs to undo its temperature.

    If only one side was divided by the temperature, the spread of its lists differs by that factor.
    """
    temperature = tempering.temperature
    alike = (temperature, temperature) if tempering.is_known else (1, 1)
    pairs = ([(p.a[token], p.b[token]) for token in p.a if token in p.b] for p in positions)
    columns = [list(zip(*shared, strict=True)) for shared in pairs if shared]
    spread_a, spread_b = (
        sum(max(column[side]) - min(column[side]) for column in columns) for side in (0, 1)
    )
    if not (spread_a and spread_b):
        return alike
    candidates = [alike, (temperature, 1), (1, temperature)]
    return min(
        candidates, key=lambda scales: abs(math.log(scales[0] * spread_a / (scales[1] * spread_b)))
    )


def _untempered(position: TokenPosition, scale_a: float, scale_b: float) -> TokenPosition:
    """Rescale both lists to temperature 1, normalised over the tokens that both list.

    The other tokens cannot be compared either way.
    """

    def rescaled(listed: Listed, scale: float) -> Listed:
        shared = [listed[token] * scale for token in position.a.keys() & position.b.keys()]
        total = math.log(math.fsum(map(math.exp, shared))) if shared else 0
        return {token: value * scale - total for token, value in listed.items()}

    return TokenPosition(
        position.position, rescaled(position.a, scale_a), rescaled(position.b, scale_b)
    )


def _top_tokens(listed: Listed) -> set[str]:
    """Return the tokens that are tied for the highest logprob."""
    return {token for token, value in listed.items() if value == max(listed.values())}
