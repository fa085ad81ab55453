"""An evaluation's score, and how much it varies between runs.

All scores are fractions. An item is one graded prompt. It is flaky if it passes on some tries and
fails on others.
"""

from pydantic import Field

from askagain.schema.base import Model
from askagain.schema.rates import Interval


class FlakyItem(Model):
    """An item that passed on some tries and failed on others."""

    id: str
    prompt: str
    passes: float
    tries: int


class AllPass(Model):
    """pass^k: the chance that k tries of an item all pass."""

    k: int
    rate: float
    ci: Interval = Field(description="The interval of the rate on items like these.")


class Flip(Model):
    """An item whose score differs between runs A and B."""

    id: str
    prompt: str
    a: float
    b: float


class Totals(Model):
    """The totals over all the conditions of an import."""

    mean: float
    items: int
    always_pass: int
    flaky: int


class Score(Model):
    """The score under one condition, and its noise from run to run."""

    mean: float = Field(description="The mean over items of each item's own mean.")
    run_sd: float = Field(
        description=(
            "The standard deviation of one run's score on these items, if they vary independently."
        )
    )
    run_sd_at_most: float | None = Field(
        None, description="A 95% upper bound on `run_sd`, given if no item was flaky."
    )
    always_pass: float
    always_pass_ci: Interval
    least_real_difference: float = Field(
        description="The minimum difference between two single runs that is beyond noise, at 95%."
    )
    items: int
    repeats: int
    run_scores: list[float] = Field(description="The score of each repeat that has every item.")
    observed_sd: float | None = Field(None, description="The standard deviation of `run_scores`.")
    runs_move_together: bool = Field(
        description="Whether `run_scores` spread more than `run_sd` allows."
    )
    pass_k: list[AllPass] = Field(
        [], description="pass^k: the chance that k tries of an item all pass."
    )
    flaky: int
    flaky_items: list[FlakyItem] = Field(
        description="The flaky items, the least steady first; at most 200."
    )


class ScoreDifference(Model):
    """The score of B minus that of A, on the items that both have."""

    a: float
    b: float
    difference: float
    items: int
    ci: Interval = Field(description="The interval of the difference on these items.")
    ci_like_items: Interval | None
    beyond_noise: bool = Field(
        description="Whether `ci` excludes zero, and any paired test agrees."
    )
    runs_move_together: bool = Field(
        description=(
            "Whether items vary together within a run, so that `ci` is from the runs' own scores."
        )
    )
    is_single: bool = Field(
        False, description="Whether a side has only one run, so that the test is paired by item."
    )
    p_value: float | None = Field(
        None, description="The p-value of the test that is paired by item."
    )
    gained: int = Field(0, description="The number of items that score higher in B.")
    lost: int = 0
    flips: list[Flip] = Field(
        [],
        description="The items that differ, if the runs are single or the difference is beyond the"
        " noise. The largest losses come first, or after a rise the gains; at most 400.",
    )
    runs_needed: int | None = Field(
        None, description="The runs that each side needs to detect `sought` 4 times in 5."
    )
    sought: float | None = Field(
        None, description="The difference to detect: the one seen, and at least one item's worth."
    )
