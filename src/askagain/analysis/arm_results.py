"""An arm's responses by prompt, and what makes two of them the same variant."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property

from askagain.schema.base import LEVELS, Level
from askagain.schema.failures import is_hopeless
from askagain.schema.plan import Arm
from askagain.schema.response import Exchange, Response
from askagain.schema.run import Run
from askagain.schema.tokens import Tokens

MAX_UNSCORABLE = 0.05

Counts = Counter[Hashable]


class ArmResults:
    """The responses and filler of one arm."""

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
        answered = [r for r in responses if r.error is None and r.prompt_id in self.prompts]
        self.unscorable = len(responses) - len(answered)
        self.filtered = [response for response in answered if response.filtered]
        """A content filter cut them, so they are not the model's answers."""
        self.scorable = [r for r in answered if not r.filtered] if self.filtered else answered
        self.by_prompt: dict[str, list[Response]] = {prompt_id: [] for prompt_id in self.prompts}
        for response in sorted(self.scorable, key=lambda response: response.repeat):
            self.by_prompt[response.prompt_id].append(response)
        self._counts: dict[tuple[Level, bool], dict[str, Counts]] = {}
        self._digests: dict[int, str] = {}

    @cached_property
    def failed(self) -> dict[str, list[Response]]:
        """By prompt."""
        failed: dict[str, list[Response]] = {}
        for response in self.responses if self.unscorable else ():
            if response.error and response.prompt_id in self.prompts:
                failed.setdefault(response.prompt_id, []).append(response)
        return failed

    @cached_property
    def left_out(self) -> dict[str, list[Response]]:
        """Prompts that failed every time, if they are few enough for the fault to be theirs."""
        hopeless = {
            prompt_id: failed
            for prompt_id, failed in self.failed.items()
            if len(failed) > 1
            and not self.by_prompt[prompt_id]
            and all(r.error and r.error.may_be_the_prompts for r in failed)
        }
        return hopeless if 2 * len(hopeless) <= len(self.prompts) else {}

    @cached_property
    def dropped(self) -> set[str]:
        """Prompts that were sent no more after their first failures."""
        return {
            prompt_id
            for prompt_id, failed in self.failed.items()
            if is_hopeless([r.error for r in failed if r.error])
        }

    @property
    def planned(self) -> int:
        """An import had no plan, so it is all there."""
        return len(self.responses) if self.arm.k is None else self._wanted.total()

    @cached_property
    def _wanted(self) -> Counter[str]:
        """By prompt, how many results the plan asks for."""
        if self.arm.setup is None:
            return Counter(dict.fromkeys(self.prompts, self.arm.n))
        volleys = (v for step in self.run.steps for v in step.volleys if v.arm == self.arm.name)
        return Counter(prompt_id for batch in volleys for prompt_id, _ in batch.requests)

    @cached_property
    def unfinished(self) -> list[str]:
        """Prompts with fewer results than the plan asks for."""
        sizes = Counter(
            prompt_id for prompt_id, _ in {(r.prompt_id, r.repeat) for r in self.responses}
        )
        return [p for p in self.prompts if sizes[p] < self._wanted[p] and p not in self.dropped]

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

    @property
    def too_many_errors(self) -> str | None:
        total, unscorable = self._counted
        if unscorable > MAX_UNSCORABLE * total:
            return f"{unscorable:,} of {total:,} responses were unscorable, which is over 5%"
        return None

    @property
    def _counted(self) -> tuple[int, int]:
        """The responses and the unscorable ones, less those of prompts that are left out."""
        left_out = sum(map(len, self.left_out.values()))
        return len(self.responses) - left_out, self.unscorable - left_out

    def withheld(self, level: Level) -> str | None:
        """Why the level has no rate, if it has none."""
        if self.too_many_errors:
            return self.too_many_errors
        if level == "outcome":
            total, unscorable = self._counted
            failed = sum(r.outcome_class == "grader_error" for r in self.scorable)
            if unscorable + failed > MAX_UNSCORABLE * total:
                return f"the grader failed on {failed:,} of {total:,} responses"
        return None if self.counts(level) else "no prompt has two scorable responses"

    def why_no_rate(self, level: Level) -> str | None:
        """As `withheld`, and also where there was nothing to compare."""
        is_blank = level in ("outcome", "text") and self.is_blank
        blank = f"all {len(self.scorable):,} responses were empty" if is_blank else None
        return self.withheld(level) or blank

    def can_contrast_with(self, other: "ArmResults", level: Level) -> bool:
        """Whether the two can be contrasted at a level that this one has."""
        if level not in other.levels or self.withheld(level) or other.withheld(level):
            return False
        return not (self.why_no_rate(level) and other.why_no_rate(level))

    @cached_property
    def is_blank(self) -> bool:
        """Every response is the same nothing."""
        if not self.scorable or not all(response.empty for response in self.scorable):
            return False
        return all(len(counts) == 1 for counts in self.counts("text").values())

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
            [r for r in run.resent if r.arm == arm.name],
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
    """A baseline holds digests of what these give, so they are part of its format."""
    keys: dict[Level, Callable[[Response], Hashable]] = {
        "outcome": _outcome_key,
        "text": _text_key,
        "reasoning": lambda response: response.reasoning,
        "logprobs": lambda r: r.tokens.digest() if r.tokens and r.tokens.text else None,
    }
    return keys[level]
