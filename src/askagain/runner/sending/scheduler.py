"""Sending one turn: K concurrent slots, each of which takes a measured request, or else filler.

A turn is the repeats that an arm, one condition of sending, sends before the next arm takes over.
Filler is unscored requests that keep K in flight when too few measured ones are ready.
"""

import asyncio
import time

from askagain.endpoint.client import HIGH_CONCURRENCY_K, Client
from askagain.runner.batch_bodies import with_seed_raised
from askagain.runner.cost import charge, filler_allowance, filler_usage
from askagain.runner.experiment import Stop
from askagain.runner.filler import filler_body, filler_cap, max_filler
from askagain.runner.order import Repeat, RequestQueue, Wanted
from askagain.runner.recorder import Recorder
from askagain.runner.requests import dialect_of, with_fresh_salt
from askagain.runner.sending.sender import Pace, Sender
from askagain.runner.spending import Spending
from askagain.schema.base import Json
from askagain.schema.plan import Arm
from askagain.schema.response import Failure
from askagain.schema.run import Run

_FAILURES_BEFORE_PROBE = 3
_PROMPTS_REFUSED_TO_STOP = 20
_FILLER_FAILURE_PAUSE = 0.05
# Seconds between progress reports, each of which also flushes the journal.
_TICK = 0.25


class Source:
    """The requests of one turn: their order, their bodies and the allowance of filler."""

    def __init__(self, run: Run, arm: Arm, wanted: Wanted) -> None:
        self.k = arm.k or 1
        self.is_burst = arm.mode == "burst"
        self.is_high_concurrency = self.k >= HIGH_CONCURRENCY_K
        self.order = RequestQueue(arm, wanted, run.shuffle_seed or 0)
        self.prompts = len(wanted)
        self.filler_cap = filler_cap(arm)
        self.max_filler = max_filler(arm, len(wanted), max(map(len, wanted.values()), default=0))
        self.arm, self._dialect = arm, dialect_of(run)
        self._prompts = {prompt.id: prompt for prompt in run.prompts_of(arm)}
        self._parameters = {
            prompt_id: group.parameters
            for group in arm.requests
            for prompt_id in group.prompts or self._prompts
        }

    def body(self, repeat: Repeat) -> Json:
        """Return the body of a measured request."""
        parameters = with_fresh_salt(self._parameters[repeat.prompt_id])
        if self.arm.vary_seed:
            parameters = with_seed_raised(self._dialect, parameters, repeat.number)
        return self._dialect.request(self._prompts[repeat.prompt_id], parameters)

    def filler(self, number: int) -> Json:
        """Return the body of the filler request with this number."""
        return filler_body(self.arm, self._dialect, number)

    def probe(self, number: int) -> Json:
        """Return filler of full length, to learn whether the server still answers."""
        return filler_body(self.arm, self._dialect, number, self.filler_cap)


class Scheduler:
    """Keeps K requests in flight until all the measured requests of a turn have ended."""

    def __init__(
        self, client: Client, source: Source, sink: Recorder, spending: Spending, pace: Pace
    ) -> None:
        self._source, self._order, self._sink = source, source.order, sink
        self._sender = Sender(client, source, sink, spending, pace)
        self._filler_price = filler_allowance(source.filler_cap)
        self._filler_tokens = self._filler_price * source.max_filler
        # Spare slots start first, so that the first measured request already meets the load.
        self._spare = max(source.k - self._order.ready, 0)
        self._failures = 0
        """The number of measured requests that have failed in a row."""
        self._failed_at = -1.0
        """When a request last failed in a way that an outage could explain."""
        self._refused: set[str] = set()

    async def run(self) -> Stop | None:
        """Send the turn, and wait for every request to end. Return a `Stop` if the run must end."""
        if not self._order.unfinished:
            return None
        sender = self._sender
        try:
            async with asyncio.TaskGroup() as group:
                watchers = [
                    group.create_task(sender.meter.watch()),
                    group.create_task(self._tick()),
                ]
                slots = []
                for _ in range(self._source.k):
                    slots.append(group.create_task(self._slot()))
                    if self._source.is_high_concurrency and not self._source.is_burst:
                        # Requests that start together end together, and then queue in the client.
                        await asyncio.sleep(0)
                await asyncio.wait(slots)
                for watcher in watchers:
                    watcher.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        self._sink.report(self._order.unfinished, 0)
        if not self._order.unfinished and self._failed_at < sender.last_answered:
            return None
        # An outage may have taken the turn's last requests.
        await sender.probe()
        return sender.stop

    async def _tick(self) -> None:
        """Report progress and flush the journal at intervals, until the turn is finished."""
        while self._order.unfinished:
            self._sink.report(self._order.unfinished, self._sender.in_flight)
            await self._sink.sync()
            await asyncio.sleep(_TICK)

    async def _slot(self) -> None:
        """Send one request after another, measured or filler, until the turn ends."""
        sender, price = self._sender, self._filler_price
        two_requests = filler_usage(self._source.filler_cap, 2)
        while self._order.unfinished and not sender.stop:
            # Filler must leave room for a measured request under the token limit.
            may_fill = self._filler_tokens >= price and sender.spending.affords(two_requests)
            if not (self._order.ready or may_fill):
                await sender.changed()
            elif delay := sender.pace.delay:
                await sender.changed(delay)
            else:
                sender.pace.take_turn()
                self._spare -= 1
                if self._order.ready and not (may_fill and self._spare >= 0):
                    await self._measure(self._order.take())
                else:
                    await self._fill()
        sender.notify()

    async def _measure(self, repeat: Repeat) -> None:
        response = await self._sender.measure(repeat)
        if response is None:
            return
        self._sink.response(response)
        if response.error is None:
            self._failures = 0
        else:
            await self._after_failure(repeat.prompt_id, response.error)
        self._order.finish(repeat)
        # In a sweep this slot takes the request that it has just freed; a burst frees many.
        if self._source.is_burst and self._order.ready:
            self._sender.notify()

    async def _fill(self) -> None:
        """Send one filler request, and charge it to the turn's allowance."""
        price = self._filler_price
        self._filler_tokens -= price
        response = await self._sender.fill(self._source.filler)
        if response.error is None or response.pause:
            self._filler_tokens += price - charge(response, price)
        else:
            await asyncio.sleep(_FILLER_FAILURE_PAUSE)

    async def _after_failure(self, prompt_id: str, failure: Failure) -> None:
        """Give up on the prompt or the run if it keeps failing, and check for an outage."""
        self._failures += 1
        if not failure.rejects_request:
            self._failed_at = time.monotonic()
        if not self._sink.has_answers:
            self._refused.add(prompt_id)
            is_all = len(self._refused) >= min(self._source.prompts, _PROMPTS_REFUSED_TO_STOP)
            if is_all and self._failures >= _PROMPTS_REFUSED_TO_STOP:
                message = f"Every measured request failed, the last with: {failure.described}."
                self._sender.end("failed", message)
        if self._sink.is_hopeless(self._source.arm.name, prompt_id):
            self._order.drop(prompt_id)
        if self._failures >= _FAILURES_BEFORE_PROBE:
            await self._sender.probe()
