"""From a prompt and an arm to the parameters that are sent.

An option wins over the prompt's body, and the body over the defaults.
"""

import secrets

from askagain.endpoint.dialects import common_form, wire_form
from askagain.engines import CACHE_SWITCHES, engine_named
from askagain.schema.base import Json
from askagain.schema.plan import (
    CAP_FIELDS,
    CONTENT_FIELDS,
    FRESH_SALT,
    SEED_FIELDS,
    Arm,
    Prompt,
    RequestGroup,
)
from askagain.schema.run import Run

DEFAULT_MAX_TOKENS = 256
UNKNOWN_MODEL = "(the server's model)"

# A field that is set replaces its other spellings; one that is dropped takes its companions along.
_SPELLINGS = (CAP_FIELDS, SEED_FIELDS)
_COMPANIONS = {"logprobs": ("top_logprobs",), "stream": ("stream_options",)}


def shape_of(prompt: Prompt) -> str:
    """A change that the preflight makes holds for all the prompts of one shape."""
    kinds = {"tools": "tools", "functions": "tools", "response_format": "response format"}
    return ", ".join(dict.fromkeys(v for k, v in kinds.items() if prompt.body.get(k))) or "plain"


def request_group(run: Run, arm: Arm, prompt: Prompt) -> RequestGroup:
    api = run.api or "chat"
    own = {key: value for key, value in prompt.body.items() if key not in CONTENT_FIELDS}
    given = common_form(own, api)
    overrides = common_form(arm.overrides, api)
    for spellings in _SPELLINGS:
        if chosen := [key for key in spellings if key in overrides]:
            own_spellings = [key for key in spellings if given.pop(key, None) is not None]
            # --max-tokens and --seed follow the body's spelling; any other is meant literally.
            if chosen == [spellings[0]] and own_spellings:
                overrides[own_spellings[-1]] = overrides.pop(chosen[0])
    given |= overrides
    given["model"] = run.model or UNKNOWN_MODEL
    if arm.stream is not None:
        given["stream"] = arm.stream
    if arm.logprobs is not None:
        given |= {"logprobs": True} if arm.logprobs else {"logprobs": None, "top_logprobs": None}

    fields = _defaults(run, prompt, given) | given
    if arm.cache == "bypass" and (switch := run.server.cache_switch):
        fields[switch] = CACHE_SWITCHES[switch]
    if not fields["stream"]:
        fields |= {"stream": False, "stream_options": None}
    fields = {"model": given["model"]} | {k: v for k, v in fields.items() if v is not None}
    _apply_preflight(fields, run, shape_of(prompt))

    group = RequestGroup(parameters=wire_form(fields, api))
    asked = RequestGroup(parameters=wire_form(given, api)).flat()
    renamed = {change.to for change in run.preflight if change.field in given}
    group.added = [key for key in group.flat() if key not in asked and key not in renamed]
    return group


def request_groups(run: Run, arm: Arm) -> list[RequestGroup]:
    """The arm's prompts, grouped by the parameters that they are sent with."""
    by_input: dict[str, RequestGroup] = {}
    groups: dict[str, tuple[RequestGroup, list[str]]] = {}
    for prompt in run.prompts_of(arm):
        own = {key: value for key, value in prompt.body.items() if key not in CONTENT_FIELDS}
        # Key order is kept: a response format's order decides the order of the answer's fields.
        inputs = repr((own, prompt.whole, shape_of(prompt)))
        if inputs not in by_input:
            by_input[inputs] = request_group(run, arm, prompt)
        group = by_input[inputs]
        groups.setdefault(repr(group.parameters), (group, []))[1].append(prompt.id)
    if len(groups) > 1:
        for group, ids in groups.values():
            group.prompts = ids
    return [group for group, _ in groups.values()]


def for_one_request(parameters: Json, seed_offset: int = 0) -> Json:
    """Fill in what differs between requests: a cache salt, and a seed that is varied."""
    fresh: Json = {
        key: secrets.token_hex(16) for key, value in parameters.items() if value == FRESH_SALT
    }
    if seed_offset:
        fresh |= {key: parameters[key] + seed_offset for key in SEED_FIELDS if key in parameters}
        if isinstance(parameters.get("options"), dict):
            fresh["options"] = for_one_request(parameters["options"], seed_offset)
    return parameters | fresh


def with_cap(parameters: Json, cap: int) -> Json:
    """The parameters with another token cap, in the spelling that they use."""
    if isinstance(parameters.get("options"), dict) and "max_tokens" not in parameters:
        return parameters | {"options": parameters["options"] | {"num_predict": cap}}
    return parameters | {key: cap for key in CAP_FIELDS if key in parameters}


def _defaults(run: Run, prompt: Prompt, given: Json) -> Json:
    defaults: Json = {"temperature": 0, "stream": True, "stream_options": {"include_usage": True}}
    if not any(key in given for key in CAP_FIELDS):
        defaults["max_tokens"] = run.default_max_tokens or DEFAULT_MAX_TOKENS
    # Asking for logprobs can change the server's code path, so a whole body is left as it is.
    if given.get("logprobs", not prompt.whole) is True:
        defaults["logprobs"] = True
        if "logprobs" not in prompt.body:
            defaults["top_logprobs"] = 2
        engine = engine_named(run.server.engine)
        if engine and engine.token_ids_field:
            defaults[engine.token_ids_field] = True
    return defaults


def _apply_preflight(fields: Json, run: Run, shape: str) -> None:
    for change in run.preflight:
        if change.shape != shape:
            continue
        if change.action == "added":
            fields.setdefault(change.field, 1)
        elif change.action == "renamed" and change.to and change.field in fields:
            fields[change.to] = fields.pop(change.field)
        elif change.action == "dropped":
            for key in (change.field, *_COMPANIONS.get(change.field, ())):
                fields.pop(key, None)
            # Ollama's own API streams unless it is told not to.
            fields.setdefault("stream", False)
