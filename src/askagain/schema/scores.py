"""An evaluation's score, and its noise. All figures are fractions."""

from pydantic import Field

from askagain.schema.base import Model
from askagain.schema.rates import Interval


class FlakyItem(Model):
    id: str
    prompt: str
    passes: float
    tries: int


class AllPass(Model):
    k: int
    rate: float
    ci: Interval = Field(description="On items like these.")


class Flip(Model):
    id: str
    prompt: str
    a: float
    b: float


class Totals(Model):
    """Over all the conditions of an import."""

    mean: float
    items: int
    always_pass: int
    flaky: int


class Score(Model):
    mean: float = Field(description="Of each item's own mean.")
    run_sd: float = Field(description="Of one run's score on these items, if they vary apart.")
    run_sd_at_most: float | None = Field(None, description="A 95% bound, where no item flaked.")
    always_pass: float
    always_pass_ci: Interval
    least_real_difference: float = Field(description="Between two single runs, at 95%.")
    items: int
    repeats: int
    run_scores: list[float] = Field(description="Of each repeat that has every item.")
    observed_sd: float | None = Field(None, description="Of those scores.")
    runs_move_together: bool = Field(description="They spread more than `run_sd` allows.")
    pass_k: list[AllPass] = Field([], description="pass^k: that k tries of an item all pass.")
    flaky: int
    flaky_items: list[FlakyItem] = Field(description="The least steady first; at most 200.")


class ScoreDifference(Model):
    """B minus A, on the items that both have."""

    a: float
    b: float
    difference: float
    items: int
    ci: Interval = Field(description="On these items.")
    ci_like_items: Interval | None
    beyond_noise: bool = Field(description="`ci` leaves zero out, and any paired test agrees.")
    runs_move_together: bool = Field(description="So `ci` is from the runs' own scores.")
    is_single: bool = Field(False, description="A side has one run, so the test is paired by item.")
    p_value: float | None = Field(None, description="Of that test.")
    gained: int = Field(0, description="Items that score higher in B.")
    lost: int = 0
    flips: list[Flip] = Field([], description="Of single runs. Losses first; at most 400.")
    runs_needed: int | None = Field(None, description="A side, to find `sought` 4 times in 5.")
    sought: float | None = Field(None, description="The difference seen, or one item's worth.")
