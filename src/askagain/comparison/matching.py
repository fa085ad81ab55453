"""Keys that find the same prompt in another run or in a baseline.

Baselines store these keys, so they are part of that file format.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

from askagain.schema.base import Json, short_digest
from askagain.schema.plan import Prompt

T = TypeVar("T")

_CONTENT = ("messages", "prompt", "tools", "tool_choice", "response_format")


class Keys(NamedTuple):
    """Two digests that identify a prompt by its content."""

    neutral: str
    """The key that is the same whichever API the prompt was sent to."""
    sent: str
    """The key of the body as it was sent, which is all that version 1 files kept."""


def content_keys(prompts: Iterable[Prompt]) -> dict[str, Keys]:
    """Return the keys of each prompt by its id. An import without text is keyed by its ids."""
    listed = list(prompts)
    neutral = _keys(listed, [prompt.neutral_body for prompt in listed])
    is_respelled = any(prompt.neutral for prompt in listed)
    sent = _keys(listed, [prompt.body for prompt in listed]) if is_respelled else neutral
    return {prompt.id: Keys(*keys) for prompt, *keys in zip(listed, neutral, sent, strict=True)}


def matches(ours: Mapping[str, Keys], theirs: Mapping[T, Keys]) -> dict[str, T]:
    """Map the id of each of our prompts that they also have to their name for it."""
    by_neutral = {keys.neutral: name for name, keys in theirs.items()}
    taken = {keys.neutral for keys in ours.values()}
    by_sent = {keys.sent: name for name, keys in theirs.items() if keys.neutral not in taken}
    found = {}
    for prompt_id, keys in ours.items():
        if keys.neutral in by_neutral:
            found[prompt_id] = by_neutral[keys.neutral]
        elif keys.sent in by_sent:
            found[prompt_id] = by_sent.pop(keys.sent)
    return found


def _keys(prompts: list[Prompt], bodies: list[Json]) -> list[str]:
    pairs = list(zip(prompts, bodies, strict=True))
    keys = [short_digest(_content(prompt, body) or prompt.id) for prompt, body in pairs]
    uses = Counter(keys)
    # Bodies with the same content are told apart by their other fields.
    return [
        key if uses[key] == 1 else short_digest([body | {"model": None}, prompt.whole or prompt.id])
        for key, (prompt, body) in zip(keys, pairs, strict=True)
    ]


def _content(prompt: Prompt, body: Json) -> Json:
    """Return the fields of the body that make up the prompt's content.

    A field that the neutral body lacks is an API's own name for something, so it counts.
    """
    return {
        name: value
        for name, value in body.items()
        if name in _CONTENT or name not in prompt.neutral_body
    }
