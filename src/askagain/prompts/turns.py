"""Conversations, as requests and data sets spell them."""

from typing import Any

from askagain.prompts.drafts import Draft, NoPromptError
from askagain.schema.base import Json

_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bard": "assistant"}
_ROLES |= {"bing": "assistant", "model": "assistant", "observation": "tool"}
_ROLES |= {role: role for role in ("system", "developer", "user", "assistant", "tool", "function")}
_SPELLINGS = {"role": "role", "from": "role", "content": "content", "value": "content"}


def are_turns(value: Any) -> bool:
    if not isinstance(value, list) or not value or not isinstance(value[0], dict):
        return False
    return any(_SPELLINGS.get(key.strip().lower()) == "role" for key in value[0])


def messages_of(turns: Any) -> list[Json]:
    if turns in ([], None):
        raise NoPromptError("there are no messages")
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise ValueError("the messages must be a list of objects with a role and content.")
    messages = []
    for turn in turns:
        message = {_SPELLINGS.get(key.strip().lower(), key): value for key, value in turn.items()}
        role = str(message.get("role") or "").strip()
        if not role or ("from" in turn and role.lower() not in _ROLES):
            raise ValueError(
                f"a message has the role {role[:40]!r}. Use system, user or assistant."
            )
        if role.lower() == "user" and not (message.get("content") or message.get("images")):
            raise NoPromptError("a user message has no content")
        if "from" in turn:
            message = {"role": role, "content": message.get("content")}
        messages.append(message | {"role": _ROLES.get(role.lower(), role)})
    return messages


def example_draft(body: Json, system: Any = None) -> Draft:
    """Training data ends in the answer, which is no part of the prompt."""
    messages = [{k: v for k, v in turn.items() if k != "weight"} for turn in body["messages"]]
    if system and isinstance(system, str):
        messages.insert(0, {"role": "system", "content": system})
    draft = Draft(body | {"messages": messages})
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
        draft.notes = ["The final assistant turn of each conversation was dropped."]
    if not any(turn["role"] == "user" for turn in messages):
        raise NoPromptError("the conversation has no user turn", "Add one or remove it.")
    return draft
