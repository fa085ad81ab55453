"""How far the client's own event loop is behind."""

import asyncio
import time

_INTERVAL = 0.01
# A timer on an idle loop is up to this late anyway.
_TIMER_SLACK = 0.0015


class LagMeter:
    """While the loop lags, requests wait in the client and the server does not see them."""

    def __init__(self) -> None:
        self._last = 0.0
        self._due = time.monotonic() + _INTERVAL

    @property
    def lag(self) -> float:
        return max(self._last, time.monotonic() - self._due, _TIMER_SLACK) - _TIMER_SLACK

    async def watch(self) -> None:
        while True:
            self._due = time.monotonic() + _INTERVAL
            await asyncio.sleep(_INTERVAL)
            self._last = time.monotonic() - self._due
