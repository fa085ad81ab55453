"""When a request may start: the limit on requests a second, and a server's waits."""

import asyncio
import time
from collections.abc import Callable

from askagain import limits

_SHORTEST_PAUSE = 0.1


class Pace:
    def __init__(self, max_rps: float | None, on_pause: Callable[[float], None]) -> None:
        self.on_pause = on_pause
        self._gap = 1 / max_rps if max_rps else 0
        self._next_turn = self._paused_until = 0.0
        self._pauses = 0
        """Since the last answer."""

    @property
    def delay(self) -> float:
        """Until a request may start."""
        return max(max(self._next_turn, self._paused_until) - time.monotonic(), 0)

    def take_turn(self) -> None:
        self._next_turn = time.monotonic() + self._gap

    async def wait_for_turn(self) -> None:
        while delay := self.delay:
            await asyncio.sleep(delay)
        self.take_turn()

    def pause(self, asked: float) -> float:
        """Hold every request back. Returns for how long; 0 where that would be past the limits."""
        now, seconds = time.monotonic(), max(asked, _SHORTEST_PAUSE)
        is_new = now >= self._paused_until
        if seconds > limits.WAIT_SECONDS or (is_new and self._pauses >= limits.WAITS_IN_A_ROW):
            return 0
        self._paused_until = max(self._paused_until, now + seconds)
        if is_new:
            self._pauses += 1
            self.on_pause(seconds)
        return seconds

    def note_answer(self) -> None:
        self._pauses = 0
