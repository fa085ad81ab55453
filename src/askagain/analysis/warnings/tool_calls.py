"""Tool calls that the request gave the model no right to make."""

import json
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from askagain.analysis.warnings import Sighting
from askagain.dialects.neutral import objects_in
from askagain.schema.base import Json
from askagain.schema.formatting import clipped, counted, listed
from askagain.schema.response import Response
from askagain.schema.run import Run

_SCHEMA_FIELDS = ("parameters", "input_schema")


def invalid_tool_calls(run: Run, *_: object) -> Sighting | None:
    responses = run.responses
    if run.trace:
        responses = [step.response for each in run.trace.runs for step in each.steps]
    # The cap may have cut a call's name or its arguments.
    calling = [r for r in responses if r.tool_calls and not (r.error or r.capped)]
    if not calling:
        return None
    offered = {p.id: _schemas(p.neutral_body) for p in run.prompts if p.neutral_body.get("tools")}
    faults = Counter(
        fault
        for r in calling
        if r.prompt_id in offered
        for fault in _faults(r, offered[r.prompt_id])
    )
    if not faults:
        return None
    total = counted(sum(len(response.tool_calls) for response in calling), "tool call")
    named = listed([f"{count}× {fault}" for fault, count in faults.most_common()], 3)
    return Sighting(
        f"Of {total}, {faults.total():,} would not run: {named}.",
        "They count as answers here. Check the server's chat template and tool-call parser.",
    )


def _schemas(body: Json) -> dict[str, str]:
    """By name, as JSON, in whichever API's form the tools are."""
    tools = (
        tool.get("function") or tool.get("custom") or tool for tool in objects_in(body["tools"])
    )
    return {
        str(tool.get("name")): json.dumps(
            next((tool[f] for f in _SCHEMA_FIELDS if f in tool), None)
        )
        for tool in objects_in(list(tools))
    }


def _faults(response: Response, schemas: dict[str, str]) -> Iterator[str]:
    for call in response.tool_calls:
        if call.name not in schemas:
            yield f"there is no tool {clipped(call.name, 40)}"
        elif broken := _broken(schemas[call.name], call.arguments):
            yield f"the arguments of {clipped(call.name, 40)} {broken}"


@lru_cache(maxsize=1024)
def _broken(schema_text: str, arguments: str) -> str | None:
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
        return "are not JSON"
    try:
        kind = jsonschema.validators.validator_for(schema)
        kind.check_schema(schema)
        # With an empty registry, no reference is ever fetched.
        error = next(kind(schema, registry=referencing.Registry()).iter_errors(value), None)
    except (jsonschema.SchemaError, Unresolvable, RecursionError, TypeError):
        return None
    return f"break its schema ({error.validator})" if error else None
