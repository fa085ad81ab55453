"""The progress of all of a run's arms, from that of the one that is being sent."""

import math
from collections import Counter

from askagain.runner.events import Progress
from askagain.schema.run import Run


class WholeRun:
    def __init__(self, run: Run) -> None:
        self._ks = {arm.name: arm.k or 1 for arm in run.arms}
        self._totals = {arm.name: arm.n * len(run.prompts_of(arm)) for arm in run.arms}
        self._done = Counter(response.arm for response in run.responses)
        self._seconds_each: float | None = None

    def given(self, event: Progress) -> tuple[int, int, float | None]:
        """The requests done, the requests in all, and the seconds left."""
        self._done[event.arm], self._totals[event.arm] = event.done, event.total
        k = self._ks[event.arm]
        if event.seconds_left and event.done < event.total:
            self._seconds_each = event.seconds_left / (event.total - event.done) * math.sqrt(k)
        # From K at once, a server gains anything from nothing to K times, so this is between.
        work = sum(
            (total - self._done[name]) / math.sqrt(self._ks[name])
            for name, total in self._totals.items()
        )
        left = None if self._seconds_each is None else work * self._seconds_each
        return self._done.total(), sum(self._totals.values()), left
