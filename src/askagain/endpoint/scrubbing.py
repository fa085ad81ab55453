"""Keeping keys, header values and the host out of all that a server sends back."""

import base64
import json
import re
from urllib.parse import parse_qsl, quote, unquote

from askagain.endpoint.target import Endpoint, split_url
from askagain.schema.response import Response, Tokens, ToolCall

HIDDEN = "[hidden]"

# Placeholders such as "ollama" or "EMPTY" are also words, and model text must not be altered.
_SHORTEST_IN_MODEL_TEXT = 8
_LONGEST_MESSAGE = 400
_PUBLIC_HEADERS = ("content-type", "accept", "accept-encoding", "connection")


class Scrubber:
    def __init__(self, endpoint: Endpoint) -> None:
        url = split_url(endpoint.base_url)
        keys = {endpoint.api_key() or "", unquote(url.password or "")}
        if url.username:
            pair = f"{unquote(url.username)}:{unquote(url.password or '')}"
            keys |= {base64.b64encode(pair.encode()).decode(), "" if url.password else url.username}
        headers = {n: v for n, v in endpoint.headers.items() if n.lower() not in _PUBLIC_HEADERS}
        named = [*headers.items(), *parse_qsl(url.query)]
        values = {part for _, value in named for part in (value, value.rpartition(" ")[2])}
        keys |= {
            v.rpartition(" ")[2] for n, v in named if re.search("key|auth|token|secret", n, re.I)
        }
        private = {url.netloc.rpartition("@")[2], url.hostname or "", unquote(url.username or "")}
        self._keys = _pattern({k for k in keys if len(k) >= _SHORTEST_IN_MODEL_TEXT})
        self._in_text = _pattern({s for s in keys | values if len(s) >= _SHORTEST_IN_MODEL_TEXT})
        self._in_messages = _pattern(keys | values | private)

    def holds_key(self, text: str) -> bool:
        return bool(self._keys and self._keys.search(text))

    def text(self, text: str) -> str:
        """Model text or metadata, fit to be stored."""
        text = _well_formed(text)
        return self._in_text.sub(HIDDEN, text) if self._in_text else text

    def message(self, text: str) -> str:
        """Error text, fit to be stored and short enough to show."""
        text = _well_formed(text[: 50 * _LONGEST_MESSAGE])
        text = self._in_messages.sub(HIDDEN, text) if self._in_messages else text
        text = " ".join(re.sub(r"https?://[^\s'\"]+", "[url]", text).split())
        return text if len(text) <= _LONGEST_MESSAGE else text[:_LONGEST_MESSAGE] + "…"

    def clean(self, response: Response) -> None:
        for name in (
            "content",
            "reasoning",
            "finish_reason",
            "id",
            "model",
            "fingerprint",
            "provider",
        ):
            if (value := getattr(response, name)) and (clean := self.text(value)) != value:
                setattr(response, name, clean)
        if response.tool_calls:
            response.tool_calls = tuple(
                ToolCall(name=self.text(call.name), arguments=self.text(call.arguments))
                for call in response.tool_calls
            )
        if response.error:
            response.error.message = self.message(response.error.message)
        if response.tokens:
            response.tokens = self._tokens(response.tokens)

    def _tokens(self, tokens: Tokens) -> Tokens | None:
        """None where the tokens spell a secret, which could be read back from them."""
        chosen = "".join(tokens.text)
        others = "".join(text for top in tokens.top for text, _ in top)
        if self._in_text and self._in_text.search(f"{chosen}\n{others}"):
            return None
        if _SURROGATE.search(chosen + others):
            tokens.text = [_well_formed(text) for text in tokens.text]
            tokens.top = [[(_well_formed(text), p) for text, p in top] for top in tokens.top]
        return tokens


_SURROGATE = re.compile("[\ud800-\udfff]")


def _well_formed(text: str) -> str:
    """Join surrogate pairs that chunks split, and spell out lone halves, as UTF-8 has none."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    joined = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    return joined.encode("utf-8", "backslashreplace").decode()


def _pattern(secrets: set[str]) -> re.Pattern[str] | None:
    spellings = {
        spelling
        for secret in secrets
        if secret
        for spelling in (
            secret,
            quote(secret, safe=""),
            json.dumps(secret)[1:-1],
            secret.replace("/", "\\/"),
        )
    }
    alternatives = [
        re.escape(s) if len(s) >= _SHORTEST_IN_MODEL_TEXT else rf"(?<!\w){re.escape(s)}(?!\w)"
        for s in sorted(spellings, key=len, reverse=True)
    ]
    return re.compile("|".join(alternatives)) if alternatives else None
