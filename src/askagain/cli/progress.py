"""A progress bar on a terminal, and an occasional plain line anywhere else."""

import time

from rich.progress import BarColumn, Progress, TaskID, TextColumn

from askagain.render.blocks import one_line
from askagain.render.terminal import make_console

_SECONDS_BETWEEN_LINES = 10


class Meter:
    def __init__(self) -> None:
        self.console = make_console(stderr=True)
        self._bar: tuple[Progress, TaskID] | None = None
        self._last_line = time.monotonic()

    def update(self, title: str, done: int, total: int, detail: str = "") -> None:
        title, text = one_line(title), f"{done:,}/{total:,}{detail}"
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
        if self._bar:
            self._bar[0].stop()
            self._bar = None
