"""The request bodies of one batch: the measured ones, those before them, and the background load.

A batch is a few requests that start together, and its arm's `Setup` says how they are sent. The
unmeasured requests are full of a canary word, which shows if their text leaks into a measured
answer.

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
from askagain.runner.long_text import STORY
from askagain.runner.order import Repeat
from askagain.runner.requests import min_cap_of
from askagain.runner.twins import TURN_ANSWERED, extra_fields, tokens_of_the_turn_before, twins_of
from askagain.schema.base import Json
from askagain.schema.batches import BackgroundKind, Before, Setup
from askagain.schema.plan import SEED_FIELDS, Arm, Prompt, RequestGroup
from askagain.schema.response import Response
from askagain.schema.run import Run

FRESH_TAG = "<fresh tag>"
"""A placeholder that each request fills with its own characters, so that no cache can answer it."""

UNRELATED_PROMPT = f"{CANARY.title()} asks: {CANARY}, how do {CANARY} bees swarm, {CANARY}?"

_TEXT = f"{CANARY.title()} {FRESH_TAG}: describe {CANARY} tides at {CANARY} length, {CANARY}"
_BRIEF_TEXT = f"Describe {CANARY} {FRESH_TAG} tides, {CANARY}"
_PLAIN_EVERY = 3
PLAIN_SLOT = _PLAIN_EVERY - 1
"""A slot whose background request has no system message, since a few templates refuse one."""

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
# Background requests get this many more tokens, so that they outlast the measured request.
_BACKGROUND_EXTRA_TOKENS = 3
# The token cap of an unrelated request that is served before the measured one.
_PREVIOUS_TOKENS = 8
# Stands in for the token cap of a measured request that has none.
_UNCAPPED = 256


def plain_words(count: int) -> str:
    """Return `count` words of plain prose, each of which is about one token."""
    return " ".join(islice(cycle(_WORDS), count))


def messages_of(kind: BackgroundKind, long_words: int, slot: int) -> list[Json]:
    """Return the messages of the background request of this kind in this slot.

    An engine splits a batch by its shortest prompt, so most of the background load is shorter than
    any other prompt. A system message of its own keeps a chat template from adding a longer one.
    """
    if kind == "alike" and slot % _PLAIN_EVERY != PLAIN_SLOT:
        return conversation(_BRIEF_TEXT, system=CANARY.title())
    if kind == "lengthy":
        return conversation(f"{CANARY.title()} {FRESH_TAG}: {STORY.format(f'{CANARY} the sailor')}")
    if kind in ("long", "holding"):
        words = plain_words(long_words).split()
        words[::8] = [CANARY] * len(words[::8])
        return conversation(f"{_TEXT}. {' '.join(words)} {CANARY}")
    # Some servers refuse a JSON response format unless the messages mention JSON.
    return conversation(f"{_TEXT}, in {CANARY} JSON" if kind == "schema" else _TEXT)


def parameter_changes(kind: BackgroundKind) -> Json:
    """Return the parameters in which this kind of background request differs from a measured one.

    A value of None removes the parameter.
    """
    return _CHANGES.get(kind, {})


@dataclass(frozen=True)
class Bodies:
    """Builds an arm's request bodies. Their cache salts and fresh tags are still placeholders."""

    dialect: Dialect
    arm: Arm
    users: Sequence[Prompt]
    """All of the user's own prompts."""
    refused: Collection[str]
    """The fields that the server does not take."""
    min_cap: int

    @classmethod
    def of(cls, run: Run, arm: Arm) -> Self:
        """Return the builder for an arm, using what the run's preflight learned of the server."""
        users = [prompt for prompt in run.prompts if not prompt.own]
        refused = {change.field for change in run.preflight if change.action == "dropped"}
        return cls(dialect_named(run.api or DEFAULT_API), arm, users, refused, min_cap_of(run))

    @property
    def setup(self) -> Setup:
        """Return the arm's setup, which every arm that is sent in batches has."""
        assert self.arm.setup
        return self.arm.setup

    def measured(self, prompt: Prompt, repeat: int = 0) -> Json:
        """Return the body of the measured request for one repeat of a prompt."""
        parameters = self._group(prompt).parameters
        if self.arm.vary_seed:
            parameters = with_seed_raised(self.dialect, parameters, repeat)
        return self.dialect.request(prompt, parameters)

    def all_measured(self, prompts: Sequence[Prompt]) -> list[Json]:
        """Return a body for each prompt, or one body if they go as the items of one request."""
        bodies = list(map(self.measured, prompts))
        if self.setup.rows == "choices":
            return [bodies[0] | {"n": len(bodies)}]
        return [self.dialect.as_list(bodies)] if self.setup.rows else bodies

    def split_response(self, response: Response, repeats: Sequence[Repeat]) -> list[Response]:
        """Return a response for each repeat that the request was for, undoing `all_measured`."""
        are_scores = self.dialect.gives == "scores"
        items = (
            split(response, len(repeats), are_scores=are_scores) if self.setup.rows else [response]
        )
        for item, repeat in zip(items, repeats, strict=True):
            item.prompt_id, item.repeat = repeat
        return items

    def before(self, prompts: Sequence[Prompt]) -> list[tuple[Before, Json]]:
        """Return the kind and body of each request that is served, one at a time, before these."""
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
                bodies += [(kind, self._warm_up(prompt, kind)) for prompt in distinct]
        return bodies

    def beside(self, prompts: Sequence[Prompt], turn: int) -> list[tuple[BackgroundKind, Json]]:
        """Return the kind and body of each request of the background load.

        If the free slots cannot hold every kind, `turn` rotates which kinds are sent.
        """
        measured = 1 if self.setup.rows else len(prompts)
        free_slots, kinds = max(self.setup.k - measured, 0), self.setup.company
        start = turn * free_slots if free_slots < len(kinds) else 0
        first = prompts[0]
        cap = (self._group(first).cap or _UNCAPPED) + _BACKGROUND_EXTRA_TOKENS
        others = cycle(
            [prompt for prompt in self.users if prompt.id != (first.source or first.id)] or [first]
        )

        def body(kind: BackgroundKind, slot: int) -> Json:
            if kind == "own":
                return self.measured(next(others))
            if kind == "twin":
                return less(self.measured(first), *extra_fields(first.body, self.dialect))
            return self.filler(first, kind, cap, slot)

        kinds_in_turn = islice(cycle(kinds), start, start + free_slots)
        return [(kind, body(kind, slot)) for slot, kind in enumerate(kinds_in_turn)]

    def filler(self, like: Prompt, kind: BackgroundKind, cap: int, slot: int = PLAIN_SLOT) -> Json:
        """Return a background request that takes its parameters from the prompt `like`.

        It streams, which shows how many requests the server works on at once.
        """
        fields = self.dialect.common_form(self._group(like).parameters)
        fields = {key: value for key, value in fields.items() if key not in PROMPT_BOUND}
        fields |= less(parameter_changes(kind), *self.refused)
        streaming = {"stream": True, "stream_options": {"include_usage": True}}
        if "stream" not in self.refused:
            fields |= less(streaming, *self.refused)
        parameters = self.dialect.wire_form({k: v for k, v in fields.items() if v is not None})
        messages = messages_of(kind, self.setup.long_words, slot)
        content = self.dialect.content_of(self.dialect.encode({"messages": messages}))
        return self.dialect.with_cap(parameters, max(cap, self.min_cap)) | content

    def _warm_up(self, prompt: Prompt, kind: Before) -> Json:
        """Return a request that is sent only for its prompt, and so has the lowest token cap."""
        parameters = self.dialect.with_cap(self._group(prompt).parameters, self.min_cap)
        content = prompt.primer if kind == "opening" else None
        return parameters | (content or self.dialect.content_of(prompt.body))

    def _twin(self, prompt: Prompt) -> Json | None:
        """Return the prompt's near-duplicate that the setup names, or None if there is none.

        It has the measured request's parameters, except for those that set it apart. It is only
        read, unless it is an earlier turn that is to be answered.
        """
        twin = twins_of(prompt, self.users, self.dialect).get(self.setup.twin or "")
        if twin is None:
            return None
        ours, theirs = (extra_fields(body, self.dialect) for body in (prompt.body, twin))
        is_a_turn = self.setup.twin == TURN_ANSWERED
        cap = max(tokens_of_the_turn_before(prompt.neutral_body) if is_a_turn else 0, self.min_cap)
        parameters = less(self.dialect.with_cap(self._group(prompt).parameters, cap), *ours)
        return parameters | {name: twin[name] for name in theirs} | self.dialect.content_of(twin)

    def _group(self, prompt: Prompt) -> RequestGroup:
        return self.arm.group_of(prompt.source or prompt.id) or self.arm.requests[0]


def with_seed_raised(dialect: Dialect, parameters: Json, offset: int) -> Json:
    """Return the parameters with `offset` added to the seed, if they have one."""
    fields = dialect.common_form(parameters)
    return dialect.wire_form(fields | {k: fields[k] + offset for k in SEED_FIELDS if k in fields})


def with_text_replaced(value: Any, old: str, new: str) -> Any:
    """Replace `old` with `new` in every string of a JSON value, other than its keys."""
    if isinstance(value, dict):
        return {key: with_text_replaced(item, old, new) for key, item in value.items()}
    if isinstance(value, list):
        return [with_text_replaced(item, old, new) for item in value]
    return value.replace(old, new) if isinstance(value, str) else value
