"""Changing the text of a provider's raw reply: hiding secrets, and putting secrets or ids back.

A stream cuts a text into fragments, and logprobs cut it into tokens, so a secret may be spread over
many JSON strings. The strings at the same JSON path are therefore searched as one text. Whatever is
not changed keeps its bytes.
"""

import json
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from askagain.schema.traces import RawReply
from askagain.secrecy.placeholders import OPENING
from askagain.secrecy.scrubber import Scrubber, Span, fragments_with_spans_replaced

_DATA_LINE = re.compile(r"^data: ?(.*?)\r?$", re.MULTILINE)
# These say which choice, tool call or block a fragment belongs to.
_INDEX_KEYS = ("index", "output_index", "content_index", "summary_index")
# The Responses API repeats these fields of the request.
_ECHOED_FIELDS = ("user", "safety_identifier", "metadata", "tools")
# A tokenizer turns these back into text. Ollama's `context` is the whole conversation.
_TOKEN_ID_FIELDS = ("token_ids", "prompt_token_ids", "prompt_logprobs", "context")

FindSpans = Callable[[str], Sequence[Span]]
"""A function that returns the spans to replace in a text."""


def with_secrets_hidden(
    reply: RawReply, scrubber: Scrubber, *, request_has_secrets: bool
) -> RawReply:
    """Return the reply with its secrets hidden, so that it may be stored.

    If the request or the reply has a secret, token ids are dropped too, since they could spell it.
    """
    events = _events_of(reply.body)
    for event in events:
        _hide_echoed_fields(event, scrubber)
        if reply.status >= 300 or event.is_an_error:
            for string in event.strings():
                string.replace(scrubber.error_text(string.text))
    _replace_spans(events, scrubber.spans)
    # A secret may also be a key or a number, or need its key beside it to be known as one.
    if OPENING in scrubber.text(_body_of(events)) or request_has_secrets:
        for event in events:
            event.is_changed |= _drop_token_ids(event.root)
    return reply.model_copy(update={"body": scrubber.text(_body_of(events))})


def with_text_replaced(reply: RawReply, find: FindSpans) -> RawReply:
    """Replace the spans that `find` gives for each of the reply's texts."""
    events = _events_of(reply.body)
    _replace_spans(events, find)
    return reply.model_copy(update={"body": _body_of(events)})


@dataclass
class _Event:
    """One server-sent event, one JSON line or a whole document, or else the text between two."""

    text: str
    root: list[Any]
    """A list of one item, so that it can be replaced: the JSON value, or else the text."""
    is_json: bool
    is_changed: bool = False

    @property
    def is_an_error(self) -> bool:
        """Tell whether the event is a JSON object that reports an error."""
        value = self.root[0]
        return isinstance(value, dict) and bool(value.get("error") or value.get("type") == "error")

    def strings(self) -> Iterator["_String"]:
        """Yield the event's non-empty string values, each of which can be replaced in place."""
        return _strings_in(self, self.root, 0, () if self.is_json else (id(self),))

    def serialised(self) -> str:
        """Return the event as text, which is the original text unless the event was changed."""
        if not self.is_changed:
            return self.text
        if not self.is_json:
            return str(self.root[0])
        data = json.dumps(self.root[0])
        if not _DATA_LINE.search(self.text):
            return data + self.text[len(self.text.rstrip()) :]
        other_lines = [line for line in self.text.splitlines() if not line.startswith("data:")]
        return "\n".join([*other_lines, f"data: {data}"])


class _String(NamedTuple):
    """One string of an event's JSON. Those with the same path are fragments of one text."""

    event: _Event
    holder: Any
    key: Any
    path: tuple[Hashable, ...]
    parent: Any = None

    @property
    def text(self) -> str:
        """Return the string's current value."""
        return str(self.holder[self.key])

    def replace(self, text: str) -> None:
        """Replace the string in its event, with any token data that would spell the old text."""
        if text == self.text:
            return
        self.holder[self.key], self.event.is_changed = text, True
        # A token's bytes, its id and its alternatives would spell what was replaced.
        if self.key == "token":
            _respell_token(self.holder, text)
            for rank, alternative in enumerate(self.holder.get("top_logprobs") or (), 1):
                _respell_token(alternative, f"[hidden choice {rank}]")
        elif self.path[-1:] == ("tokens",):
            with suppress(LookupError, TypeError, AttributeError):
                logprobs = self.parent["top_logprobs"][self.key].values()
                ranked = {
                    f"[hidden choice {rank}]": logprob for rank, logprob in enumerate(logprobs, 1)
                }
                self.parent["top_logprobs"][self.key] = ranked


def _events_of(body: str) -> list[_Event]:
    """Split a body into events: one JSON document, JSON lines or server-sent events."""
    if (whole := _event(body, body)).is_json:
        return [whole]
    if not _DATA_LINE.search(body):
        return [_event(line, line) for line in re.split(r"(?<=\n)", body)]
    texts = re.split(r"((?:\r?\n){2,})", body)
    return [_event(text, "\n".join(_DATA_LINE.findall(text))) for text in texts]


def _event(text: str, data: str) -> _Event:
    """Make an event of `text`, with `data` as its value if that parses as JSON."""
    try:
        return _Event(text, [json.loads(data)], is_json=True)
    except (ValueError, RecursionError):
        return _Event(text, [text], is_json=False)


def _body_of(events: Sequence[_Event]) -> str:
    """Join the events back into a body."""
    return "".join(event.serialised() for event in events)


def _strings_in(
    event: _Event, holder: Any, key: Any, path: tuple[Hashable, ...], parent: Any = None
) -> Iterator[_String]:
    """Yield the strings under `holder[key]`, with paths that the fragments of one text share."""
    value = holder[key]
    if isinstance(value, str):
        if value and not (value.isspace() and not event.is_json):
            yield _String(event, holder, key, path, parent)
    elif isinstance(value, dict):
        indexes = tuple(str(value[name]) for name in _INDEX_KEYS if name in value)
        for name in value:
            yield from _strings_in(event, value, name, (*path, *indexes, name))
    elif isinstance(value, list) and value and not isinstance(value[0], int | float):
        is_tokens = "logprobs" in path and "top_logprobs" not in path
        for position, item in enumerate(value):
            shares_path = is_tokens or (isinstance(item, dict) and "index" in item)
            yield from _strings_in(
                event, value, position, path if shares_path else (*path, position), holder
            )


def _replace_spans(events: Sequence[_Event], find: FindSpans) -> None:
    """Join the fragments at each path, and replace the spans that `find` gives for that text."""
    by_path: dict[Hashable, list[_String]] = {}
    for event in events:
        for string in event.strings():
            by_path.setdefault(string.path, []).append(string)
    for strings in by_path.values():
        fragments = [string.text for string in strings]
        if spans := find("".join(fragments)):
            replaced = fragments_with_spans_replaced(fragments, spans)
            for string, text in zip(strings, replaced, strict=True):
                string.replace(text)


def _respell_token(entry: Any, text: str) -> None:
    """Give a logprob entry another token text, with bytes to match and no id."""
    if isinstance(entry, dict):
        entry["token"] = text
        entry.pop("id", None)
        if entry.get("bytes") is not None:
            entry["bytes"] = list(text.encode(errors="replace"))


def _hide_echoed_fields(event: _Event, scrubber: Scrubber) -> None:
    """Hide the credentials in the request fields that a reply repeats."""
    value = event.root[0]
    for holder in (value, value.get("response")) if isinstance(value, dict) else ():
        if isinstance(holder, dict):
            echoed = {name: holder[name] for name in _ECHOED_FIELDS if holder.get(name)}
            if (hidden := scrubber.fields(echoed)) != echoed:
                holder.update(hidden)
                event.is_changed = True


def _drop_token_ids(value: Any) -> bool:
    """Clear every list of token ids within a JSON value, and tell whether there was one."""
    has_dropped = False
    if isinstance(value, dict):
        # A tool's arguments may have a field of such a name too.
        for name in (name for name in value if name not in ("input", "arguments")):
            if name in _TOKEN_ID_FIELDS and isinstance(value[name], list) and value[name]:
                value[name], has_dropped = [], True
            has_dropped |= _drop_token_ids(value[name])
    elif isinstance(value, list) and value and not isinstance(value[0], int | float):
        for item in value:
            has_dropped |= _drop_token_ids(item)
    return has_dropped
