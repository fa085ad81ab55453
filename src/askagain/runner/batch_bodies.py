"""The request bodies of one batch: the measured ones, those before them, and the background load.

The text of the unmeasured requests is model-written. A stored diagnosis names only their kinds, so
a change here changes what its repro.py sends.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any, Self

from askagain.dialects import DEFAULT_API, dialect_named
from askagain.dialects.dialect import Dialect
from askagain.dialects.neutral import conversation, less
from askagain.dialects.reply import split
from askagain.difference.leaks import CANARY
from askagain.engines.request_fields import PROMPT_BOUND
from askagain.runner.order import Repeat
from askagain.runner.requests import min_cap_of
from askagain.runner.twins import extra_fields, twins_of
from askagain.schema.base import Json
from askagain.schema.batches import BackgroundKind, Before, Setup
from askagain.schema.plan import SEED_FIELDS, Arm, Prompt, RequestGroup
from askagain.schema.response import Response
from askagain.schema.run import Run

# The unmeasured requests of a diagnosis. The text is model-written.
#
# A stored diagnosis names only their kinds, so a change here changes what its repro.py sends.

FRESH_TAG = "<fresh tag>"
"""Stands where each request gets characters of its own, so that no cache can answer it."""

OTHER_QUESTION = f"{CANARY.title()} asks: {CANARY}, how do {CANARY} bees swarm, {CANARY}?"

_TEXT = f"{CANARY.title()} {FRESH_TAG}: describe {CANARY} tides at {CANARY} length, {CANARY}"
_BRIEF_TEXT = f"Describe {CANARY} {FRESH_TAG} tides, {CANARY}"
_PLAIN_EVERY = 3
PLAIN_SLOT = _PLAIN_EVERY - 1
"""Its request has no system message, which a few templates refuse."""

_WORDS = (
    "The old road runs from the mill to the coast and on past the low farms where the people keep"
    " sheep and grow corn in long thin fields that lie still all through the cold part of the year."
).split()
_SCHEMA = {
    "type": "object",
    "properties": {CANARY: {"type": "string"}},
    "required": [CANARY],
    "additionalProperties": False,
}
_UNSEEDED: Json = {"seed": None, "random_seed": None}
_CHANGES: dict[BackgroundKind, Json] = {
    "sampling": {"temperature": 0.9, "top_p": 0.8},
    "unseeded": {"temperature": 1} | _UNSEEDED,
    "schema": {
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "answer", "schema": _SCHEMA},
        }
    },
}


def plain_words(count: int) -> str:
    """Each is about one token."""
    return " ".join(islice(cycle(_WORDS), count))


def messages_of(kind: BackgroundKind, long_words: int, slot: int) -> list[Json]:
    """An engine splits a batch by its shortest prompt, so most of the company is shorter than any.

    A system message of its own keeps a chat template from adding a longer one.
    """
    if kind == "alike" and slot % _PLAIN_EVERY != PLAIN_SLOT:
        return conversation(_BRIEF_TEXT, system=CANARY.title())
    if kind in ("long", "holding"):
        words = plain_words(long_words).split()
        words[::8] = [CANARY] * len(words[::8])
        return conversation(f"{_TEXT}. {' '.join(words)} {CANARY}")
    # Some servers refuse a JSON response format unless the messages mention JSON.
    return conversation(f"{_TEXT}, in {CANARY} JSON" if kind == "schema" else _TEXT)


def changes_of(kind: BackgroundKind) -> Json:
    """How its parameters differ from the measured request's. Null removes one."""
    return _CHANGES.get(kind, {})


_COMPANY_OUTLASTS = 3
_PREVIOUS_TOKENS = 8
_UNCAPPED = 256


@dataclass(frozen=True)
class Bodies:
    """An arm's bodies. Their cache salts and fresh tags are still placeholders."""

    dialect: Dialect
    arm: Arm
    users: Sequence[Prompt]
    """All of the user's own prompts."""
    refused: Collection[str]
    """The fields that the server does not take."""
    min_cap: int

    @classmethod
    def of(cls, run: Run, arm: Arm) -> Self:
        users = [prompt for prompt in run.prompts if not prompt.own]
        refused = {change.field for change in run.preflight if change.action == "dropped"}
        return cls(dialect_named(run.api or DEFAULT_API), arm, users, refused, min_cap_of(run))

    @property
    def setup(self) -> Setup:
        assert self.arm.setup
        return self.arm.setup

    def measured(self, prompt: Prompt, repeat: int = 0) -> Json:
        parameters = self._group(prompt).parameters
        if self.arm.vary_seed:
            parameters = with_seed_raised(self.dialect, parameters, repeat)
        return self.dialect.request(prompt, parameters)

    def all_measured(self, prompts: Sequence[Prompt]) -> list[Json]:
        """One for each prompt, or one for them all where they go as its items."""
        bodies = list(map(self.measured, prompts))
        if self.setup.rows == "choices":
            return [bodies[0] | {"n": len(bodies)}]
        return [self.dialect.as_list(bodies)] if self.setup.rows else bodies

    def results_in(self, response: Response, repeats: Sequence[Repeat]) -> list[Response]:
        """The reverse: a response for each of those that the request was for."""
        are_scores = self.dialect.gives == "scores"
        items = (
            split(response, len(repeats), are_scores=are_scores) if self.setup.rows else [response]
        )
        for item, repeat in zip(items, repeats, strict=True):
            item.prompt_id, item.repeat = repeat
        return items

    def before(self, prompts: Sequence[Prompt]) -> list[tuple[Before, Json]]:
        """What is served first, one at a time."""
        distinct = list({prompt.id: prompt for prompt in prompts}.values())
        bodies: list[tuple[Before, Json]] = []
        for kind in self.setup.before:
            if kind == "other":
                bodies.append((kind, self.filler(prompts[0], "alike", _PREVIOUS_TOKENS)))
            elif kind == "twin":
                bodies += [(kind, twin) for prompt in distinct if (twin := self._twin(prompt))]
            elif self.setup.rows:
                continue
            # Under load, a request's own copy matters only for what it leaves in the cache.
            elif self.setup.k == 1 or self.setup.cache == "asis":
                bodies += [(kind, self._lead_in(prompt, kind)) for prompt in distinct]
        return bodies

    def beside(self, prompts: Sequence[Prompt], turn: int) -> list[tuple[BackgroundKind, Json]]:
        """The company. Where there is no room for every kind, `turn` moves them round."""
        measured = 1 if self.setup.rows else len(prompts)
        room, kinds = max(self.setup.k - measured, 0), self.setup.company
        start = turn * room if room < len(kinds) else 0
        lead = prompts[0]
        cap = (self._group(lead).cap or _UNCAPPED) + _COMPANY_OUTLASTS
        others = cycle(
            [each for each in self.users if each.id != (lead.source or lead.id)] or [lead]
        )

        def body(kind: BackgroundKind, slot: int) -> Json:
            if kind == "own":
                return self.measured(next(others))
            if kind == "twin":
                return less(self.measured(lead), *extra_fields(lead.body, self.dialect))
            return self.filler(lead, kind, cap, slot)

        kinds_in_turn = islice(cycle(kinds), start, start + room)
        return [(kind, body(kind, slot)) for slot, kind in enumerate(kinds_in_turn)]

    def filler(self, like: Prompt, kind: BackgroundKind, cap: int, slot: int = PLAIN_SLOT) -> Json:
        """It streams, which shows how many the server works on at once."""
        fields = self.dialect.common_form(self._group(like).parameters)
        fields = {key: value for key, value in fields.items() if key not in PROMPT_BOUND}
        fields |= less(changes_of(kind), *self.refused)
        streaming = {"stream": True, "stream_options": {"include_usage": True}}
        if "stream" not in self.refused:
            fields |= less(streaming, *self.refused)
        parameters = self.dialect.wire_form({k: v for k, v in fields.items() if v is not None})
        messages = messages_of(kind, self.setup.long_words, slot)
        content = self.dialect.content_of(self.dialect.encode({"messages": messages}))
        return self.dialect.with_cap(parameters, max(cap, self.min_cap)) | content

    def _lead_in(self, prompt: Prompt, kind: Before) -> Json:
        """It is there for its prompt, so one token of its answer will do."""
        parameters = self.dialect.with_cap(self._group(prompt).parameters, self.min_cap)
        content = prompt.primer if kind == "opening" else None
        return parameters | (content or self.dialect.content_of(prompt.body))

    def _twin(self, prompt: Prompt) -> Json | None:
        """It is sent as the request is, but for what sets it apart."""
        twin = twins_of(prompt, self.users, self.dialect).get(self.setup.twin or "")
        if twin is None:
            return None
        ours, theirs = (extra_fields(body, self.dialect) for body in (prompt.body, twin))
        parameters = less(
            self.dialect.with_cap(self._group(prompt).parameters, self.min_cap), *ours
        )
        return parameters | {name: twin[name] for name in theirs} | self.dialect.content_of(twin)

    def _group(self, prompt: Prompt) -> RequestGroup:
        return self.arm.group_of(prompt.source or prompt.id) or self.arm.requests[0]


def with_seed_raised(dialect: Dialect, parameters: Json, offset: int) -> Json:
    fields = dialect.common_form(parameters)
    return dialect.wire_form(fields | {k: fields[k] + offset for k in SEED_FIELDS if k in fields})


def with_text_replaced(value: Any, old: str, new: str) -> Any:
    """In every string of a JSON value."""
    if isinstance(value, dict):
        return {key: with_text_replaced(each, old, new) for key, each in value.items()}
    if isinstance(value, list):
        return [with_text_replaced(each, old, new) for each in value]
    return value.replace(old, new) if isinstance(value, str) else value
