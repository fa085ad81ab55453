"""The texts in a body of any API, so that they can be changed in place."""

from collections.abc import Iterator
from typing import Any

from askagain.dialects.neutral import objects_in
from askagain.schema.base import Json

# In the order in which a model reads them.
_TEXT_KEYS = "system instructions messages input inputs query prompt content text".split()

TextPlace = tuple[Json, str]
"""An object, and its key that holds a text."""


def text_places(value: Any) -> Iterator[TextPlace]:
    for holder in objects_in(value if isinstance(value, list) else [value]):
        for key in (key for key in _TEXT_KEYS if key in holder):
            if isinstance(holder[key], str):
                yield holder, key
            else:
                yield from text_places(holder[key])


def texts_of(body: Json) -> list[str]:
    return [holder[key] for holder, key in text_places(body)]


def text_length(body: Json) -> int:
    return sum(map(len, texts_of(body)))


def mark(body: Json, tag: str) -> None:
    """At the start, for a cache of prefixes, and in the question, for a cache of anything else."""
    places = list(text_places(body))
    for holder, key in places[:1] + places[1:][-1:]:
        holder[key] = f"Case {tag}. {holder[key]}"
