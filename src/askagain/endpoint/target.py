"""Where an endpoint is, how to reach it, and which parts of that are secret."""

import hashlib
import ipaddress
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import SplitResult, urlsplit, urlunsplit

from askagain import limits
from askagain.dialects import DEFAULT_API, DIALECTS, all_dialects, api_at
from askagain.errors import InputError
from askagain.files.paths import shareable
from askagain.option_names import option
from askagain.options import ENDPOINT, LIMITS, Option, declared_in

if TYPE_CHECKING:
    from askagain.schema.run import Address

DEFAULT_KEY_VARIABLE = "OPENAI_API_KEY"

_OTHER_ROUTES = ("/models", "/api")
# A variable's name is shown only if it looks like this, since other text may be the key itself.
_PRIVATE_DOMAINS = (".localhost", ".local", ".internal", ".lan", ".home.arpa", ".svc")
_VARIABLE_NAME = re.compile(r"[A-Z]{1,12}\d?(_[A-Z]{1,12}\d?)*")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class _Unchosen(str):
    """The default API, which the prompts may change. It reads as the plain name."""


UNCHOSEN_API: str = _Unchosen(DEFAULT_API)


@dataclass(frozen=True)
class Endpoint:
    """A server to measure. Timeouts are in seconds."""

    base_url: Annotated[
        str,
        Option(
            ENDPOINT,
            "The server, such as localhost:8080. Falls back to OPENAI_BASE_URL.",
            metavar="URL",
        ),
    ] = field(repr=False)
    model: Annotated[str | None, Option(ENDPOINT, "Needed only when the server has several.")] = (
        None
    )
    api: Annotated[
        str, Option(ENDPOINT, "The API to speak, if a request's own route should not decide.")
    ] = UNCHOSEN_API
    api_key_env: Annotated[
        str | None, Option(ENDPOINT, "The environment variable that holds the key.", metavar="VAR")
    ] = DEFAULT_KEY_VARIABLE
    """The environment variable that holds the key. With None, no key is sent."""
    headers: Annotated[
        Mapping[str, str],
        Option(
            ENDPOINT,
            "Send 'Name: value'. The value is never stored. Repeatable.",
            flag="--header",
            metavar="HEADER",
        ),
    ] = field(default_factory=dict, repr=False)
    ca_bundle: Annotated[
        str | Path | None,
        Option(ENDPOINT, "Trust the certificates in this PEM file.", metavar="FILE"),
    ] = None
    use_proxy: bool = True
    """Whether to honour HTTP_PROXY, HTTPS_PROXY and NO_PROXY."""
    connect_timeout: Annotated[float, Option(LIMITS, "Seconds to connect.", metavar="SECONDS")] = (
        limits.CONNECT_SECONDS
    )
    first_byte_timeout: Annotated[
        float,
        Option(LIMITS, "Seconds until a response begins, queueing included.", metavar="SECONDS"),
    ] = limits.FIRST_BYTE_SECONDS
    idle_timeout: Annotated[
        float, Option(LIMITS, "Seconds of silence within a response.", metavar="SECONDS")
    ] = limits.IDLE_SECONDS
    timeout: Annotated[float, Option(LIMITS, "Seconds for a whole request.", metavar="SECONDS")] = (
        limits.REQUEST_SECONDS
    )
    max_response_mib: Annotated[float, Option(LIMITS, "A larger response counts as failed.")] = (
        limits.RESPONSE_MIB
    )
    provider: Annotated[
        str | None,
        Option(
            ENDPOINT, "On a router such as OpenRouter, the one provider to use.", metavar="NAME"
        ),
    ] = None

    def __post_init__(self) -> None:
        split_url(self.base_url)
        if self.api not in DIALECTS:
            raise InputError(f"{option('api')} must be one of {', '.join(DIALECTS)}.")
        for name, declared in declared_in(Endpoint).items():
            if declared.kind is float and not 0 < getattr(self, name) < 1e9:
                raise InputError(f"{option(name)} must be a number above 0.")
        for name, value in self.headers.items():
            if not _HEADER_NAME.fullmatch(name) or not (value.isascii() and value.isprintable()):
                raise InputError("A header is malformed. Write it as 'Name: value', in ASCII.")

    @property
    def is_api_chosen(self) -> bool:
        """Tell whether the API was set, rather than left for the prompts or the URL to decide."""
        return not isinstance(self.api, _Unchosen)

    @property
    def pasted_api(self) -> str | None:
        """Return the API whose route the base URL ends in, if any."""
        return api_at(re.split("[?#]", self.base_url.strip().rpartition("://")[2])[0])

    @property
    def public_url(self) -> str | None:
        """Return the URL as it was typed, or None if it may hold a secret that the server needs."""
        typed = self.base_url.strip()
        return None if re.search("[@?#]", typed) or (self.api_key() or "#") in typed else typed

    @property
    def is_loopback(self) -> bool:
        """Tell whether the URL's host is this machine."""
        host = split_url(self.base_url).hostname or ""
        try:
            address = ipaddress.ip_address(host)
        except ValueError:
            return host == "localhost" or host.endswith(".localhost")
        return address.is_loopback or address.is_unspecified

    @property
    def is_private(self) -> bool:
        """Tell whether the URL's host has an address or a name that only a private network has."""
        host = split_url(self.base_url).hostname or ""
        try:
            return not ipaddress.ip_address(host).is_global
        except ValueError:
            return "." not in host or host.endswith(_PRIVATE_DOMAINS)

    def api_key(self) -> str | None:
        """Read the key from the environment, or return None if no key is to be sent.

        Raise InputError if the key is malformed, or if a variable other than the default is unset.
        """
        if self.api_key_env is None:
            return None
        key = os.environ.get(self.api_key_env, "").strip()
        # Someone who passed the key itself must not see it echoed.
        name = (
            self.api_key_env if _VARIABLE_NAME.fullmatch(self.api_key_env) else "named for the key"
        )
        variable = f"The environment variable {name}"
        if not key and self.api_key_env != DEFAULT_KEY_VARIABLE:
            raise InputError(
                f"{variable} is not set. Export the key in a variable, and give the variable's"
                " name, never the key."
            )
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{variable} holds no valid key. Set it anew.")
        return key or None

    def connection_options(self) -> dict[str, Any]:
        """Return the non-default options, except those stored elsewhere or unsafe to store."""
        given = {
            name: getattr(self, name)
            for name in declared_in(Endpoint)
            if name not in ("base_url", "model", "api", "headers")
            and getattr(self, name) not in (None, getattr(Endpoint, name))
        }
        if self.ca_bundle:
            given["ca_bundle"] = shareable(self.ca_bundle)
        if str(self.api_key_env) not in os.environ:
            # It may be the key itself, given by mistake.
            given.pop("api_key_env", None)
        return given

    def address(self, with_url: bool) -> "Address":
        """Return the address that a run stores: hashes of host and path, and the URL if wanted."""
        # `--help` loads this module, and must not wait for the schema.
        from askagain.schema.base import short_digest
        from askagain.schema.run import Address

        url = split_url(self.base_url)
        host = url.netloc.rpartition("@")[2].lower()
        as_given = f"{url.path}/api" if ends_in_api(self.base_url) else url.path
        return Address(
            scheme=url.scheme,
            host_hash=hashlib.sha256(host.encode()).hexdigest()[:8],
            path_hash=short_digest(path)[:8] if (path := url.path.removesuffix("/v1")) else None,
            base_url=urlunsplit((url.scheme, host, as_given, "", "")) if with_url else None,
        )


def split_url(text: str) -> SplitResult:
    """Parse a base URL, adding a scheme if it has none and removing any pasted route.

    The error for an invalid URL never quotes it, since it may hold a key.
    """
    text = text.strip()
    try:
        if "://" not in text:
            bare = urlsplit("//" + text)
            text = f"{'http' if bare.port or _is_local(bare.hostname or '') else 'https'}://{text}"
        url = urlsplit(text)
        host = (url.hostname or "").encode("idna")
        valid = url.scheme in ("http", "https") and bool(host) and url.port != 0
    except ValueError:
        valid = False
    if not valid or not text.isprintable() or " " in text:
        raise InputError("The base URL is not valid. Write it as http://localhost:8080/v1.")
    return url._replace(path=_without_route(url.path.rstrip("/")), fragment="")


def ends_in_api(base_url: str) -> bool:
    """Tell whether the URL ends in /api, which `split_url` removes but some servers need."""
    return bool(re.search(r"[^/]/api/*$", re.split("[?#]", base_url.strip())[0]))


def _without_route(path: str) -> str:
    own = (
        route
        for dialect in all_dialects().values()
        for route in (dialect.route, *dialect.other_routes)
    )
    return min((path.removesuffix(route) for route in (*own, *_OTHER_ROUTES)), key=len)


def _is_local(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".local", ".localhost", ".internal"))
