"""An evaluation's score, and its noise. All figures are fractions."""

from pydantic import Field

from askagain.schema.base import Model
from askagain.schema.rates import Interval


class FlakyItem(Model):
    id: str
    prompt: str
    passes: float
    tries: int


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
    beyond_noise: bool = Field(description="`ci` leaves zero out.")
    runs_move_together: bool = Field(description="So `ci` is from the runs' own scores.")
