"""Finding the prompt or the whole request in a JSON record, and the API that it is for.

The result is a `Draft`: a prompt as it was read, before duplicates are merged and ids are assigned.
Its body is in the neutral form, which is that of chat completions. `Written` records the API that
the user wrote the request for, and the original body if it is needed.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from askagain import limits
from askagain.dialects import DEFAULT_API, all_dialects, api_at, dialect_named
from askagain.dialects.neutral import conversation, less
from askagain.dialects.ollama_fields import has_ollama_fields
from askagain.files.records import parse_json
from askagain.files.tables import column_key
from askagain.files.text import Source
from askagain.option_names import option, option_with_value
from askagain.options import sent_settings
from askagain.schema.base import Json, canonical
from askagain.schema.json_paths import follow, steps_of
from askagain.schema.plan import CAP_FIELDS, Written

_CONTENT_ONLY = {"messages", "tools"}

_ROUTE_ALIASES = {"embedding": "embeddings", "reranking": "rerank"}
"""The API for each of llama.cpp's other route names."""
_ROUTES_READ = ", ".join(dialect.default_path for dialect in all_dialects().values())

MAYBE_EMBEDDINGS = (
    "A body with a model and an input may be an embeddings call or a Responses body. Unless"
    " the API is chosen, its input is sent as a chat's prompt."
)

_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bard": "assistant"}
_ROLES |= {"bing": "assistant", "model": "assistant", "observation": "tool"}
_ROLES |= {role: role for role in ("system", "developer", "user", "assistant", "tool", "function")}
_MESSAGE_KEY_SPELLINGS = {"role": "role", "from": "role", "content": "content", "value": "content"}

PROMPT_NAMES = ("prompt", "question", "instruction", "input", "query", "text", "message", "content")

_NUMERIC_FIELDS: dict[str, type] = {
    name: setting.kind
    for name, setting in sent_settings().items()
    if not setting.option.is_api_specific
} | dict.fromkeys(CAP_FIELDS, int)
_REQUEST_FIELDS = [
    *_NUMERIC_FIELDS,
    *"model messages prompt tools tool_choice parallel_tool_calls functions response_format stop"
    " random_seed stream logprobs top_logprobs presence_penalty frequency_penalty logit_bias"
    " reasoning_effort options".split(),
]
_OTHER_KEYS = "id family system body custom_id url turns conversations conversation instructions"
_KEY_SPELLINGS = {
    column_key(name): name for name in (*_REQUEST_FIELDS, *PROMPT_NAMES, *_OTHER_KEYS.split())
} | {"promptid": "id"}
_BODY_OPENING = re.compile(
    r"""\s*\{\s*(?=["'](?:model|messages)["']).*["']messages["']\s*:""", re.S
)
_EMBEDDED_NOTE = "A text that holds a request body or a conversation as JSON was read as one."
_FIRST_TURN_NOTE = "Of each list of turns, only the first is sent."
_SYSTEM_ON_CHAT_NOTE = (
    "A system field beside the messages is no part of a chat request, and most servers ignore it."
)


class NoPromptError(ValueError):
    """A record is well formed and holds no prompt. A file may have a few of those."""

    def __init__(self, cause: str, remedy: str = "Fill it in or remove it.") -> None:
        super().__init__(f"{cause}. {remedy}")
        self.cause = cause


@dataclass
class Draft:
    """A prompt as it was read, before duplicates are merged and ids are assigned."""

    body: Json
    """The request body, in the neutral form."""
    written: Written | None = None
    id: str | None = None
    family: str | None = None
    line: int = 0
    notes: list[str] = field(default_factory=list)
    is_command: bool = False
    """Whether it came from a curl command or a trace, which always give a whole request."""
    suspicion: int = 0
    """How many other answers it got in the run that it is from, or 1 where a trace diverged."""

    @property
    def whole(self) -> bool:
        """Tell whether this is a whole request, and not only messages and tools."""
        return self.is_command or not self.body.keys() <= _CONTENT_ONLY

    @property
    def identity(self) -> str:
        """Return the canonical JSON by which identical prompts are merged.

        It leaves out the model, which is replaced when the request is sent and so does not make a
        prompt distinct.
        """
        return canonical(((self.written and self.written.body) or self.body) | {"model": None})


@dataclass(frozen=True)
class Skipped:
    """A row that holds no prompt, with its line and the reason."""

    line: int
    why: NoPromptError


def draft_or_skipped(
    source: Source, line: int, read: Callable[..., Draft], *arguments: Any
) -> Draft | Skipped:
    """Return the draft that `read(*arguments)` gives, or `Skipped` if the row has no prompt.

    Any other ValueError becomes an InputError that names the file and the line.
    """
    try:
        draft = read(*arguments)
    except NoPromptError as why:
        return Skipped(line, why)
    except ValueError as error:
        raise source.error(line, str(error)) from None
    draft.line = line
    return draft


def text_draft(text: Any, system: Any = None) -> Draft:
    """Build a draft with one user message. Raise NoPromptError if the text is blank or not text."""
    if not isinstance(text, str) or not text.strip():
        raise NoPromptError("the prompt is empty or is not text")
    return Draft({"messages": conversation(text, system if isinstance(system, str) else None)})


def _key_list(keys: Iterable[str]) -> str:
    """List the first few keys, shortened, for a message."""
    return ", ".join(key[:60] for key in list(keys)[:12]) or "no keys"


def detect_api(fields: Json, path: str) -> tuple[Written | None, list[str]]:
    """Return the API that a body was written for, if its path or fields show one, and any notes.

    `path` comes from a batch line or a curl command, and may be empty. Raise ValueError with a
    remedy if the request cannot be sent or repeated.
    """
    last_segment = path.rstrip("/").rpartition("/")[2][:60]
    _refuse_what_cannot_repeat(fields)
    if path and (api := api_at(path)):
        return Written(api=api), []
    if last_segment in _ROUTE_ALIASES:
        if "content" in fields:
            fields["input"] = fields.pop("content")
        api = _ROUTE_ALIASES[last_segment]
        return Written(api=api), [
            f"/{last_segment} goes to {dialect_named(api).default_path}, its equal."
        ]
    written = _api_from_fields(fields)
    if not last_segment:
        return written, []
    if "messages" not in fields and "prompt" not in fields:
        raise ValueError(
            f"askagain does not speak the route /{last_segment}. Write the request for one of"
            f" {_ROUTES_READ}."
        )
    # llama.cpp's /completion, for one, takes the body of /v1/completions.
    api = written.api if written else "chat" if "messages" in fields else "completions"
    note = f"askagain does not speak the route /{last_segment}, so the body's fields chose its API."
    return Written(api=api), [note]


def native_draft(fields: Json, written: Written) -> Draft | None:
    """Build a draft from a body in an API's own form, keeping the original beside the neutral one.

    Return None if that API's bodies are in the neutral form already.
    """
    dialect = dialect_named(written.api)
    dialect.check_items(fields)
    if dialect.item_count(fields) > limits.ITEMS:
        raise ValueError(f"the body asks for over {limits.ITEMS:,} answers at once. Shorten it.")
    try:
        neutral = dialect.neutral(fields)
    except (LookupError, TypeError, AttributeError):
        raise ValueError(
            f"this is not a whole request for {dialect.default_path}. Fix it, or check its route."
        ) from None
    if neutral is None:
        return None
    contents = [
        message.get("content") for message in neutral["messages"] if message["role"] != "system"
    ]
    if not any(content.strip() if isinstance(content, str) else content for content in contents):
        raise NoPromptError("the prompt is empty")
    return Draft(neutral, written.model_copy(update={"body": fields}))


def _api_from_fields(fields: Json) -> Written | None:
    """Return the API that a body's fields suggest, or None if no dialect recognises them."""
    certainties = {api: dialect.recognises(fields) for api, dialect in all_dialects().items()}
    # Later dialects are the more particular: a body with Ollama's options has a prompt too.
    found = [api for api, certainty in certainties.items() if certainty]
    return Written(api=found[-1], is_certain=certainties[found[-1]] == "certain") if found else None


def _refuse_what_cannot_repeat(fields: Json) -> None:
    """Raise ValueError if a Responses body adds to a conversation or runs in the background."""
    if "input" not in fields or "model" not in fields:
        return
    if fields.get("conversation"):
        raise ValueError(
            "each request would add to the conversation, so no two would be the same. Put its"
            " turns in the input, or use previous_response_id."
        )
    if fields.get("background") is True:
        raise ValueError("a background response has no answer to read. Remove background.")


def are_turns(value: Any) -> bool:
    """Tell whether a value is a list of messages, judging by whether the first has a role."""
    if not isinstance(value, list) or not value or not isinstance(value[0], dict):
        return False
    return any(_MESSAGE_KEY_SPELLINGS.get(key.strip().lower()) == "role" for key in value[0])


def messages_of(turns: Any) -> list[Json]:
    """Convert turns to chat messages, accepting data sets' spellings such as `from` and `value`."""
    if turns in ([], None):
        raise NoPromptError("there are no messages")
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise ValueError("the messages must be a list of objects with a role and content.")
    messages = []
    for turn in turns:
        message = {
            _MESSAGE_KEY_SPELLINGS.get(key.strip().lower(), key): value
            for key, value in turn.items()
        }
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
    """Build a draft from a training example, dropping its final assistant turns.

    Training data ends in the answer, which is no part of the prompt.
    """
    messages = [
        {key: value for key, value in turn.items() if key != "weight"} for turn in body["messages"]
    ]
    if system and isinstance(system, str):
        messages.insert(0, {"role": "system", "content": system})
    draft = Draft(body | {"messages": messages})
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
        draft.notes = ["The final assistant turn of each conversation was dropped."]
    if not any(turn["role"] == "user" for turn in messages):
        raise NoPromptError("the conversation has no user turn", "Add one or remove it.")
    return draft


def draft_of(record: Any, column: str | None = None) -> Draft:
    """Build a draft from a record: a text, a conversation, a request body or a data set's row.

    `column` is the key or path that holds the prompt. Raise ValueError with the cause and the
    remedy if the record cannot be read.
    """
    if isinstance(record, str) or record is None:
        return value_draft(record, None)
    if isinstance(record, list):
        if column:
            return value_draft(_value_at(record, column), None)
        record = {"messages": record}
    if not isinstance(record, dict):
        raise ValueError("expected a request body, an object with a prompt, or a string.")
    fields = _respelled(record)
    ids = _label(fields.pop("custom_id", None)), _label(fields.pop("id", None))
    family = _label(fields.pop("family", None))
    turns = fields.get("conversations", fields.get("conversation"))
    if column:
        draft = value_draft(_value_at(record, column), fields.get("system"))
    elif isinstance(body := _embedded_json(fields.get("body")) or fields.get("body"), dict):
        draft = request_draft(_respelled(body), str(fields.get("url") or "").partition("?")[0])
    elif ids[0] and isinstance(fields.get("params"), dict) and "messages" in fields["params"]:
        # Anthropic's batch files.
        draft = request_draft(fields["params"], "/messages")
    elif "conversations" in fields or (isinstance(turns, list) and "input" not in fields):
        draft = example_draft({"messages": messages_of(turns)}, fields.get("system"))
    elif embedded := _embedded_prompt(fields):
        draft = value_draft(embedded, fields.get("system"))
    else:
        draft = _from_fields(fields, "", is_request="model" in fields)
    draft.id, draft.family = ids[0] or ids[1], family
    return draft


def value_draft(value: Any, system: Any) -> Draft:
    """Build a draft from the value in a column.

    Logs and tables keep a body, or a conversation, as JSON inside a text, so such a text is parsed.
    """
    if not (embedded := _embedded_json(value)):
        return _from_value(value, system)
    draft = _from_value(embedded, system)
    draft.notes.append(_EMBEDDED_NOTE)
    return draft


def request_draft(body: Json, path: str) -> Draft:
    """Build a draft from a body known to be a request, and the path it was sent to, if any."""
    return _from_fields(dict(body), path, is_request=True)


def _from_fields(fields: Json, path: str, *, is_request: bool) -> Draft:
    """Build a draft from an object's fields.

    With `is_request`, as for a body that names its model, it is replayed whole. Other records may
    be training data.
    """
    written, notes = detect_api(fields, path)
    own_cap: dict[str, type] = {"max_output_tokens": int} if written else {}
    _check_numbers(fields, _NUMERIC_FIELDS | own_cap, is_request=is_request)
    draft = Draft(fields)
    if "messages" in fields:
        fields["messages"] = messages_of(fields["messages"])
        if not is_request:
            draft = example_draft(fields, None if written else fields.pop("system", None))
    if written and (native := native_draft(draft.body, written)):
        native.notes = notes + draft.notes
        return native
    if "messages" not in fields:
        draft = _from_named_key(fields, is_request=is_request)
    if draft.body.get("system"):
        draft.notes.append(_SYSTEM_ON_CHAT_NOTE)
    if written and written.api == DEFAULT_API:
        written.body = draft.body
    draft.written, draft.notes = written, notes + draft.notes
    return draft


def _check_numbers(fields: Json, kinds: dict[str, type], *, is_request: bool) -> None:
    """Raise ValueError for a numeric parameter of the wrong type, or for an invalid `n`.

    Whole floats become integers in place where an integer is needed.
    """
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
    """Build a draft from a record whose prompt is under a key such as `prompt` or `question`."""
    names = (
        ["prompt"] if "prompt" in fields else [name for name in PROMPT_NAMES if fields.get(name)]
    )
    if not names and "turns" in fields:
        names = ["turns"]
    if len(names) > 1:
        raise ValueError(
            f"the prompt could be {' or '.join(names)}. Name its key with {option('column')}."
        )
    if not names:
        if any(name in fields for name in PROMPT_NAMES):
            raise NoPromptError("the prompt is empty")
        raise NoPromptError(f"the prompt is none of {_key_list(fields)}", _advice(fields))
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
            f"These keys are not request fields and were not sent: {_key_list(ignored)}."
        )
    if is_request and names == ["input"]:
        draft.notes.append(
            f"{MAYBE_EMBEDDINGS} Pass {option_with_value('api', 'embeddings')} or"
            f" {option_with_value('api', 'responses')} to send it as one."
        )
    return draft


def _from_value(value: Any, system: Any) -> Draft:
    """Build a draft from a text, a conversation, a list of a user's turns, or a nested record."""
    if are_turns(value):
        return example_draft({"messages": messages_of(value)}, system)
    if isinstance(value, dict):
        return draft_of(value)
    if not isinstance(value, list) or not value:
        return text_draft(value, system)
    first = value[0].get("content") if isinstance(value[0], dict) else value[0]
    draft = text_draft(first, system)
    draft.notes += [_FIRST_TURN_NOTE] if len(value) > 1 else []
    return draft


def _embedded_json(value: Any) -> Json | list[Json] | None:
    """Return the request body or conversation that a text holds as JSON.

    Return None for any other text, since a prompt may well be JSON. Raise ValueError if the text
    opens like a request body but is not valid JSON.
    """
    if not isinstance(value, str) or not value.lstrip().startswith(("{", "[")):
        return None
    try:
        parsed: Json | list[Json] = parse_json(value)
    except ValueError as error:
        # A question may follow a whole body.
        goes_on = isinstance(error, json.JSONDecodeError) and error.msg == "Extra data"
        if _BODY_OPENING.match(value) and not goes_on:
            raise ValueError(
                "a text holds a request body that is cut short or is not valid JSON. Fix it."
            ) from None
        return None
    if isinstance(parsed, list):
        return parsed if are_turns(parsed) and "content" in parsed[0] else None
    has_prompt = "prompt" in parsed or "input" in parsed
    has_settings = any(name in _REQUEST_FIELDS for name in parsed if name != "prompt")
    is_body = are_turns(parsed.get("messages")) or (has_prompt and has_settings)
    return parsed if is_body or parsed.keys() == {"prompt"} else None


def _embedded_prompt(fields: Json) -> Any:
    """Return the prompt of a record that is not itself a request, if that prompt embeds one."""
    given = [fields[name] for name in PROMPT_NAMES if fields.get(name)]
    is_request = any(name in _REQUEST_FIELDS for name in fields if name != "prompt")
    return given[0] if len(given) == 1 and not is_request and _embedded_json(given[0]) else None


def _value_at(record: Json | list[Any], column: str) -> Any:
    """Return the value under the key or path `column`, or raise NoPromptError."""
    for steps in ([column], steps_of(column)):
        try:
            return follow(record, steps or [column], column_key)
        except LookupError:
            continue
    raise NoPromptError(f"there is no one key {column}", _advice(record))


def _advice(record: Json | list[Any]) -> str:
    """Suggest the paths at which a record holds text, as the remedy in an error."""
    if paths := list(islice(_paths_to_text(record, ""), 12)):
        return f"Name its key with {option('column')}; there is text at {_key_list(paths)}."
    return "The record holds no text, so check that this is the right file."


def _paths_to_text(value: Any, path: str) -> Iterator[str]:
    """Yield the paths to texts and conversations, looking at the first two items of each list."""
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
    """Return the record with known keys in their standard spelling. Refuse two that collide."""
    fields = {_KEY_SPELLINGS.get(column_key(key), key): value for key, value in record.items()}
    if len(fields) < len(record):
        raise ValueError(f"two keys among {_key_list(record)} mean the same. Keep one.")
    return fields


def _label(value: Any) -> str | None:
    """Return an id or family as trimmed text, or None if it is blank."""
    return None if value is None else str(value).strip() or None
