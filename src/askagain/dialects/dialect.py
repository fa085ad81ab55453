"""What a dialect must say about its API. Outside them, requests are as `neutral` describes."""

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
    route: str
    """The path of a request, below the base URL."""
    other_routes: tuple[str, ...] = ()
    """Where some servers take the very same requests."""
    is_under_v1 = True
    """False for an engine's own route, which is beside /v1."""
    streams_lines = False
    """JSON lines in place of server-sent events."""
    content_fields: tuple[str, ...] = ("messages", "prompt", "tools")
    """The fields of a body that are the prompt. All others are parameters."""
    nested_in: str | None = None
    """The field that holds the sampling values, if they are not at the top."""
    image_mark = '"type":"image_url"'
    """What the compact JSON of a body holds for each image."""
    own_settings: tuple[str, ...] = ()
    """Settings that only some APIs take, and this one does."""
    lacks: tuple[str, ...] = ()
    """By their common names, parameters that this API does not have."""
    min_cap = 1
    """The lowest token cap that its definition allows."""
    headers: Mapping[str, str] = MappingProxyType({})
    """Sent with every request."""
    chat_api = "chat"
    """Where an audit sends a body that is only likely to be for this API."""
    gives: Gives = "text"
    list_fields: tuple[str, ...] = ()
    """The fields that may hold a list of items, each of which gets its own answer."""
    is_always_a_list = False
    takes_n = False

    @property
    def usual_path(self) -> str:
        return f"/v1{self.route}" if self.is_under_v1 else self.route

    def auth_headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"}

    @abstractmethod
    def encode(self, body: Json) -> Json:
        """A neutral body with its content as this API takes it. Raises CannotSendError."""

    def recognises(self, body: Json) -> Certainty | None:
        """Whether its fields show that a user's body was written for this API."""
        return None

    def neutral(self, body: Json) -> Json | None:
        """The reverse of `encode`, with the parameters. None if its bodies are neutral already.

        What has no neutral form is kept as it is. A body of the wrong shape may raise anything.
        """
        return None

    def only_here(self, body: Json) -> str | None:
        """What a body of this API has that no other can be sent."""
        return None

    def with_system(self, body: Json, system: str) -> Json:
        """A body of this API with this system message in place of its own."""
        return body | {"messages": with_system_message(body["messages"], system)}

    def common_form(self, parameters: Json) -> Json:
        """A copy of the parameters under their common names, so that sources can be merged."""
        return dict(parameters)

    def wire_form(self, fields: Json) -> Json:
        """The reverse: it puts the cap, the seed and the logprobs where this API wants them."""
        return fields

    @abstractmethod
    def decode(self, payload: Json, reply: Reply) -> None:
        """Add one event, line or whole document to the reply.

        A payload of the wrong shape may raise whatever it raises, and the response is malformed.
        """

    def misplaced_in(self, parameters: Json) -> Json:
        """Those that this API takes in another place, or not at all."""
        sent = self.wire_form(self.common_form(parameters))
        return {k: v for k, v in parameters.items() if v is not None and k not in sent}

    def content_of(self, body: Json) -> Json:
        return {key: body[key] for key in self.content_fields if key in body}

    def parameters_of(self, body: Json) -> Json:
        return {key: value for key, value in body.items() if key not in self.content_fields}

    def request(self, prompt: Prompt, parameters: Json) -> Json:
        return parameters | self.content_of(prompt.body)

    def item_count(self, body: Json) -> int:
        """How many answers one response to it holds."""
        n = body.get("n") if self.takes_n else None
        return max(len(self._listed(body)[1]), 1) * (n if isinstance(n, int) and n > 1 else 1)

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
        """For each of those answers, the body that asks for it alone."""
        field, items = self._listed(body)
        bare = less(body, "n") if self.takes_n else body
        alone = [bare | {field: [each] if self.is_always_a_list else each} for each in items]
        copies = self.item_count(body) // max(len(items), 1)
        return [each for each in alone or [bare] for _ in range(copies)]

    def as_list(self, bodies: Sequence[Json]) -> Json:
        """The reverse, with the parameters of the first."""
        field = next(name for name in self.list_fields if name in bodies[0])
        items = [item for body in bodies for item in self._listed(body)[1] or [body[field]]]
        return bodies[0] | {field: items}

    def _listed(self, body: Json) -> tuple[str, list[Any]]:
        for field in self.list_fields:
            # A list of numbers is the token ids of one text.
            if isinstance(given := body.get(field), list) and given and type(given[0]) is not int:
                return field, given
        return "", []

    def plain_content(self, text: str) -> Json:
        """The content of a filler or trial request."""
        return self.content_of(self.encode({"messages": [{"role": "user", "content": text}]}))

    def cap(self, parameters: Json) -> int | None:
        fields = self.common_form(parameters)
        caps = [fields.get(key) for key in CAP_FIELDS]
        return max((cap for cap in caps if isinstance(cap, int) and cap > 0), default=None)

    def min_cap_for(self, parameters: Json) -> int:
        return self.min_cap

    def with_cap(self, parameters: Json, cap: int) -> Json:
        """Another token cap, in the spelling that the parameters use. Uncapped ones stay so."""
        fields = self.common_form(parameters)
        cap = max(cap, min(self.min_cap_for(parameters), self.cap(parameters) or 1))
        return self.wire_form(fields | {key: cap for key in CAP_FIELDS if key in fields})
