"""The timeouts of one request."""

import asyncio

from askagain.endpoint.target import Endpoint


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
        whole = (self._start + limit.timeout, f"not finished after {limit.timeout:g} s (--timeout)")
        if self.last_byte is None:
            silence = (
                self._start + limit.first_byte_timeout,
                f"no first byte after {limit.first_byte_timeout:g} s (--first-byte-timeout)",
            )
        else:
            silence = (
                self.last_byte + limit.idle_timeout,
                f"silent for {limit.idle_timeout:g} s (--idle-timeout)",
            )
        due, message = min(whole, silence)
        if due <= now:
            self.expired = message
            self._timeout.reschedule(now)
        else:
            # A first byte could arrive at any moment and start the shorter idle timeout.
            self._timer = self._loop.call_at(min(due, now + limit.idle_timeout), self._check)
