"""The most that a diagnosis may spend, and the account that holds it to that."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NoReturn

from askagain.diagnosis.findings.evidence import Evidence
from askagain.dialects.dialect import Dialect
from askagain.runner.cost import Cost, charge, likely_input, max_input, max_tokens_of
from askagain.schema.base import Json
from askagain.schema.batches import BackgroundKind
from askagain.schema.response import Response

USUAL_REACH = 256
"""The tokens of an answer that are looked at, unless it is known to differ later."""
LONG_REACH = 512

READ_FOR_ONE_GENERATED = 4
"""So many tokens of a prompt take as long as one of an answer, on a CPU."""
_WORK_A_TOKEN_REREAD = 3
_REQUESTS = 1000
_EXCHANGES_TO_A_CAUSE, _EXCHANGES_TO_THE_END = 260, 400
"""With the requests beside the measured ones."""
_LIKELY_OUTPUT = 32
"""Most answers are capped just past their fork."""
_OWN_LONG_PROMPTS = 60_000
"""The tokens of the long openings and neighbours, which only a search to the end sends."""
_SHARE_OF_ONE_FINDING = 0.25
_THOROUGH_TIMES = 12
_TRIES_TO_REREAD = 6
_USUAL_K = 32
_FOR_TOKENS_HELD = 600_000
"""To confirm a fault that needs thousands of tokens in flight."""
_BYTES_A_TOKEN = 3
# What the search may use. The rest is kept for shrinking what it has found.
_SEARCH_SHARE = 0.8


class OutOfBudgetError(Exception):
    """The next step could cost more than is left."""


def budget_for(
    dialect: Dialect,
    bodies: Sequence[Json],
    reach: int,
    *,
    repeats: int,
    k: int,
    thorough: bool,
    only: Sequence[str],
) -> Cost:
    """`bodies` are the user's requests as first sent, and `repeats` what they asked for of each."""
    caps = [dialect.cap(body) for body in bodies]
    cap = max(reach, LONG_REACH if thorough else 0, *(each or 0 for each in caps))
    longest = max(max_input(dialect, body) for body in bodies)
    asked = 6 * (repeats + 2) * len(bodies)
    times = _THOROUGH_TIMES if thorough else 1
    # Most requests are shorter than the longest, in both directions.
    typical = times * _REQUESTS * 3 // 4
    inputs = typical * (longest // _BYTES_A_TOKEN + 200) + asked * longest
    outputs = typical * (cap if thorough else reach) + asked * cap
    filler = (inputs + outputs) * 2 * max(k, _USUAL_K) // _USUAL_K + times * _FOR_TOKENS_HELD
    share = min(len(only) * _SHARE_OF_ONE_FINDING, 1) or 1
    exchange = likely_input(longest, 1) + min(cap, _LIKELY_OUTPUT)
    own = _OWN_LONG_PROMPTS if dialect.gives == "text" else 0
    to_the_end = round(share * times * (_EXCHANGES_TO_THE_END * exchange + own))
    bound = None if None in caps else outputs
    most = Cost(times * _REQUESTS + asked, inputs, bound, filler)
    if thorough:
        return replace(most, likely_tokens=to_the_end)
    to_a_cause = round(share * _EXCHANGES_TO_A_CAUSE * exchange)
    return replace(most, likely_tokens=to_a_cause, likely_without_a_cause=to_the_end)


@dataclass
class Account:
    """It counts what the server says was used, and the most possible for the step to come."""

    budget: Cost
    evidence: Evidence
    dialect: Dialect
    share: float = _SEARCH_SHARE
    max_seconds: float | None = None
    has_run_out: bool = False
    _work: float = 0
    _spent: list[int] = field(default_factory=lambda: [0, 0, 0, 0])
    _counted: tuple[int, int] = (0, 0)
    _most_in: int = 0
    _most_out: int = 0
    _most_filler: dict[BackgroundKind | None, int] = field(default_factory=dict)
    """What one request of the last step could cost, for where the server gave no count."""

    def _run_out(self) -> NoReturn:
        self.has_run_out = True
        raise OutOfBudgetError

    def release_reserve(self) -> None:
        self.share = 1

    @contextmanager
    def confirming(self) -> Iterator[None]:
        """To know a cause matters more than to shrink it, so a test may use the reserve."""
        share, self.share = self.share, 1
        try:
            yield
        finally:
            self.share = share

    def admit(
        self, measured: Sequence[Json], unmeasured: Sequence[tuple[BackgroundKind | None, Json]]
    ) -> None:
        self._settle()
        inputs = [max_input(self.dialect, body) for body in measured]
        outputs = [self.dialect.cap(body) or 0 for body in measured]
        filler = [(kind, max_tokens_of(self.dialect, body)) for kind, body in unmeasured]
        budget = self.budget
        beside = self._reread + sum(most for _, most in filler)
        wanted = len(measured), sum(inputs), sum(outputs), beside
        limits = budget.requests, budget.input_tokens, budget.output_tokens, budget.filler_tokens
        for spent, more, limit in zip(self._spent, wanted, limits, strict=True):
            if limit is not None and spent + more > self.share * limit and self.evidence.steps:
                self._run_out()
        bodies = [*measured, *(body for _, body in unmeasured)]
        self._admit_work(sum(map(self._work_of, bodies)))
        self._most_in, self._most_out = max(inputs), max(outputs)
        self._most_filler = dict(sorted(filler, key=lambda each: each[1]))

    def admit_rereading(self, responses: Sequence[Response], stride: int) -> None:
        """At worst, each step is two requests with the whole prompt."""
        self._settle()
        most = sum(
            (2 * (each.completion_tokens or 0) // stride + _TRIES_TO_REREAD)
            * ((each.prompt_tokens or self._most_in) + (each.completion_tokens or 0))
            for each in responses
        )
        if self._spent[-1] + self._reread + most > self.share * self.budget.filler_tokens:
            self._run_out()
        self._admit_work(sum(_WORK_A_TOKEN_REREAD * (r.completion_tokens or 0) for r in responses))

    @property
    def work_done(self) -> float:
        """In tokens generated, with those that were read counted as their equal."""
        self._settle()
        readings = self.evidence.readings.values()
        return self._work + sum(
            e.requests * (1 + e.batch / 2 / READ_FOR_ONE_GENERATED) for e in readings
        )

    def _admit_work(self, work: float) -> None:
        """At the pace so far, the step must end within the time that the user gave."""
        if self.max_seconds and self.evidence.results:
            seconds = max(result.response.end or 0 for result in self.evidence.results)
            if seconds * (1 + work / max(self.work_done, 1)) > self.share * self.max_seconds:
                self._run_out()

    def _work_of(self, body: Json) -> float:
        read = likely_input(max_input(self.dialect, body), 1)
        return read / READ_FOR_ONE_GENERATED + (self.dialect.cap(body) or 0)

    @property
    def _reread(self) -> int:
        return sum(each.tokens_spent for each in self.evidence.readings.values())

    def _settle(self) -> None:
        results, filler = (
            self.evidence.results[self._counted[0] :],
            self.evidence.filler[self._counted[1] :],
        )
        self._counted = len(self.evidence.results), len(self.evidence.filler)
        more = (
            len(results),
            sum(result.response.prompt_tokens or self._most_in for result in results),
            sum(result.response.completion_tokens or self._most_out for result in results),
            sum(charge(each, self._most_filler.get(each.company, 0)) for each in filler),
        )
        for each in [*(result.response for result in results), *filler]:
            read = (each.prompt_tokens or 0) - (getattr(each, "cached_tokens", 0) or 0)
            self._work += max(read, 0) / READ_FOR_ONE_GENERATED + (each.completion_tokens or 1)
        self._spent = [spent + each for spent, each in zip(self._spent, more, strict=True)]
