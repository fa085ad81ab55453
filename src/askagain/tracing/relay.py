"""A pass-through proxy on loopback that records the model calls of a traced program.

Each run of the program gets a lane: a secret URL prefix, and the calls made under it. No request
header is stored.
"""

import asyncio
import json
import re
import secrets
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Self

from aiohttp import web

from askagain import limits
from askagain.dialects import api_at, dialect_named
from askagain.endpoint.client import TRANSPORT_ERRORS, Client, cause_of
from askagain.schema.response import Failure
from askagain.schema.traces import RawReply
from askagain.secrecy.names import names_a_secret
from askagain.secrecy.scrubber import Scrubber
from askagain.tracing.captured import CapturedCall, error_reply

_HOP_BY_HOP_HEADERS = frozenset(
    "connection keep-alive proxy-authorization proxy-authenticate te trailer transfer-encoding"
    " upgrade host content-length content-encoding expect".split()
)
_UNSAFE_PATH = re.compile(r"(^|/)\.\.?(/|$)|\\")
_RESPONSE_PATH = re.compile(r"/responses/([\w-]+)$")
_DRAIN_SECONDS = 2
_SHOULD_RETRY = {"true": True, "false": False}


@dataclass
class Lane:
    """The calls of one run of the program, made under a path that nobody else knows."""

    root: str
    calls: list[CapturedCall] = field(default_factory=list)
    in_flight: set["asyncio.Task[object]"] = field(default_factory=set)
    recorded: Callable[[str, bytes], RawReply | None] | None = None
    """A function of a call's API and body that may return a reply in the server's place."""


class Relay:
    """An HTTP server on loopback that forwards requests to the endpoint and records model calls."""

    def __init__(self, client: Client | None, scrubber: Scrubber) -> None:
        """Set up the relay. With no client, it serves only recorded replies."""
        self._client, self._scrubber = client, scrubber
        self._lanes: dict[str, Lane] = {}

    async def __aenter__(self) -> Self:
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self._port = listener.getsockname()[1]
        app = web.Application(client_max_size=limits.INPUT_FILE_BYTES)
        app.router.add_route("*", "/{secret}/{path:.*}", self._serve)
        self._runner = web.AppRunner(
            app, handler_cancellation=True, shutdown_timeout=0.01, access_log=None
        )
        await self._runner.setup()
        await web.SockSite(self._runner, listener).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    def open_lane(self) -> Lane:
        """Create a lane under a new secret path."""
        secret = secrets.token_hex(16)
        self._lanes[secret] = Lane(f"http://127.0.0.1:{self._port}/{secret}")
        return self._lanes[secret]

    async def close_lane(self, lane: Lane) -> None:
        """Refuse further requests on the lane, and wait briefly for those in flight."""
        del self._lanes[lane.root.rpartition("/")[2]]
        if lane.in_flight:
            await asyncio.wait(lane.in_flight, timeout=_DRAIN_SECONDS)

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        """Answer a request from the recording or the endpoint, and capture it if it is a call."""
        lane = self._lanes.get(request.match_info["secret"])
        if lane is None or _UNSAFE_PATH.search(request.match_info["path"]):
            raise web.HTTPNotFound
        for name, value in [*request.headers.items(), *request.query.items()]:
            if names_a_secret(name):
                self._scrubber.learn(name, value)
        path = "/" + request.rel_url.raw_path.split("/", 2)[2]
        api = api_at(path) if request.method == "POST" else None
        if api and len(lane.calls) >= limits.TRACED_CALLS:
            return _error(f"askagain traces at most {limits.TRACED_CALLS:,} calls a run", 400)
        captured = CapturedCall(api or "", await request.read(), time.monotonic())
        if request.headers.get("Upgrade", "").lower() == "websocket":
            captured.api = api_at(path) or "responses"
            lane.calls.append(captured)
            refusal = error_reply(
                HTTPStatus.UPGRADE_REQUIRED, "askagain traces HTTP, and no WebSocket"
            )
            return await _send(refusal, request, captured)
        lane.calls += [captured] if api else []
        if api and lane.recorded and (reply := lane.recorded(api, captured.request)):
            return await _send(reply, request, captured)
        if self._client is None:
            return _error("askagain replays model calls only", 404)
        # A Response that is made in the background has its answer in a later GET.
        begun = _begun_in_the_background(lane, path) if request.method == "GET" else None
        captured.api = begun.api if begun else captured.api
        task = asyncio.current_task()
        assert task
        lane.in_flight.add(task)
        try:
            return await self._pass_on(
                self._client, request, _upstream(self._client, path, api), captured
            )
        finally:
            captured.end = time.monotonic()
            lane.in_flight.discard(task)
            if begun and captured.status == HTTPStatus.OK:
                begun.chunks, begun.end = captured.chunks, captured.end
                begun.content_type = captured.content_type

    async def _pass_on(
        self, client: Client, request: web.Request, path: str, captured: CapturedCall
    ) -> web.StreamResponse:
        """Forward a request to the endpoint, and stream the reply back while capturing it."""
        headers = [
            (name, value)
            for name, value in request.headers.items()
            if name.lower() not in (*_HOP_BY_HOP_HEADERS, "accept-encoding")
        ]
        # A compressing server holds chunks back.
        headers.append(("Accept-Encoding", "identity"))
        query, response = request.rel_url.raw_query_string, None
        try:
            reply = await client.forward(request.method, path, query, headers, captured.request)
            try:
                captured.status = reply.status_code
                captured.content_type = reply.headers.get("Content-Type", "")
                captured.should_retry = _SHOULD_RETRY.get(reply.headers.get("X-Should-Retry"))
                kept = [
                    (name, value)
                    for name, value in reply.headers.multi_items()
                    if name not in _HOP_BY_HOP_HEADERS
                ]
                response = web.StreamResponse(status=reply.status_code, headers=kept)
                await response.prepare(request)
                async for chunk in reply.aiter_bytes():
                    self._keep(chunk, captured)
                    await response.write(chunk)
            finally:
                await reply.aclose()
        except TRANSPORT_ERRORS as error:
            reason, message = cause_of(error)
            captured.failure = captured.failure or Failure(reason=reason, message=message)
            if response is None:
                return _error(f"askagain could not reach the endpoint: {message}", 502)
            # The program must see a broken stream as broken.
            if request.transport:
                request.transport.abort()
        return response

    def _keep(self, chunk: bytes, captured: CapturedCall) -> None:
        """Store a chunk of a model call's reply, or fail the call once the reply is too large."""
        captured.size += len(chunk)
        if not captured.api:
            return
        if captured.size <= limits.RESPONSE_MIB * limits.MIB:
            captured.chunks.append(chunk)
        else:
            message = f"the response passed {limits.RESPONSE_MIB} MiB"
            captured.failure = Failure(reason="too_large", message=message)


def _upstream(client: Client, path: str, api: str | None) -> str:
    """Map a path that the program asked for to the path on the endpoint."""
    if api and not dialect_named(api).is_under_v1:
        return client.root_path + path.removeprefix("/v1")
    # Clients disagree on whether their variable ends in /v1.
    if path.startswith("/v1/") or (api and path == dialect_named(api).route):
        return client.base_path + path.removeprefix("/v1")
    return client.root_path + path


def _begun_in_the_background(lane: Lane, path: str) -> CapturedCall | None:
    """Find the call that began the background Response that `path` polls, if there is one."""
    if not (match := _RESPONSE_PATH.search(path)):
        return None
    quoted_id = json.dumps(match[1]).encode()
    begun = (
        call for call in lane.calls if call.api == "responses" and b"background" in call.request
    )
    return next((call for call in begun if quoted_id in b"".join(call.chunks)), None)


async def _send(
    reply: RawReply, request: web.Request, captured: CapturedCall
) -> web.StreamResponse:
    """Send a reply in the server's place, and capture it as the call's own."""
    body = reply.body.encode(errors="replace")
    captured.status, captured.chunks, captured.end = reply.status, [body], time.monotonic()
    captured.content_type, captured.should_retry = reply.content_type, reply.should_retry
    headers = {"Content-Type": reply.content_type} if reply.content_type else {}
    if reply.should_retry is not None:
        headers["X-Should-Retry"] = json.dumps(reply.should_retry)
    if not reply.is_cut:
        return web.Response(status=reply.status, headers=headers, body=body)
    captured.failure = Failure(reason="connection_lost", message="the recorded reply was cut")
    response = web.StreamResponse(status=reply.status, headers=headers)
    await response.prepare(request)
    await response.write(body)
    # Closing sends what is written, and the missing last chunk tells the program of the break.
    if request.transport:
        request.transport.close()
    return response


def _error(message: str, status: int) -> web.Response:
    return web.json_response({"error": {"message": message}}, status=status)
