"""aiohttp as httpx's transport, since httpx's own pool cannot hold hundreds of requests in flight.

A request's extensions steer it: `reuse` allows a kept connection, and `patience` gives the seconds
for which the body's next bytes may be left to gather.
"""

import asyncio
import ssl
import urllib.request
from collections.abc import AsyncIterator, Callable
from urllib.parse import SplitResult

import aiohttp
import httpx
import yarl

from askagain import limits
from askagain.errors import InputError

_KEEP_ALIVE_SECONDS = 1
# After a read of this many bytes, the next one follows without a wait.
_LARGE_READ = 32_768


class Transport(httpx.AsyncBaseTransport):
    """Sends httpx's requests through aiohttp, with no limit on connections and no cookies."""

    def __init__(
        self, ssl_context: ssl.SSLContext, proxy: yarl.URL | None, connect_seconds: float
    ) -> None:
        self._ssl_context, self._proxy = ssl_context, proxy
        self._timeout = aiohttp.ClientTimeout(connect=connect_seconds)
        self._sessions: dict[bool, aiohttp.ClientSession] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """Send the request, and return the response with its body still to be streamed."""
        reply = await self._session(request.extensions.get("reuse", False)).request(
            request.method,
            yarl.URL(str(request.url), encoded=True),
            headers=[(name.decode(), value.decode()) for name, value in request.headers.raw],
            data=request.content or None,
            allow_redirects=False,
            proxy=self._proxy,
        )
        # The server's cookies stop here. A balancer could pin every repeat to one backend by them.
        headers = [pair for pair in reply.raw_headers if pair[0].lower() != b"set-cookie"]
        body = _Body(reply, request.extensions.get("patience", float))
        return httpx.Response(reply.status, headers=headers, stream=body)

    async def aclose(self) -> None:
        for session in self._sessions.values():
            await session.close()

    def _session(self, reuse: bool) -> aiohttp.ClientSession:
        """Return the session that keeps its connections, or the one that closes them."""
        if reuse not in self._sessions:
            connector = aiohttp.TCPConnector(
                ssl=self._ssl_context,
                limit=0,
                force_close=not reuse,
                keepalive_timeout=_KEEP_ALIVE_SECONDS if reuse else None,
            )
            self._sessions[reuse] = aiohttp.ClientSession(
                connector=connector,
                timeout=self._timeout,
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
                read_bufsize=limits.MIB,
            )
        return self._sessions[reuse]


class _Body(httpx.AsyncByteStream):
    """A response body that can let chunks gather before it reads them.

    Waking for every chunk is most of a client's work. The end of the body always wakes it.
    """

    def __init__(self, reply: aiohttp.ClientResponse, patience: Callable[[], float]) -> None:
        self._reply, self._patience = reply, patience

    async def __aiter__(self) -> AsyncIterator[bytes]:
        content, loop, wake = self._reply.content, asyncio.get_running_loop(), asyncio.Event()
        content.on_eof(wake.set)
        while chunk := await content.readany():
            yield chunk
            if len(chunk) < _LARGE_READ and not content.is_eof() and (seconds := self._patience()):
                wake.clear()
                timer = loop.call_later(seconds, wake.set)
                await wake.wait()
                timer.cancel()

    async def aclose(self) -> None:
        self._reply.release()


def proxy_for(url: SplitResult) -> yarl.URL | None:
    """Return the URL's proxy from HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY, or None."""
    proxies = urllib.request.getproxies()
    given = proxies.get(url.scheme) or proxies.get("all")
    if not given or any(map(urllib.request.proxy_bypass, (url.netloc, url.hostname or ""))):
        return None
    try:
        proxy = yarl.URL(given if "://" in given else f"http://{given}")
        if proxy.scheme in ("http", "https") and proxy.host:
            return proxy
    except ValueError:
        pass
    raise InputError(
        "The proxy variable does not name an HTTP proxy; SOCKS is not supported. "
        "Fix HTTP_PROXY, HTTPS_PROXY or ALL_PROXY, or add the host to NO_PROXY."
    )
