"""Recognising a request in a JSON record."""

from dataclasses import dataclass, field
from typing import Any

from askagain.files.tables import column_key
from askagain.option_names import option
from askagain.options import sent_settings
from askagain.schema.base import Json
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
_SPELLINGS = {
    column_key(name): name
    for name in (*_REQUEST_FIELDS, *PROMPT_NAMES, "id", "family", "system", "body", "custom_id")
} | {"promptid": "id", "conversations": "conversations", "conversation": "conversations"}
_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bard": "assistant"}
_ROLES |= {"bing": "assistant", "model": "assistant", "observation": "tool"}
_ROLES |= {role: role for role in ("system", "developer", "user", "assistant", "tool", "function")}
_CONTENT_ONLY = {"messages", "tools"}


@dataclass
class Draft:
    """A prompt before it has its final id and family."""

    body: Json
    id: str | None = None
    family: str | None = None
    line: int = 0
    notes: list[str] = field(default_factory=list)

    @property
    def whole(self) -> bool:
        return not self.body.keys() <= _CONTENT_ONLY


def text_draft(text: Any, system: Any = None) -> Draft:
    if not isinstance(text, str) or not text.strip():
        raise ValueError("the prompt is empty or is not text. Fill it in or remove it.")
    before = [{"role": "system", "content": system}] if isinstance(system, str) and system else []
    return Draft({"messages": [*before, {"role": "user", "content": text}]})


def draft_of(record: Any, column: str | None = None) -> Draft:
    """Raises ValueError with the cause and the remedy."""
    if isinstance(record, str):
        return text_draft(record)
    if isinstance(record, list):
        record = {"messages": record}
    if not isinstance(record, dict):
        raise ValueError("expected a request body, an object with a prompt, or a string.")
    fields = _respelled(record)
    identity = _label(fields.pop("custom_id", None)), _label(fields.pop("id", None))
    family = _label(fields.pop("family", None))
    if column:
        named = [value for key, value in record.items() if column_key(key) == column_key(column)]
        if len(named) != 1:
            raise ValueError(
                f"there is no one key {column} among {_keys(record)}. Check {option('column')}."
            )
        draft = text_draft(named[0], fields.get("system"))
    elif isinstance(fields.get("body"), dict):
        draft = _request(_respelled(fields["body"]), is_request=True)
    elif "conversations" in fields:
        system = fields.get("system")
        turns = _turns(fields["conversations"])
        before = (
            [{"role": "system", "content": system}] if system and isinstance(system, str) else []
        )
        draft = _example({"messages": before + turns})
    else:
        draft = _request(fields, is_request="model" in fields)
    draft.id, draft.family = identity[0] or identity[1], family
    return draft


def _request(fields: Json, *, is_request: bool) -> Draft:
    """A body that names its model is replayed whole; other records may be training data."""
    for name, kind in _NUMBERS.items():
        value = fields.get(name)
        if isinstance(value, float) and kind is int and value.is_integer():
            fields[name] = int(value)
        elif value is not None and type(value) not in (int, kind):
            wanted = "a whole number" if kind is int else "a number"
            raise ValueError(f"{name} is {str(value)[:20]!r}. Write it as {wanted}, unquoted.")
    if fields.get("n") not in (None, 1) and (is_request or "messages" in fields):
        raise ValueError(
            f"the body asks for several choices. Remove its n, and repeat with {option('n')}."
        )
    if "messages" in fields:
        body = fields | {"messages": _turns(fields["messages"])}
        return Draft(body) if is_request else _example(body)
    names = ["prompt"] if "prompt" in fields else [n for n in PROMPT_NAMES if fields.get(n)]
    if len(names) != 1:
        found = f"could be {' or '.join(names)}" if names else f"is none of {_keys(fields)}"
        raise ValueError(f"the prompt {found}. Name its key with {option('column')}.")
    draft = text_draft(fields.pop(names[0]), fields.pop("system", None))
    kept = {key: value for key, value in fields.items() if is_request or key in _REQUEST_FIELDS}
    draft.body |= kept
    if ignored := [key for key in fields if key not in kept]:
        draft.notes.append(
            f"These keys are not request fields and were not sent: {_keys(ignored)}."
        )
    return draft


def _example(body: Json) -> Draft:
    messages = [{k: v for k, v in turn.items() if k != "weight"} for turn in body["messages"]]
    draft = Draft(body | {"messages": messages})
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
        draft.notes = ["The final assistant turn of each conversation was dropped."]
    if not any(turn["role"] == "user" for turn in messages):
        raise ValueError("the conversation has no user turn. Add one or remove it.")
    return draft


def _turns(turns: Any) -> list[Json]:
    if not isinstance(turns, list) or not turns or not all(isinstance(t, dict) for t in turns):
        raise ValueError("the messages must be a list of objects with a role and content.")
    spellings = {"role": "role", "from": "role", "content": "content", "value": "content"}
    messages = []
    for turn in turns:
        message = {spellings.get(key.strip().lower(), key): value for key, value in turn.items()}
        role = str(message.get("role") or "").strip()
        if not role or ("from" in turn and role.lower() not in _ROLES):
            raise ValueError(
                f"a message has the role {role[:40]!r}. Use system, user or assistant."
            )
        if role.lower() == "user" and not (message.get("content") or message.get("images")):
            raise ValueError("a user message has no content. Fill it in or remove it.")
        if "from" in turn:
            message = {"role": role, "content": message.get("content")}
        messages.append(message | {"role": _ROLES.get(role.lower(), role)})
    return messages


def _respelled(record: Json) -> Json:
    fields = {_SPELLINGS.get(column_key(key), key): value for key, value in record.items()}
    if len(fields) < len(record):
        raise ValueError(f"two keys among {_keys(record)} mean the same. Keep one.")
    return fields


def _label(value: Any) -> str | None:
    return None if value is None else str(value).strip() or None


def _keys(keys: Any) -> str:
    return ", ".join(key[:40] for key in list(keys)[:12]) or "no keys"
