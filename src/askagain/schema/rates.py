"""The parts of a report that hold rates. All rates are fractions, all intervals two-sided 95%."""

from typing import Literal

from pydantic import Field

from askagain.options import CachePolicy, Mode
from askagain.schema.base import Json, Level, Model
from askagain.schema.plan import Role

Interval = tuple[float, float]
Unit = Literal["tokens", "characters", "logprob entries", "items"]
Verdict = Literal["found", "not_seen", "inconclusive"]


class UpperBound(Model):
    prompt: float
    family: float


class Rate(Model):
    """A mean pair-disagreement. Null when withheld."""

    rate: float | None = None
    ci: Interval | None = None
    ci_bootstrap: Interval | None = None
    ci_fixed: Interval | None = None
    these_prompts_only: bool = Field(False, description="Under 5 families, so `ci` is `ci_fixed`.")
    prompts: int = 0
    families: int = 0
    upper_bound: UpperBound | None = Field(None, description="At zero.")

    @property
    def shown(self) -> Interval | None:
        """The one interval to show. At zero its upper end is the labelled bound."""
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
    unit: Unit
    points: list[tuple[int, float]] = Field(description="Share of pairs that differ by a position.")


class PromptRate(Model):
    id: str
    responses: int
    variants: int
    majority_share: float
    rate: float


class FamilyRate(Model):
    family: str
    prompts: int
    rate: float
    ci_fixed: Interval


class Unusual(Model):
    """Of one prompt: the responses that are not its commonest variant."""

    count: int
    responses: int
    ci: Interval = Field(description="Of their share. At zero, a one-sided 95% bound.")


class LevelReport(Rate):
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
    cap_only: Rate | None = Field(None, description="Answered against ran out of tokens.")
    outcome_classes: dict[str, int] = {}
    mean_variants: float | None = None
    mean_majority_share: float | None = None
    curve: Curve | None = None
    per_family: list[FamilyRate] = []
    per_prompt: list[PromptRate] = []


class BackendRate(Model):
    backend: str
    responses: int
    text: Rate


class PartRate(Model):
    part: int = Field(description="How many times the run had been resumed.")
    responses: int
    text: Rate


class Drift(Model):
    """Logprobs that moved between responses with the same text."""

    prompts: int
    largest: float = Field(description="In nats.")


class Load(Model):
    """What the server was given, filler included, and how fast it answered."""

    in_flight_mean: float | None = Field(None, description="Null if the client was saturated.")
    generating_mean: float | None = None
    queued: bool = False
    client_lag_share: float | None = Field(None, description="Of request time; not in flight.")
    latency_median: float | None = None
    latency_p95: float | None = None
    first_token_median: float | None = None
    tokens_per_second: float | None = Field(None, description="Of the measured responses.")
    server_tokens_per_second: float | None = Field(None, description="With filler.")
    paused_seconds: float = Field(0, description="Waiting for the server. In no other figure.")
    filler_requests: int = 0
    filler_failed: int = 0
    total_tokens: int | None = None

    @property
    def is_saturated(self) -> bool:
        """The client was too far behind to tell what load the server had."""
        return self.in_flight_mean is None and self.client_lag_share is not None


class ArmReport(Load):
    role: Role | None
    series: str | None = Field(description="Arms of one series differ only in K.")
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
    filtered: int = Field(0, description="Responses that a content filter cut. In no rate.")
    resent: int = Field(0, description="Tries that an outage took, or that were told to wait.")
    levels: dict[Level, LevelReport]
    parts: list[PartRate] = Field([], description="Of a resumed run.")
    backends: list[BackendRate] = []
    drift: Drift | None = None


class Difference(Model):
    """A minus B."""

    a: float
    b: float
    difference: float
    ci: Interval


class Contrast(Model):
    a: str
    b: str
    level: Level
    without_first: bool = Field(description="Each prompt's first response in A was left out.")
    within_a: Rate
    within_b: Rate
    cross_rate: float
    cross: Rate
    rate_difference: Difference
    p_value: float = Field(description="The changed test. Read it with `changed`.")
    changed: Verdict
    changed_prompts: list[str]
    p_noisier: float = Field(description="Two-sided.")
    noisier: Verdict
    why_inconclusive: str | None = None
