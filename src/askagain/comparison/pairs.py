"""One prompt, as two sides answered it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

from askagain.comparison.answers import Answers, spread
from askagain.difference.alignment import said_by
from askagain.difference.judge import Allowances, judge
from askagain.difference.measuring import difference_of
from askagain.difference.places import Place, Tempering, places_between
from askagain.difference.size import LEAST_FLOOR, Series
from askagain.difference.vectors import series_between
from askagain.schema.comparisons import ChangedAnswer, ForkReading
from askagain.schema.findings import DifferenceKind
from askagain.schema.formatting import clipped
from askagain.schema.response import Response

_MOST_VARIANTS = 4
_MOST_QUOTED = 4000
_READINGS: dict[DifferenceKind, ForkReading] = {
    "rounding": "near_tie",
    "corruption": "not_rounding",
}
_BY_GRAVITY: tuple[ForkReading, ...] = ("near_tie", "unknown", "not_rounding")


@dataclass(frozen=True)
class AnswerPair:
    a: Answers
    b: Answers

    @property
    def is_sampled(self) -> bool:
        return self.a.is_sampled or self.b.is_sampled

    @property
    def is_blank(self) -> bool:
        """Two empty answers are no agreement."""
        return not any(said_by(r).strip() for r in [*self.a.variants, *self.b.variants])

    @property
    def is_emptied(self) -> bool:
        """One side says nothing at all, and the other does."""
        said = [any(said_by(r).strip() for r in side.variants) for side in (self.a, self.b)]
        return said[0] != said[1]

    @cached_property
    def places(self) -> list[list[Place]]:
        """Of those that have logprobs."""
        ours, theirs = self.a.tempering, self.b.tempering
        tempering = Tempering(ours.temperature, ours.is_known and theirs.is_known)
        pairs = product(spread(self.a.main), spread(self.b.main))
        return [places for a, b in pairs if (places := places_between(a, b, tempering))]

    @cached_property
    def series(self) -> list[Series]:
        pairs = product(spread(self.a.main), spread(self.b.main))
        if of_vectors := [each for a, b in pairs if (each := series_between(a, b))]:
            return of_vectors
        return [Series.of(self.a.prompt.id, places) for places in self.places]

    @cached_property
    def has_changed(self) -> bool:
        """No answer of one side recurs on the other."""
        if not set(map(said_by, self.a.variants)).isdisjoint(map(said_by, self.b.variants)):
            return False
        has_other_cap = self.a.cap != self.b.cap
        return not (has_other_cap and any(_is_cut_copy(a, b) for a, b in self._variant_pairs))

    @cached_property
    def is_identical(self) -> bool:
        if len(self.a.variants) > 1 or len(self.b.variants) > 1 or self.has_changed:
            return False
        if self.a.main[0].vectors:
            return True
        tokens = [response.tokens for response in [*self.a.main, *self.b.main]]
        if not all(each and each.text for each in tokens):
            return False
        shortest = min(len(each.text) for each in tokens if each)
        return len({each.digest(shortest) for each in tokens if each}) == 1

    @cached_property
    def reading(self) -> ForkReading:
        """Of a changed answer, by the two variants that are nearest."""
        if self.is_emptied:
            return "not_rounding"
        if self.a.main[0].vectors:
            is_far = all(each.standing_out() for each in self.series)
            return "not_rounding" if is_far else "near_tie"
        if self.is_sampled:
            return "unknown"
        return min((self._reading(a, b) for a, b in self._variant_pairs), key=_BY_GRAVITY.index)

    @cached_property
    def is_weighed(self) -> bool:
        """Of a changed answer: whether the logprobs show the choice that changed it."""
        found = (difference_of(b, a, samples=self.is_sampled) for a, b in self._variant_pairs)
        is_shown = any(
            d and d.margin is not None and d.choice and d.choice.is_listed for d in found
        )
        return is_shown or self.reading != "unknown"

    def _reading(self, a: Response, b: Response) -> ForkReading:
        if _is_cut_copy(a, b):
            return "not_rounding"
        allowed = Allowances(LEAST_FLOOR, has_penalty=self.a.has_penalty and self.b.has_penalty)
        # Either of the two may be the one that has collapsed.
        both_ways = (difference_of(*pair, samples=False) for pair in ((a, b), (b, a)))
        readings = (_READINGS.get(judge(each, allowed), "unknown") for each in both_ways if each)
        return max(readings, key=_BY_GRAVITY.index, default="unknown")

    def as_change(self) -> ChangedAnswer:
        a, b = self.a.variants[0], self.b.variants[0]
        old, new = (each.outcome or each.outcome_class for each in (a, b))
        return ChangedAnswer(
            prompt_id=self.a.prompt.id,
            prompt=clipped(self.a.prompt.text, _MOST_QUOTED),
            a=quoted(a, b),
            b=quoted(b, a),
            reading=self.reading,
            outcomes=(old, new) if old and new and old != new else None,
        )

    @property
    def _variant_pairs(self) -> list[tuple[Response, Response]]:
        return list(product(self.a.variants[:_MOST_VARIANTS], self.b.variants[:_MOST_VARIANTS]))


def gravest_first(changes: list[ChangedAnswer]) -> list[ChangedAnswer]:
    return sorted(changes, key=lambda each: (not each.outcomes, -_BY_GRAVITY.index(each.reading)))


def quoted(response: Response, other: Response | None = None) -> str:
    """With the reasoning only where that is all that differs."""
    is_alike = response.empty or (other is not None and other.text == response.text)
    return clipped(said_by(response) if is_alike else response.text, _MOST_QUOTED)


def _is_cut_copy(a: Response, b: Response) -> bool:
    """One is the other, cut at a lower token cap."""
    shorter, longer = sorted((a, b), key=lambda each: len(said_by(each)))
    is_cut_sooner = (shorter.completion_tokens or 0) < (longer.completion_tokens or 0)
    opening = said_by(shorter).rstrip("\ufffd")
    return (
        shorter.capped and is_cut_sooner and bool(opening) and said_by(longer).startswith(opening)
    )
