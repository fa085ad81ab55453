"""Finding the prompt, or the whole request, in a JSON record."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from askagain import limits
from askagain.dialects import DEFAULT_API
from askagain.dialects.neutral import less
from askagain.dialects.ollama_form import has_ollama_fields
from askagain.files.records import parse_json
from askagain.files.tables import column_key
from askagain.option_names import option, option_at
from askagain.options import sent_settings
from askagain.prompts.apis import MAYBE_EMBEDDINGS, own_form_draft, written_for
from askagain.prompts.drafts import Draft, NoPromptError, named, text_draft
from askagain.prompts.turns import are_turns, example_draft, messages_of
from askagain.schema.base import Json
from askagain.schema.json_paths import follow, steps_of
from askagain.schema.plan import CAP_FIELDS

PROMPT_NAMES = ("prompt", "question", "instruction", "input", "query", "text", "message", "content")

_NUMBERS: dict[str, type] = {
    name: each.kind for name, each in sent_settings().items() if not each.option.is_api_specific
} | dict.fromkeys(CAP_FIELDS, int)
_REQUEST_FIELDS = [
    *_NUMBERS,
    *"model messages prompt tools tool_choice parallel_tool_calls functions response_format stop"
    " random_seed stream logprobs top_logprobs presence_penalty frequency_penalty logit_bias"
    " reasoning_effort options".split(),
]
_OTHER_KEYS = "id family system body custom_id url turns conversations conversation instructions"
_SPELLINGS = {
    column_key(name): name for name in (*_REQUEST_FIELDS, *PROMPT_NAMES, *_OTHER_KEYS.split())
} | {"promptid": "id"}
_BODY_OPENING = re.compile(
    r"""\s*\{\s*(?=["'](?:model|messages)["']).*["']messages["']\s*:""", re.S
)
_HELD = "A text that holds a request body or a conversation as JSON was read as one."
_FIRST_TURN = "Of each list of turns, only the first is sent."
_SYSTEM_ON_CHAT = (
    "A system field beside the messages is no part of a chat request, and most servers ignore it."
)


def draft_of(record: Any, column: str | None = None) -> Draft:
    """Raises ValueError with the cause and the remedy."""
    if isinstance(record, str) or record is None:
        return value_draft(record, None)
    if isinstance(record, list):
        if column:
            return value_draft(_at(record, column), None)
        record = {"messages": record}
    if not isinstance(record, dict):
        raise ValueError("expected a request body, an object with a prompt, or a string.")
    fields = _respelled(record)
    identity = _label(fields.pop("custom_id", None)), _label(fields.pop("id", None))
    family = _label(fields.pop("family", None))
    turns = fields.get("conversations", fields.get("conversation"))
    if column:
        draft = value_draft(_at(record, column), fields.get("system"))
    elif isinstance(body := _held_in(fields.get("body")) or fields.get("body"), dict):
        draft = request_draft(_respelled(body), str(fields.get("url") or "").partition("?")[0])
    elif identity[0] and isinstance(fields.get("params"), dict) and "messages" in fields["params"]:
        # Anthropic's batch files.
        draft = request_draft(fields["params"], "/messages")
    elif "conversations" in fields or (isinstance(turns, list) and "input" not in fields):
        draft = example_draft({"messages": messages_of(turns)}, fields.get("system"))
    elif held := _only_held(fields):
        draft = value_draft(held, fields.get("system"))
    else:
        draft = _request(fields, "", is_request="model" in fields)
    draft.id, draft.family = identity[0] or identity[1], family
    return draft


def value_draft(value: Any, system: Any) -> Draft:
    """What a column holds. Logs and tables keep a body, or a conversation, as JSON in a text."""
    if not (held := _held_in(value)):
        return _from_value(value, system)
    draft = _from_value(held, system)
    draft.notes.append(_HELD)
    return draft


def request_draft(body: Json, path: str) -> Draft:
    """A body that is known to be a request, and the path that it was sent to, if any."""
    return _request(dict(body), path, is_request=True)


def _request(fields: Json, path: str, *, is_request: bool) -> Draft:
    """A body that names its model is replayed whole; other records may be training data."""
    written, notes = written_for(fields, path)
    own_cap: dict[str, type] = {"max_output_tokens": int} if written else {}
    _check_numbers(fields, _NUMBERS | own_cap, is_request=is_request)
    draft = Draft(fields)
    if "messages" in fields:
        fields["messages"] = messages_of(fields["messages"])
        if not is_request:
            draft = example_draft(fields, None if written else fields.pop("system", None))
    if written and (own := own_form_draft(draft.body, written)):
        own.notes = notes + draft.notes
        return own
    if "messages" not in fields:
        draft = _from_named_key(fields, is_request=is_request)
    if draft.body.get("system"):
        draft.notes.append(_SYSTEM_ON_CHAT)
    if written and written.api == DEFAULT_API:
        written.body = draft.body
    draft.written, draft.notes = written, notes + draft.notes
    return draft


def _check_numbers(fields: Json, kinds: dict[str, type], *, is_request: bool) -> None:
    for name, kind in kinds.items():
        value = fields.get(name)
        if isinstance(value, float) and kind is int and value.is_integer():
            fields[name] = int(value)
        elif value is not None and type(value) not in (int, kind):
            wanted = "a whole number" if kind is int else "a number"
            raise ValueError(f"{name} is {str(value)[:20]!r}. Write it as {wanted}, unquoted.")
    n = fields.get("n")
    is_count = type(n) is int and 1 <= n <= limits.ITEMS
    if n is not None and not is_count and (is_request or "messages" in fields):
        raise ValueError(f"n is {str(n)[:20]!r}. Write a whole number from 1 to {limits.ITEMS:,}.")


def _from_named_key(fields: Json, *, is_request: bool) -> Draft:
    names = ["prompt"] if "prompt" in fields else [n for n in PROMPT_NAMES if fields.get(n)]
    if not names and "turns" in fields:
        names = ["turns"]
    if len(names) > 1:
        raise ValueError(
            f"the prompt could be {' or '.join(names)}. Name its key with {option('column')}."
        )
    if not names:
        if any(name in fields for name in PROMPT_NAMES):
            raise NoPromptError("the prompt is empty")
        raise NoPromptError(f"the prompt is none of {named(fields)}", _advice(fields))
    if isinstance(value := fields[names[0]], dict) and value:
        raise NoPromptError(f"{names[0]} is not text", _advice(fields))
    draft = _from_value(value, fields.get("system"))
    rest = less(fields, names[0], "system")
    kept = {key: value for key, value in rest.items() if is_request or key in _REQUEST_FIELDS}
    if not is_request and not has_ollama_fields(kept):
        # They are then a question's choices.
        kept.pop("options", None)
    draft.body |= kept
    if ignored := [key for key in rest if key not in kept]:
        draft.notes.append(
            f"These keys are not request fields and were not sent: {named(ignored)}."
        )
    if is_request and names == ["input"]:
        draft.notes.append(
            f"{MAYBE_EMBEDDINGS} Pass {option_at('api', 'embeddings')} or"
            f" {option_at('api', 'responses')} to send it as one."
        )
    return draft


def _from_value(value: Any, system: Any) -> Draft:
    """A text, a conversation, a list of a user's turns, or a record of its own."""
    if are_turns(value):
        return example_draft({"messages": messages_of(value)}, system)
    if isinstance(value, dict):
        return draft_of(value)
    if not isinstance(value, list) or not value:
        return text_draft(value, system)
    first = value[0].get("content") if isinstance(value[0], dict) else value[0]
    draft = text_draft(first, system)
    draft.notes += [_FIRST_TURN] if len(value) > 1 else []
    return draft


def _held_in(value: Any) -> Json | list[Json] | None:
    """None for any other text, since a prompt may well be JSON."""
    if not isinstance(value, str) or not value.lstrip().startswith(("{", "[")):
        return None
    try:
        held: Json | list[Json] = parse_json(value)
    except ValueError as error:
        # A question may follow a whole body.
        goes_on = isinstance(error, json.JSONDecodeError) and error.msg == "Extra data"
        if _BODY_OPENING.match(value) and not goes_on:
            raise ValueError(
                "a text holds a request body that is cut short or is not valid JSON. Mend it."
            ) from None
        return None
    if isinstance(held, list):
        return held if are_turns(held) and "content" in held[0] else None
    has_prompt = "prompt" in held or "input" in held
    has_settings = any(name in _REQUEST_FIELDS for name in held if name != "prompt")
    is_body = are_turns(held.get("messages")) or (has_prompt and has_settings)
    return held if is_body or held.keys() == {"prompt"} else None


def _only_held(fields: Json) -> Any:
    """The prompt of a record that is no request itself, if that prompt holds one."""
    given = [fields[name] for name in PROMPT_NAMES if fields.get(name)]
    is_request = any(name in _REQUEST_FIELDS for name in fields if name != "prompt")
    return given[0] if len(given) == 1 and not is_request and _held_in(given[0]) else None


def _at(record: Json | list[Any], column: str) -> Any:
    for steps in ([column], steps_of(column)):
        try:
            return follow(record, steps or [column], column_key)
        except LookupError:
            continue
    raise NoPromptError(f"there is no one key {column}", _advice(record))


def _advice(record: Json | list[Any]) -> str:
    if paths := list(islice(_paths_to_text(record, ""), 12)):
        return f"Name its key with {option('column')}; there is text at {named(paths)}."
    return "The record holds no text, so check that this is the right file."


def _paths_to_text(value: Any, path: str) -> Iterator[str]:
    if (isinstance(value, str) and value.strip()) or (
        path and are_turns(value) and "parts" not in value[0]
    ):
        yield path
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _paths_to_text(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for index, item in enumerate(value[:2]):
            yield from _paths_to_text(item, f"{path}[{index}]")


def _respelled(record: Json) -> Json:
    fields = {_SPELLINGS.get(column_key(key), key): value for key, value in record.items()}
    if len(fields) < len(record):
        raise ValueError(f"two keys among {named(record)} mean the same. Keep one.")
    return fields


def _label(value: Any) -> str | None:
    return None if value is None else str(value).strip() or None
