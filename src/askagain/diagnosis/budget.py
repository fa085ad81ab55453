"""The most that a diagnosis may spend, and the account that holds it to that."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NoReturn

from askagain.diagnosis import effort
from askagain.diagnosis.evidence import Evidence
from askagain.dialects.dialect import Dialect
from askagain.runner.cost import Cost, charge, likely_input, max_input, max_tokens_of
from askagain.schema.base import Json
from askagain.schema.batches import BackgroundKind
from askagain.schema.response import Response

READ_FOR_ONE_GENERATED = 4
"""So many tokens of a prompt take as long as one of an answer, on a CPU."""

# These only estimate a cost, from recorded diagnoses, and change nothing that is sent.
_EXCHANGES_TO_A_CAUSE, _EXCHANGES_TO_THE_END = 260, 400
_LIKELY_ANSWER_TOKENS = 32
_LONG_PROMPT_TOKENS = 60_000
_SHARE_OF_ONE_FINDING = 0.25
_WORK_A_TOKEN_REREAD = 3
_REQUESTS_TO_BEGIN_REREADING = 6
_BYTES_A_TOKEN = 3


class OutOfBudgetError(Exception):
    """The next step could cost more than is left."""


def budget_for(
    dialect: Dialect,
    bodies: Sequence[Json],
    usual_cap: int,
    *,
    repeats: int,
    k: int,
    thorough: bool,
    only: Sequence[str],
) -> Cost:
    """Return the most that a diagnosis may cost, and what it is likely to.

    `bodies` are the user's requests as first sent, and `repeats` is the value of `--n`.
    """
    caps = [dialect.cap(body) for body in bodies]
    cap = max(
        usual_cap, effort.THOROUGH_ANSWER_TOKENS if thorough else 0, *(own or 0 for own in caps)
    )
    longest = max(max_input(dialect, body) for body in bodies)
    asked = 6 * (repeats + 2) * len(bodies)
    times = effort.THOROUGH_BUDGET_TIMES if thorough else 1
    # Most requests are shorter than the longest, in both directions.
    typical = times * effort.MAX_REQUESTS * 3 // 4
    inputs = typical * (longest // _BYTES_A_TOKEN + 200) + asked * longest
    outputs = typical * (cap if thorough else usual_cap) + asked * cap
    filler = (inputs + outputs) * 2 * max(
        k, effort.HIGH_K
    ) // effort.HIGH_K + times * effort.TOKENS_FOR_HELD_LOAD
    share = min(len(only) * _SHARE_OF_ONE_FINDING, 1) or 1
    exchange = likely_input(longest, 1) + min(cap, _LIKELY_ANSWER_TOKENS)
    own = _LONG_PROMPT_TOKENS if dialect.gives == "text" else 0
    to_the_end = round(share * times * (_EXCHANGES_TO_THE_END * exchange + own))
    bound = None if None in caps else outputs
    ceiling = Cost(times * effort.MAX_REQUESTS + asked, inputs, bound, filler)
    if thorough:
        return replace(ceiling, likely_tokens=to_the_end)
    to_a_cause = round(share * _EXCHANGES_TO_A_CAUSE * exchange)
    return replace(ceiling, likely_tokens=to_a_cause, likely_without_a_cause=to_the_end)


@dataclass
class Account:
    """Counts what the server says was used, and refuses a step that could pass the budget."""

    budget: Cost
    evidence: Evidence
    dialect: Dialect
    share: float = effort.SEARCH_SHARE
    max_seconds: float | None = None
    has_run_out: bool = False
    _work: float = 0
    _spent: list[int] = field(default_factory=lambda: [0, 0, 0, 0])
    _counted: tuple[int, int] = (0, 0)
    _max_input: int = 0
    _max_output: int = 0
    _max_filler: dict[BackgroundKind | None, int] = field(default_factory=dict)
    """What one request of the last step could cost, for where the server gave no count."""

    def _run_out(self) -> NoReturn:
        self.has_run_out = True
        raise OutOfBudgetError

    def release_reserve(self) -> None:
        """Allow the whole budget to be spent, once screening is over."""
        self.share = 1

    @contextmanager
    def confirming(self) -> Iterator[None]:
        """Let a test use the reserve, since knowing a cause matters more than shrinking it."""
        share, self.share = self.share, 1
        try:
            yield
        finally:
            self.share = share

    def admit(
        self, measured: Sequence[Json], unmeasured: Sequence[tuple[BackgroundKind | None, Json]]
    ) -> None:
        """Raise OutOfBudgetError unless a step with these bodies is sure to fit."""
        self._settle()
        inputs = [max_input(self.dialect, body) for body in measured]
        outputs = [self.dialect.cap(body) or 0 for body in measured]
        filler = [(kind, max_tokens_of(self.dialect, body)) for kind, body in unmeasured]
        budget = self.budget
        beside = self._reread + sum(tokens for _, tokens in filler)
        wanted = len(measured), sum(inputs), sum(outputs), beside
        limits = budget.requests, budget.input_tokens, budget.output_tokens, budget.filler_tokens
        for spent, more, limit in zip(self._spent, wanted, limits, strict=True):
            if limit is not None and spent + more > self.share * limit and self.evidence.steps:
                self._run_out()
        bodies = [*measured, *(body for _, body in unmeasured)]
        self._admit_work(sum(map(self._work_of, bodies)))
        self._max_input, self._max_output = max(inputs), max(outputs)
        self._max_filler = dict(sorted(filler, key=lambda pair: pair[1]))

    def admit_rereading(self, responses: Sequence[Response], stride: int) -> None:
        """Do the same for a rereading, in which a step may take two requests with the prompt."""
        self._settle()
        at_worst = sum(
            (2 * (answer.completion_tokens or 0) // stride + _REQUESTS_TO_BEGIN_REREADING)
            * ((answer.prompt_tokens or self._max_input) + (answer.completion_tokens or 0))
            for answer in responses
        )
        if self._spent[-1] + self._reread + at_worst > self.share * self.budget.filler_tokens:
            self._run_out()
        self._admit_work(sum(_WORK_A_TOKEN_REREAD * (r.completion_tokens or 0) for r in responses))

    @property
    def work_done(self) -> float:
        """Return the work so far in tokens generated, with prompt tokens counted as their equal."""
        self._settle()
        readings = self.evidence.readings.values()
        return self._work + sum(
            reading.requests * (1 + reading.batch / 2 / READ_FOR_ONE_GENERATED)
            for reading in readings
        )

    def _admit_work(self, work: float) -> None:
        """Refuse a step that, at the pace so far, would not end within `--max-time`."""
        if self.max_seconds and self.evidence.sent:
            seconds = max(result.response.end or 0 for result in self.evidence.sent)
            if seconds * (1 + work / max(self.work_done, 1)) > self.share * self.max_seconds:
                self._run_out()

    def _work_of(self, body: Json) -> float:
        read = likely_input(max_input(self.dialect, body), 1)
        return read / READ_FOR_ONE_GENERATED + (self.dialect.cap(body) or 0)

    @property
    def _reread(self) -> int:
        return sum(reading.tokens_spent for reading in self.evidence.readings.values())

    def _settle(self) -> None:
        """Count the requests that have ended since the last call."""
        results, filler = (
            self.evidence.sent[self._counted[0] :],
            self.evidence.filler[self._counted[1] :],
        )
        self._counted = len(self.evidence.sent), len(self.evidence.filler)
        more = (
            len(results),
            sum(result.response.prompt_tokens or self._max_input for result in results),
            sum(result.response.completion_tokens or self._max_output for result in results),
            sum(charge(exchange, self._max_filler.get(exchange.company, 0)) for exchange in filler),
        )
        for exchange in [*(result.response for result in results), *filler]:
            read = (exchange.prompt_tokens or 0) - (getattr(exchange, "cached_tokens", 0) or 0)
            self._work += max(read, 0) / READ_FOR_ONE_GENERATED + (exchange.completion_tokens or 1)
        self._spent = [spent + added for spent, added in zip(self._spent, more, strict=True)]
