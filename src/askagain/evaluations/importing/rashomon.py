"""Reading the run files of rashomon-llm. Its arms become conditions, and its sweeps repeats."""

from collections.abc import Sequence

from askagain.evaluations.importing.rows import Row, RowSet, failed, label, repeat_of, text_of
from askagain.schema.base import Json
from askagain.schema.response import Response, ToolCall


def recognises(first: Json) -> bool:
    """Tell whether a file's first record is a rashomon-llm run."""
    return first.get("schema") == "rashomon-run/1"


def read(name: str, records: Sequence[Json]) -> RowSet:
    """Read one row from each request of the run, which is the file's only record."""
    (run,) = records
    config = run.get("config") or {}
    shared = {key: config.get(key) for key in ("model", "temperature", "mode")}
    located = (
        (f"{name}, request {number}", request) for number, request in enumerate(run["requests"], 1)
    )
    rows = [
        Row(
            place,
            label(request["prompt_id"]),
            _response(request),
            repeat=repeat_of(place, request.get("sweep")),
            family=label(request.get("family")),
            conditions=shared | {"arm": request.get("arm")},
            fields=config | request,
        )
        for place, request in located
    ]
    # The control may have run first, and the first arm leads the report.
    rows.sort(key=lambda row: row.conditions["arm"] == "k1")
    return RowSet(name, rows, identity=run.get("run_sha256"))


def _response(request: Json) -> Response:
    """Build the response to one request, or a failed one if its status is not `ok`."""
    if request["status"] != "ok":
        return failed(request.get("unscorable_reason") or request.get("error"))
    functions = (call.get("function", call) for call in request.get("tool_calls_raw") or ())
    return Response(
        content=request.get("text") or "",
        tool_calls=tuple(
            ToolCall(name=function["name"], arguments=text_of(function.get("arguments", "")))
            for function in functions
        ),
        finish_reason=request.get("finish_reason"),
        fingerprint=request.get("system_fingerprint"),
    )
