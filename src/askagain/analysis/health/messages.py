"""Signs of a malformed message: special tokens in its text, or parts of it in the wrong field."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from askagain.analysis.health.signs import Request, Sign, has_ended_by_itself
from askagain.engines.request_fields import KEEP_MARKERS
from askagain.schema.formatting import clipped
from askagain.schema.response import Response

# Only the markers that frame a turn. Some models are meant to write others, such as for boxes.
MARKER = re.compile(
    r"<\|(?:im_(?:start|end|sep)|eo[tm]_id|(?:begin_of_|end_of_|endof|startof)text|end(?:_of_turn)?"
    r"|(?:start|end)_header_id|start|return|channel|message|call|user|assistant|system|eo[st]"
    r"|observation|(?:START|END)_OF_TURN_TOKEN|(?:start|end)_of_role)\|>"
    r"|<｜(?:(?:begin|end)▁of▁sentence|User|Assistant)｜>"
    r"|<(?:start|end)_of_turn>|<[be]os>|<unused\d+>|<\|turn>|<turn\|>|\[/?INST\]|</s>(?=\s*\Z)"
)
# Where a server hides the markers, the name of the next role is left on a line of its own.
NEXT_TURN = re.compile(r"[.!?]\s*\n(?:user|assistant)\n\s*\S|[.!?]assistant\n\n\S")
CALL_MARKUP = re.compile(
    r"</?tool_call>|\[TOOL_CALLS\]|<function[=_]|<\|python_tag\|>|<｜tool▁call|<\|tool_call"
    r"|to=functions\.|<invoke name=|\A\s*(?:```\w*\s*)?\[?\s*\{[^{}]*\"(?:name|function)\"\s*:"
    r"[\s\S]*\"(?:arguments|parameters)\"\s*:"
)
NOT_JSON = "are not JSON"

_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)
_STRUCK_OUT = re.compile(r"<s>[^<]*</s>")
_ABOUT_EXAMPLES = re.compile(r"example|json|(?:not|n't|never) call", re.IGNORECASE)
_ABOUT_MARKERS = re.compile(
    r"chat.?template|chatml|(?:special|stop|end|eos|bos|control)[ _-]tokens?|tokeni[sz]er|<s>"
    r"|prompt (?:format|template)",
    re.IGNORECASE,
)
_ABOUT_ROLES = re.compile(r"\b(?:transcript|dialog(?:ue)?|roles?)\b|^user$", re.I | re.M)
_LEAD_IN = 24


def special_token_sign(request: Request, response: Response) -> Sign | None:
    """Find a turn marker in the answer, or another turn, unless the request called for it."""
    names = "".join(call.name for call in response.tool_calls)
    text = _STRUCK_OUT.sub(" ", _CODE.sub(" ", response.content)) + names
    marker = MARKER.search(text)
    if not (found := marker or NEXT_TURN.search(text)) or may_hold_markers(request):
        return None
    quote = text[max(found.start() - _LEAD_IN, 0) : found.end() + _LEAD_IN // 2]
    if marker:
        return Sign("marker", f"held {marker[0]}, which the prompt did not", quote)
    if _ABOUT_ROLES.search(request.text):
        return None
    return Sign("runs_on", "ran on into another turn", quote)


def may_hold_markers(request: Request) -> bool:
    """Tell whether a sound server could answer this request with a special token."""
    parameters = request.parameters
    is_asked_for = any(parameters.get(name) == value for name, value in KEEP_MARKERS.items())
    is_the_subject = MARKER.search(request.text) or _ABOUT_MARKERS.search(request.text)
    return bool(request.is_raw or is_asked_for or is_the_subject or parameters.get("min_tokens"))


def parsing_sign(request: Request, response: Response) -> Sign | None:
    """Find a finished answer whose tool call or text is not in the field that a client reads."""
    if request.is_raw or not has_ended_by_itself(request, response):
        return None
    # A stop sequence may end an answer in its reasoning, or inside a call.
    if request.parameters.get("stop"):
        return None
    if _has_a_call_as_text(request, response):
        return Sign("call_as_text", "had its tool call as text in the content", response.content)
    for call in response.tool_calls:
        if schema_violation(request.tools.get(call.name, "null"), call.arguments) == NOT_JSON:
            return Sign(
                "broken_call", f"had a tool call whose arguments {NOT_JSON}", call.arguments
            )
    if is_only_reasoning(response):
        return Sign("only_reasoning", "ended with all its text as reasoning", response.reasoning)
    if _must_be_json(request) and not (response.empty or response.tool_calls):
        try:
            json.loads(response.content)
        except (ValueError, RecursionError):
            return Sign("not_json", "broke the JSON format that was asked for", response.content)
    return None


def _must_be_json(request: Request) -> bool:
    wanted = request.parameters.get("response_format")
    is_enforced = isinstance(wanted, dict) and wanted.get("type") in ("json_schema", "json_object")
    return is_enforced or bool(request.api == "ollama" and request.parameters.get("format"))


def is_only_reasoning(response: Response) -> bool:
    """Tell whether the model generated text, and none of it is visible."""
    return response.empty and bool(response.reasoning.strip())


def is_spent_on_reasoning(response: Response) -> bool:
    """Tell whether reasoning used up the token cap before any answer began, which is no fault."""
    has_reasoned = is_only_reasoning(response) or bool(response.reasoning_tokens)
    return response.empty and response.capped and has_reasoned


def _has_a_call_as_text(request: Request, response: Response) -> bool:
    parameters, content = request.parameters, response.content
    if response.tool_calls or parameters.get("tool_choice") == "none" or not request.tools:
        return False
    is_formatted = "response_format" in parameters or "format" in parameters
    if content.lstrip().startswith(("`", "{")) and _ABOUT_EXAMPLES.search(request.last_text):
        return False
    names_a_tool = any(name in content for name in request.tools)
    return names_a_tool and not is_formatted and bool(CALL_MARKUP.search(content))


def unrunnable_calls(request: Request, response: Response) -> Iterator[str]:
    """Yield a clause for each of the response's tool calls that would not run."""
    for call in response.tool_calls:
        if call.name not in request.tools:
            yield f"there is no tool {clipped(call.name, 40)}"
        elif violation := schema_violation(request.tools[call.name], call.arguments):
            yield f"the arguments of {clipped(call.name, 40)} {violation}"


@lru_cache(maxsize=1024)
def schema_violation(schema_text: str, arguments: str) -> str | None:
    """Say how the arguments break the schema, or return None if they fit or it is unusable."""
    # Slow to import, and most runs have no tools.
    import jsonschema
    import referencing
    from referencing.exceptions import Unresolvable

    schema: Any = json.loads(schema_text)
    if not isinstance(schema, dict):
        return None
    try:
        value = json.loads(arguments.strip() or "{}")
    except (ValueError, RecursionError):
        return NOT_JSON
    try:
        validator = jsonschema.validators.validator_for(schema)
        validator.check_schema(schema)
        # With an empty registry, no reference is ever fetched.
        error = next(validator(schema, registry=referencing.Registry()).iter_errors(value), None)
    except (jsonschema.SchemaError, Unresolvable, RecursionError, TypeError):
        return None
    return f"break its schema ({error.validator})" if error else None
