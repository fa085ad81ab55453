"""Keeping keys, header values and the host out of all that a server sends back."""

import base64
import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus, unquote, unquote_plus

from askagain.endpoint.target import Endpoint, split_url
from askagain.schema.base import Model
from askagain.schema.privacy import fields_to_scrub
from askagain.schema.response import Failure
from askagain.schema.tokens import Tokens
from askagain.schema.unicode import well_formed

HIDDEN = "[hidden]"

# Placeholders such as "ollama" or "EMPTY" are also words, and model text must not be altered.
_SHORTEST_IN_MODEL_TEXT = 8
_WORD = re.compile("[A-Za-z][a-z]{,14}")
_LONGEST_MESSAGE = 400
_KEY_NAME = re.compile("key|auth|token|secret", re.I)
# Headers and query parameters whose values are no secret. A version is a date, as answers have too.
_PLAIN_NAME = re.compile(
    r"content-type|accept|accept-encoding|connection|alt|(.*[-_])?(version|beta)|apiversion", re.I
)


class Scrubber:
    def __init__(self, endpoint: Endpoint, other_keys: Iterable[str] = ()) -> None:
        url = split_url(endpoint.base_url)
        keys = {endpoint.api_key() or "", unquote(url.password or "")}
        keys |= set(map(_less_scheme, other_keys))
        if url.username:
            pair = f"{unquote(url.username)}:{unquote(url.password or '')}"
            keys |= {base64.b64encode(pair.encode()).decode(), "" if url.password else url.username}
        pairs = [*endpoint.headers.items(), *_query_pairs(url.query)]
        named = [(name, value) for name, value in pairs if not _is_plain(name)]
        values = {part for _, value in named for part in (value, _less_scheme(value))}
        keys |= {_less_scheme(value) for name, value in named if _KEY_NAME.search(name)}
        private = {url.netloc.rpartition("@")[2], url.hostname or "", unquote(url.username or "")}
        long_enough = {each for each in keys | values if len(each) >= _SHORTEST_IN_MODEL_TEXT}
        words = {each for each in long_enough if _WORD.fullmatch(each)}
        self._keys = _pattern(long_enough & keys - words)
        self._in_text = _pattern(long_enough - (words - keys))
        self._in_messages = _pattern(keys | values | private)
        self._numbers = {
            each: number for number, each in enumerate(sorted(_spellings(long_enough)), 1)
        }

    def holds_key(self, text: str) -> bool:
        return bool(self._keys and self._keys.search(text))

    def text(self, text: str) -> str:
        """Model text or metadata, fit to be stored. Texts that differed still differ."""
        text = well_formed(text)
        if self._in_text is None:
            return text
        return self._in_text.sub(lambda match: f"[hidden {self._numbers[match[0]]}]", text)

    def message(self, text: str) -> str:
        """Error text, fit to be stored and short enough to show."""
        text = well_formed(text[: 50 * _LONGEST_MESSAGE])
        text = self._in_messages.sub(HIDDEN, text) if self._in_messages else text
        text = " ".join(re.sub(r"https?://[^\s'\"]+", "[url]", text).split())
        return text if len(text) <= _LONGEST_MESSAGE else text[:_LONGEST_MESSAGE] + "…"

    def clean(self, model: Model) -> None:
        """Scrub a response in place: every field that is not known to be plain."""
        for name in fields_to_scrub(type(model)):
            if (value := getattr(model, name)) and (clean := self.value(value)) is not value:
                setattr(model, name, clean)

    def value(self, value: Any) -> Any:
        """Any JSON or model, fit to be stored."""
        match value:
            case str():
                return self.text(value)
            case Failure():
                value.message = self.message(value.message)
                self.clean(value)
            case Tokens():
                return self._tokens(value)
            case Model():
                self.clean(value)
            case list() | tuple():
                return type(value)(map(self.value, value))
            case dict():
                return {self.value(key): self.value(item) for key, item in value.items()}
        return value

    def _tokens(self, tokens: Tokens) -> Tokens | None:
        """None where the tokens spell a secret, which could be read back from them."""
        if self._in_text is None:
            return tokens
        others = "".join(text for top in tokens.top for text, _ in top)
        return None if self._in_text.search(f"{''.join(tokens.text)}\n{others}") else tokens


def _is_plain(name: str) -> bool:
    # Some gateways take the model's name in a header, and that name is no secret.
    is_model = "model" in name.lower() and not _KEY_NAME.search(name)
    return is_model or bool(_PLAIN_NAME.fullmatch(name))


def _query_pairs(query: str) -> list[tuple[str, str]]:
    """Each value as written and as a server may read it: to some, + is a space."""
    pairs = [part.partition("=") for part in query.split("&")]
    return [
        (unquote(name), reading)
        for name, _, value in pairs
        for reading in (value, unquote(value), unquote_plus(value))
    ]


def _less_scheme(value: str) -> str:
    """A header's credentials without the word before them, such as Bearer."""
    return value.partition(" ")[2] or value


def _spellings(secrets: set[str]) -> set[str]:
    return {
        spelling
        for secret in secrets - {""}
        for spelling in (
            secret,
            quote(secret),
            quote(secret, safe=""),
            quote_plus(secret),
            json.dumps(secret)[1:-1],
            secret.replace("/", "\\/"),
        )
    }


def _pattern(secrets: set[str]) -> re.Pattern[str] | None:
    alternatives = [
        re.escape(s) if len(s) >= _SHORTEST_IN_MODEL_TEXT else rf"(?<!\w){re.escape(s)}(?!\w)"
        for s in sorted(_spellings(secrets), key=len, reverse=True)
    ]
    return re.compile("|".join(alternatives)) if alternatives else None
