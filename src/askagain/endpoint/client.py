"""The HTTP client, which sends requests to an endpoint and turns each reply into a `Response`.

A dialect is the wire format of one API. The scrubber keeps secrets out of whatever is stored or
shown.
"""

import asyncio
import base64
import hmac
import json
import secrets
import ssl
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self, cast
from urllib.parse import unquote, urlunsplit

import aiohttp
import httpx
from aiohttp.http import HttpProcessingError

from askagain import limits
from askagain.dialects import dialect_named
from askagain.dialects.dialect import Dialect
from askagain.endpoint.assembly import Assembly
from askagain.endpoint.target import Endpoint, split_url
from askagain.endpoint.transport import Transport, proxy_for
from askagain.engines.replies import (
    CLOSING_SERVERS,
    DEPLOYMENT,
    DEPLOYMENT_HEADER,
    error_text,
    is_replayed,
    retry_after_seconds,
)
from askagain.errors import InputError
from askagain.option_names import option
from askagain.schema.base import Json, short_digest
from askagain.schema.response import Failure, Reason, Response
from askagain.secrecy import names
from askagain.secrecy.scrubber import Scrubber
from askagain.version import __version__

# From this many requests in flight, they are sent with `low_overhead`.
HIGH_CONCURRENCY_K = 32
# With `low_overhead`, how long a stream's chunks may gather between reads.
_GATHER_SECONDS = 0.5
_GONE_SECONDS = 2
_MAX_HEADERS = 24
# These headers depend on the answer or the time, and say nothing of which backend answered.
_GENERIC_HEADERS = "content-length content-type date etag transfer-encoding connection".split()
_ERROR_BODY_BYTES = 65_536
TRANSPORT_ERRORS = (httpx.HTTPError, aiohttp.ClientError, HttpProcessingError, OSError)


class Deadlines:
    """Enforces a request's first-byte, idle and total timeouts.

    It uses one timer that is re-armed when it fires, since moving a timer for every chunk is
    costly.
    """

    def __init__(self, endpoint: Endpoint, timeout: asyncio.Timeout) -> None:
        self.last_byte: float | None = None
        self.expired = ""
        self._endpoint, self._timeout = endpoint, timeout
        self._loop = asyncio.get_running_loop()
        self._start = self._loop.time()
        self._check()

    def cancel(self) -> None:
        """Stop the timer."""
        if not self.expired:
            self._timer.cancel()

    def _check(self) -> None:
        """Expire the request if a deadline has passed, or else set the timer again."""
        limit, now = self._endpoint, self._loop.time()
        whole = (self._start + limit.timeout, "not finished after", "timeout")
        if self.last_byte is None:
            first_due = self._start + limit.first_byte_timeout
            silence = (first_due, "no first byte after", "first_byte_timeout")
        else:
            silence = (self.last_byte + limit.idle_timeout, "silent for", "idle_timeout")
        due, what, name = min(whole, silence)
        if due <= now:
            self.expired = f"{what} {getattr(limit, name):g} s ({option(name)})"
            self._timeout.reschedule(now)
        else:
            # A first byte could arrive at any moment and start the shorter idle timeout.
            self._timer = self._loop.call_at(min(due, now + limit.idle_timeout), self._check)


class Client:
    """An HTTP client for one endpoint. Use it as an async context manager."""

    def __init__(self, endpoint: Endpoint, scrubber: Scrubber | None = None) -> None:
        """Set up the client. `scrubber` knows the secrets in the requests that are to come."""
        self.endpoint = endpoint
        self.dialect = dialect_named(endpoint.api)
        self.scrubber = scrubber or Scrubber()
        register_secrets(self.scrubber, endpoint)
        url = split_url(endpoint.base_url)
        self._url = url._replace(netloc=url.netloc.rpartition("@")[2])
        self.base_path = self._url.path or "/v1"
        headers = httpx.Headers(
            {
                "User-Agent": f"askagain/{__version__}",
                "Content-Type": "application/json",
                # A compressing proxy holds chunks back, which would falsify the timings.
                "Accept-Encoding": "identity",
            }
        )
        headers.update(self.dialect.headers)
        if key := endpoint.api_key():
            headers.update(self.dialect.auth_headers(key))
        headers.update(endpoint.headers)
        self._headers = headers
        proxy = proxy_for(self._url) if endpoint.use_proxy else None
        # Loading the system's certificates is slow, and plain HTTP has no use for them.
        is_plain = url.scheme == "http" and proxy is None and endpoint.ca_bundle is None
        ssl_context = (
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            if is_plain
            else _ssl_context(endpoint.ca_bundle)
        )
        self._http = httpx.AsyncClient(
            auth=(unquote(url.username), unquote(url.password or "")) if url.username else None,
            transport=Transport(ssl_context, proxy, endpoint.connect_timeout),
        )
        self._closes_cleanly = True
        self.records_headers = False
        # It is never stored, so nobody can confirm a guess at a header's value.
        self._header_key = secrets.token_bytes(16)
        self._urls: dict[str, httpx.URL] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    @property
    def root_path(self) -> str:
        """Return the path under which an engine's own routes are."""
        return self.base_path.removesuffix("/v1")

    def add_bearer(self) -> bool:
        """Send the key as a bearer token too, as vLLM wants it on every API.

        Return False if there is no key, or an Authorization header is sent already.
        """
        key = self.endpoint.api_key()
        if key is None or "Authorization" in self._headers:
            return False
        self._headers["Authorization"] = f"Bearer {key}"
        return True

    async def complete(
        self,
        body: Json,
        *,
        low_overhead: bool = False,
        hangs_up: bool = False,
        dialect: Dialect | None = None,
    ) -> Response:
        """Send one request, once, and read its reply to the end. Times are `time.monotonic()`.

        `low_overhead` keeps connections and reads several chunks at a time, which high concurrency
        needs. Both lose a response to a server that closes abruptly, so they stop at the first sign
        of one. `hangs_up` closes the connection at the first token, as a user does who cancels.
        """
        dialect = dialect or self.dialect
        path = (self.base_path if dialect.is_under_v1 else self.root_path) + dialect.route
        request = self._request("POST", path, body)
        assembly, reply, first_token = Assembly(dialect, body), None, None
        if low_overhead and self._closes_cleanly:
            seconds = min(_GATHER_SECONDS, self.endpoint.idle_timeout / 4)
            request.extensions |= {
                "reuse": True,
                "patience": lambda: seconds if assembly.reply.generating else 0,
            }
        start = time.monotonic()
        try:
            async with asyncio.timeout(None) as timeout:
                deadlines = Deadlines(self.endpoint, timeout)
                try:
                    reply = await self._http.send(request, stream=True)
                    first_token = await self._read(reply, assembly, deadlines, hangs_up)
                finally:
                    deadlines.cancel()
                    if reply is not None:
                        await reply.aclose()
        except TRANSPORT_ERRORS as error:
            self._closes_cleanly &= bool(deadlines.expired)
            if not assembly.reply.done:
                assembly.reply.fail(
                    *(("timeout", deadlines.expired) if deadlines.expired else cause_of(error))
                )
        end = time.monotonic()
        response = assembly.finish()
        response.start, response.end = start, end
        response.first_token = first_token if body.get("stream") else None
        if reply is not None:
            headers = dict(reply.headers.items())
            self._closes_cleanly &= headers.get("server") not in CLOSING_SERVERS
            if response.error and reply.is_error:
                response.error.retry_after = retry_after_seconds(headers)
            if not response.provider and (deployment := headers.get(DEPLOYMENT_HEADER)):
                response.provider = f"{DEPLOYMENT} {short_digest(deployment)[:8]}"
            if self.records_headers:
                response.headers = self._digests_of(headers)
            response.cache_hit = is_replayed(headers)
        self.scrubber.clean(response)
        return response

    async def fetch(self, path: str, body: Json | None = None, *, seconds: float) -> Any | Failure:
        """Return the JSON at a path of this host, or a `Failure`. POST if there is a body."""
        return await self._fetch(path, body, seconds, json.loads)

    async def fetch_text(self, path: str, *, seconds: float) -> Any | Failure:
        """Return the text at a path of this host, or a `Failure`."""
        return await self._fetch(path, None, seconds, bytes.decode)

    async def _fetch(
        self, path: str, body: Json | None, seconds: float, parse: Callable[[bytes], Any]
    ) -> Any | Failure:
        request = self._request("GET" if body is None else "POST", path, body)
        status, wait, data = None, None, b""
        try:
            async with asyncio.timeout(seconds):
                reply = await self._http.send(request, stream=True)
                try:
                    data = await _read_up_to(
                        reply, int(self.endpoint.max_response_mib * limits.MIB)
                    )
                finally:
                    await reply.aclose()
            if reply.is_success:
                return parse(data)
            reason: Reason = "http_error"
            message, status, wait = (
                error_text(data),
                reply.status_code,
                retry_after_seconds(reply.headers),
            )
        except TRANSPORT_ERRORS as error:
            reason, message = cause_of(error)
        except (ValueError, RecursionError):
            reason, message = (
                "malformed",
                f"expected JSON and got {error_text(data[:_ERROR_BODY_BYTES])}",
            )
        message = self.scrubber.message(message)
        return Failure(reason=reason, message=message, status=status, retry_after=wait)

    async def forward(
        self, method: str, path: str, query: str, headers: list[tuple[str, str]], content: bytes
    ) -> httpx.Response:
        """Send another program's request with its own headers and none of ours.

        The caller must close the response.
        """
        url = self._url._replace(path=path, query="&".join(filter(None, [self._url.query, query])))
        raw = [(name.encode(), value.encode(errors="replace")) for name, value in headers]
        request = httpx.Request(method, urlunsplit(url), headers=raw, content=content)
        return await self._http.send(request, stream=True)

    async def is_gone(self) -> bool:
        """Tell whether nothing answers at the server's address. This costs no completion."""
        answer = await self.fetch(self.base_path + "/models", seconds=_GONE_SECONDS)
        return isinstance(answer, Failure) and answer.reason in ("connect", "connection_lost")

    def _digests_of(self, headers: dict[str, str]) -> dict[str, str]:
        """Return a short keyed digest of each header that may tell backends apart."""
        distinctive = [name for name in headers if name not in _GENERIC_HEADERS][:_MAX_HEADERS]
        return {
            name[:60]: hmac.digest(self._header_key, headers[name].encode(), "sha256").hex()[:8]
            for name in distinctive
        }

    def _request(self, method: str, path: str, body: Json | None) -> httpx.Request:
        if path not in self._urls:
            try:
                # Parsing the URL costs more than the rest of a request.
                self._urls[path] = httpx.URL(urlunsplit(self._url._replace(path=path)))
            except httpx.InvalidURL:
                raise InputError("The base URL is not valid. Check its host name.") from None
        content = None if body is None else self.scrubber.as_sent(body)
        return httpx.Request(method, self._urls[path], headers=self._headers, content=content)

    async def _read(
        self, reply: httpx.Response, assembly: Assembly, deadlines: Deadlines, hangs_up: bool
    ) -> float | None:
        """Feed the reply's body to the assembly, and return the time of the first token."""
        if not reply.is_success:
            text = error_text(await _read_up_to(reply, _ERROR_BODY_BYTES))
            assembly.reply.fail("http_error", text, reply.status_code)
            return None
        bytes_left, first_token = self.endpoint.max_response_mib * limits.MIB, None
        # The stream itself is two layers of generators cheaper for every chunk.
        is_encoded = "content-encoding" in reply.headers
        async for chunk in (
            reply.aiter_bytes() if is_encoded else cast(httpx.AsyncByteStream, reply.stream)
        ):
            deadlines.last_byte = now = time.monotonic()
            bytes_left -= len(chunk)
            if bytes_left < 0:
                limit = self.endpoint.max_response_mib
                assembly.reply.fail(
                    "too_large", f"the response passed {limit:g} MiB ({option('max_response_mib')})"
                )
                break
            assembly.feed(chunk)
            if first_token is None and assembly.reply.generating:
                first_token = now
                if hangs_up:
                    assembly.reply.stop("cancelled")
                    break
        return first_token


async def _read_up_to(reply: httpx.Response, max_bytes: int) -> bytes:
    """Read the body until it ends or passes `max_bytes`."""
    data = bytearray()
    async for chunk in reply.aiter_bytes():
        data += chunk
        if len(data) > max_bytes:
            break
    return bytes(data)


def cause_of(error: Exception) -> tuple[Reason, str]:
    """Return the failure reason and the message for a transport error.

    The reason `connect` means that the request certainly never reached the server.
    """
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "connect", "the server's TLS certificate is not trusted"
    if isinstance(error, aiohttp.ClientSSLError):
        return "connect", "the TLS handshake failed"
    if isinstance(error, aiohttp.ClientProxyConnectionError | aiohttp.ClientHttpProxyError):
        return "connect", "the proxy is unreachable or refused the connection"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "connect", "the host name is unknown"
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return "connect", f"the connection timed out ({option('connect_timeout')})"
    if isinstance(error, aiohttp.ClientConnectorError):
        return "connect", "the connection was refused or the host is unreachable"
    if isinstance(error, TimeoutError):
        return "timeout", "no answer in time"
    # The libraries' own messages hold addresses.
    return "connection_lost", f"the connection broke ({type(error).__name__})"


def _ssl_context(ca_bundle: str | Path | None) -> ssl.SSLContext:
    try:
        if ca_bundle is None:
            return httpx.create_ssl_context()
        if Path(ca_bundle).is_dir():
            return ssl.create_default_context(capath=ca_bundle)
        return ssl.create_default_context(cafile=ca_bundle)
    except OSError:
        raise InputError(
            f"Cannot load certificates from {ca_bundle or 'SSL_CERT_FILE'}. Name a PEM file."
        ) from None


def register_secrets(scrubber: Scrubber, endpoint: Endpoint) -> None:
    """Tell the scrubber the endpoint's keys, header and query values, host and user name."""
    for name, key in _keys(endpoint):
        scrubber.learn(name, key)
    for name, value in _sent_values(endpoint):
        if names.is_a_word(value):
            scrubber.learn_private(value)
        else:
            scrubber.learn(name, value)
    url = split_url(endpoint.base_url)
    host = url.netloc.rpartition("@")[2]
    scrubber.learn_private(host, url.hostname or "", unquote(url.username or ""))


def holds_key(endpoint: Endpoint, text: str) -> bool:
    """Tell whether the text holds one of the endpoint's keys, other than short or plain words."""
    keys = (key for _, key in _keys(endpoint) if len(key) >= names.SHORTEST_IN_TEXT)
    return any(key in text for key in keys if not names.is_a_word(key))


def _keys(endpoint: Endpoint) -> Iterator[tuple[str, str]]:
    """Yield the name and value of each credential in the endpoint's key, URL and headers."""
    url = split_url(endpoint.base_url)
    if key := endpoint.api_key():
        yield "api_key", key
    if url.username:
        user, password = unquote(url.username), unquote(url.password or "")
        yield "password", password or user
        yield "login", base64.b64encode(f"{user}:{password}".encode()).decode()
    for name, value in _sent_values(endpoint):
        if names.names_a_secret(name):
            yield name, names.without_scheme(value)


def _sent_values(endpoint: Endpoint) -> list[tuple[str, str]]:
    """List the name and value of each header and query parameter that may be private."""
    pairs = list(endpoint.headers.items())
    for part in split_url(endpoint.base_url).query.split("&"):
        name, _, value = part.partition("=")
        pairs += [(unquote(name), reading) for reading in names.readings(value)]
    return [(name, value) for name, value in pairs if value and not names.is_plain(name)]
