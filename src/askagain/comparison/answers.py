"""What each side of a comparison answered to a prompt, and how the two sides' answers differ."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

from askagain.analysis.arm_results import ArmResults, results_by_arm
from askagain.difference.alignment import generated_text
from askagain.difference.divergence import difference_of
from askagain.difference.judge import (
    Allowances,
    judge,
    samples,
    server_penalises,
    sets_a_penalty,
    tempering_of,
)
from askagain.difference.positions import Tempering, TokenPosition, positions_between
from askagain.difference.size import MIN_FLOOR, Series
from askagain.difference.vectors import series_between
from askagain.engines.catalogue import engine_named
from askagain.schema.base import Json
from askagain.schema.comparisons import ChangedAnswer, ForkReading
from askagain.schema.findings import DifferenceKind
from askagain.schema.formatting import clipped
from askagain.schema.plan import SEED_FIELDS, Arm, Prompt
from askagain.schema.response import Response
from askagain.schema.run import Run

_MAX_WEIGHED = 3
_SAMPLING = ("temperature", "top_p", "top_k", "min_p", *SEED_FIELDS)


@dataclass(frozen=True)
class Answers:
    prompt: Prompt
    main: list[Response]
    others: list[Response]
    """To the same request under other harmless conditions, such as a warm cache."""
    parameters: Json
    has_penalty: bool
    cap: int | None
    tempering: Tempering
    has_floor: bool = True

    @property
    def is_sampled(self) -> bool:
        return samples(self.parameters)

    @property
    def is_seeded(self) -> bool:
        return any(name in self.parameters for name in SEED_FIELDS)

    @property
    def is_free(self) -> bool:
        """It samples, and no seed holds it."""
        return self.is_sampled and not self.is_seeded

    @cached_property
    def variants(self) -> list[Response]:
        """One response of each text, the commonest first."""
        counts = Counter(map(generated_text, self.main))
        examples = {generated_text(response): response for response in reversed(self.main)}
        return [examples[text] for text, _ in counts.most_common()]

    @cached_property
    def from_itself(self) -> list[Series]:
        """Between its repeats, and between its conditions."""
        main = spread(self.main) if self.has_floor else []
        pairs = [*combinations(main, 2), *product(main, spread(self.others))]
        return [
            series_between(*pair)
            or Series.of(self.prompt.id, positions_between(*pair, self.tempering))
            for pair in pairs
        ]

    @property
    def is_steady(self) -> bool:
        """In every token and every logprob."""
        return (
            len({each.vectors or (each.tokens and each.tokens.digest()) for each in self.main}) == 1
        )

    @property
    def prompt_tokens(self) -> int | None:
        return max((each.prompt_tokens or 0 for each in self.main), default=0) or None


def answers_of(results: ArmResults) -> dict[str, Answers]:
    """By prompt, where it has an answer."""
    run, arm = results.run, results.arm
    alike = [
        each
        for each in results_by_arm(run).values()
        if each.arm.role in ("main", "control", "condition", "warm", "reference")
        and each.arm.name != arm.name
        and _sampling(each.arm) == _sampling(arm)
    ]
    answers, penalises = {}, server_penalises(run)
    for prompt_id, responses in results.by_prompt.items():
        if responses:
            group = arm.group_of(prompt_id)
            parameters = group.flat() if group else {}
            answers[prompt_id] = Answers(
                results.prompts[prompt_id],
                responses,
                [r for each in alike for r in each.by_prompt.get(prompt_id, ())],
                parameters,
                penalises or sets_a_penalty(parameters),
                group.cap if group else None,
                tempering_of(run, parameters),
            )
    return answers


def used_cache(run: Run, arm: Arm) -> bool:
    """By the server's counts. With none, a known engine is taken to cache unless it is bypassed."""
    counts = {r.cached_tokens for r in run.responses if r.arm == arm.name} - {None}
    if counts:
        return any(counts)
    is_bypassed = arm.cache == "bypass" and run.server.cache_switch
    return engine_named(run.server.engine) is not None and not is_bypassed


def spread(responses: Sequence[Response]) -> Sequence[Response]:
    """A few, from across the run."""
    return responses[:: -(-len(responses) // _MAX_WEIGHED) or 1]


def _sampling(arm: Arm) -> Json:
    return {name: value for name, value in arm.parameters().items() if name in _SAMPLING}


_MAX_VARIANTS = 4
_MAX_QUOTED = 4000
_READINGS: dict[DifferenceKind, ForkReading] = {
    "rounding": "near_tie",
    "corruption": "not_rounding",
}
_BY_SEVERITY: tuple[ForkReading, ...] = ("near_tie", "unknown", "not_rounding")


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
        return not any(generated_text(r).strip() for r in [*self.a.variants, *self.b.variants])

    @property
    def is_emptied(self) -> bool:
        """One side says nothing at all, and the other does."""
        said = [any(generated_text(r).strip() for r in side.variants) for side in (self.a, self.b)]
        return said[0] != said[1]

    @cached_property
    def places(self) -> list[list[TokenPosition]]:
        """Of those that have logprobs."""
        ours, theirs = self.a.tempering, self.b.tempering
        tempering = Tempering(ours.temperature, ours.is_known and theirs.is_known)
        pairs = product(spread(self.a.main), spread(self.b.main))
        return [places for a, b in pairs if (places := positions_between(a, b, tempering))]

    @cached_property
    def series(self) -> list[Series]:
        pairs = product(spread(self.a.main), spread(self.b.main))
        if of_vectors := [each for a, b in pairs if (each := series_between(a, b))]:
            return of_vectors
        return [Series.of(self.a.prompt.id, places) for places in self.places]

    @cached_property
    def has_changed(self) -> bool:
        """No answer of one side recurs on the other."""
        if not set(map(generated_text, self.a.variants)).isdisjoint(
            map(generated_text, self.b.variants)
        ):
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
            is_far = all(each.outlier_span() for each in self.series)
            return "not_rounding" if is_far else "near_tie"
        if self.is_sampled:
            return "unknown"
        return min((self._reading(a, b) for a, b in self._variant_pairs), key=_BY_SEVERITY.index)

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
        allowed = Allowances(MIN_FLOOR, has_penalty=self.a.has_penalty and self.b.has_penalty)
        # Either of the two may be the one that has collapsed.
        both_ways = (difference_of(*pair, samples=False) for pair in ((a, b), (b, a)))
        readings = (_READINGS.get(judge(each, allowed), "unknown") for each in both_ways if each)
        return max(readings, key=_BY_SEVERITY.index, default="unknown")

    def as_change(self) -> ChangedAnswer:
        a, b = self.a.variants[0], self.b.variants[0]
        old, new = (each.outcome or each.outcome_class for each in (a, b))
        return ChangedAnswer(
            prompt_id=self.a.prompt.id,
            prompt=clipped(self.a.prompt.text, _MAX_QUOTED),
            a=quoted(a, b),
            b=quoted(b, a),
            reading=self.reading,
            outcomes=(old, new) if old and new and old != new else None,
        )

    @property
    def _variant_pairs(self) -> list[tuple[Response, Response]]:
        return list(product(self.a.variants[:_MAX_VARIANTS], self.b.variants[:_MAX_VARIANTS]))


def most_severe_first(changes: list[ChangedAnswer]) -> list[ChangedAnswer]:
    return sorted(changes, key=lambda each: (not each.outcomes, -_BY_SEVERITY.index(each.reading)))


def quoted(response: Response, other: Response | None = None) -> str:
    """With the reasoning only where that is all that differs."""
    is_alike = response.empty or (other is not None and other.text == response.text)
    return clipped(generated_text(response) if is_alike else response.text, _MAX_QUOTED)


def _is_cut_copy(a: Response, b: Response) -> bool:
    """One is the other, cut at a lower token cap."""
    shorter, longer = sorted((a, b), key=lambda each: len(generated_text(each)))
    is_cut_sooner = (shorter.completion_tokens or 0) < (longer.completion_tokens or 0)
    opening = generated_text(shorter).rstrip("\ufffd")
    return (
        shorter.capped
        and is_cut_sooner
        and bool(opening)
        and generated_text(longer).startswith(opening)
    )
