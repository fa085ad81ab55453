"""An arm's responses grouped by prompt, and the rules for when two responses are the same.

An arm is one condition under which the prompts were sent. A level is the part of a response that is
compared: its outcome, text, reasoning or logprobs. Responses to one prompt that are equal at a
level are one variant. A response is scorable if it neither failed nor was cut by a content filter.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property

from askagain.schema.base import LEVELS, Level
from askagain.schema.failures import is_hopeless
from askagain.schema.plan import Arm
from askagain.schema.response import Exchange, Response
from askagain.schema.run import Run
from askagain.schema.tokens import Tokens

# An arm in which a larger share of the responses failed gets no rate.
MAX_UNSCORABLE = 0.05

Counts = Counter[Hashable]
"""The number of responses of each variant."""


class ArmResults:
    """The responses of one arm, and its filler: the requests that only kept up the load."""

    def __init__(
        self,
        run: Run,
        arm: Arm,
        responses: list[Response],
        filler: list[Exchange],
        resent: list[Response],
    ) -> None:
        self.run, self.arm = run, arm
        self.responses, self.filler, self.resent = responses, filler, resent
        self.prompts = {prompt.id: prompt for prompt in run.prompts_of(arm)}
        answered = [
            response
            for response in responses
            if response.error is None and response.prompt_id in self.prompts
        ]
        self.unscorable = len(responses) - len(answered)
        self.filtered = [response for response in answered if response.filtered]
        """The responses that a content filter cut, which are not the model's answers."""
        self.scorable = (
            [response for response in answered if not response.filtered]
            if self.filtered
            else answered
        )
        self.by_prompt: dict[str, list[Response]] = {prompt_id: [] for prompt_id in self.prompts}
        for response in sorted(self.scorable, key=lambda response: response.repeat):
            self.by_prompt[response.prompt_id].append(response)
        self._counts: dict[tuple[Level, bool], dict[str, Counts]] = {}
        self._digests: dict[int, str] = {}

    @cached_property
    def failed(self) -> dict[str, list[Response]]:
        """Return the failed responses by prompt id."""
        failed: dict[str, list[Response]] = {}
        for response in self.responses if self.unscorable else ():
            if response.error and response.prompt_id in self.prompts:
                failed.setdefault(response.prompt_id, []).append(response)
        return failed

    @cached_property
    def left_out(self) -> dict[str, list[Response]]:
        """Return the failures of the prompts that failed every time, by prompt id.

        The result is empty if these are more than half of the prompts, since the fault is then
        unlikely to lie with them.
        """
        hopeless = {
            prompt_id: failed
            for prompt_id, failed in self.failed.items()
            if len(failed) > 1
            and not self.by_prompt[prompt_id]
            and all(
                response.error and response.error.may_be_caused_by_prompt for response in failed
            )
        }
        return hopeless if 2 * len(hopeless) <= len(self.prompts) else {}

    @cached_property
    def dropped(self) -> set[str]:
        """Return the ids of the prompts that were not sent again after their first failures."""
        return {
            prompt_id
            for prompt_id, failed in self.failed.items()
            if is_hopeless([response.error for response in failed if response.error])
        }

    @property
    def planned(self) -> int:
        """Return the number of planned requests. An import had no plan, so it is complete."""
        return len(self.responses) if self.arm.k is None else self._planned_by_prompt.total()

    @cached_property
    def _planned_by_prompt(self) -> Counter[str]:
        """Return how many results the plan asks for, by prompt id."""
        if self.arm.setup is None:
            return Counter(dict.fromkeys(self.prompts, self.arm.n))
        batches = (
            batch for step in self.run.steps for batch in step.volleys if batch.arm == self.arm.name
        )
        return Counter(prompt_id for batch in batches for prompt_id, _ in batch.requests)

    @cached_property
    def unfinished(self) -> list[str]:
        """Return the ids of the prompts that have fewer results than the plan asks for."""
        sizes = Counter(
            prompt_id
            for prompt_id, _ in {
                (response.prompt_id, response.repeat) for response in self.responses
            }
        )
        return [
            prompt_id
            for prompt_id in self.prompts
            if sizes[prompt_id] < self._planned_by_prompt[prompt_id]
            and prompt_id not in self.dropped
        ]

    @cached_property
    def levels(self) -> list[Level]:
        """Return the levels that could be measured in this arm."""
        is_measured = {
            "outcome": self.run.outcome is not None,
            "text": True,
            "reasoning": any(response.reasoning for response in self.scorable),
            "logprobs": any(response.tokens and response.tokens.text for response in self.scorable),
        }
        return [level for level in LEVELS if is_measured[level]]

    @property
    def too_many_errors(self) -> str | None:
        """Return a clause that says that too many responses failed, or None if few enough did."""
        total, unscorable = self._error_totals
        if unscorable > MAX_UNSCORABLE * total:
            return f"{unscorable:,} of {total:,} responses failed, which is over 5%"
        return None

    @property
    def _error_totals(self) -> tuple[int, int]:
        """Count all responses and the unscorable ones, without the prompts that are left out."""
        left_out = sum(map(len, self.left_out.values()))
        return len(self.responses) - left_out, self.unscorable - left_out

    def withheld(self, level: Level) -> str | None:
        """Return the reason why the level has no rate, or None if it has one."""
        if self.too_many_errors:
            return self.too_many_errors
        if level == "outcome":
            total, unscorable = self._error_totals
            failed = sum(response.outcome_class == "grader_error" for response in self.scorable)
            if unscorable + failed > MAX_UNSCORABLE * total:
                return f"the grader failed on {failed:,} of {total:,} responses"
        return None if self.counts(level) else "no prompt has two scorable responses"

    def why_no_rate(self, level: Level) -> str | None:
        """Return the reason from `withheld`, or else that every response was empty, or None."""
        is_blank = level in ("outcome", "text") and self.is_blank
        blank = f"all {len(self.scorable):,} responses were empty" if is_blank else None
        return self.withheld(level) or blank

    def can_contrast_with(self, other: "ArmResults", level: Level) -> bool:
        """Tell whether the two arms can be compared at `level`, which this arm must have."""
        if level not in other.levels or self.withheld(level) or other.withheld(level):
            return False
        return not (self.why_no_rate(level) and other.why_no_rate(level))

    @cached_property
    def is_blank(self) -> bool:
        """Tell whether every response is empty, with a single variant for each prompt."""
        if not self.scorable or not all(response.empty for response in self.scorable):
            return False
        return all(len(counts) == 1 for counts in self.counts("text").values())

    def counts(self, level: Level, *, without_first: bool = False) -> dict[str, Counts]:
        """Return the variant counts of each prompt with at least two responses at this level."""
        if (level, without_first) not in self._counts:
            counted = (
                (
                    prompt_id,
                    self.count(
                        level,
                        [response for response in responses if response.repeat]
                        if without_first
                        else responses,
                    ),
                )
                for prompt_id, responses in self.by_prompt.items()
            )
            self._counts[level, without_first] = {
                prompt_id: counts for prompt_id, counts in counted if counts.total() > 1
            }
        return self._counts[level, without_first]

    def count(self, level: Level, responses: Iterable[Response]) -> Counts:
        """Count the variants among `responses`, skipping those that have none at this level."""
        counts = Counter(map(self.key(level), responses))
        counts.pop(None, None)
        return counts

    def key(self, level: Level) -> Callable[[Response], Hashable]:
        """Return a function that gives a response's variant at this level, or else None."""
        return self._logprobs_key if level == "logprobs" else variant_key(level)

    def _logprobs_key(self, response: Response) -> Hashable:
        tokens: Tokens | None = response.tokens
        if tokens is None or not tokens.text:
            return None
        # Responses with the same tokens share one object once a file is read.
        if id(tokens) not in self._digests:
            self._digests[id(tokens)] = tokens.digest()
        return self._digests[id(tokens)]


def results_by_arm(run: Run) -> dict[str, ArmResults]:
    """Split the run's responses and filler requests by arm name."""
    responses: dict[str, list[Response]] = {arm.name: [] for arm in run.arms}
    filler: dict[str, list[Exchange]] = {arm.name: [] for arm in run.arms}
    for response in run.responses:
        responses[response.arm].append(response)
    for exchange in run.filler:
        filler.setdefault(exchange.arm, []).append(exchange)
    return {
        arm.name: ArmResults(
            run,
            arm,
            responses[arm.name],
            filler[arm.name],
            [response for response in run.resent if response.arm == arm.name],
        )
        for arm in run.arms
    }


def _outcome_key(response: Response) -> Hashable:
    if response.outcome_class in (None, "grader_error"):
        return None
    return (response.outcome_class, response.outcome)


def _text_key(response: Response) -> Hashable:
    if not response.tool_calls:
        return response.content
    return (response.content, *((call.name, call.arguments) for call in response.tool_calls))


def variant_key(level: Level) -> Callable[[Response], Hashable]:
    """Return a function that gives a response's variant at this level, or None if it has none.

    A baseline stores digests of these keys, so they are part of its file format.
    """
    keys: dict[Level, Callable[[Response], Hashable]] = {
        "outcome": _outcome_key,
        "text": _text_key,
        "reasoning": lambda response: response.reasoning,
        "logprobs": lambda response: (
            response.tokens.digest() if response.tokens and response.tokens.text else None
        ),
    }
    return keys[level]


def variants_of(results: ArmResults, level: Level, prompt_id: str) -> list[list[Response]]:
    """Group the prompt's responses by variant, the most common first."""
    groups: dict[Hashable, list[Response]] = {}
    key = results.key(level)
    for response in results.by_prompt[prompt_id]:
        groups.setdefault(key(response), []).append(response)
    groups.pop(None, None)
    return sorted(groups.values(), key=len, reverse=True)


def are_comparable(a: Response, b: Response) -> bool:
    """Tell whether two responses report the same backend and have no resume between them."""
    names = zip(
        (a.provider, a.model, a.fingerprint), (b.provider, b.model, b.fingerprint), strict=True
    )
    return a.part == b.part and all(x == y or None in (x, y) for x, y in names)
