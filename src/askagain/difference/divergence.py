"""How far one response diverges from the reference answer to its prompt.

The divergence point is the first token position at which two answers have different tokens. A gap
is how far logprobs moved at one position, in nats. A near tie is a choice between two tokens whose
logprobs are so close that rounding can flip it.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from askagain import limits
from askagain.difference.alignment import generated_text, has_skips, lined_up
from askagain.difference.floor import NEAR_TIE_NATS, NO_FLOOR, Floor
from askagain.difference.gaps import Series, Span
from askagain.difference.positions import MAX_POSITIONS, Tempering, positions_between
from askagain.difference.repetition import Repetition, repetition_in
from askagain.difference.vectors import series_between
from askagain.schema.divergence import NO_DIVERGENCE, Divergence, Severity
from askagain.schema.readings import UNLISTED
from askagain.schema.response import Response
from askagain.schema.text import shared_length
from askagain.schema.tokens import Tokens

# A sampled answer has no meaningful margin, so it is given this one. Where logprobs are missing,
# the margin counts as 0, so that a response never looks further off than it would with logprobs.
_SAMPLED_MARGIN = 1.0
# The logprob of a token as unlikely as this moves by much and means little.
NEGLIGIBLE_IN_A_PAIR = -15
# Logprobs that differ by less than this count as equal.
_SAME_ODDS_NATS = 0.0001


@dataclass(frozen=True)
class Choice:
    """How two answers ranked each other's token at their divergence point, in nats.

    A rival token that an answer does not list counts as level with the last token that it does.
    """

    margin: float
    """The larger of the two amounts by which an answer's own token led the other answer's."""
    swing: float
    """How far the one token's logprob moved against the other's, between the two answers."""
    is_listed: bool
    """Whether at least one answer lists the other's token."""
    unlisted_margin: float
    """The least by which a token trailed where a full list lacks it: infinite if both lists do."""
    is_off_top: bool
    """Whether either answer took a token that it ranked well below another."""


def choice_at(a: Tokens, b: Tokens, position: int) -> Choice | None:
    """Describe the two answers' choice at a token position, or return None if logprobs do not."""
    sides = [
        (
            tokens.text[position],
            tokens.logprob[position],
            {token: value for token, value in tokens.top_at(position) if value > UNLISTED},
        )
        for tokens in (a, b)
        if position < len(tokens.text)
    ]
    if not sides or any(len(top) < 2 for _, _, top in sides):
        return None
    is_off_top = any(max(top.values()) - own > NEAR_TIE_NATS for _, own, top in sides)
    if len(sides) == 1:
        # Most servers do not describe the token that ends an answer. At best it was the runner-up.
        ((token, own, top),) = sides
        margin = own - max(value for other, value in top.items() if other != token)
        return Choice(abs(margin), 0, is_listed=True, unlisted_margin=0, is_off_top=is_off_top)
    margins, unlisted_margins = [], []
    for (_, own, top), (rival, _, _) in (sides, sides[::-1]):
        margins.append(own - top.get(rival, min(top.values())))
        if rival not in top:
            unlisted_margins.append(margins[-1])
    is_listed = len(unlisted_margins) < 2
    unlisted_margin = max(unlisted_margins, default=0) if is_listed else math.inf
    is_full = all(len(top) >= limits.TOP_LOGPROBS for _, _, top in sides)
    return Choice(
        margin=max(map(abs, margins)),
        swing=abs(sum(margins)),
        is_listed=is_listed,
        unlisted_margin=unlisted_margin if is_full else 0,
        is_off_top=is_off_top,
    )


@dataclass(frozen=True)
class AnswerDifference:
    """The ways in which one response differs from its reference answer."""

    in_text: bool
    """Whether the outputs themselves differ, and not only their logprobs."""
    gap: float = 0.0
    """The most that any logprob moved before the divergence point."""
    gap_from: int | None = None
    """The first token position at which a logprob moved, from 0."""
    divergence_point: int | None = None
    """The token position at which the texts diverge, from 0. Without logprobs it is an estimate."""
    is_divergence_point_exact: bool = False
    choice: Choice | None = None
    """The choice at the divergence point, or None where the logprobs do not describe it."""
    is_sampled: bool = False
    repetition: Repetition | None = None
    """The response's repetitive ending, if the reference answer has none."""
    leaked: tuple[str, ...] = ()
    series: Series | None = None
    """The gap at each token position up to the divergence point, or None without logprobs."""
    is_reparsed: bool = False
    """Whether the same tokens were generated, but were parsed into a different message."""
    floor: Floor = NO_FLOOR
    """The server's own rounding, by which margins and outliers are judged."""
    max_stretch: float | None = None
    """The limit of a stretch, where a known bug is looked for by its size."""

    @property
    def is_of_vectors(self) -> bool:
        """Tell whether embeddings or scores were compared, and not text."""
        return self.series is not None and self.series.unit != "nats"

    @property
    def has_the_same_odds(self) -> bool:
        """Tell whether the logprobs are equal up to and at the divergence point.

        If so, only the random draw can have differed.
        """
        is_shown = (
            self.is_divergence_point_exact and self.choice is not None and self.choice.is_listed
        )
        gaps = self.series.gaps if self.series and is_shown else ()
        return (
            bool(gaps)
            and gaps[-1][0] == self.divergence_point
            and all(gap < _SAME_ODDS_NATS for _, gap in gaps)
        )

    @cached_property
    def outlier_span(self) -> Span | None:
        """Return the run of positions that moved suspiciously far, if there is one."""
        if self.series is None or not self.series.moved:
            return None
        if self.max_stretch is None:
            limits = self.floor.limits(self.series)
            find = limits.proof_in if self.is_of_vectors else limits.doubt_in
            return find(self.series)
        return self.series.part_over(self.max_stretch)

    @property
    def margin(self) -> float | None:
        """Return the margin at the divergence point, or None if it is unknown or was sampled."""
        return self.choice.margin if self.choice and not self.is_sampled else None

    @property
    def is_off_top(self) -> bool:
        """Tell whether either answer diverged by taking a token well below its first choice."""
        return bool(self.choice and self.choice.is_off_top)

    @property
    def is_near_tie(self) -> bool:
        """Tell whether the answers diverged at a choice that rounding may have tipped."""
        return self.margin is not None and self.margin <= self.floor.limits().possible_tie

    @property
    def is_unlikely(self) -> bool:
        """Tell whether the logprobs show that the model would not have said this by itself."""
        return self.in_text and self.margin is not None and not self.is_near_tie

    @property
    def is_degenerate(self) -> bool:
        """Tell whether the response collapses, or loops with no near tie to explain it.

        A small model may well talk in circles after a near tie, but it does not write !!!!.
        """
        return self.repetition == "collapse" or (self.repetition == "loop" and not self.is_near_tie)

    @cached_property
    def divergence(self) -> Divergence:
        """Return the worst that this difference shows, with its size."""
        if self.leaked:
            return Divergence(Severity.LEAK)
        if self.is_degenerate:
            return Divergence(Severity.DEGENERATE)
        if self.outlier_span:
            return Divergence(Severity.BEYOND_ROUNDING, self.outlier_span.peak)
        if self.is_reparsed:
            return Divergence(Severity.PARSER)
        if self.in_text:
            margin = _SAMPLED_MARGIN if self.is_sampled else self.margin or 0
            return Divergence(Severity.TEXT, max(margin, self.gap))
        return Divergence(Severity.LOGPROBS, self.gap) if self.gap else NO_DIVERGENCE


def difference_of(
    response: Response,
    reference: Response,
    *,
    samples: bool,
    by_logprobs: bool = True,
    leaked: tuple[str, ...] = (),
    tempering: Tempering | None = None,
    floor: Floor = NO_FLOOR,
    max_positions: int = MAX_POSITIONS,
) -> AnswerDifference | None:
    """Compare a response with its reference answer.

    `samples` says that the request samples its tokens, and `leaked` holds any words of another
    request that were found in the response. Return None if both answers are empty, since that is no
    agreement.
    """
    if series := series_between(response, reference):
        gap = max(gap for _, gap in series.gaps)
        return AnswerDifference(
            response.vectors != reference.vectors, gap, series=series, floor=floor
        )
    ours, theirs = generated_text(response), generated_text(reference)
    a, b = (lined_up(response, reference) if by_logprobs else None) or (None, None)
    if a and b:
        positions = positions_between(response, reference, tempering, max_positions)
        series = Series.of(response.prompt_id, positions)
        found = replace(_from_logprobs(a, b), series=series)
    elif ours.strip() or theirs.strip():
        found = AnswerDifference(False)
    else:
        return None
    if ours == theirs:
        return AnswerDifference(
            False, found.gap, found.gap_from, leaked=leaked, series=found.series, floor=floor
        )
    # A server may leave the tokens of a tool call or of reasoning undescribed.
    is_partly_described = (
        response.tool_calls or reference.tool_calls or response.reasoning != reference.reasoning
    )
    is_exact = found.is_divergence_point_exact and a is response.tokens
    has_ended = a and b and found.divergence_point in (len(a.text), len(b.text))
    return replace(
        found,
        in_text=True,
        divergence_point=found.divergence_point
        if is_exact and found.divergence_point is not None
        else _estimated_divergence_point(response, reference),
        is_divergence_point_exact=is_exact,
        choice=None if has_ended and is_partly_described else found.choice,
        is_sampled=samples,
        repetition=None if repetition_in(theirs) else repetition_in(ours),
        leaked=leaked,
        is_reparsed=_is_reparsed(response, reference),
        floor=floor,
    )


def _is_reparsed(a: Response, b: Response) -> bool:
    """Tell whether two differing messages appear to have been parsed from the same tokens."""
    if a.capped != b.capped:
        return False
    if len(a.tool_calls) != len(b.tool_calls) and not a.capped:
        # A call takes many tokens, so an equal count is no chance.
        return bool(a.completion_tokens) and a.completion_tokens == b.completion_tokens
    is_plain = not (a.tool_calls or b.tool_calls) and a.reasoning == b.reasoning
    is_alike = a.tokens and b.tokens and a.tokens.text == b.tokens.text != []
    is_whole = len(a.tokens.text if a.tokens else "") >= (a.completion_tokens or 0) - 1
    return bool(is_plain and is_alike and is_whole) and not (has_skips(a) or has_skips(b))


def threshold_over(
    differences: Iterable[AnswerDifference], *, near_ties_too: bool = False
) -> Divergence:
    """Return the threshold past which a response is more than a larger one of these differences.

    With `near_ties_too`, it also covers the other text that their drift in logprobs can lead to.
    """
    worst = max((difference.divergence for difference in differences), default=NO_DIVERGENCE)
    if worst.severity is Severity.TEXT or (worst.severity is Severity.LOGPROBS and near_ties_too):
        return Divergence(Severity.TEXT, max(2 * worst.nats, NEAR_TIE_NATS))
    return worst._replace(nats=3 * worst.nats)


def _from_logprobs(a: Tokens, b: Tokens) -> AnswerDifference:
    """Compare two aligned token sequences, up to their divergence point."""
    if a.text == b.text and a.logprob == b.logprob and a.packed_top == b.packed_top:
        return AnswerDifference(False)
    shared_count = shared_length([a.text, b.text])
    tops_a, tops_b = a.first_top(shared_count), b.first_top(shared_count)
    gaps = [
        _gap(
            {**dict(tops_a[index]), a.text[index]: a.logprob[index]},
            {**dict(tops_b[index]), b.text[index]: b.logprob[index]},
        )
        for index in range(shared_count)
    ]
    has_diverged = a.text != b.text
    return AnswerDifference(
        in_text=has_diverged,
        gap=max(gaps, default=0.0),
        gap_from=next((index for index, gap in enumerate(gaps) if gap), None),
        divergence_point=shared_count if has_diverged else None,
        is_divergence_point_exact=has_diverged,
        choice=choice_at(a, b, shared_count),
    )


def _gap(a: dict[str, float], b: dict[str, float]) -> float:
    """Return the largest change in logprob among the non-negligible tokens that both list."""
    shared = (
        token for token in a.keys() & b.keys() if min(a[token], b[token]) > NEGLIGIBLE_IN_A_PAIR
    )
    return max((abs(a[token] - b[token]) for token in shared), default=0.0)


def _estimated_divergence_point(response: Response, reference: Response) -> int:
    """Estimate the divergence point, in tokens, from the number of leading characters shared."""
    text = generated_text(reference)
    characters = shared_length([generated_text(response), text])
    if not reference.completion_tokens:
        return characters // 3
    hidden = 0 if reference.reasoning else reference.reasoning_tokens or 0
    return hidden + (reference.completion_tokens - hidden) * characters // max(len(text), 1)
