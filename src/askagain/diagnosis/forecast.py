"""How much of a diagnosis is left, for the progress display."""

from dataclasses import dataclass, field

from askagain.diagnosis.budget import Account
from askagain.diagnosis.speed import Work

# The bar's guess at the measured requests to come, while nothing is planned.
_REQUESTS_AT_A_GUESS = 150
# A stage has outlived its estimate once it has taken twice that, and this share of what follows.
_SHARE_OF_LATER = 0.5


@dataclass
class Forecast:
    """The work of the present stage, and of those after it."""

    account: Account
    now: Work | None = None
    """None if the stage is open-ended, as a test or the shrinking of a bug may be."""
    later: Work = field(default_factory=Work)
    _began: tuple[float, float] = (0, 0)

    def begin(self, now: Work | None, later: Work | None = None) -> None:
        """Begin a stage. Without `later`, it comes before all that was still expected."""
        self.later = self._left() if later is None else later
        self.now, self._began = now, (self.account.seconds, self.account.spent.measured)

    @property
    def requests_left(self) -> int:
        """Estimate the measured requests that are still to be sent."""
        is_planned = self.now is not None or self.later.measured
        return max(round(self._left().measured), 1) if is_planned else _REQUESTS_AT_A_GUESS

    @property
    def seconds_left(self) -> float | None:
        """Estimate the time left, or return None where the present stage leaves that open."""
        account = self.account
        if self.now is None:
            return None
        now, later = account.speed.seconds(self.now), account.speed.seconds(self.later)
        taken = account.seconds - self._began[0]
        if taken > 2 * now + _SHARE_OF_LATER * later:
            return None
        left = max(now - taken, 0) + later
        return min(left, account.max_seconds - account.seconds) if account.max_seconds else left

    def _left(self) -> Work:
        if self.now is None or not self.now.measured:
            return self.later
        done = (self.account.spent.measured - self._began[1]) / self.now.measured
        return self.later + self.now * max(1 - done, 0)
