"""The secrets of an endpoint: its key, its headers and its URL."""

import base64
from collections.abc import Iterator
from urllib.parse import unquote

from askagain.endpoint.target import Endpoint, split_url
from askagain.secrecy import names
from askagain.secrecy.scrubber import Scrubber


def teach(scrubber: Scrubber, endpoint: Endpoint) -> None:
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
    keys = (key for _, key in _keys(endpoint) if len(key) >= names.SHORTEST_IN_TEXT)
    return any(key in text for key in keys if not names.is_a_word(key))


def _keys(endpoint: Endpoint) -> Iterator[tuple[str, str]]:
    url = split_url(endpoint.base_url)
    if key := endpoint.api_key():
        yield "api_key", key
    if url.username:
        user, password = unquote(url.username), unquote(url.password or "")
        yield "password", password or user
        yield "login", base64.b64encode(f"{user}:{password}".encode()).decode()
    for name, value in _sent_values(endpoint):
        if names.names_a_secret(name):
            yield name, names.less_scheme(value)


def _sent_values(endpoint: Endpoint) -> list[tuple[str, str]]:
    pairs = list(endpoint.headers.items())
    for part in split_url(endpoint.base_url).query.split("&"):
        name, _, value = part.partition("=")
        pairs += [(unquote(name), reading) for reading in names.readings(value)]
    return [(name, value) for name, value in pairs if value and not names.is_plain(name)]
