"""Working out the parameters that a prompt is sent with in an arm.

An arm is one condition of sending. An option wins over the prompt's body, and the body over the
defaults. The changes that the preflight found the server to need are applied last.
"""

import json
import secrets

from askagain import limits
from askagain.dialects import DEFAULT_API, dialect_named
from askagain.dialects.dialect import Dialect
from askagain.dialects.neutral import less
from askagain.engines.catalogue import engine_named
from askagain.engines.request_fields import CACHE_SWITCHES, only_provider
from askagain.schema.base import Json
from askagain.schema.plan import CAP_FIELDS, FRESH_SALT, SEED_FIELDS, Arm, Prompt, RequestGroup
from askagain.schema.run import Run

DEFAULT_MAX_TOKENS = 256
UNKNOWN_MODEL = "(the server's model)"

# A field that is set replaces its other spellings; one that is dropped takes its companions along.
_SPELLINGS = (CAP_FIELDS, SEED_FIELDS)
_COMPANIONS = {"logprobs": ("top_logprobs",), "stream": ("stream_options",)}


def dialect_of(run: Run) -> Dialect:
    """Return the wire format of the run's API."""
    return dialect_named(run.api or DEFAULT_API)


def min_cap_of(run: Run) -> int:
    """Return the lowest token cap that the run's API and server take."""
    return max(dialect_of(run).min_cap, run.server.min_cap or 1)


def shape_of(prompt: Prompt) -> str:
    """Return the prompt's shape: whether it has tools, a response format, both or neither.

    A change that the preflight makes holds for all the prompts of one shape.
    """
    kinds = {"tools": "tools", "functions": "tools", "response_format": "response format"}
    body = prompt.neutral_body
    return ", ".join(dict.fromkeys(v for k, v in kinds.items() if body.get(k))) or "plain"


def request_group(run: Run, arm: Arm, prompt: Prompt) -> RequestGroup:
    """Return the exact parameters that this prompt is sent with in this arm."""
    dialect = dialect_of(run)
    own = dialect.parameters_of(prompt.body)
    # A diagnosis neither adds defaults to a verbatim request nor fixes it: it may hold the fault.
    is_verbatim = prompt.verbatim and run.kind == "diagnosis" and arm.setup is not None
    misplaced = dialect.misplaced_in(own) if is_verbatim else {}
    given = dialect.common_form(less(own, *misplaced))
    overrides = dialect.common_form(arm.overrides)
    for spellings in _SPELLINGS:
        if chosen := [key for key in spellings if key in overrides]:
            own_spellings = [key for key in spellings if given.pop(key, None) is not None]
            # --max-tokens and --seed follow the body's spelling; any other is meant literally.
            if chosen == [spellings[0]] and own_spellings:
                overrides[own_spellings[-1]] = overrides.pop(chosen[0])
    if all(isinstance(source.get("provider"), dict) for source in (given, overrides)):
        overrides["provider"] = given["provider"] | overrides["provider"]
    given |= overrides
    given["model"] = run.model or UNKNOWN_MODEL
    if arm.stream is not None:
        given["stream"] = arm.stream
    if arm.logprobs is not None:
        given |= {"logprobs": True} if arm.logprobs else {"logprobs": None, "top_logprobs": None}

    fields = (
        _companion_fields(arm, given) if is_verbatim else _defaults(run, arm, prompt, given)
    ) | given
    if arm.cache == "bypass" and (switch := run.server.cache_switch):
        fields[switch] = CACHE_SWITCHES[switch]
    if run.provider:
        routing = fields.get("provider")
        fields["provider"] = (routing if isinstance(routing, dict) else {}) | only_provider(
            run.provider
        )
    if run.server.reasoning_room and not (prompt.whole and dialect.cap(own)):
        caps = (key for key in CAP_FIELDS if isinstance(fields.get(key), int))
        fields |= {key: fields[key] + run.server.reasoning_room for key in caps}
    if not fields.get("stream", True):
        fields |= {"stream": False, "stream_options": None}
    fields = {"model": given["model"]} | {k: v for k, v in fields.items() if v is not None}
    _apply_preflight(fields, run, shape_of(prompt))

    group = _group(dialect, fields)
    if is_verbatim:
        sent = group.parameters
        group.parameters = {k: v for k, v in sent.items() if k in own or v != {}} | misplaced
    asked = _group(dialect, given).flat() | misplaced
    renamed = {change.to for change in run.preflight if change.field in given}
    group.added = [key for key in group.flat() if key not in asked and key not in renamed]
    return group


def request_groups(run: Run, arm: Arm) -> list[RequestGroup]:
    """Group the arm's prompts by the parameters that they are sent with."""
    dialect = dialect_of(run)
    by_input: dict[str, RequestGroup] = {}
    groups: dict[str, tuple[RequestGroup, list[str]]] = {}
    for prompt in run.prompts_of(arm):
        own = dialect.parameters_of(prompt.body)
        # Key order is kept: a response format's order decides the order of the answer's fields.
        inputs = repr((own, prompt.whole, prompt.verbatim, shape_of(prompt)))
        if inputs not in by_input:
            by_input[inputs] = request_group(run, arm, prompt)
        group = by_input[inputs]
        groups.setdefault(repr(group.parameters), (group, []))[1].append(prompt.id)
    if len(groups) > 1:
        for group, ids in groups.values():
            group.prompts = ids
    return [group for group, _ in groups.values()]


def distinct_requests(run: Run) -> dict[str, list[str]]:
    """Return, by arm name, the JSON of each request body that no earlier arm sends."""
    dialect = dialect_of(run)
    seen: set[str] = set()
    requests = {}
    for arm in run.arms:
        prompts = {prompt.id: prompt for prompt in run.prompts_of(arm)}
        bodies = [
            json.dumps(dialect.request(prompts[prompt_id], group.parameters), separators=(",", ":"))
            for group in arm.requests
            for prompt_id in group.prompts or prompts
            if prompt_id in prompts
        ]
        requests[arm.name] = [body for body in bodies if body not in seen]
        seen.update(bodies)
    return requests


def with_fresh_salt(parameters: Json) -> Json:
    """Return the parameters with a random value in place of each cache salt placeholder."""
    return parameters | {
        key: secrets.token_hex(16) for key, value in parameters.items() if value == FRESH_SALT
    }


def _group(dialect: Dialect, fields: Json) -> RequestGroup:
    parameters = dialect.wire_form(fields)
    return RequestGroup(
        parameters=parameters, cap=dialect.cap(parameters), nested_in=dialect.nested_in
    )


def _companion_fields(arm: Arm, given: Json) -> Json:
    """Return the fields that must accompany the logprobs or streaming that the arm turns on."""
    fields: Json = {"top_logprobs": limits.TOP_LOGPROBS} if arm.logprobs else {}
    if given.get("stream") and arm.role != "written":
        fields["stream_options"] = {"include_usage": True}
    return fields


def _defaults(run: Run, arm: Arm, prompt: Prompt, given: Json) -> Json:
    """Return the fields that are sent unless an option or the prompt's body sets them."""
    defaults: Json = {"temperature": 0, "stream": True, "stream_options": {"include_usage": True}}
    if not any(key in given for key in CAP_FIELDS):
        # A budget for thinking comes on top, since the API refuses a cap that is no higher.
        dialect = dialect_of(run)
        budget = dialect.min_cap_for(given) - dialect.min_cap
        defaults["max_tokens"] = budget + (run.default_max_tokens or DEFAULT_MAX_TOKENS)
    # Asking for logprobs can change the server's code path, so a whole body is left as it is.
    if given.get("logprobs", not prompt.whole) is True:
        defaults["logprobs"] = True
        if "logprobs" not in prompt.neutral_body:
            # Five alternatives show a difference's size best, but would double an audit's files.
            defaults["top_logprobs"] = limits.TOP_LOGPROBS if arm.setup and arm.logprobs else 2
        engine = engine_named(run.server.engine)
        if (
            engine
            and engine.token_ids_field
            and not engine.ignores(engine.token_ids_field, run.api)
        ):
            defaults[engine.token_ids_field] = True
    return defaults


def _apply_preflight(fields: Json, run: Run, shape: str) -> None:
    """Add, rename and drop fields in place, as the preflight decided for prompts of this shape."""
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
            # Some APIs stream unless they are told not to.
            fields.setdefault("stream", False)
