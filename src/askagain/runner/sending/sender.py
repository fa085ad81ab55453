"""Getting one request its result: within the token limit, and through waits and outages."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Protocol

from askagain import limits
from askagain.dialects.dialect import Dialect
from askagain.endpoint.client import Client
from askagain.option_names import option_at
from askagain.runner.cost import Spending, most_tokens
from askagain.runner.order import Repeat
from askagain.runner.recorder import Recorder
from askagain.runner.sending.lag import LagMeter
from askagain.runner.sending.pace import Pace
from askagain.runner.target import Stop
from askagain.schema.base import Json
from askagain.schema.response import Failure, Response
from askagain.schema.run import Status
from askagain.schema.volleys import Company

_PROBE_WAITS = (0, 0.3, 1)
# How a request ends when the server's process does.
_AS_IF_KILLED = ("connect", "connection_lost", "no_finish_reason", "malformed", "server_error")


async def send_when_let(
    client: Client, pace: Pace, body: Json, dialect: Dialect | None = None
) -> Response:
    """An unmeasured request. It is sent once, unless the server names a wait."""
    while True:
        await pace.wait_for_turn()
        response = await client.complete(body, dialect=dialect)
        if response.error is None:
            pace.note_answer()
        asked = response.error.retry_after if response.error else None
        if asked is None or not pace.pause(asked):
            return response


def stop_at_limit(spending: Spending) -> Stop:
    limit = option_at("max_total_tokens", spending.max_tokens)
    return Stop("stopped", f"The next request could pass {limit}; raise that to go on.")


class Requests(Protocol):
    """Where a sender gets its bodies."""

    is_crowded: bool

    def body(self, repeat: Repeat) -> Json: ...

    def probe(self, number: int) -> Json: ...


class Sender:
    """Shared by the slots of one turn."""

    def __init__(
        self, client: Client, source: Requests, sink: Recorder, spending: Spending, pace: Pace
    ) -> None:
        self._client, self._source, self.sink = client, source, sink
        self.spending, self.pace = spending, pace
        self.meter = LagMeter()
        self.in_flight = 0
        self.stop: Stop | None = None
        self.last_answered = 0.0
        """When the latest request to be answered was sent."""
        self._changed = asyncio.Event()
        self._probing = asyncio.Lock()
        self._gone_at = 0.0

    async def measure(self, repeat: Repeat) -> Response | None:
        """The result, not yet recorded. None if the run stops first."""
        resends = 0
        while await self._afford(body := self._source.body(repeat)):
            response = await self._send(body)
            response.prompt_id, response.repeat = repeat
            if resends == limits.RESENDS or not await self._is_no_result(response):
                return response
            self.sink.resent(response)
            resends += 1
            await self.wait_for_turn()
        return None

    async def fill(self, body_of: Callable[[int], Json], kind: Company | None = None) -> Response:
        body = body_of(self.sink.next_filler_number())
        response = await self._send(body, hangs_up=kind == "cancelled")
        response.company = kind
        self.sink.filler(response)
        return response

    async def probe(self) -> None:
        """Tell a dead server from a few bad prompts, with unmeasured requests in this slot."""
        asked = time.monotonic()
        async with self._probing:
            waits = list(_PROBE_WAITS)
            while not self.stop and self.last_answered < asked:
                await asyncio.sleep(waits[0])
                await self.wait_for_turn()
                if self.stop or (failure := (await self.fill(self._source.probe)).error) is None:
                    return
                if failure.retry_after is None:
                    del waits[0]
                if not waits:
                    self.end("failed", f"The server stopped answering: {failure.described}.")

    def end(self, status: Status, detail: str) -> None:
        self.stop = self.stop or Stop(status, detail)
        self.notify()

    def end_at_limit(self) -> None:
        self.stop = self.stop or stop_at_limit(self.spending)
        self.notify()

    def notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def changed(self, within: float | None = None) -> None:
        """Wait for a notification, or for so many seconds."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(within):
                await self._changed.wait()

    async def _send(self, body: Json, *, hangs_up: bool = False) -> Response:
        is_limited = self.spending.max_tokens is not None
        tokens = most_tokens(self._client.dialect, body) if is_limited else 0
        set_aside = self.spending.set_aside(tokens)
        self.in_flight += 1
        began, lag = time.monotonic(), self.meter.lag
        response = await self._client.complete(
            body, thrifty=self._source.is_crowded, hangs_up=hangs_up
        )
        self.in_flight -= 1
        response.lag = round(lag + self.meter.lag, 4)
        if response.error is None:
            self.last_answered = max(self.last_answered, began)
            self.pace.note_answer()
        elif response.error.retry_after is not None:
            response.pause = self._pause(response.error, response.error.retry_after)
        if is_limited:
            self.spending.settle(response, tokens, set_aside)
            self.notify()
        return response

    def _pause(self, failure: Failure, asked: float) -> float:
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

    async def _is_no_result(self, response: Response) -> bool:
        """Whether the server named a wait, or was down. In an outage, this waits for its end."""
        failure = response.error
        if failure is None or failure.retry_after is not None:
            return failure is not None
        if failure.reason not in _AS_IF_KILLED:
            return False
        if self._gone_at < (response.start or 0):
            if not await self._client.is_gone():
                return False
            self._gone_at = time.monotonic()
        await self.probe()
        response.pause = round(time.monotonic() - (response.end or 0), 4)
        return True

    async def wait_for_turn(self) -> None:
        while (delay := self.pace.delay) and not self.stop:
            await self.changed(delay)
        self.pace.take_turn()

    async def _afford(self, body: Json) -> bool:
        """Wait for requests in flight to return what was set aside for them, if that helps."""
        if self.spending.max_tokens is None:
            return not self.stop
        tokens = most_tokens(self._client.dialect, body)
        while not self.stop and not self.spending.affords(tokens):
            if self.in_flight:
                await self.changed()
            else:
                self.end_at_limit()
        return not self.stop
