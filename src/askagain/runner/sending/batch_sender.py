"""Sending a batch: the requests before it, then the background load, then the measured requests.

A batch is a few requests that start together. Its arm's `Setup` says how many are in flight (`k`),
what kinds of background load fill the other slots (`company`), and what is served first (`before`).
"""

import asyncio
import secrets
from collections.abc import Iterator

from askagain.endpoint.client import Client
from askagain.endpoint.discovery import preemptions
from askagain.runner.batch_bodies import FRESH_TAG, Bodies, with_text_replaced
from askagain.runner.cost import max_usage_of
from askagain.runner.experiment import Stop
from askagain.runner.order import Repeat
from askagain.runner.recorder import Recorder, make_times_relative
from askagain.runner.requests import with_fresh_salt
from askagain.runner.sending.sender import Pace, Sender, send_paced
from askagain.runner.spending import Spending
from askagain.schema.base import Json
from askagain.schema.batches import BackgroundKind, Batch
from askagain.schema.plan import Prompt
from askagain.schema.run import Run

# Seconds for the background load to reach the server, so that a measured request arrives last.
_HEAD_START = 0.005
_PROBE_TOKENS = 8


class _Requests:
    """The bodies of one batch."""

    is_high_concurrency = False

    def __init__(self, run: Run, batch: Batch) -> None:
        wanted = {prompt_id for prompt_id, _ in batch.requests}
        self.prompts = {prompt.id: prompt for prompt in run.prompts if prompt.id in wanted}
        self.bodies = Bodies.of(run, run.arm(batch.arm))
        self.batch, self.server = batch, run.server

    def body(self, repeat: Repeat) -> Json:
        """Return the body of the measured request that covers this repeat."""
        if self.bodies.setup.rows:
            items = [self.prompts[prompt_id] for prompt_id, _ in self.batch.requests]
            return with_fresh_salt(self.bodies.all_measured(items)[0])
        return with_fresh_salt(self.bodies.measured(self.prompts[repeat.prompt_id], repeat.number))

    def probe(self, number: int) -> Json:
        """Return a short request, to learn whether the server still answers."""
        like = next(iter(self.prompts.values()))
        return _fresh(self.bodies.filler(like, "alike", _PROBE_TOKENS))


class BatchSender:
    """Sends batches. It outlives each one, because it must know what the server saw last."""

    def __init__(self, client: Client, spending: Spending, pace: Pace) -> None:
        self._client, self._spending, self._pace = client, spending, pace
        self._last: tuple[str, bool] | None = None
        """The prompt id of the last request served, and whether it could use the cache."""
        self._sent: dict[str, int] = {}

    async def send(self, run: Run, batch: Batch, sink: Recorder) -> Stop | None:
        """Send the batch's requests that have no result yet, and wait until all traffic ends."""
        turn = self._sent[batch.arm] = self._sent.get(batch.arm, -1) + 1
        wanted = sink.begin_batch(batch)
        if not wanted:
            return None
        requests = _Requests(run, batch)
        sender = Sender(self._client, requests, sink, self._spending, self._pace)
        setup = requests.bodies.setup
        size = len(wanted) if setup.rows else setup.k
        groups = [wanted[start : start + size] for start in range(0, len(wanted), size)]
        try:
            async with asyncio.TaskGroup() as tasks:
                watcher = tasks.create_task(sender.meter.watch())
                for group in (group for group in groups if not sender.stop):
                    await self._send_group(sender, requests, group, turn)
                watcher.cancel()
        except ExceptionGroup as errors:
            raise _first_of(errors) from None
        return sender.stop

    async def _send_group(
        self, sender: Sender, requests: _Requests, group: list[Repeat], turn: int
    ) -> None:
        """Send measured requests that go out together, with all that precedes and joins them."""
        bodies, setup = requests.bodies, requests.bodies.setup
        prompts = [requests.prompts[repeat.prompt_id] for repeat in group]
        before, background = list(self._before(requests, prompts)), bodies.beside(prompts, turn)
        sent = group[:1] if setup.rows else group
        everything = [*before, *(body for _, body in background), *map(requests.body, sent)]
        if not self._spending.affords(max_usage_of(bodies.dialect, *everything)):
            sender.end_at_limit()
            return
        for body in before:
            await _fill(sender, body)
        is_counted = "holding" in setup.company and setup.k > 1
        preempted = await preemptions(self._client, requests.server) if is_counted else None
        async with asyncio.TaskGroup() as tasks:
            for kind, body in background:
                filling = tasks.create_task(_fill(sender, body, kind))
                if setup.in_turn:
                    await filling
            # An embedding may be done within the head start.
            if background and bodies.dialect.gives == "text":
                await asyncio.sleep(_HEAD_START)
            answered = []
            for repeat in sent:
                measuring = self._measure(sender, requests, repeat, group, preempted)
                answered.append(tasks.create_task(measuring))
                if setup.in_turn:
                    await answered[-1]
        self._last = None if setup.k > 1 or setup.rows else (prompts[0].id, setup.cache == "asis")
        if not all(task.result() for task in answered):
            self._last = None
            await sender.probe()

    def _before(self, requests: _Requests, prompts: list[Prompt]) -> Iterator[Json]:
        """Yield the bodies to serve first, without a request's own copy if it was just served."""
        setup, prompt_id = requests.bodies.setup, prompts[0].id
        was_served = self._last in ((prompt_id, True), (prompt_id, setup.cache == "asis"))
        was_served = was_served or not requests.batch.is_led_in
        for kind, body in requests.bodies.before(prompts):
            if not (kind == "itself" and was_served and setup.k == 1):
                yield body

    async def _measure(
        self,
        sender: Sender,
        requests: _Requests,
        repeat: Repeat,
        wanted: list[Repeat],
        preempted: int | None,
    ) -> bool:
        """Send and record one request. Return False if an outage could explain its failure."""
        await sender.wait_for_turn()
        response = await sender.measure(repeat)
        if response:
            if (
                preempted is not None
                and (now := await preemptions(self._client, requests.server)) is not None
            ):
                response.preemptions = max(now - preempted, 0)
            items = [Repeat(*request) for request in requests.batch.requests]
            for item in requests.bodies.split_response(
                response, items if requests.bodies.setup.rows else [repeat]
            ):
                if (item.prompt_id, item.repeat) in wanted:
                    sender.sink.response(item)
            sender.sink.report_overall(sender.in_flight)
        return response is None or response.error is None or response.error.rejects_request


async def _fill(sender: Sender, body: Json, kind: BackgroundKind | None = None) -> None:
    """Send an unmeasured request when the rate limit allows, unless the run has stopped."""
    await sender.wait_for_turn()
    if not sender.stop:
        await sender.fill(lambda _: _fresh(body), kind)


def _fresh(body: Json) -> Json:
    """Fill in the body's placeholders for a fresh tag and a cache salt."""
    return with_fresh_salt(with_text_replaced(body, FRESH_TAG, str(secrets.randbelow(10_000))))


def _first_of(error: BaseException) -> BaseException:
    """Return the first exception inside any nested exception groups."""
    return _first_of(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error


async def send_opening_batches(
    run: Run, batch_count: int, client: Client, pace: Pace, spending: Spending
) -> None:
    """Send the run's first `batch_count` batches, each of which is a single request.

    Stop at one that fails or that the token limit rules out, and leave it for after the preflight.
    """
    prompts = {prompt.id: prompt for prompt in run.prompts}
    zero = None
    for turn, batch in enumerate(run.steps[0].volleys[:batch_count]):
        bodies = Bodies.of(run, run.arm(batch.arm))
        (body,) = bodies.all_measured([prompts[prompt_id] for prompt_id, _ in batch.requests])
        if not spending.affords(usage := max_usage_of(bodies.dialect, body)):
            return
        response = await send_paced(client, pace, with_fresh_salt(body))
        spending.count(response, usage)
        if response.error:
            return
        zero = zero or response.start or 0
        response.arm, response.turn = batch.arm, turn
        make_times_relative(response, zero)
        run.responses += bodies.split_response(
            response, [Repeat(*request) for request in batch.requests]
        )
