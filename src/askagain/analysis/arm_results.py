"""An arm's responses by prompt, and what makes two of them the same variant."""

import hashlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property

from askagain.schema.base import LEVELS, Level
from askagain.schema.plan import Arm
from askagain.schema.response import Exchange, Response, Tokens
from askagain.schema.run import Run

MOST_UNSCORABLE = 0.05

Counts = Counter[Hashable]


class ArmResults:
    """The responses and filler of one arm."""

    def __init__(
        self, run: Run, arm: Arm, responses: list[Response], filler: list[Exchange]
    ) -> None:
        self.run, self.arm, self.responses, self.filler = run, arm, responses, filler
        self.prompts = {prompt.id: prompt for prompt in run.prompts_of(arm)}
        self.scorable = [r for r in responses if r.error is None and r.prompt_id in self.prompts]
        self.by_prompt: dict[str, list[Response]] = {prompt_id: [] for prompt_id in self.prompts}
        for response in sorted(self.scorable, key=lambda response: response.repeat):
            self.by_prompt[response.prompt_id].append(response)
        self._counts: dict[tuple[Level, bool], dict[str, Counts]] = {}
        self._digests: dict[int, str] = {}

    @property
    def planned(self) -> int:
        """An import had no plan, so it is all there."""
        return len(self.responses) if self.arm.k is None else self.arm.n * len(self.prompts)

    @property
    def unscorable(self) -> int:
        return len(self.responses) - len(self.scorable)

    @cached_property
    def levels(self) -> list[Level]:
        """Those that could be measured."""
        has = {
            "outcome": self.run.outcome is not None,
            "text": True,
            "reasoning": any(r.reasoning for r in self.scorable),
            "logprobs": any(r.tokens and r.tokens.text for r in self.scorable),
        }
        return [level for level in LEVELS if has[level]]

    def withheld(self, level: Level) -> str | None:
        """Why the level has no rate, if it has none."""
        total = len(self.responses)
        if self.unscorable > MOST_UNSCORABLE * total:
            return f"{self.unscorable:,} of {total:,} responses were unscorable, which is over 5%"
        if level == "outcome":
            failed = sum(r.outcome_class == "grader_error" for r in self.scorable)
            if self.unscorable + failed > MOST_UNSCORABLE * total:
                return f"the grader failed on {failed:,} of {total:,} responses"
        return None if self.counts(level) else "no prompt has two scorable responses"

    def counts(self, level: Level, *, without_first: bool = False) -> dict[str, Counts]:
        """Variant counts of the prompts that have at least two responses at this level."""
        if (level, without_first) not in self._counts:
            counted = (
                (prompt_id, self.count(level, [r for r in rs if r.repeat] if without_first else rs))
                for prompt_id, rs in self.by_prompt.items()
            )
            self._counts[level, without_first] = {p: c for p, c in counted if c.total() > 1}
        return self._counts[level, without_first]

    def count(self, level: Level, responses: Iterable[Response]) -> Counts:
        counts = Counter(map(self.key(level), responses))
        counts.pop(None, None)
        return counts

    def key(self, level: Level) -> Callable[[Response], Hashable]:
        """Gives a response's variant, or None where it has none at this level."""
        return self._logprobs_key if level == "logprobs" else _KEYS[level]

    def _logprobs_key(self, response: Response) -> Hashable:
        tokens: Tokens | None = response.tokens
        if tokens is None or not tokens.text:
            return None
        # Responses with the same tokens share one object once a file is read.
        if id(tokens) not in self._digests:
            written = tokens.model_dump_json(exclude={"ids"}).encode()
            self._digests[id(tokens)] = hashlib.sha256(written).hexdigest()
        return self._digests[id(tokens)]


def results_by_arm(run: Run) -> dict[str, ArmResults]:
    responses: dict[str, list[Response]] = {arm.name: [] for arm in run.arms}
    filler: dict[str, list[Exchange]] = {arm.name: [] for arm in run.arms}
    for response in run.responses:
        responses[response.arm].append(response)
    for exchange in run.filler:
        filler.setdefault(exchange.arm, []).append(exchange)
    return {
        arm.name: ArmResults(run, arm, responses[arm.name], filler[arm.name]) for arm in run.arms
    }


def _outcome_key(response: Response) -> Hashable:
    if response.outcome_class in (None, "grader_error"):
        return None
    return (response.outcome_class, response.outcome)


def _text_key(response: Response) -> Hashable:
    if not response.tool_calls:
        return response.content
    return (response.content, *((call.name, call.arguments) for call in response.tool_calls))


_KEYS: dict[Level, Callable[[Response], Hashable]] = {
    "outcome": _outcome_key,
    "text": _text_key,
    "reasoning": lambda response: response.reasoning,
}
