"""Reading Inspect AI's logs, as JSON or as a zipped .eval file. An epoch is a repeat."""

import io
import json
import re
import sys
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from askagain import limits
from askagain.errors import InputError
from askagain.evaluations.importing.rows import (
    Row,
    RowSet,
    failed,
    grade_of,
    label,
    last_turn,
    repeat_of,
    text_of,
)
from askagain.schema.base import Json
from askagain.schema.response import Response, ToolCall

# Inspect compresses with Zstandard.
if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

# A seed often numbers the repeats, and the others only say how the requests were sent.
_NOT_CONDITIONS = frozenset(
    "seed max_connections adaptive_connections max_retries timeout attempt_timeout cache"
    " batch".split()
)
_HEADERS = ("header.json", "_journal/start.json")


def recognises(first: Json) -> bool:
    """Tell whether a file's first record is an Inspect log."""
    return isinstance(first.get("eval"), dict) and ("samples" in first or "plan" in first)


def read(name: str, records: Sequence[Json]) -> RowSet:
    """Read the rows of a JSON log, which is the file's only record."""
    (log,) = records
    return _row_set(name, log, log.get("samples") or [])


def is_index(name: str, data: bytes) -> bool:
    """Tell whether a file is one of the lists of logs that Inspect keeps in their folder."""
    is_named = Path(name).name in ("logs.json", "listing.json", "eval-set.json")
    return is_named and bool(re.match(rb'\s*\{\s*"(eval_set_id|[^"]+\.(eval|json))"', data))


def is_zipped(data: bytes) -> bool:
    """Tell whether the data is a zipped Inspect log, judging by the names of its members.

    An archive that was cut short still begins with those names.
    """
    return data.startswith(b"PK\x03\x04") and any(header.encode() in data for header in _HEADERS)


def read_zipped(name: str, data: bytes) -> RowSet:
    """Read the rows of a .eval archive. Raise InputError if it is damaged or too large."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = {member.filename: member for member in archive.infolist()}
            header = next((filename for filename in _HEADERS if filename in members), _HEADERS[0])
            sizes = [member.file_size for member in members.values()]
            if max(sizes) > limits.INPUT_FILE_BYTES or sum(sizes) > limits.RUN_FILE_BYTES:
                raise InputError(f"{name} unpacks to more than the limit. Evaluate fewer samples.")
            # A sample that was written again replaces its namesake.
            names = [
                filename
                for filename in members
                if filename.startswith("samples/") and filename[-1] != "/"
            ]
            samples = (json.loads(archive.read(filename)) for filename in names)
            return _row_set(name, json.loads(archive.read(header)), samples)
    except (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{name} is a damaged archive ({error}). Get a new copy.") from None


def _row_set(name: str, log: Json, samples: Iterable[Json]) -> RowSet:
    """Build a row for each sample, graded by the first scorer, with the log's conditions."""
    evaluation = log["eval"]
    config = (evaluation.get("model_generate_config") or {}) | (
        (log.get("plan") or {}).get("config") or {}
    )
    steps = (log.get("plan") or {}).get("steps") or ()
    conditions = {
        "task": evaluation.get("task"),
        "task_args": evaluation.get("task_args") or None,
        "model": evaluation.get("model"),
        "solver": [[step.get("solver"), step.get("params_passed")] for step in steps] or None,
    } | {name: value for name, value in config.items() if name not in _NOT_CONDITIONS}
    rows: list[Row] = []
    scorers: dict[str, None] = {}
    for sample in samples:
        scorers |= dict.fromkeys(_scores(sample))
        response = _response(sample)
        response.grade = grade_of(_scores(sample).get(next(iter(scorers), "")))
        place = f"{name}, sample {label(sample['id'])}"
        rows.append(
            Row(
                place,
                label(sample["id"]),
                response,
                repeat=repeat_of(place, sample.get("epoch")),
                prompt=last_turn(sample.get("input")),
                conditions=conditions,
                fields=config | (sample.get("metadata") or {}),
            )
        )
    if not rows:
        raise InputError(f"{name} holds no samples. Evaluate again, with samples logged.")
    notes = (
        [f"The score is that of {next(iter(scorers))}, the first of several."]
        if len(scorers) > 1
        else []
    )
    if (evaluation.get("config") or {}).get("epochs_reducer") not in (None, [], ["mean"]):
        notes.append("The score is the mean over epochs, where Inspect's own has another reducer.")
    if log.get("status", "success") != "success":
        notes.append(f"The evaluation in {name} did not finish.")
    return RowSet(name, rows, notes, evaluation.get("eval_id"))


def _scores(sample: Json) -> dict[str, Any]:
    """Return a sample's score values by scorer, with an entry for each key of a compound score."""
    values: Json = {}
    for scorer, score in (sample.get("scores") or {}).items():
        value = score.get("value")
        named = value if isinstance(value, dict) else {"": value}
        values |= {f"{scorer} {key}".strip(): part for key, part in named.items()}
    return values


def _response(sample: Json) -> Response:
    """Build the response from a sample's output, or a failed one if it has an error or none."""
    output = sample.get("output") or {}
    if error := sample.get("error") or output.get("error"):
        return failed(error.get("message") if isinstance(error, dict) else error)
    choice = (output.get("choices") or [{}])[0]
    message = choice.get("message") or {}
    if not (message or output.get("completion")):
        return failed("the sample has no output")
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "\n".join(part["text"] for part in content if part.get("type") == "text")
    return Response(
        content=output.get("completion") or content,
        tool_calls=tuple(
            ToolCall(name=call["function"], arguments=text_of(call["arguments"]))
            for call in message.get("tool_calls") or ()
        ),
        finish_reason=choice.get("stop_reason"),
        cache_hit=any(event.get("cache") == "read" for event in sample.get("events") or ()),
    )
