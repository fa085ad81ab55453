"""Reading the output of OpenAI's and Anthropic's batch APIs. The custom id names the prompt."""

from collections.abc import Sequence

from askagain.evaluations.importing.api_replies import unwrapped
from askagain.evaluations.importing.rows import Row, RowSet, failed, label
from askagain.schema.base import Json


def recognises(first: Json) -> bool:
    """Tell whether a file's first record is a line of a batch's output."""
    has_reply = any(isinstance(first.get(key), dict) for key in ("response", "result", "error"))
    return "custom_id" in first and has_reply


def read(name: str, records: Sequence[Json]) -> RowSet:
    """Read one row from each record, with a failed response where there is no reply."""
    rows = []
    for number, record in enumerate(records, 1):
        result = record.get("result") or {}
        response = unwrapped(record.get("response") or result.get("message"))
        if error := record.get("error"):
            response = failed(error.get("message") if isinstance(error, dict) else error)
        response = response or failed(result.get("type"))
        place, prompt_id = f"{name}, record {number}", label(record["custom_id"])
        rows.append(Row(place, prompt_id, response, conditions={"model": response.model}))
    return RowSet(name, rows, identity=label(records[0].get("id")) or None)
