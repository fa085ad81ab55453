"""Reading promptfoo's output, as JSON or JSON Lines.

promptfoo gives each repeat of a test a number of its own, so a prompt's id is made from the test's
content instead.
"""

from collections.abc import Sequence

from askagain.evaluations.importing.api_replies import unwrapped
from askagain.evaluations.importing.rows import Row, RowSet, failed, label, last_turn, text_of
from askagain.schema.base import Json, short_digest
from askagain.schema.response import Response

# The `failureReason` of a result whose provider failed, as opposed to an assertion.
_PROVIDER_ERROR = 2


def recognises(first: Json) -> bool:
    """Tell whether a file's first record is promptfoo's whole output or one of its results."""
    results = first.get("results")
    return "testIdx" in first or (isinstance(results, dict) and "results" in results)


def read(name: str, records: Sequence[Json]) -> RowSet:
    """Read one row from each result."""
    is_document = "testIdx" not in records[0]
    results = records[0]["results"]["results"] if is_document else records
    rows = [_row(f"{name}, result {number}", result) for number, result in enumerate(results, 1)]
    columns: dict[str, set[str]] = {}
    for row in rows:
        columns.setdefault(label(row.conditions), set()).add(row.fields["column"])
    for row in rows:
        # Two providers without labels can differ only in their settings.
        if len(columns[label(row.conditions)]) > 1:
            row.conditions["column"] = row.fields["column"]
    return RowSet(name, rows, identity=records[0].get("evalId"))


def _row(place: str, result: Json) -> Row:
    """Build the row for one result, graded by its success if the test has assertions."""
    test, prompt, provider = result.get("testCase") or {}, result["prompt"], result["provider"]
    variables = result.get("vars") or {}
    key = short_digest([variables, test.get("assert"), test.get("description"), prompt.get("raw")])
    response = _response(result)
    if test.get("assert") or (result.get("gradingResult") or {}).get("componentResults"):
        response.grade = float(bool(result.get("success")))
    return Row(
        place,
        f"{label(test.get('description'))[:40] or 'test'}-{key[:8]}",
        response,
        prompt=last_turn(prompt.get("raw")),
        family=short_digest(variables)[:8],
        conditions={
            "model": provider.get("label") or provider["id"],
            "prompt": prompt.get("label"),
        },
        fields=variables | {"column": label(result.get("promptIdx"))},
    )


def _response(result: Json) -> Response:
    """Build the response from a result's output, or a failed one if the provider gave none.

    The result's `error` is set for a failed assertion too, which is a grade and not an error.
    """
    given = result.get("response") or {}
    output = given.get("output")
    if output is None or given.get("error") or result.get("failureReason") == _PROVIDER_ERROR:
        return failed(given.get("error") or result.get("error"))
    response = unwrapped(output) or Response(content=text_of(output))
    response.finish_reason = given.get("finishReason")
    response.cache_hit = bool(given.get("cached"))
    return response
