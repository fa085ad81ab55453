"""A progress bar on a terminal, and an occasional plain line anywhere else."""

import math
import time
from collections import Counter

from rich.progress import BarColumn, Progress, TaskID, TextColumn

from askagain.render.blocks import one_line
from askagain.render.terminal import make_console
from askagain.runner import events
from askagain.schema.run import Run

_SECONDS_BETWEEN_LINES = 10


class ProgressDisplay:
    """A progress display on standard error."""

    def __init__(self) -> None:
        self.console = make_console(stderr=True)
        self._bar: tuple[Progress, TaskID] | None = None
        self._last_line = time.monotonic()

    def update(
        self, title: str, done: int, total: int, detail: str = "", *, is_total_known: bool = True
    ) -> None:
        """Show the progress: redraw the bar on a terminal, and elsewhere print a line if due."""
        count = f"{done:,}/{total:,}" if is_total_known else f"{done:,} measured"
        title, text = one_line(title), count + detail
        if done >= total:
            self.close()
        if done >= total and self.console.is_terminal:
            return
        if not self.console.is_terminal:
            if done >= total or time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
                self._last_line = time.monotonic()
                self.console.print(f"{title}: {text}", soft_wrap=True)
            return
        if self._bar is None:
            columns = (
                TextColumn("{task.description}", markup=False),
                BarColumn(12),
                TextColumn("{task.fields[text]}", markup=False),
            )
            bar = Progress(*columns, console=self.console, auto_refresh=False, transient=True)
            self._bar = bar, bar.add_task(title, text=text)
            bar.start()
        self._bar[0].update(
            self._bar[1], description=title, completed=done, total=total, text=text, refresh=True
        )

    def close(self) -> None:
        """Remove the bar, if one is showing."""
        if self._bar:
            self._bar[0].stop()
            self._bar = None


class WholeRun:
    """The progress of a whole run, derived from that of the arm (condition) being sent."""

    def __init__(self, run: Run) -> None:
        self._ks = {arm.name: arm.k or 1 for arm in run.arms}
        self._totals = {arm.name: arm.n * len(run.prompts_of(arm)) for arm in run.arms}
        self._done = Counter(response.arm for response in run.responses)
        self._seconds_per_request: float | None = None

    def given(self, event: events.Progress) -> tuple[int, int, float | None]:
        """Take in an arm's progress, and return the run's requests done, total and seconds left."""
        self._done[event.arm], self._totals[event.arm] = event.done, event.total
        k = self._ks[event.arm]
        if event.seconds_left and event.done < event.total:
            self._seconds_per_request = (
                event.seconds_left / (event.total - event.done) * math.sqrt(k)
            )
        # K requests at once make a server from 1 to K times faster, so assume the square root.
        work = sum(
            (total - self._done[name]) / math.sqrt(self._ks[name])
            for name, total in self._totals.items()
        )
        left = None if self._seconds_per_request is None else work * self._seconds_per_request
        return self._done.total(), sum(self._totals.values()), left
