"""The parts of a report that hold rates.

A rate is the share of pairs of answers to one prompt that differ, averaged over prompts. All rates
are fractions, and all intervals are two-sided 95%.

An arm is one condition of sending, and a level is what was compared, such as the text. A family is
a group of related prompts, and a variant is one distinct answer.
"""

from typing import Literal

from pydantic import Field

from askagain.options import CachePolicy, Mode
from askagain.schema.base import Json, Level, Model
from askagain.schema.plan import Role

Interval = tuple[float, float]
Unit = Literal["tokens", "characters", "logprob entries", "items"]
Verdict = Literal["found", "not_seen", "inconclusive"]


class UpperBound(Model):
    """Upper bounds on a rate of zero, with prompts or with families as the independent units."""

    prompt: float
    family: float


class Rate(Model):
    """The mean share of pairs of answers that differ, with intervals.

    Null when withheld. `ci` is for prompts like these, and `ci_fixed` for exactly these prompts.
    """

    rate: float | None = None
    ci: Interval | None = None
    ci_bootstrap: Interval | None = None
    ci_fixed: Interval | None = None
    these_prompts_only: bool = Field(
        False, description="Whether `ci` is `ci_fixed`, because there are fewer than 5 families."
    )
    prompts: int = 0
    families: int = 0
    upper_bound: UpperBound | None = Field(
        None, description="The upper bounds, given when the rate is zero."
    )

    @property
    def shown(self) -> Interval | None:
        """Return the one interval to show. At a rate of zero, it ends at the labelled bound."""
        if self.upper_bound and self.ci and not self.these_prompts_only:
            # Prompts of one family stand or fall together. Unequal families widen it further.
            return (0.0, max(self.upper_bound.family, self.ci[1]))
        return self.ci


class Share(Model):
    """R@N: the share of prompts with any disagreement among N responses."""

    n: int
    rate: float
    ci: Interval


class Curve(Model):
    """How far into their answers pairs diverge."""

    unit: Unit
    points: list[tuple[int, float]] = Field(
        description="Positions, each with the share of pairs that have diverged by then."
    )


class PromptRate(Model):
    """How much the answers to one prompt differ."""

    id: str
    responses: int
    variants: int
    majority_share: float
    rate: float


class FamilyRate(Model):
    """The rate within one family of related prompts."""

    family: str
    prompts: int
    rate: float
    ci_fixed: Interval


class Unusual(Model):
    """The responses to one prompt that are not its most common variant."""

    count: int
    responses: int
    ci: Interval = Field(
        description="The interval of their share of all responses. At zero, a one-sided 95% bound."
    )


class LevelReport(Rate):
    """The figures of one arm at one level of comparison, such as the text."""

    withheld: str | None = Field(None, description="Why there is no rate.")
    prompts_disagreeing: int | None = None
    r_at_n: Share | None = None
    unusual: Unusual | None = None
    pairs: int = 0
    censored_pairs: int = 0
    rate_uncensored: float | None = None
    uncensored: Rate | None = None
    rate_without_first: float | None = None
    without_first: Rate | None = None
    cap_only: Rate | None = Field(
        None,
        description=(
            "The rate of pairs in which one response answered and the other ran out of tokens"
            " first."
        ),
    )
    outcome_classes: dict[str, int] = {}
    mean_variants: float | None = None
    mean_majority_share: float | None = None
    curve: Curve | None = None
    per_family: list[FamilyRate] = []
    per_prompt: list[PromptRate] = []


class BackendRate(Model):
    """The text rate among the responses from one backend."""

    backend: str
    responses: int
    text: Rate


class PartRate(Model):
    """The text rate within one uninterrupted part of a resumed run."""

    part: int = Field(description="How many times the run had been resumed.")
    responses: int
    text: Rate


class Drift(Model):
    """Logprobs that moved between responses with the same text."""

    prompts: int
    largest: float = Field(description="The largest change of a logprob, in nats.")


class Load(Model):
    """The load that the server was given, and how fast it answered.

    The load includes filler: unscored requests that are sent to keep the server busy.
    """

    in_flight_mean: float | None = Field(
        None, description="The mean number of requests in flight. Null if the client was saturated."
    )
    generating_mean: float | None = None
    queued: bool = False
    client_lag_share: float | None = Field(
        None,
        description=(
            "The share of request time that was the client's own lag. It does not count as in"
            " flight."
        ),
    )
    latency_median: float | None = None
    latency_p95: float | None = None
    first_token_median: float | None = None
    tokens_per_second: float | None = Field(
        None, description="The throughput of the measured responses."
    )
    server_tokens_per_second: float | None = Field(
        None, description="The throughput of all responses, including filler."
    )
    paused_seconds: float = Field(
        0, description="The time spent waiting for the server. It is in no other figure."
    )
    filler_requests: int = 0
    filler_failed: int = 0
    total_tokens: int | None = None

    @property
    def is_saturated(self) -> bool:
        """Tell whether the client was too far behind to know what load the server had."""
        return self.in_flight_mean is None and self.client_lag_share is not None


class ArmReport(Load):
    """All figures of one arm, which is one condition of sending."""

    role: Role | None
    series: str | None = Field(
        description="A label shared by arms that differ only in K, the concurrency."
    )
    stage: int
    one_token: bool
    cap: int | str | None = Field(description="The token cap, or `varies`.")
    k: int | None
    n: int
    mode: Mode | None
    cache: CachePolicy | None
    parameters: Json
    added_fields: list[str]
    vary_seed: bool
    planned: int
    requests: int
    unscorable: int
    unscorable_reasons: dict[str, int]
    left_out: list[str] = Field([], description="Prompts that failed every time.")
    filtered: int = Field(
        0, description="The number of responses that a content filter cut. They are in no rate."
    )
    resent: int = Field(
        0, description="The number of attempts that were lost to an outage, or were told to wait."
    )
    levels: dict[Level, LevelReport]
    parts: list[PartRate] = Field([], description="The rate within each part of a resumed run.")
    backends: list[BackendRate] = []
    drift: Drift | None = None


class Difference(Model):
    """One figure on two sides, and the difference A minus B with its interval."""

    a: float
    b: float
    difference: float
    ci: Interval


class Contrast(Model):
    """Two tests between arms A and B: whether their answers differ, and whether one varies more."""

    a: str
    b: str
    level: Level
    without_first: bool = Field(
        description="Whether each prompt's first response in A was left out."
    )
    within_a: Rate
    within_b: Rate
    cross_rate: float
    cross: Rate
    rate_difference: Difference
    p_value: float = Field(
        description="The p-value of the test that answers changed. Read it with `changed`."
    )
    changed: Verdict
    changed_prompts: list[str]
    p_noisier: float = Field(
        description="The two-sided p-value of the test that one side varies more."
    )
    noisier: Verdict
    why_inconclusive: str | None = None


class ProviderDistance(Model):
    """How far one provider's answers are from those of the other providers of a router."""

    name: str
    responses: int
    prompts: int = Field(description="The prompts that it and another provider both answered.")
    differs: float | None = Field(
        description="How often its answer is another than one of theirs, averaged over prompts."
    )
    others_differ: float | None = Field(description="The same, among those others.")
    gap: float | None = Field(None, description="The typical gap of its logprobs from theirs.")
    others_gap: float | None = None
    p_value: float | None = Field(
        None, description="The chance of standing so far apart, if all providers were alike."
    )
    is_apart: bool = False


class Providers(Model):
    """The providers that a router used, each set against the rest."""

    each: list[ProviderDistance]

    @property
    def odd(self) -> ProviderDistance | None:
        """Return the provider that is apart from the rest, if one is."""
        return next((provider for provider in self.each if provider.is_apart), None)
