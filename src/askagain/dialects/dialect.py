"""The base class of dialects, each of which translates requests and replies for one API.

Outside the dialects, a request body is in the neutral form of `neutral.py`, which is that of chat
completions. A body's content is the fields that make up the prompt, and all its other fields are
parameters. The cap is the limit on generated tokens, such as `max_tokens`.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal

from askagain.dialects.neutral import less, with_system_message
from askagain.dialects.reply import Reply
from askagain.schema.base import Json
from askagain.schema.plan import CAP_FIELDS, Prompt

Certainty = Literal["certain", "likely"]
Gives = Literal["text", "vectors", "scores"]


class CannotSendError(ValueError):
    """A prompt has something that this API cannot express. The message says what."""

    def __init__(self, what: str, better_api: str = "chat") -> None:
        super().__init__(what)
        self.better_api = better_api


class Dialect(ABC):
    """The description of one API: its route, its request bodies and how to decode its replies."""

    route: str
    """The path of a request, below the base URL."""
    other_routes: tuple[str, ...] = ()
    """Other paths at which some servers accept the same requests."""
    is_under_v1 = True
    """False for an engine's own route, which is beside /v1."""
    streams_lines = False
    """Whether a stream is JSON Lines instead of server-sent events."""
    content_fields: tuple[str, ...] = ("messages", "prompt", "tools")
    """The fields of a body that are the prompt. All others are parameters."""
    nested_in: str | None = None
    """The field that holds the sampling values, if they are not at the top."""
    image_mark = '"type":"image_url"'
    """The substring that the compact JSON of a body holds for each image."""
    own_settings: tuple[str, ...] = ()
    """Settings that only some APIs take, and this one does."""
    lacks: tuple[str, ...] = ()
    """The common names of the parameters that this API does not have."""
    min_cap = 1
    """The lowest token cap that the API's definition allows."""
    headers: Mapping[str, str] = MappingProxyType({})
    """The headers that are sent with every request."""
    chat_api = "chat"
    """The API to which an audit sends a body that is only likely to be for this one."""
    gives: Gives = "text"
    """What the API returns: generated text, embedding vectors or rerank scores."""
    list_fields: tuple[str, ...] = ()
    """The fields that may hold a list of items, each of which gets its own answer."""
    is_always_a_list = False
    """Whether even a single item must be sent in a list."""
    takes_n = False
    """Whether the parameter `n` asks for several choices."""

    @property
    def default_path(self) -> str:
        """Return the standard path of a request, with /v1 if the route is under it."""
        return f"/v1{self.route}" if self.is_under_v1 else self.route

    def auth_headers(self, key: str) -> dict[str, str]:
        """Return the headers that carry an API key."""
        return {"Authorization": f"Bearer {key}"}

    @abstractmethod
    def encode(self, body: Json) -> Json:
        """Convert the content of a neutral body to this API's form, or raise CannotSendError."""

    def recognises(self, body: Json) -> Certainty | None:
        """Tell how surely a body's fields show that it was written for this API, if they do."""
        return None

    def neutral(self, body: Json) -> Json | None:
        """Convert a body of this API, with its parameters, to the neutral form.

        This reverses `encode`. It returns None if the API's bodies are neutral already. Whatever
        has no neutral form is kept as it is. A body of the wrong shape may raise any exception.
        """
        return None

    def exclusive_feature(self, body: Json) -> str | None:
        """Name a feature of this body that cannot be sent to any other API, if it has one."""
        return None

    def with_system(self, body: Json, system: str) -> Json:
        """Return a body of this API with the given system message in place of its own."""
        return body | {"messages": with_system_message(body["messages"], system)}

    def common_form(self, parameters: Json) -> Json:
        """Copy the parameters under their common names, so that several sources can be merged."""
        return dict(parameters)

    def wire_form(self, fields: Json) -> Json:
        """Convert parameters from their common names to this API's, reversing `common_form`.

        It puts the cap, the seed and the logprobs where this API wants them.
        """
        return fields

    @abstractmethod
    def decode(self, payload: Json, reply: Reply) -> None:
        """Add one event, line or whole document to the reply.

        A payload of the wrong shape may raise any exception, and the response then counts as
        malformed.
        """

    def misplaced_in(self, parameters: Json) -> Json:
        """Return the parameters that this API takes under another key, or not at all."""
        sent = self.wire_form(self.common_form(parameters))
        return {
            key: value for key, value in parameters.items() if value is not None and key not in sent
        }

    def content_of(self, body: Json) -> Json:
        """Return the fields of a body that make up the prompt."""
        return {key: body[key] for key in self.content_fields if key in body}

    def parameters_of(self, body: Json) -> Json:
        """Return the fields of a body that are not part of the prompt."""
        return {key: value for key, value in body.items() if key not in self.content_fields}

    def request(self, prompt: Prompt, parameters: Json) -> Json:
        """Build a request body from a prompt's content and the given parameters."""
        return parameters | self.content_of(prompt.body)

    def item_count(self, body: Json) -> int:
        """Return how many answers one response to this body holds."""
        n = body.get("n") if self.takes_n else None
        return max(len(self._list_field(body)[1]), 1) * (n if isinstance(n, int) and n > 1 else 1)

    def check_items(self, body: Json) -> None:
        """Raise ValueError, naming the item, if a list holds something that is no input."""
        for field in self.list_fields:
            items = body.get(field)
            if not isinstance(items, list) or all(type(item) is int for item in items):
                continue
            for number, item in enumerate(items, 1):
                is_token_ids = isinstance(item, list) and {type(token) for token in item} == {int}
                if not (isinstance(item, str) or (item and isinstance(item, dict)) or is_token_ids):
                    raise ValueError(
                        f"item {number:,} of `{field}` is {json.dumps(item)[:20]}, which is no"
                        " text. Remove it, or write it as a string."
                    )

    def items_of(self, body: Json) -> list[Json]:
        """Return, for each answer that a body asks for, a body that asks for that one alone."""
        field, items = self._list_field(body)
        without_n = less(body, "n") if self.takes_n else body
        alone = [without_n | {field: [item] if self.is_always_a_list else item} for item in items]
        copies = self.item_count(body) // max(len(items), 1)
        return [item_body for item_body in alone or [without_n] for _ in range(copies)]

    def as_list(self, bodies: Sequence[Json]) -> Json:
        """Merge bodies into one that lists all their items and has the first one's parameters.

        This reverses `items_of`.
        """
        field = next(name for name in self.list_fields if name in bodies[0])
        items = [item for body in bodies for item in self._list_field(body)[1] or [body[field]]]
        return bodies[0] | {field: items}

    def _list_field(self, body: Json) -> tuple[str, list[Any]]:
        """Return the name of the field that lists items and those items, or empty values."""
        for field in self.list_fields:
            # A list of numbers is the token ids of one text.
            if isinstance(given := body.get(field), list) and given and type(given[0]) is not int:
                return field, given
        return "", []

    def plain_content(self, text: str) -> Json:
        """Return the content of a request with one user message, for filler or trial requests."""
        return self.content_of(self.encode({"messages": [{"role": "user", "content": text}]}))

    def cap(self, parameters: Json) -> int | None:
        """Return the largest positive token cap in the parameters, or None if there is none."""
        fields = self.common_form(parameters)
        caps = [fields.get(key) for key in CAP_FIELDS]
        return max((cap for cap in caps if isinstance(cap, int) and cap > 0), default=None)

    def min_cap_for(self, parameters: Json) -> int:
        """Return the lowest token cap that the API allows with these parameters."""
        return self.min_cap

    def with_cap(self, parameters: Json, cap: int) -> Json:
        """Return the parameters with another token cap, under the key that they already use.

        Parameters without a cap stay without one. A cap below the API's minimum is raised to that
        minimum, or to the existing cap if that is lower.
        """
        fields = self.common_form(parameters)
        cap = max(cap, min(self.min_cap_for(parameters), self.cap(parameters) or 1))
        return self.wire_form(fields | {key: cap for key in CAP_FIELDS if key in fields})
