"""Twins: near-duplicates of a request, each of which differs from it in one way.

A cache goes wrong when its key misses what tells a request from its twin. A stored diagnosis holds
only a twin's name, so a change here changes what its repro.py sends.
"""

import base64
import copy
import io
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from askagain.dialects.dialect import Dialect
from askagain.dialects.neutral import SYSTEM_ROLES, less, objects_in
from askagain.dialects.request_parts import mark, text_length, text_locations
from askagain.difference.leaks import CANARY
from askagain.engines.request_fields import ORDINARY
from askagain.schema.base import Json
from askagain.schema.plan import Prompt

LINE_ADDED, LINE_REMOVED = "with one more line near the top", "with a line taken from the middle"
TURN_SHORTER, TURN_ANSWERED = "a turn shorter", "a turn shorter, and answered"
"""The conversation up to its user turn before last. The server only reads the first of these."""
OTHER_ENDING, OTHER_IMAGE = "with another last sentence", "with another image"

_LINE = f"The {CANARY} closes at six on {CANARY} days, so mention the {CANARY}."
_ENDING = f" Answer in a {CANARY} rhyme instead."
_BREAK = re.compile(r"\n+|(?<=[.!?]) +")
_TAG = re.compile(r"Case \w+\. ")
# A prompt of fewer characters does not fill a cache block.
_MIN_CHARACTERS = 200
_MIN_TURN_TOKENS, _SHORT_TURN_TOKENS, _MAX_TURN_TOKENS = 4, 64, 256
_MAX_NAME_LENGTH, _MAX_QUERY_LENGTH = 40, 200

_Maker = Callable[[Json], Json | None]
"""Makes a twin by changing a copy of the body, or returns None if the body has no such twin."""


def twins_of(prompt: Prompt, users: Sequence[Prompt], dialect: Dialect) -> dict[str, Json]:
    """Return the body of each of the prompt's twins, by name.

    The user's other requests come first. They get the prompt's cache-avoiding tag, if it has one.
    """
    twins = {}
    for number, other in enumerate(users, 1):
        if other.verbatim and other.id != (prompt.source or prompt.id):
            twins[f"your request {number}"] = body = copy.deepcopy(other.body)
            if prompt.tag:
                mark(body, prompt.tag)
    for field in extra_fields(prompt.body, dialect):
        name = field[:_MAX_NAME_LENGTH]
        twins[f"without {name}"] = less(prompt.body, field)
        if (changed := _changed(prompt.body[field])) != prompt.body[field]:
            twins[f"with another {name}"] = prompt.body | {field: changed}
    for name, make in _MAKERS.items():
        if twin := make(copy.deepcopy(prompt.body)):
            twins[name] = twin
    return twins


def tokens_of_the_turn_before(neutral: Json) -> int:
    """Estimate the tokens that the conversation holds as the answer to its user turn before last.

    A server that keeps its own answer in a cache has then kept about as much. A short answer gets
    room to end, and a long one stays shorter than the prompt that follows it.
    """
    turns = objects_in(neutral.get("messages"))
    asked = [index for index, turn in enumerate(turns) if turn.get("role") == "user"][-2:]
    length = text_length({"messages": turns[asked[0] + 1 : asked[-1]]}) if asked else 0
    return min(
        max(min(length // 3 + _MIN_TURN_TOKENS, _SHORT_TURN_TOKENS), length // 5), _MAX_TURN_TOKENS
    )


def with_other_queries(prompt: Prompt) -> list[Json]:
    """Make two rerank requests that no reranker scores alike: the document itself, and nonsense."""
    document = (prompt.body.get("documents") or prompt.body["texts"])[0]
    text = str(document.get("text", "") if isinstance(document, dict) else document)
    queries = [text[:_MAX_QUERY_LENGTH], _ENDING.strip()] if text.strip() else []
    return [prompt.body | {"query": query} for query in queries]


def describe_twin(name: str) -> str:
    """Return the phrase that describes the twin of this name to a reader."""
    if name == TURN_ANSWERED:
        return "the server has answered the conversation's turn before"
    return name if name.startswith("your") else f"the same request {name}"


def extra_fields(body: Json, dialect: Dialect) -> list[str]:
    """List the body's parameters that a cache's key may need: all but the ordinary ones."""
    fields = dialect.common_form(dialect.parameters_of(body))
    return [name for name in fields if name in body and name not in ORDINARY]


def characters_after_the_added_line(body: Json) -> int:
    """Count the characters of the prompt that follow the line which the `LINE_ADDED` twin adds."""
    holder, key = next(text_locations(body))
    return text_length(body) - _first_break(holder[key])


def _changed(value: Any) -> Any:
    """Return the value with its booleans flipped and its floats changed.

    Integers are left alone, since one may be an id.
    """
    if isinstance(value, dict):
        return {key: _changed(item) if key != "id" else item for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_changed, value))
    if isinstance(value, bool):
        return not value
    return (value / 2 or 1.0) if isinstance(value, float) else value


def _first_break(text: str) -> int:
    """Return the index after the text's first line or sentence, not counting a leading tag."""
    tag = _TAG.match(text)
    found = _BREAK.search(text, tag.end() if tag else 0)
    return found.end() if found else len(text)


def _with_a_line(body: Json) -> Json | None:
    if text_length(body) < _MIN_CHARACTERS:
        return None
    holder, key = next(text_locations(body))
    text, index = holder[key], _first_break(holder[key])
    holder[key] = f"{text[:index]}{_LINE}\n{text[index:]}"
    return body


def _without_a_line(body: Json) -> Json | None:
    if text_length(body) < _MIN_CHARACTERS:
        return None
    holder, key = max(text_locations(body), key=lambda location: len(location[0][location[1]]))
    ends = [match.end() for match in _BREAK.finditer(holder[key])]
    if len(ends) < 3:
        return None
    middle = len(ends) // 2
    holder[key] = holder[key][: ends[middle]] + holder[key][ends[middle + 1] :]
    return body


def _with_another_ending(body: Json) -> Json | None:
    for holder, key in list(text_locations(body))[-1:]:
        holder[key] += _ENDING
        return body
    return None


def _a_turn_shorter(body: Json) -> Json | None:
    """Cut the conversation after its second-to-last user turn, or return None if it has none."""
    key = "messages" if "messages" in body else "input"
    turns = objects_in(body.get(key))
    user_indexes = [index for index, turn in enumerate(turns) if turn.get("role") == "user"]
    if len(user_indexes) < 2 or turns[0].get("role") not in ("user", *SYSTEM_ROLES):
        return None
    return body | {key: turns[: user_indexes[-2] + 1]}


def _with_another_image(body: Json) -> Json | None:
    changed: Json = _images_replaced(body, "")
    return changed if changed != body else None


def _images_replaced(value: Any, key: str) -> Any:
    """Replace every image in a JSON value, found under `key`, with a grey square.

    Each API holds an image as a data URL, or as bare base64 under a key of its own.
    """
    if isinstance(value, dict):
        is_source = value.get("type") == "base64" and "image" in str(value.get("media_type"))
        if is_source:
            return value | {"media_type": "image/png", "data": _grey_square()}
        return {name: _images_replaced(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_images_replaced(item, key) for item in value]
    if isinstance(value, str) and key in ("url", "image_url"):
        return f"data:image/png;base64,{_grey_square()}"
    return _grey_square() if key == "images" else value


@cache
def _grey_square() -> str:
    """Return a small grey PNG, in base64."""
    # Slow to import, and most requests have no image.
    from PIL import Image

    file = io.BytesIO()
    Image.new("RGB", (64, 64), "grey").save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


_MAKERS: dict[str, _Maker] = {
    LINE_ADDED: _with_a_line,
    LINE_REMOVED: _without_a_line,
    OTHER_ENDING: _with_another_ending,
    OTHER_IMAGE: _with_another_image,
    TURN_SHORTER: _a_turn_shorter,
    TURN_ANSWERED: _a_turn_shorter,
}
