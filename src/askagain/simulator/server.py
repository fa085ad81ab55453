"""The simulator's HTTP server, which listens on loopback only.

It counts the requests in flight, asks `Plants` which planted behaviours act on each one, and paces
the replies. It can also inject faults, such as a 429 or a stalled stream.
"""

import asyncio
import contextlib
import json
import random
import re
import socket
import threading
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from aiohttp import web

from askagain.errors import InputError
from askagain.option_names import option
from askagain.simulator.apis import (
    APIS,
    EMBEDDING_PATHS,
    Api,
    embedding,
    embedding_reply,
    texts_to_embed,
)
from askagain.simulator.hosts import DOLLARS_A_TOKEN, cost_at, refusal_by, served_by
from askagain.simulator.knowledge import wants_one_word
from askagain.simulator.model import Answer, answer, continued
from askagain.simulator.plants import (
    SPEEDS,
    Behaviour,
    ChatRequest,
    Effects,
    Plants,
    as_the_model_gets_it,
)

MODEL = "simulated-model"

# How many disturbed answers to each prompt are kept for rereading.
_REMEMBERED_ANSWERS = 8
# A step of a rereading finds all but so many of its tokens in the cache.
_READ_FOR_A_STEP = 16
_OWNER = "askagain-simulator"
_OWN_ID = re.compile(r"sim-\d+-[0-9a-f]+")

_ERROR_PAGE = "<html><head><title>502 Bad Gateway</title></head><body>simulated</body></html>"
_FAULT_MESSAGE = "a simulated fault"


@dataclass(frozen=True)
class Arrival:
    """One entry in the simulator's request log. Its counts include the request itself."""

    body: dict[str, Any]
    in_flight: int
    copies: int
    """How many requests in flight had this same prompt."""
    fault: str | None


class Simulator:
    """A simulated endpoint that serves for as long as its block lasts.

    `with` runs it in a thread of its own, and `async with` in the caller's event loop.
    """

    def __init__(
        self,
        behaviour: Behaviour | None = None,
        port: int = 0,
        on_arrival: Callable[[Arrival], None] | None = None,
    ) -> None:
        self.behaviour = behaviour or Behaviour()
        self.log: list[Arrival] = []
        """The requests that have arrived. It stays empty if `on_arrival` is given."""
        self._on_arrival = on_arrival or self.log.append
        try:
            self._socket = socket.create_server(("127.0.0.1", port), backlog=4096)
        except (OSError, OverflowError):
            raise InputError(
                f"Cannot listen on port {port}. Choose another {option('port')}, or 0 for a free"
                " one."
            ) from None
        self.port: int = self._socket.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/v1"
        self._random = random.Random(self.behaviour.seed)
        self._requests = 0
        self._plants = Plants(self.behaviour, self._random)
        self._replays: dict[str, list[Answer]] = {}
        self._disturbed: dict[str, deque[Effects]] = defaultdict(
            partial(deque, maxlen=_REMEMBERED_ANSWERS)
        )
        """The effects behind each prompt's latest outlier answers, so that they can be reread."""
        self._slot = asyncio.Lock()
        self._stop: Callable[[], object]

    def __enter__(self) -> Self:
        started = threading.Event()
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._serve(started)), daemon=True
        )
        self._thread.start()
        started.wait()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._thread.join()

    async def __aenter__(self) -> Self:
        app = web.Application(client_max_size=2**26)
        app.router.add_get("/v1/models", self._models)
        app.router.add_get("/metrics", self._metrics)
        for path in EMBEDDING_PATHS:
            app.router.add_post(path, self._embed)
        for api in APIS:
            app.router.add_post(api.path, partial(self._complete, api))
        self._runner = web.AppRunner(
            app, handler_cancellation=True, shutdown_timeout=0.01, access_log=None
        )
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket, backlog=4096).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    async def _serve(self, started: threading.Event) -> None:
        """Serve until `_stop` is called, and set `started` once the server is listening."""
        loop, stopped = asyncio.get_running_loop(), asyncio.Event()
        self._stop = partial(loop.call_soon_threadsafe, stopped.set)
        async with self:
            started.set()
            await stopped.wait()

    async def _models(self, _: web.Request) -> web.Response:
        entry: dict[str, Any] = {"id": MODEL, "owned_by": _OWNER}
        if self.behaviour.host:
            entry["owned_by"] = f"{_OWNER}-as-a-host"
        if self.behaviour.host == "router":
            entry["pricing"] = {kind: f"{price:f}" for kind, price in DOLLARS_A_TOKEN.items()}
        if "truncation" in self.behaviour.plant:
            entry["max_model_len"] = self.behaviour.long_from
        return web.json_response({"object": "list", "data": [entry]})

    async def _metrics(self, _: web.Request) -> web.Response:
        return web.Response(text=f"simulator:preemptions_total {self._plants.preemptions}.0\n")

    async def _complete(self, api: Api, request: web.Request) -> web.StreamResponse:
        """Handle a text generation request."""
        try:
            sent = await request.json()
            bodies = enumerate(api.items(sent))
            items = [
                as_the_model_gets_it(
                    self.behaviour, ChatRequest(body, _prompt_of(body["messages"], body), row)
                )
                for row, body in bodies
            ]
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return _bad_request(api, error)
        if items[0].body.get("model") != MODEL:
            return web.json_response(api.error("no such model"), status=404)
        if self.behaviour.host and (refusal := refusal_by(self.behaviour.host, sent)):
            return web.json_response(api.error(refusal.message), status=refusal.status)
        return await self._serve_in_flight(
            request, api, sent, items[0], partial(self._reply, request, api, items)
        )

    async def _embed(self, request: web.Request) -> web.StreamResponse:
        """Handle an embedding or rerank request."""
        try:
            sent = await request.json()
            texts = texts_to_embed(request.path, sent)
            items = [
                ChatRequest({"temperature": 0, "messages": []}, text, row)
                for row, text in enumerate(texts)
            ]
            first = items[0]
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return _bad_request(APIS[0], error)

        async def reply() -> web.StreamResponse:
            await asyncio.sleep(self.behaviour.seconds / 2)
            effects_on = self._plants.effects_on
            vectors = [embedding(item.prompt, self.behaviour, effects_on(item)) for item in items]
            await asyncio.sleep(self.behaviour.seconds / 2)
            tokens = sum(item.tokens + 1 for item in items)
            return web.json_response(embedding_reply(request.path, sent, vectors, tokens))

        return await self._serve_in_flight(request, APIS[0], sent, first, reply)

    async def _serve_in_flight(
        self,
        request: web.Request,
        api: Api,
        sent: dict[str, Any],
        item: ChatRequest,
        reply: Callable[[], Awaitable[web.StreamResponse]],
    ) -> web.StreamResponse:
        """Log a request and count it as in flight while it gets its reply, or a fault if due."""
        self._requests += 1
        fault = None if self._requests % self.behaviour.fault_every else self.behaviour.fault
        in_flight = self._plants.in_flight
        in_flight.append(item)
        if "overload" in self.behaviour.plant and len(in_flight) >= self.behaviour.load_from:
            fault = "500"
        try:
            copies = sum(other.prompt == item.prompt for other in in_flight)
            self._on_arrival(Arrival(sent, len(in_flight), copies, fault))
            if fault:
                return await fail(fault, request, api, MODEL)
            async with self._slot if "queued" in self.behaviour.plant else contextlib.nullcontext():
                return await reply()
        except ConnectionError:
            return web.Response()
        finally:
            # aiohttp ends the body after this, so a request is never counted past its end.
            in_flight.remove(item)

    async def _reply(
        self, request: web.Request, api: Api, items: list[ChatRequest]
    ) -> web.StreamResponse:
        """Answer each item of a request, streamed or whole, over the configured time."""
        behaviour, body, began = self.behaviour, items[0].body, time.monotonic()
        await asyncio.sleep(behaviour.seconds / (behaviour.chunks + 1))
        replies = [
            self._answer_as_a_host(behaviour.host, item)
            if behaviour.host
            else self._reread(item) or self._answer(item, self._plants.effects_on(item))
            for item in items
        ]
        if "replayed" in behaviour.plant:
            replies = self._replays.setdefault(json.dumps(body), replies)
        reading, generating = self._seconds_for(replies[0])
        if reading:
            await asyncio.sleep(reading)
        began, seconds = began + reading, behaviour.seconds + generating
        if not body.get("stream"):
            await asyncio.sleep(began + seconds - time.monotonic())
            return web.json_response(api.joint_document(replies))
        response = web.StreamResponse(headers={"Content-Type": api.stream_type})
        await response.prepare(request)
        events = [event for reply in replies for event in api.events(reply, behaviour.chunks)]
        events[:-1] = [event.replace(b"data: [DONE]\n\n", b"") for event in events[:-1]]
        for index, event in enumerate(events, 1):
            if index > 1:
                await asyncio.sleep(began + seconds * index / len(events) - time.monotonic())
            await response.write(event)
        return response

    def _seconds_for(self, reply: Answer) -> tuple[float, float]:
        """Return the time to read a prompt and to generate its answer, at the configured speed."""
        if self.behaviour.speed is None:
            return 0, 0
        reads, generates, slowing = SPEEDS[self.behaviour.speed]
        others = 0 if "queued" in self.behaviour.plant else len(self._plants.in_flight) - 1
        read = (
            min(reply.inputs, _READ_FOR_A_STEP) if reply.is_a_step else reply.inputs - reply.cached
        )
        return read / reads, len(reply.pieces) / generates * (1 + slowing * others)

    def _answer(self, item: ChatRequest, effects: Effects) -> Answer:
        """Generate the answer to one item, and remember any effects that disturbed it."""
        reply = answer(self.behaviour, item.body, item.prompt, effects)
        if reply.logprobs and effects != Effects(cached=effects.cached):
            self._disturbed[item.prompt].append(effects)
        if "empty" in self.behaviour.plant:
            reply.is_reasoning, reply.tool, reply.finish_reason = True, None, "length"
        if "only_reasoning" in self.behaviour.plant and item.body.get("stream") and not reply.tool:
            reply.is_reasoning = True
        reply.inputs, reply.cached, reply.index = item.tokens, effects.cached, item.row
        return self._with_identity(reply, effects)

    def _answer_as_a_host(self, host: str, item: ChatRequest) -> Answer:
        """Answer one item as a hosted API does, with its routing, reasoning and charge."""
        served = served_by(host, item.body, is_closed=wants_one_word(item.prompt), rng=self._random)
        item.body = served.body
        reply = self._answer(item, self._plants.effects_on(item, served.provider))
        reply.thought, reply.counts_thought = served.thought, host != "anthropic"
        if served.is_cut_in_thought:
            reply.pieces, reply.tool, reply.finish_reason = [""], None, "length"
        del reply.identity["system_fingerprint"]
        if served.provider:
            reply.identity["provider"] = served.provider
            reply.cost = cost_at(served.provider, reply.inputs, reply.outputs)
        else:
            reply.identity["model"] = f"{MODEL}-{self.behaviour.snapshot}"
        return reply

    def _reread(self, item: ChatRequest) -> Answer | None:
        """Continue a final assistant turn by one token, if the request asks for logprobs.

        This is how a client has the server read an answer again. Return None for other requests.
        """
        body, messages = item.body, item.body["messages"]
        last = (
            messages[-1] if body.get("logprobs") and isinstance(messages, list) and messages else {}
        )
        if not isinstance(last, dict) or last.get("role") != "assistant":
            return None
        before = ChatRequest(body, _prompt_of(messages[:-1], body))
        uncapped = body | {"max_tokens": None, "max_completion_tokens": None}
        tipped = [Effects(is_tipped=True)] if self.behaviour.rounding else []
        ways = [Effects(), *self._disturbed.get(before.prompt, ()), *tipped, Effects()]
        reply = continued(self.behaviour, uncapped, before.prompt, ways, str(last.get("content")))
        reply.inputs, reply.is_a_step = reply.inputs + before.tokens, True
        return self._with_identity(reply, Effects())

    def _with_identity(self, reply: Answer, effects: Effects) -> Answer:
        """Set the reply's id, creation time, model and system fingerprint, and return it."""
        reply.identity = {
            "id": f"sim-{self.port}-{self._random.getrandbits(48):x}",
            "created": int(time.time()),
            "model": MODEL,
            "system_fingerprint": f"{_OWNER}-2" if effects.is_second_backend else _OWNER,
        }
        return reply


def _bad_request(api: Api, error: Exception) -> web.Response:
    message = f"the body needs {error.args[0]}" if isinstance(error, KeyError) else None
    return web.json_response(api.error(message or "the body is malformed"), status=400)


def _prompt_of(messages: Any, body: dict[str, Any]) -> str:
    """Serialise the messages and tools as one prompt, without ids that the simulator issued."""
    return _OWN_ID.sub("", json.dumps([messages, body.get("tools")]))


async def fail(fault: str, request: web.Request, api: Api, model: str) -> web.StreamResponse:
    """Reply with the named fault: an error status, an HTML page or a broken stream."""
    if fault in ("429", "500"):
        return web.json_response(api.error(_FAULT_MESSAGE), status=int(fault))
    if fault == "html":
        return web.Response(text=_ERROR_PAGE, content_type="text/html")
    identity = {"id": "sim-fault", "created": 0, "model": model}
    answer = Answer(["cut short", "and so on " * 5000], [], "stop", identity=identity)
    response = web.StreamResponse(headers={"Content-Type": api.stream_type})
    await response.prepare(request)
    await response.write(api.opening(answer) + api.piece(answer, 0, 1))
    if fault == "reset" and request.transport:
        request.transport.abort()
    elif fault == "stall":
        await asyncio.Event().wait()
    elif fault == "error_then_done":
        await response.write(api.error_in_stream(_FAULT_MESSAGE))
    elif fault == "endless":
        more = api.piece(answer, 1, 2)
        while True:
            await response.write(more)
            await asyncio.sleep(0)
    return response
