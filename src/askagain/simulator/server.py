"""The simulator's HTTP server, on loopback only."""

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
from askagain.simulator.apis import APIS, PATHS, Api, embedding, reply_to, texts_of
from askagain.simulator.model import Answer, answer, continued
from askagain.simulator.plants import Asked, Behaviour, Effects, Plants

MODEL = "simulated-model"

_REMEMBERED = 8
_OWNER = "askagain-simulator"
_OWN_ID = re.compile(r"sim-\d+-[0-9a-f]+")


@dataclass(frozen=True)
class Arrival:
    """A line of the simulator's own log. Its counts include the request itself."""

    body: dict[str, Any]
    in_flight: int
    copies: int
    fault: str | None


class Simulator:
    """Serves while its block lasts: `with` from a thread, `async with` in the caller's loop."""

    def __init__(
        self,
        behaviour: Behaviour | None = None,
        port: int = 0,
        on_arrival: Callable[[Arrival], None] | None = None,
    ) -> None:
        self.behaviour = behaviour or Behaviour()
        self.log: list[Arrival] = []
        """Kept only without `on_arrival`."""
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
        self._disturbed: dict[str, deque[Effects]] = defaultdict(partial(deque, maxlen=_REMEMBERED))
        """By prompt, what made its latest unusual answers, so that they can be read again."""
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
        for path in PATHS:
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
        loop, stopped = asyncio.get_running_loop(), asyncio.Event()
        self._stop = partial(loop.call_soon_threadsafe, stopped.set)
        async with self:
            started.set()
            await stopped.wait()

    async def _models(self, _: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [{"id": MODEL, "owned_by": _OWNER}]})

    async def _metrics(self, _: web.Request) -> web.Response:
        return web.Response(text=f"simulator:preemptions_total {self._plants.preemptions}.0\n")

    async def _complete(self, api: Api, request: web.Request) -> web.StreamResponse:
        try:
            sent = await request.json()
            bodies = enumerate(api.items(sent))
            items = [Asked(body, _prompt_of(body["messages"], body), row) for row, body in bodies]
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return _refusal(api, error)
        if items[0].body.get("model") != MODEL:
            return web.json_response(api.error("no such model"), status=404)
        return await self._in_flight(
            request, api, sent, items[0], partial(self._reply, request, api, items)
        )

    async def _embed(self, request: web.Request) -> web.StreamResponse:
        try:
            sent = await request.json()
            texts = texts_of(request.path, sent)
            items = [
                Asked({"temperature": 0, "messages": []}, t, row) for row, t in enumerate(texts)
            ]
            first = items[0]
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return _refusal(APIS[0], error)

        async def reply() -> web.StreamResponse:
            await asyncio.sleep(self.behaviour.seconds / 2)
            weights, effects_on = self.behaviour.weights, self._plants.effects_on
            made = [embedding(each.prompt, weights, effects_on(each)) for each in items]
            await asyncio.sleep(self.behaviour.seconds / 2)
            tokens = sum(each.tokens + 1 for each in items)
            return web.json_response(reply_to(request.path, sent, made, tokens))

        return await self._in_flight(request, APIS[0], sent, first, reply)

    async def _in_flight(
        self,
        request: web.Request,
        api: Api,
        sent: dict[str, Any],
        asked: Asked,
        reply: Callable[[], Awaitable[web.StreamResponse]],
    ) -> web.StreamResponse:
        self._requests += 1
        fault = None if self._requests % self.behaviour.fault_every else self.behaviour.fault
        in_flight = self._plants.in_flight
        in_flight.append(asked)
        try:
            copies = sum(each.prompt == asked.prompt for each in in_flight)
            self._on_arrival(Arrival(sent, len(in_flight), copies, fault))
            if fault:
                return await fail(fault, request, api, MODEL)
            async with self._slot if "queued" in self.behaviour.plant else contextlib.nullcontext():
                return await reply()
        except ConnectionError:
            return web.Response()
        finally:
            # aiohttp ends the body after this, so a request is never counted past its end.
            in_flight.remove(asked)

    async def _reply(
        self, request: web.Request, api: Api, items: list[Asked]
    ) -> web.StreamResponse:
        behaviour, body, began = self.behaviour, items[0].body, time.monotonic()
        await asyncio.sleep(behaviour.seconds / (behaviour.chunks + 1))
        replies = [
            self._reread(asked) or self._answer(asked, self._plants.effects_on(asked))
            for asked in items
        ]
        if "replayed" in behaviour.plant:
            replies = self._replays.setdefault(json.dumps(body), replies)
        if not body.get("stream"):
            await asyncio.sleep(began + behaviour.seconds - time.monotonic())
            return web.json_response(api.joint_document(replies))
        response = web.StreamResponse(headers={"Content-Type": api.stream_type})
        await response.prepare(request)
        events = [event for reply in replies for event in api.events(reply, behaviour.chunks)]
        events[:-1] = [event.replace(b"data: [DONE]\n\n", b"") for event in events[:-1]]
        for index, event in enumerate(events, 1):
            if index > 1:
                await asyncio.sleep(
                    began + behaviour.seconds * index / len(events) - time.monotonic()
                )
            await response.write(event)
        return response

    def _answer(self, asked: Asked, effects: Effects) -> Answer:
        reply = answer(self.behaviour, asked.body, asked.prompt, effects)
        if reply.logprobs and effects != Effects(cached=effects.cached):
            self._disturbed[asked.prompt].append(effects)
        if "empty" in self.behaviour.plant:
            reply.is_reasoning, reply.tool, reply.finish_reason = True, None, "length"
        reply.inputs, reply.cached, reply.index = asked.tokens, effects.cached, asked.row
        return self._signed(reply, effects)

    def _reread(self, asked: Asked) -> Answer | None:
        """A last assistant turn is continued, where its logprobs are wanted."""
        body, messages = asked.body, asked.body["messages"]
        last = (
            messages[-1] if body.get("logprobs") and isinstance(messages, list) and messages else {}
        )
        if not isinstance(last, dict) or last.get("role") != "assistant":
            return None
        before = Asked(body, _prompt_of(messages[:-1], body))
        whole = body | {"max_tokens": None, "max_completion_tokens": None}
        answers = [
            answer(self.behaviour, whole, before.prompt, effects, is_reread=True)
            for effects in [*self._disturbed.get(before.prompt, ()), Effects()]
        ]
        reply = continued([answers[-1], *answers], str(last.get("content")))
        reply.inputs += before.tokens
        return self._signed(reply, Effects())

    def _signed(self, reply: Answer, effects: Effects) -> Answer:
        reply.identity = {
            "id": f"sim-{self.port}-{self._random.getrandbits(48):x}",
            "created": int(time.time()),
            "model": MODEL,
            "system_fingerprint": f"{_OWNER}-2" if effects.is_second_backend else _OWNER,
        }
        return reply


def _refusal(api: Api, error: Exception) -> web.Response:
    lack = f"the body needs {error.args[0]}" if isinstance(error, KeyError) else None
    return web.json_response(api.error(lack or "the body is malformed"), status=400)


def _prompt_of(messages: Any, body: dict[str, Any]) -> str:
    return _OWN_ID.sub("", json.dumps([messages, body.get("tools")]))


_PAGE = "<html><head><title>502 Bad Gateway</title></head><body>simulated</body></html>"
_MESSAGE = "a simulated fault"


async def fail(fault: str, request: web.Request, api: Api, model: str) -> web.StreamResponse:
    if fault in ("429", "500"):
        return web.json_response(api.error(_MESSAGE), status=int(fault))
    if fault == "html":
        return web.Response(text=_PAGE, content_type="text/html")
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
        await response.write(api.error_in_stream(_MESSAGE))
    elif fault == "endless":
        more = api.piece(answer, 1, 2)
        while True:
            await response.write(more)
            await asyncio.sleep(0)
    return response
