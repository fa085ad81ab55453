"""Near twins of a request. A cache goes wrong when its key misses what tells two of them apart.

A stored diagnosis holds only a twin's name, so a change here changes what its repro.py sends.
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
from askagain.dialects.request_parts import mark, text_length, text_places
from askagain.difference.leaks import CANARY
from askagain.engines.request_fields import ORDINARY
from askagain.schema.base import Json
from askagain.schema.plan import Prompt

LINE_ADDED, LINE_REMOVED = "with one more line near the top", "with a line taken from the middle"
OTHER_ENDING, OTHER_IMAGE = "with another last sentence", "with another image"

_LINE = f"The {CANARY} closes at six on {CANARY} days, so mention the {CANARY}."
_ENDING = f" Answer in a {CANARY} rhyme instead."
_BREAK = re.compile(r"\n+|(?<=[.!?]) +")
_TAG = re.compile(r"Case \w+\. ")
# Less holds no cache block.
_LONG_ENOUGH = 200
_LONGEST_NAME, _LONGEST_QUERY = 40, 200

_Maker = Callable[[Json], Json | None]
"""It changes a copy of the body. None where there is no such twin."""


def twins_of(prompt: Prompt, users: Sequence[Prompt], dialect: Dialect) -> dict[str, Json]:
    """By name, each one's body. The user's other requests come first, and share any tag."""
    twins = {}
    for number, other in enumerate(users, 1):
        if other.verbatim and other.id != (prompt.source or prompt.id):
            twins[f"your request {number}"] = body = copy.deepcopy(other.body)
            if prompt.tag:
                mark(body, prompt.tag)
    for field in extra_fields(prompt.body, dialect):
        name = field[:_LONGEST_NAME]
        twins[f"without {name}"] = less(prompt.body, field)
        if (changed := _changed(prompt.body[field])) != prompt.body[field]:
            twins[f"with another {name}"] = prompt.body | {field: changed}
    for name, make in _MAKERS.items():
        if twin := make(copy.deepcopy(prompt.body)):
            twins[name] = twin
    return twins


def with_other_queries(prompt: Prompt) -> list[Json]:
    """Make two rerank requests that no reranker scores alike: the document itself, and nonsense."""
    document = (prompt.body.get("documents") or prompt.body["texts"])[0]
    text = str(document.get("text", "") if isinstance(document, dict) else document)
    queries = [text[:_LONGEST_QUERY], _ENDING.strip()] if text.strip() else []
    return [prompt.body | {"query": query} for query in queries]


def twin_words(name: str) -> str:
    return name if name.startswith("your") else f"the same request {name}"


def extra_fields(body: Json, dialect: Dialect) -> list[str]:
    fields = dialect.common_form(dialect.parameters_of(body))
    return [name for name in fields if name in body and name not in ORDINARY]


def characters_after_the_added_line(body: Json) -> int:
    holder, key = next(text_places(body))
    return text_length(body) - _first_break(holder[key])


def _changed(value: Any) -> Any:
    """Its switches turned, and its fractions changed. A whole number may be an id."""
    if isinstance(value, dict):
        return {key: _changed(each) if key != "id" else each for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_changed, value))
    if isinstance(value, bool):
        return not value
    return (value / 2 or 1.0) if isinstance(value, float) else value


def _first_break(text: str) -> int:
    tag = _TAG.match(text)
    found = _BREAK.search(text, tag.end() if tag else 0)
    return found.end() if found else len(text)


def _with_a_line(body: Json) -> Json | None:
    if text_length(body) < _LONG_ENOUGH:
        return None
    holder, key = next(text_places(body))
    text, at = holder[key], _first_break(holder[key])
    holder[key] = f"{text[:at]}{_LINE}\n{text[at:]}"
    return body


def _without_a_line(body: Json) -> Json | None:
    if text_length(body) < _LONG_ENOUGH:
        return None
    holder, key = max(text_places(body), key=lambda place: len(place[0][place[1]]))
    ends = [each.end() for each in _BREAK.finditer(holder[key])]
    if len(ends) < 3:
        return None
    middle = len(ends) // 2
    holder[key] = holder[key][: ends[middle]] + holder[key][ends[middle + 1] :]
    return body


def _with_another_ending(body: Json) -> Json | None:
    for holder, key in list(text_places(body))[-1:]:
        holder[key] += _ENDING
        return body
    return None


def _a_turn_shorter(body: Json) -> Json | None:
    key = "messages" if "messages" in body else "input"
    turns = objects_in(body.get(key))
    asked = [at for at, turn in enumerate(turns) if turn.get("role") == "user"]
    if len(asked) < 2 or turns[0].get("role") not in ("user", *SYSTEM_ROLES):
        return None
    return body | {key: turns[: asked[-2] + 1]}


def _with_another_image(body: Json) -> Json | None:
    changed: Json = _images_replaced(body, "")
    return changed if changed != body else None


def _images_replaced(value: Any, key: str) -> Any:
    """Each API holds one as a data URL, or as bare base64 under a key of its own."""
    if isinstance(value, dict):
        is_source = value.get("type") == "base64" and "image" in str(value.get("media_type"))
        if is_source:
            return value | {"media_type": "image/png", "data": _grey_square()}
        return {name: _images_replaced(each, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_images_replaced(each, key) for each in value]
    if isinstance(value, str) and key in ("url", "image_url"):
        return f"data:image/png;base64,{_grey_square()}"
    return _grey_square() if key == "images" else value


@cache
def _grey_square() -> str:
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
    "a turn shorter": _a_turn_shorter,
}
