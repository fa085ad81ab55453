"""The limit on requests a second."""

import asyncio
import time


class Pace:
    def __init__(self, max_rps: float | None) -> None:
        self._gap = 1 / max_rps if max_rps else 0
        self._next_turn = 0.0

    @property
    def delay(self) -> float:
        """Until a request may start."""
        return max(self._next_turn - time.monotonic(), 0)

    def take_turn(self) -> None:
        self._next_turn = time.monotonic() + self._gap

    async def wait_for_turn(self) -> None:
        while delay := self.delay:
            await asyncio.sleep(delay)
        self.take_turn()
