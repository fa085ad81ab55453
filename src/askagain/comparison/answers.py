"""What one side of a comparison answered to each prompt."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

from askagain.analysis.arm_results import ArmResults, results_by_arm
from askagain.difference.alignment import said_by
from askagain.difference.places import Tempering, places_between
from askagain.difference.requests import samples, server_penalises, sets_a_penalty, tempering_of
from askagain.difference.size import Series
from askagain.difference.vectors import series_between
from askagain.engines.catalogue import engine_named
from askagain.schema.base import Json
from askagain.schema.plan import SEED_FIELDS, Arm, Prompt
from askagain.schema.response import Response
from askagain.schema.run import Run

_MOST_WEIGHED = 3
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
        counts = Counter(map(said_by, self.main))
        examples = {said_by(response): response for response in reversed(self.main)}
        return [examples[text] for text, _ in counts.most_common()]

    @cached_property
    def from_itself(self) -> list[Series]:
        """Between its repeats, and between its conditions."""
        main = spread(self.main) if self.has_floor else []
        pairs = [*combinations(main, 2), *product(main, spread(self.others))]
        return [
            series_between(*pair)
            or Series.of(self.prompt.id, places_between(*pair, self.tempering))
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
    return responses[:: -(-len(responses) // _MOST_WEIGHED) or 1]


def _sampling(arm: Arm) -> Json:
    return {name: value for name, value in arm.parameters().items() if name in _SAMPLING}
