"""Sending one request: within the token limit and the rate limit, and through outages.

A measured request is one whose answer is compared. Filler is an unmeasured request that adds load,
and a probe is one that finds out whether the server still answers.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Protocol

from askagain import limits
from askagain.dialects.dialect import Dialect
from askagain.endpoint.client import Client
from askagain.option_names import option
from askagain.runner.cost import Usage, max_usage_of
from askagain.runner.experiment import Stop
from askagain.runner.order import Repeat
from askagain.runner.recorder import Recorder
from askagain.runner.spending import Spending
from askagain.schema.base import Json
from askagain.schema.batches import BackgroundKind
from askagain.schema.formatting import dollars
from askagain.schema.response import Failure, Response
from askagain.schema.run import Status

# Seconds between measurements of the event loop's lag.
_LAG_INTERVAL = 0.01
# A timer on an idle loop is up to this late anyway.
_TIMER_SLACK = 0.0015
_MIN_PAUSE = 0.1
# Seconds to wait before each probe. The run fails when they have all gone unanswered.
_PROBE_WAITS = (0, 0.3, 1)
# The ways in which a request fails when the server's process dies.
_CRASH_REASONS = ("connect", "connection_lost", "no_finish_reason", "malformed", "server_error")
_DRAIN_INTERVAL = 0.05


class LagMeter:
    """Measures how late the event loop runs.

    While the loop lags, requests wait in the client and the server does not see them.
    """

    def __init__(self) -> None:
        self._last = 0.0
        self._due = time.monotonic() + _LAG_INTERVAL

    @property
    def lag(self) -> float:
        """Return the seconds by which the loop is late, beyond a timer's normal slack."""
        return max(self._last, time.monotonic() - self._due, _TIMER_SLACK) - _TIMER_SLACK

    async def watch(self) -> None:
        """Keep measuring the lag until cancelled."""
        while True:
            self._due = time.monotonic() + _LAG_INTERVAL
            await asyncio.sleep(_LAG_INTERVAL)
            self._last = time.monotonic() - self._due


class Pace:
    """Spaces requests to the rate limit, and holds them back when the server asks for a wait."""

    def __init__(self, max_rps: float | None, on_pause: Callable[[float], None]) -> None:
        self.on_pause = on_pause
        self._gap = 1 / max_rps if max_rps else 0
        self._next_turn = self._paused_until = 0.0
        self._pauses = 0
        """The number of pauses since the last answer."""

    @property
    def delay(self) -> float:
        """Return the seconds until a request may start."""
        return max(max(self._next_turn, self._paused_until) - time.monotonic(), 0)

    def take_turn(self) -> None:
        """Record that a request is starting, which delays the next one."""
        self._next_turn = time.monotonic() + self._gap

    async def wait_for_turn(self) -> None:
        """Wait until a request may start, and record that one does."""
        while delay := self.delay:
            await asyncio.sleep(delay)
        self.take_turn()

    def pause(self, asked: float) -> float:
        """Hold every request back for the seconds that the server asked for.

        Return the length of the pause, or 0 if it would be too long or one too many in a row.
        """
        now, seconds = time.monotonic(), max(asked, _MIN_PAUSE)
        is_new = now >= self._paused_until
        if seconds > limits.WAIT_SECONDS or (is_new and self._pauses >= limits.WAITS_IN_A_ROW):
            return 0
        self._paused_until = max(self._paused_until, now + seconds)
        if is_new:
            self._pauses += 1
            self.on_pause(seconds)
        return seconds

    def note_answer(self) -> None:
        """Record that the server answered, which ends a series of pauses."""
        self._pauses = 0


async def send_paced(
    client: Client, pace: Pace, body: Json, dialect: Dialect | None = None
) -> Response:
    """Send an unmeasured request at the allowed pace, and again only if the server names a wait."""
    while True:
        await pace.wait_for_turn()
        response = await client.complete(body, dialect=dialect)
        if response.error is None:
            pace.note_answer()
        retry_after = response.error.retry_after if response.error else None
        if retry_after is None or not pace.pause(retry_after):
            return response


def _is_a_reply(failure: Failure) -> bool:
    """Tell whether the server did answer, though with an error or with something unusable."""
    return failure.reason not in ("connect", "timeout", "connection_lost")


def stop_at_limit(spending: Spending) -> Stop:
    """Return the `Stop` for a run whose next request could pass a limit on tokens or money."""
    limit = spending.limit_reached
    if spending.max_dollars and spending.dollars > spending.max_dollars:
        why = "replies cost more than their cap and the price allow"
        return Stop("stopped", f"It spent {dollars(spending.dollars)}, past {limit}: {why}.")
    return Stop("stopped", f"The next request could pass {limit}; raise that to go on.")


class Requests(Protocol):
    """The source of a sender's request bodies."""

    is_high_concurrency: bool

    def body(self, repeat: Repeat) -> Json: ...

    def probe(self, number: int) -> Json: ...


class Sender:
    """Sends the requests of one turn or batch. All of its concurrent slots share it."""

    def __init__(
        self, client: Client, source: Requests, sink: Recorder, spending: Spending, pace: Pace
    ) -> None:
        self._client, self._source, self.sink = client, source, sink
        self.spending, self.pace = spending, pace
        self.meter = LagMeter()
        self.in_flight = 0
        self.stop: Stop | None = None
        self.last_answered = 0.0
        """The latest start time of any request that was answered."""
        self._changed = asyncio.Event()
        self._probing = asyncio.Lock()
        self._gone_at = 0.0
        self._holder: asyncio.Task[object] | None = None
        """The task whose probe is to have the server to itself."""

    async def measure(self, repeat: Repeat) -> Response | None:
        """Send a measured request, and again after a requested wait or an outage.

        Return its result, which is not yet recorded, or None if the run stops first.
        """
        resends = 0
        if blanks := self.sink.blanks_bought:
            self.end(
                "failed",
                f"{blanks[0]:,} of {blanks[1]:,} responses used up the token cap on reasoning, and"
                f" had no answer. Start afresh with a higher {option('max_tokens')}, or a lower"
                " reasoning effort.",
            )
        while await self._afford(body := self._source.body(repeat)):
            response = await self._send(body)
            response.prompt_id, response.repeat = repeat
            if resends == limits.RESENDS or not await self._should_resend(response):
                return response
            self.sink.resent(response)
            resends += 1
            await self.wait_for_turn()
        return None

    async def fill(
        self, body_of: Callable[[int], Json], kind: BackgroundKind | None = None
    ) -> Response:
        """Send and record a filler request. `body_of` makes its body from a fresh number."""
        body = body_of(self.sink.next_filler_number())
        response = await self._send(body, hangs_up=kind == "cancelled")
        response.company = kind
        self.sink.filler(response)
        return response

    async def probe(self) -> None:
        """Tell a dead server from a few bad prompts, with unmeasured requests in this slot."""
        began = time.monotonic()
        async with self._probing:
            waits, failure = list(_PROBE_WAITS), None
            while not self.stop and self.last_answered < began:
                await asyncio.sleep(waits[0])
                await self.wait_for_turn()
                # The load itself may be what fails, so the last probe goes alone.
                is_alone = len(waits) == 1 and failure is not None and _is_a_reply(failure)
                if self.stop or (failure := await self._send_a_probe(is_alone=is_alone)) is None:
                    return
                if failure.retry_after is None:
                    del waits[0]
                if not waits:
                    what = (
                        "now fails single requests" if _is_a_reply(failure) else "stopped answering"
                    )
                    self.end("failed", f"The server {what}: {failure.described}.")

    async def _send_a_probe(self, *, is_alone: bool) -> Failure | None:
        """Send one probe. With `is_alone`, hold all other requests back until it has ended."""
        if not self.spending.affords(max_usage_of(self._client.dialect, self._source.probe(0))):
            self.end_at_limit()
            return None
        if not is_alone:
            return (await self.fill(self._source.probe)).error
        self._holder = asyncio.current_task()
        try:
            while self.in_flight:
                await self.changed(_DRAIN_INTERVAL)
            return (await self.fill(self._source.probe)).error
        finally:
            self._holder = None
            self.notify()

    def end(self, status: Status, detail: str) -> None:
        """Stop the run with this status, unless it is already stopping."""
        self.stop = self.stop or Stop(status, detail)
        self.notify()

    def end_at_limit(self) -> None:
        """Stop the run at the token limit, unless it is already stopping."""
        self.stop = self.stop or stop_at_limit(self.spending)
        self.notify()

    def notify(self) -> None:
        """Wake every slot that is waiting in `changed`."""
        self._changed.set()
        self._changed.clear()

    async def changed(self, within: float | None = None) -> None:
        """Wait for a notification, or for at most `within` seconds."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(within):
                await self._changed.wait()

    async def _send(self, body: Json, *, hangs_up: bool = False) -> Response:
        while self._holder and self._holder is not asyncio.current_task():
            await self.changed()
        is_limited = self.spending.is_limited
        usage = max_usage_of(self._client.dialect, body) if is_limited else Usage(0, 0)
        set_aside = self.spending.set_aside(usage)
        self.in_flight += 1
        began, lag = time.monotonic(), self.meter.lag
        response = await self._client.complete(
            body, low_overhead=self._source.is_high_concurrency, hangs_up=hangs_up
        )
        self.in_flight -= 1
        response.lag = round(lag + self.meter.lag, 4)
        if response.error is None:
            self.last_answered = max(self.last_answered, began)
            self.pace.note_answer()
        elif response.error.retry_after is not None:
            response.pause = self._pause(response.error, response.error.retry_after)
        if is_limited:
            self.spending.settle(response, usage, set_aside)
            self.notify()
        return response

    def _pause(self, failure: Failure, asked: float) -> float:
        """Pause as the server asked and return the seconds, or fail the run if that is too much."""
        if seconds := self.pace.pause(asked):
            return seconds
        limit = (
            f"the limit is {limits.WAIT_SECONDS} s"
            if asked > limits.WAIT_SECONDS
            else f"it has done so {limits.WAITS_IN_A_ROW} times in a row"
        )
        self.end(
            "failed",
            f"The server asks for a wait of {asked:,g} s ({failure.described}), and {limit}.",
        )
        return 0.0

    async def _should_resend(self, response: Response) -> bool:
        """Tell whether the server named a wait or was down. In an outage, wait for its end."""
        failure = response.error
        if failure is None or failure.retry_after is not None:
            return failure is not None
        if failure.reason not in _CRASH_REASONS:
            return False
        if self._gone_at < (response.start or 0):
            if not await self._client.is_gone():
                return False
            self._gone_at = time.monotonic()
        await self.probe()
        response.pause = round(time.monotonic() - (response.end or 0), 4)
        return True

    async def wait_for_turn(self) -> None:
        """Wait until the pace lets a request start, or until the run stops."""
        while (delay := self.pace.delay) and not self.stop:
            await self.changed(delay)
        self.pace.take_turn()

    async def _afford(self, body: Json) -> bool:
        """Tell whether the request may be sent, and stop the run if the token limit rules it out.

        First wait for requests in flight to return what was set aside for them, if that helps.
        """
        if not self.spending.is_limited:
            return not self.stop
        usage = max_usage_of(self._client.dialect, body)
        while not self.stop and not self.spending.affords(usage):
            if self.in_flight:
                await self.changed()
            else:
                self.end_at_limit()
        return not self.stop
