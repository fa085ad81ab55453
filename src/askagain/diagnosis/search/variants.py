"""A user's prompt with a tag, after an opening, or cut shorter. It works on any API's body."""

import copy

from askagain.dialects.dialect import CannotSendError, Dialect
from askagain.dialects.neutral import SYSTEM_ROLES, objects_in, parts_of, with_system_message
from askagain.dialects.request_parts import mark, text_places
from askagain.runner.batch_bodies import OTHER_QUESTION, plain_words
from askagain.schema.base import Json
from askagain.schema.plan import Prompt


def variant_of(
    prompt: Prompt, dialect: Dialect, name: str, *, tag: str | None, opening: int, kept: int | None
) -> Prompt:
    """`opening` is in words, and `kept` in characters."""
    body, neutral = copy.deepcopy(prompt.body), copy.deepcopy(prompt.neutral)
    for each in filter(None, [body, neutral]):
        if kept:
            _shorten(each, kept)
        if tag:
            mark(each, tag)
    primer = None
    if opening:
        system = f"Case {tag}. {plain_words(opening)}\n\n{_system_text(neutral or body)}".strip()
        question = dialect.plain_content(OTHER_QUESTION)
        question |= {"tools": body["tools"]} if "tools" in body else {}
        body, primer = _opened(body, dialect, system), _opened(question, dialect, system)
        if neutral:
            neutral["messages"] = with_system_message(neutral["messages"], system)
    made = {"id": name, "body": body, "neutral": neutral, "tag": tag, "primer": primer}
    return prompt.model_copy(update=made | {"own": True, "source": prompt.source or prompt.id})


def _shorten(body: Json, kept: int) -> None:
    """Each text loses its middle. The short ones stay whole for as long as they can."""
    places = sorted(text_places(body), key=lambda place: len(place[0][place[1]]))
    for index, (holder, key) in enumerate(places):
        text, share = holder[key], max(kept // (len(places) - index), 2)
        if len(text) > share:
            holder[key] = text[: share // 2] + text[-(share // 2) :]
        kept -= len(holder[key])


def _system_text(neutral: Json) -> str:
    systems = (m for m in objects_in(neutral.get("messages")) if m.get("role") in SYSTEM_ROLES)
    parts = (part for message in systems for part in objects_in(parts_of(message.get("content"))))
    return "\n\n".join(str(part.get("text", "")) for part in parts)


def _opened(body: Json, dialect: Dialect, system: str) -> Json:
    try:
        return dialect.with_system(body, system)
    except CannotSendError:
        # A raw prompt has no system message, so the opening is simply its first words.
        for holder, key in list(text_places(body))[:1]:
            holder[key] = f"{system}\n\n{holder[key]}"
        return body
