"""What each side of a comparison answered to a prompt, and how the two sides' answers differ.

A variant is a distinct answer text. A `Series` holds the logprob or vector differences between one
pair of responses. A reading says whether rounding explains a changed answer.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from askagain.analysis.arm_results import ArmResults, results_by_arm
from askagain.analysis.server_paths import sampling_of, spread
from askagain.difference.alignment import generated_text
from askagain.difference.divergence import difference_of
from askagain.difference.floor import NO_FLOOR, Floor
from askagain.difference.gaps import Series
from askagain.difference.judge import (
    Allowances,
    judge,
    samples,
    server_penalises,
    sets_a_penalty,
    tempering_of,
)
from askagain.difference.positions import Tempering, TokenPosition, positions_between
from askagain.difference.vectors import series_between
from askagain.engines.catalogue import engine_named
from askagain.schema.base import Json
from askagain.schema.comparisons import ChangedAnswer, ForkReading
from askagain.schema.findings import DifferenceKind
from askagain.schema.formatting import clipped
from askagain.schema.plan import SEED_FIELDS, Arm, Prompt
from askagain.schema.response import Response
from askagain.schema.run import Run

_MAX_VARIANTS = 4
_MAX_QUOTED = 4000
_READINGS: dict[DifferenceKind, ForkReading] = {
    "rounding": "near_tie",
    "corruption": "not_rounding",
}
_BY_SEVERITY: tuple[ForkReading, ...] = ("near_tie", "unknown", "not_rounding")


@dataclass(frozen=True)
class Answers:
    """One side's responses to one prompt, and the parameters that they were requested with."""

    prompt: Prompt
    main: list[Response]
    others: list[Response]
    """The responses to the same request under other harmless conditions, such as a warm cache."""
    parameters: Json
    has_penalty: bool
    cap: int | None
    tempering: Tempering
    must_sample: bool = False
    """The model takes no temperature."""

    @property
    def is_sampled(self) -> bool:
        """Tell whether the request samples its tokens instead of decoding greedily."""
        return self.must_sample or samples(self.parameters)

    @property
    def is_seeded(self) -> bool:
        """Tell whether the request sets a seed."""
        return any(name in self.parameters for name in SEED_FIELDS)

    @property
    def is_free(self) -> bool:
        """Tell whether the request samples without a seed."""
        return self.is_sampled and not self.is_seeded

    @cached_property
    def variants(self) -> list[Response]:
        """Return one response for each distinct text, the most common first."""
        counts = Counter(map(generated_text, self.main))
        examples = {generated_text(response): response for response in reversed(self.main)}
        return [examples[text] for text, _ in counts.most_common()]

    @property
    def is_steady(self) -> bool:
        """Tell whether all the responses agree in every token and logprob, or in every vector."""
        return (
            len(
                {
                    response.vectors or (response.tokens and response.tokens.digest())
                    for response in self.main
                }
            )
            == 1
        )

    @property
    def prompt_tokens(self) -> int | None:
        """Return the prompt's length in tokens, or None if the server did not count it."""
        return max((response.prompt_tokens or 0 for response in self.main), default=0) or None


def answers_of(results: ArmResults) -> dict[str, Answers]:
    """Return the arm's answers by prompt id, for the prompts that have any."""
    run, arm = results.run, results.arm
    similar_arms = [
        other
        for other in results_by_arm(run).values()
        if other.arm.role in ("main", "control", "condition", "warm", "reference")
        and other.arm.name != arm.name
        and sampling_of(other.arm) == sampling_of(arm)
    ]
    answers, penalises = {}, server_penalises(run)
    for prompt_id, responses in results.by_prompt.items():
        if responses:
            group = arm.group_of(prompt_id)
            parameters = group.flat() if group else {}
            answers[prompt_id] = Answers(
                results.prompts[prompt_id],
                responses,
                [
                    response
                    for other in similar_arms
                    for response in other.by_prompt.get(prompt_id, ())
                ],
                parameters,
                penalises or sets_a_penalty(parameters),
                group.cap if group else None,
                tempering_of(run, parameters),
                run.must_sample,
            )
    return answers


def used_cache(run: Run, arm: Arm) -> bool:
    """Tell whether the arm used the prompt cache, going by the server's cached-token counts.

    Without counts, a known engine is assumed to cache unless the cache was bypassed.
    """
    counts = {response.cached_tokens for response in run.responses if response.arm == arm.name} - {
        None
    }
    if counts:
        return any(counts)
    is_bypassed = arm.cache == "bypass" and run.server.cache_switch
    return engine_named(run.server.engine) is not None and not is_bypassed


@dataclass(frozen=True)
class AnswerPair:
    """The answers of sides A and B to the same prompt."""

    a: Answers
    b: Answers
    floor: Floor = NO_FLOOR
    """The rounding by which their difference is judged."""

    @property
    def is_sampled(self) -> bool:
        """Tell whether either side samples its tokens."""
        return self.a.is_sampled or self.b.is_sampled

    @property
    def is_blank(self) -> bool:
        """Tell whether both sides gave only empty answers, which does not count as agreement."""
        return not any(
            generated_text(response).strip() for response in [*self.a.variants, *self.b.variants]
        )

    @property
    def is_emptied(self) -> bool:
        """Tell whether exactly one side gave only empty answers."""
        has_text = [
            any(generated_text(response).strip() for response in side.variants)
            for side in (self.a, self.b)
        ]
        return has_text[0] != has_text[1]

    @cached_property
    def positions(self) -> list[list[TokenPosition]]:
        """Return the compared token positions of a few pairs of responses that have logprobs."""
        ours, theirs = self.a.tempering, self.b.tempering
        tempering = Tempering(ours.temperature, ours.is_known and theirs.is_known)
        pairs = product(spread(self.a.main), spread(self.b.main))
        return [positions for a, b in pairs if (positions := positions_between(a, b, tempering))]

    @cached_property
    def series(self) -> list[Series]:
        """Return the differences between the sides, in their vectors or else in their logprobs."""
        pairs = product(spread(self.a.main), spread(self.b.main))
        if vector_series := [series for a, b in pairs if (series := series_between(a, b))]:
            return vector_series
        return [Series.of(self.a.prompt.id, positions) for positions in self.positions]

    @cached_property
    def has_changed(self) -> bool:
        """Tell whether no answer of one side recurs on the other, allowing for different caps."""
        if not set(map(generated_text, self.a.variants)).isdisjoint(
            map(generated_text, self.b.variants)
        ):
            return False
        has_other_cap = self.a.cap != self.b.cap
        return not (has_other_cap and any(_is_cut_copy(a, b) for a, b in self._variant_pairs))

    @cached_property
    def is_identical(self) -> bool:
        """Tell whether both sides gave one answer, with the same logprobs or vectors."""
        if len(self.a.variants) > 1 or len(self.b.variants) > 1 or self.has_changed:
            return False
        if self.a.main[0].vectors:
            return True
        tokens = [response.tokens for response in [*self.a.main, *self.b.main]]
        if not all(record and record.text for record in tokens):
            return False
        shortest = min(len(record.text) for record in tokens if record)
        return len({record.digest(shortest) for record in tokens if record}) == 1

    @cached_property
    def reading(self) -> ForkReading:
        """Classify a changed answer by the two variants that are nearest to each other."""
        if self.is_emptied:
            return "not_rounding"
        if self.a.main[0].vectors:
            is_far = all(self.floor.limits(series).proof_in(series) for series in self.series)
            return "not_rounding" if is_far else "near_tie"
        if self.is_sampled:
            return "unknown"
        return min((self._reading(a, b) for a, b in self._variant_pairs), key=_BY_SEVERITY.index)

    @cached_property
    def is_explained(self) -> bool:
        """Tell whether a changed answer has a reading, or logprobs that show the changed choice."""
        found = (difference_of(b, a, samples=self.is_sampled) for a, b in self._variant_pairs)
        is_shown = any(
            difference
            and difference.margin is not None
            and difference.choice
            and difference.choice.is_listed
            for difference in found
        )
        return is_shown or self.reading != "unknown"

    def _reading(self, a: Response, b: Response) -> ForkReading:
        """Classify the divergence of two responses, taking the more severe of both directions."""
        if _is_cut_copy(a, b):
            return "not_rounding"
        allowed = Allowances(has_penalty=self.a.has_penalty and self.b.has_penalty)
        # Either of the two may be the one that has collapsed.
        both_ways = (
            difference_of(*pair, samples=False, floor=self.floor) for pair in ((a, b), (b, a))
        )
        readings = (
            _READINGS.get(judge(difference, allowed), "unknown")
            for difference in both_ways
            if difference
        )
        return max(readings, key=_BY_SEVERITY.index, default="unknown")

    def as_change(self) -> ChangedAnswer:
        """Describe the change for the report, quoting each side's most common answer."""
        a, b = self.a.variants[0], self.b.variants[0]
        old, new = (response.outcome or response.outcome_class for response in (a, b))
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
    """Sort changes with a changed outcome first, and then by the severity of their reading."""
    return sorted(
        changes, key=lambda change: (not change.outcomes, -_BY_SEVERITY.index(change.reading))
    )


def quoted(response: Response, other: Response | None = None) -> str:
    """Return the answer to quote, with its reasoning only if it is empty or reads like `other`."""
    is_alike = response.empty or (other is not None and other.text == response.text)
    if not (is_alike and response.reasoning):
        return clipped(response.text, _MAX_QUOTED)
    answer = f" [answer] {response.text}" if response.text else ""
    return clipped(f"[reasoning] {response.reasoning}{answer}", _MAX_QUOTED)


def _is_cut_copy(a: Response, b: Response) -> bool:
    """Tell whether one response is the other, cut short at a lower token cap."""
    shorter, longer = sorted((a, b), key=lambda response: len(generated_text(response)))
    is_cut_sooner = (shorter.completion_tokens or 0) < (longer.completion_tokens or 0)
    opening = generated_text(shorter).rstrip("\ufffd")
    return (
        shorter.capped
        and is_cut_sooner
        and bool(opening)
        and generated_text(longer).startswith(opening)
    )
