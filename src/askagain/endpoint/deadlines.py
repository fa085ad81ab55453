"""The timeouts of one request."""

import asyncio

from askagain.endpoint.target import Endpoint
from askagain.option_names import option


class Deadlines:
    """One timer that is re-armed when it fires, since moving a timer for every chunk is costly."""

    def __init__(self, endpoint: Endpoint, timeout: asyncio.Timeout) -> None:
        self.last_byte: float | None = None
        self.expired = ""
        self._endpoint, self._timeout = endpoint, timeout
        self._loop = asyncio.get_running_loop()
        self._start = self._loop.time()
        self._check()

    def cancel(self) -> None:
        if not self.expired:
            self._timer.cancel()

    def _check(self) -> None:
        limit, now = self._endpoint, self._loop.time()
        whole = (self._start + limit.timeout, "not finished after", "timeout")
        if self.last_byte is None:
            first_due = self._start + limit.first_byte_timeout
            silence = (first_due, "no first byte after", "first_byte_timeout")
        else:
            silence = (self.last_byte + limit.idle_timeout, "silent for", "idle_timeout")
        due, what, name = min(whole, silence)
        if due <= now:
            self.expired = f"{what} {getattr(limit, name):g} s ({option(name)})"
            self._timeout.reschedule(now)
        else:
            # A first byte could arrive at any moment and start the shorter idle timeout.
            self._timer = self._loop.call_at(min(due, now + limit.idle_timeout), self._check)
