"""A clock that moves only while everything waits, so that a slow machine changes no result.

Client and server share one event loop, and talk over real loopback sockets.
"""

import asyncio
import contextlib
import selectors
from unittest import mock

from askagain.simulator import Simulator

_LONGEST_JUMP = 0.02


class _Clock(selectors.DefaultSelector):
    now = 1000.0

    def select(self, timeout=None):
        # Ahead of a long wait, bytes still in the kernel get a moment of real time to arrive.
        is_long = timeout is None or timeout > _LONGEST_JUMP
        events = super().select(0.001 if is_long else 0)
        if not events and timeout:
            self.now += min(timeout, _LONGEST_JUMP)
        return events

    def monotonic(self):
        self.now += 1e-6
        return self.now


@contextlib.contextmanager
def on_test_clock(*servers):
    """Within it, `asyncio.run` uses the clock and these servers answer. Yields the first."""
    clock = _Clock()
    with (
        mock.patch("time.monotonic", clock.monotonic),
        asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(clock)) as runner,
        mock.patch("asyncio.run", runner.run),
    ):
        stack = contextlib.AsyncExitStack()
        for server in servers:
            runner.run(stack.enter_async_context(server))
        try:
            yield servers[0]
        finally:
            runner.run(stack.aclose())


def simulated(behaviour, work):
    """The result of `await work(url)` against a simulator, and the simulator's log."""
    with on_test_clock(Simulator(behaviour)) as simulator:
        return asyncio.run(work(simulator.url)), simulator.log
