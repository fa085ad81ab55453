"""Sending one turn: K slots, each taking a measured request from the source, or else filler."""

import asyncio
import contextlib
import time
from dataclasses import dataclass

from askagain.endpoint.client import THRIFTY_FROM_K, Client
from askagain.measuring.cost import Spending, charge, filler_allowance, most_tokens
from askagain.measuring.lag import LagMeter
from askagain.measuring.order import Repeat
from askagain.measuring.pace import Pace
from askagain.measuring.recorder import Recorder
from askagain.measuring.source import Source
from askagain.option_names import option_at
from askagain.schema.base import Json
from askagain.schema.response import Failure, Response
from askagain.schema.run import Status

_FAILURES_BEFORE_PROBE = 3
_PROBE_WAITS = (0, 0.3, 1)
_PROMPTS_REFUSED_TO_STOP = 20
_FILLER_FAILURE_PAUSE = 0.05
_TICK = 0.25


@dataclass(frozen=True)
class Stop:
    """Why a run ends early."""

    status: Status
    detail: str


class Scheduler:
    def __init__(
        self, client: Client, source: Source, sink: Recorder, spending: Spending, pace: Pace
    ) -> None:
        self._client, self._source, self._sink = client, source, sink
        self._spending, self._pace = spending, pace
        self._order = source.order
        self._filler_price = filler_allowance(source.filler_cap)
        self._filler_tokens = self._filler_price * source.most_filler
        # Spare slots start first, so that the first measured request already meets the load.
        self._spare = max(source.k - self._order.ready, 0)
        self._is_crowded = source.k >= THRIFTY_FROM_K
        self._meter = LagMeter()
        self._changed = asyncio.Event()
        self._probing = asyncio.Lock()
        self._in_flight = 0
        self._answered_at = 0.0
        self._failures = 0
        """In a row."""
        self._refused: set[str] = set()
        self._stop: Stop | None = None

    async def run(self) -> Stop | None:
        """Returns when every request, filler included, has ended."""
        if not self._order.unfinished:
            return None

        async def tick() -> None:
            while self._order.unfinished:
                self._sink.report(self._in_flight)
                await self._sink.sync()
                await asyncio.sleep(_TICK)

        try:
            async with asyncio.TaskGroup() as group:
                watchers = [group.create_task(self._meter.watch()), group.create_task(tick())]
                slots = []
                for _ in range(self._source.k):
                    slots.append(group.create_task(self._slot()))
                    if self._is_crowded and not self._source.is_burst:
                        # Requests that start together end together, and then queue in the client.
                        await asyncio.sleep(0)
                await asyncio.wait(slots)
                for watcher in watchers:
                    watcher.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        self._sink.report(self._in_flight)
        return self._stop if self._order.unfinished else None

    async def _slot(self) -> None:
        while self._order.unfinished and not self._stop:
            # Filler must leave room for a measured request under the token limit.
            price = self._filler_price
            may_fill = self._filler_tokens >= price and self._spending.affords(2 * price)
            if not (self._order.ready or may_fill):
                await self._changed.wait()
            elif delay := self._pace.delay:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), delay)
            else:
                self._pace.take_turn()
                self._spare -= 1
                if self._order.ready and not (may_fill and self._spare >= 0):
                    await self._measure(self._order.take())
                else:
                    await self._fill()
        self._notify()

    async def _measure(self, repeat: Repeat) -> None:
        body = self._source.body(repeat)
        if not await self._afford(body):
            return
        response = await self._send(body)
        response.prompt_id, response.repeat = repeat
        failure = response.error
        # A request that never left has no result if the server is down, so --resume sends it.
        if failure and failure.reason == "connect" and not await self._is_alive(failure):
            return
        self._sink.response(response)
        self._order.finish(repeat)
        if failure is None:
            self._failures = 0
        else:
            await self._after_failure(repeat.prompt_id, failure)
        # In a sweep this slot takes the request that it has just freed; a burst frees many.
        if self._source.is_burst and self._order.ready:
            self._notify()

    async def _fill(self) -> None:
        self._filler_tokens -= self._filler_price
        response = await self._send(self._source.filler(self._sink.next_filler_number()))
        self._sink.filler(response)
        if response.error:
            await asyncio.sleep(_FILLER_FAILURE_PAUSE)
        else:
            self._filler_tokens += self._filler_price - charge(response, self._filler_price)

    async def _send(self, body: Json) -> Response:
        set_aside = most_tokens(self._client.dialect, body) if self._spending.max_tokens else 0
        self._spending.spent += set_aside
        self._in_flight += 1
        lag = self._meter.lag
        response = await self._client.complete(body, thrifty=self._is_crowded)
        self._in_flight -= 1
        response.lag = round(lag + self._meter.lag, 4)
        if set_aside:
            self._spending.spent += charge(response, set_aside) - set_aside
            self._notify()
        return response

    async def _afford(self, body: Json) -> bool:
        """Wait for requests in flight to return what was set aside for them, if that helps."""
        if self._spending.max_tokens is None:
            return True
        while not self._stop and not self._spending.affords(
            most_tokens(self._client.dialect, body)
        ):
            if self._in_flight:
                await self._changed.wait()
            else:
                limit = option_at("max_total_tokens", self._spending.max_tokens)
                self._end(
                    "stopped",
                    f"The next request could pass {limit}; raise that to go on.",
                )
        return not self._stop

    async def _after_failure(self, prompt_id: str, failure: Failure) -> None:
        self._failures += 1
        if not self._sink.has_answers:
            self._refused.add(prompt_id)
            is_all = len(self._refused) >= min(self._source.prompts, _PROMPTS_REFUSED_TO_STOP)
            if is_all and self._failures >= _PROMPTS_REFUSED_TO_STOP:
                self._end(
                    "failed", f"Every measured request failed, the last with: {failure.described}."
                )
        if self._failures >= _FAILURES_BEFORE_PROBE and self._order.unfinished:
            await self._is_alive(failure)

    async def _is_alive(self, failure: Failure) -> bool:
        """Tell a dead server from a few bad prompts, with an unmeasured request in this slot."""
        asked = time.monotonic()
        async with self._probing:
            for wait in _PROBE_WAITS:
                if self._stop or self._answered_at > asked:
                    return not self._stop
                await asyncio.sleep(wait)
                await self._pace.wait_for_turn()
                probe = await self._send(self._source.probe(self._sink.next_filler_number()))
                self._sink.filler(probe)
                if probe.error is None:
                    self._answered_at = time.monotonic()
                    return True
            self._end(
                "failed", f"The server stopped answering: {(probe.error or failure).described}."
            )
        return False

    def _end(self, status: Status, detail: str) -> None:
        self._stop = self._stop or Stop(status, detail)
        self._notify()

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()
