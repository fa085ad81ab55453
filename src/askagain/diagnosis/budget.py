"""The most that a diagnosis may spend, and the account that holds it to that."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NoReturn

from askagain.diagnosis import effort
from askagain.diagnosis.evidence import Evidence
from askagain.diagnosis.speed import ServerSpeed, Work, lengths_of, speed_in
from askagain.dialects.dialect import Dialect
from askagain.engines.catalogue import OLLAMA
from askagain.runner.cost import Cost, charge, max_input, max_usage_of
from askagain.schema.base import Json
from askagain.schema.batches import BackgroundKind
from askagain.schema.run import Run

_REQUESTS_TO_BEGIN_REREADING = 6
_BYTES_A_TOKEN = 3
_FILLER_WITHOUT_A_COUNT = 3
# The share of its tokens that a diagnosis has generated, without hidden reasoning and with.
_SHARE_GENERATED = {False: 0.25, True: 0.85}
# The trial requests of a preflight, which come before the account can refuse anything.
_TRIAL_REQUESTS, _TRIAL_TOKENS = 60, 10_000


class OutOfBudgetError(Exception):
    """The next step could cost more than is left."""


def is_the_users_own(run: Run) -> bool:
    """Tell whether the server is a known engine on this machine or on a private network.

    Any other may be paid for or shared. So may a model that a local Ollama passes on to its cloud.
    """
    is_relayed = run.server.engine == OLLAMA and (run.model or "").endswith((":cloud", "-cloud"))
    return _is_near(run) and run.server.engine is not None and not is_relayed


def budget_for(
    run: Run, dialect: Dialect, bodies: Sequence[Json], usual_cap: int, *, repeats: int, k: int
) -> Cost:
    """Return the most that a diagnosis may cost.

    `bodies` are the user's requests as first sent, and `repeats` is the value of `--n`. A server
    that has not been contacted may turn out to be the user's own, if its address allows that.
    """
    settings = run.spec.settings if run.spec else {}
    times = effort.THOROUGH_BUDGET_TIMES if settings.get("thorough") else 1
    longest = max(max_input(dialect, body) for body in bodies)
    caps = [dialect.cap(body) for body in bodies]
    one_repeat = longest + max(usual_cap, *(cap or 0 for cap in caps))
    asked = 6 * (repeats + 2) * len(bodies)
    requests = times * effort.MAX_REQUESTS + asked
    others = times * effort.MAX_OTHER_REQUESTS * max(k, effort.TOP_K) // effort.TOP_K + k * asked
    may_be_own = is_the_users_own(run) or (_is_near(run) and not run.server.trial_requests)
    if may_be_own:
        tokens = times * effort.OWN_TOKENS + (requests + others) * usual_cap
        tokens += requests * (longest // _BYTES_A_TOKEN + 1) + asked * one_repeat
    else:
        usual = effort.THOROUGH_SHARED_TOKENS if times > 1 else effort.SHARED_TOKENS
        tokens = max(usual, settings.get("max_total_tokens") or 0)
    # The opening repeats are sent in any case.
    opening = max(effort.RESPONSES_TO_SEE_AN_OUTLIER, repeats + 1) * len(bodies) * one_repeat
    tokens = max(tokens, opening + _TRIAL_TOKENS)
    outputs = None if None in caps else tokens
    return Cost(requests, tokens, outputs, tokens, others + _TRIAL_REQUESTS, tokens)


def _is_near(run: Run) -> bool:
    return bool(run.endpoint and (run.endpoint.is_loopback or run.endpoint.is_private))


@dataclass
class Account:
    """Counts what has been used, and refuses a step that could pass the budget or `--max-time`."""

    budget: Cost
    evidence: Evidence
    dialect: Dialect
    share: float = effort.SEARCH_SHARE
    max_seconds: float | None = None
    has_run_out: bool = False
    _tokens: int = 0
    _ended: float = 0
    _counted: tuple[int, int] = (0, 0)
    _max_filler: dict[BackgroundKind | None, int] = field(default_factory=dict)
    """What one request of the last step could cost, for where the server gave no count."""
    _speed: ServerSpeed = field(default_factory=ServerSpeed)
    _fitted_to: int = 0

    @property
    def spent(self) -> Work:
        """Return the requests and tokens so far, with an estimate of any that were not counted."""
        self._settle()
        evidence, server = self.evidence, self.evidence.run.server
        readings = evidence.readings.values()
        others = len(evidence.filler) + sum(reading.requests for reading in readings)
        reread = sum(reading.tokens_spent for reading in readings)
        return Work(
            measured=len(evidence.sent),
            requests=len(evidence.sent) + others + server.trial_requests,
            tokens=self._tokens + reread + server.trial_tokens,
        )

    @property
    def seconds(self) -> float:
        """Return the time so far, on the run's own clock."""
        self._settle()
        return max([self._ended, *(read.end or 0 for read in self.evidence.readings.values())])

    @property
    def speed(self) -> ServerSpeed:
        """Return the server's speed. It is fitted again whenever a fifth more has been sent."""
        if 5 * len(self.evidence.sent) > 6 * self._fitted_to:
            self.time_the_server()
        return self._speed

    @property
    def tokens_to_plan_for(self) -> int:
        """Return the budget, or fewer tokens if a limit would stop the run before that."""
        run, limits = self.evidence.run, [self.budget.limit or 0]
        settings = run.spec.settings if run.spec else {}
        if "max_total_tokens" in settings:
            limits.append(settings["max_total_tokens"])
        if "max_cost" in settings and (each := self.dollars_for(1)):
            limits.append(int(settings["max_cost"] / each))
        return min(limits)

    def dollars_for(self, tokens: float) -> float | None:
        """Estimate what so many tokens of a diagnosis cost, if a price is known."""
        run = self.evidence.run
        share = _SHARE_GENERATED[bool(run.server.reasoning_room)]
        return run.price.of(tokens * (1 - share), tokens * share) if run.price else None

    def time_the_server(self) -> None:
        """Fit the server's speed to all that has been sent."""
        self._speed, self._fitted_to = speed_in(self.evidence), len(self.evidence.sent)

    def affords(self, work: Work, part: float = 1) -> bool:
        """Tell whether some traffic is likely to take at most this part of what is left."""
        tokens = self.share * self.tokens_to_plan_for - self.spent.tokens
        return work.tokens <= part * tokens and self._is_in_time(work, part)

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
        self,
        measured: Sequence[Json],
        unmeasured: Sequence[tuple[BackgroundKind | None, Json]],
        likely: Work,
    ) -> None:
        """Raise OutOfBudgetError unless a step with these bodies is sure to fit."""
        filler = [(kind, max_usage_of(self.dialect, body).tokens) for kind, body in unmeasured]
        tokens = sum(tokens for _, tokens in filler)
        tokens += sum(max_input(self.dialect, b) + (self.dialect.cap(b) or 0) for b in measured)
        requests = len(measured) + len(filler)
        self._admit(Work(measured=len(measured), requests=requests, tokens=tokens), likely)
        self._max_filler = dict(sorted(filler, key=lambda pair: pair[1]))

    def admit_rereading(
        self, lengths: Sequence[tuple[int, int]], stride: int, batch: int, likely: Work
    ) -> None:
        """Do the same for rereading prompts and answers of these lengths.

        At worst each step sends the whole prompt, and with a batch it does so twice.
        """
        at_worst = Work()
        for prompt, answer in lengths:
            requests = (2 if batch else 1) * (answer // stride + 1) + _REQUESTS_TO_BEGIN_REREADING
            at_worst += Work(requests=requests, tokens=requests * (prompt + answer))
        self._admit(at_worst, likely)

    def _admit(self, at_worst: Work, likely: Work) -> None:
        total, budget = self.spent + at_worst, self.budget
        # The bound of a token a byte keeps the ceiling. It is far too high to keep a reserve by.
        nearer = total.tokens - at_worst.tokens * (1 - 1 / _BYTES_A_TOKEN)
        is_over = (
            total.measured > self.share * budget.requests
            or total.requests - total.measured > self.share * (budget.other_requests or 0)
            or total.tokens > (budget.limit or 0)
            or nearer > self.share * (budget.limit or 0)
        )
        if self.evidence.steps and (is_over or not self._is_in_time(likely)):
            self._run_out()

    def _is_in_time(self, work: Work, part: float = 1) -> bool:
        if self.max_seconds is None:
            return True
        return self.speed.seconds(work) <= part * (self.share * self.max_seconds - self.seconds)

    def _run_out(self) -> NoReturn:
        self.has_run_out = True
        raise OutOfBudgetError

    def _settle(self) -> None:
        """Count the requests that have ended since the last call."""
        results = self.evidence.sent[self._counted[0] :]
        filler = self.evidence.filler[self._counted[1] :]
        self._counted = len(self.evidence.sent), len(self.evidence.filler)
        for result in results:
            self._tokens += charge(result.response, sum(lengths_of(result)))
            self._ended = max(self._ended, result.response.end or 0)
        for exchange in filler:
            bound = self._max_filler.get(exchange.company, 0)
            self._tokens += charge(exchange, bound // _FILLER_WITHOUT_A_COUNT)
