"""What the fingerprints in a baseline show: the answers to expect, and how much they stray."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

from askagain.analysis.arm_results import results_by_arm
from askagain.analysis.distance.gaps import fork_reading
from askagain.analysis.distance.sides import Answers, answers_of
from askagain.analysis.kinds import WIDE_NATS
from askagain.analysis.shifts import said_by
from askagain.analysis.traffic import spent_in
from askagain.schema.baseline import Baseline, PinSummary
from askagain.schema.response import Response
from askagain.stats.stopping import allowance

Key = Callable[[Response], Hashable]

_ENOUGH_TO_REPEAT = 3


def outcome_of(response: Response) -> Hashable:
    return response.outcome_class, response.outcome


@dataclass(frozen=True)
class Allowance:
    """For matching exactly, on the prompts that can be."""

    variants: dict[str, set[Hashable]]
    """By prompt."""
    misses: int
    tries: int

    @cached_property
    def most(self) -> int:
        prompts = len(self.variants)
        expected = allowance(prompts, self.misses, self.tries)
        # With a few prompts, doubt alone would allow them all to change.
        return expected if self.misses else min(expected, max(prompts - 1, 0) // 2)

    @property
    def is_usable(self) -> bool:
        return bool(self.variants) and 2 * self.most <= len(self.variants)


class Pins:
    def __init__(self, baseline: Baseline) -> None:
        self.runs = baseline.runs
        self._takes = [answers_of(results_by_arm(run)[run.headline_arm]) for run in self.runs]
        self.answers: dict[str, Answers] = {}
        """Of all the fingerprints together, in the order in which they are asked."""
        for prompt in self.runs[0].prompts:
            if takes := self._takes_of(prompt.id):
                main = [response for take in takes for response in take.main]
                others = [response for take in takes for response in take.others]
                self.answers[prompt.id] = replace(takes[0], main=main, others=others)
        self.is_bypassed = all(run.server.cache_switch for run in self.runs)

    @cached_property
    def weighable(self) -> set[str]:
        """The prompts that their logprobs can decide. None, unless that is most of them."""
        found = {
            prompt_id
            for prompt_id, answers in self.answers.items()
            if all(response.tokens and response.tokens.text for response in answers.main)
            and (prompt_id in self.text.variants or answers.is_sampled or _only_rounds(answers))
        }
        return found if 2 * len(found) > len(self.answers) else set()

    @cached_property
    def text(self) -> Allowance:
        return self._allowance(said_by)

    @cached_property
    def outcomes(self) -> Allowance | None:
        return self._allowance(outcome_of) if self.runs[0].outcome else None

    @cached_property
    def checkable(self) -> list[str]:
        by_text = self.text.variants if self.weighable or self.can_match_text else {}
        can = self.weighable.union(by_text, self.outcomes.variants if self.outcomes else ())
        return [prompt_id for prompt_id in self.answers if prompt_id in can]

    @property
    def dropped(self) -> list[str]:
        return [prompt.id for prompt in self.runs[0].prompts if prompt.id not in self.checkable]

    @property
    def is_sampled(self) -> bool:
        return any(answers.is_free for answers in self.answers.values())

    @property
    def can_match_text(self) -> bool:
        return self.text.is_usable and 2 * len(self.text.variants) >= len(self.answers)

    @property
    def can_decide(self) -> bool:
        return bool(
            self.weighable or self.can_match_text or (self.outcomes and self.outcomes.is_usable)
        )

    def expected(self, answers: Answers) -> list[Response]:
        """Where the cache cannot be bypassed, a check may meet it warm."""
        return answers.main if self.is_bypassed else answers.main + answers.others

    def _takes_of(self, prompt_id: str) -> list[Answers]:
        return [take[prompt_id] for take in self._takes if prompt_id in take]

    def _allowance(self, key: Key) -> Allowance:
        variants, misses, tries = {}, 0, 0
        for prompt_id, answers in self.answers.items():
            everything = list(map(key, answers.main + answers.others))
            missed = self._misses(self._takes_of(prompt_id), key)
            is_all_unique = _ENOUGH_TO_REPEAT <= len(everything) == len(set(everything))
            if not (is_all_unique or (len(missed) >= _ENOUGH_TO_REPEAT and all(missed))):
                variants[prompt_id] = set(map(key, self.expected(answers)))
                misses, tries = misses + sum(missed), tries + len(missed)
        return Allowance(variants, misses, tries)

    def _misses(self, takes: list[Answers], key: Key) -> list[bool]:
        """Each fingerprint against the others, or a single one's last answer against the rest."""
        if len(takes) == 1:
            last = takes[0].main[-1]
            return [key(last) not in {key(r) for r in self.expected(takes[0]) if r is not last}]
        return [
            {key(r) for r in take.main}.isdisjoint(
                key(r) for other in takes if other is not take for r in self.expected(other)
            )
            for take in takes
        ]


def _only_rounds(answers: Answers) -> bool:
    return all(
        fork_reading(a, b, WIDE_NATS, both_penalise=answers.has_penalty) == "near_tie"
        for a, b in combinations(answers.variants, 2)
    )


def summary_of(baseline: Baseline) -> PinSummary:
    pins = Pins(baseline)
    return PinSummary(
        simulated=baseline.simulated,
        conditions=baseline.conditions,
        pins=len(pins.runs),
        prompts=len(pins.checkable),
        dropped=pins.dropped,
        varied=sum(len(answers.variants) > 1 for answers in pins.answers.values()),
        is_cache_bypassed=pins.is_bypassed,
        is_sampled=pins.is_sampled,
        has_logprobs=bool(pins.weighable),
        text_allowance=pins.text.most if pins.can_match_text else None,
        outcome_allowance=pins.outcomes.most if pins.outcomes else None,
        spent=spent_in(pins.runs[-1]),
    )
