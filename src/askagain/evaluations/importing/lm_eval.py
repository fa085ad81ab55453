"""Reading lm-evaluation-harness's samples, as --log-samples writes them. A file is one repeat."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from askagain.evaluations.importing.rows import Row, RowSet, grade_of, label, last_turn, text_of
from askagain.files.text import read_source
from askagain.schema.base import Json
from askagain.schema.response import Response

_DATE = r"\d{4}-\d\d-\d\dT[\d.-]+"
_FILE_NAME = re.compile(rf"samples_(.+)_({_DATE})\.jsonl(\.gz)?")


def recognises(first: Json) -> bool:
    """Tell whether a file's first record is one of the harness's samples."""
    return "doc_id" in first and "resps" in first


def is_summary(name: str) -> bool:
    """Tell whether this names the file of totals that the harness writes beside its samples."""
    return bool(re.fullmatch(rf"results_{_DATE}\.json(\.gz)?", Path(name).name))


def read(name: str, records: Sequence[Json]) -> RowSet:
    """Read the rows of a samples file, taking the task and the date from its name."""
    path = Path(name)
    match = _FILE_NAME.fullmatch(path.name)
    task = match[1] if match else ""
    model = _model(path.with_name(f"results_{match[2]}.json")) if match else None
    rows = [
        row
        for number, record in enumerate(records, 1)
        for row in _rows(f"{name}, sample {number}", record, task, model)
    ]
    metrics = records[0].get("metrics") or []
    notes = [f"The score is {metrics[0]}, the first metric."] if metrics[1:] else []
    return RowSet(name, rows, notes, date=match[2] if match else None)


def _model(results: Path) -> str | None:
    """Read the model's name from the results file, if it exists. The samples do not name it."""
    for path in (results, results.with_suffix(".json.gz")):
        if path.is_file():
            model: str | None = json.loads(read_source(path).text).get("model_name")
            return model
    return None


def _rows(place: str, record: Json, task: str, model: str | None) -> Iterator[Row]:
    """Yield a row for each answer in one sample."""
    prompt, settings = _first_request(record.get("arguments") or {})
    requests = record["resps"]
    # Several requests are the choices of one question, and their likelihoods are one answer.
    answers = requests[0] if len(requests) == 1 else [requests]
    metric = next(iter(record.get("metrics") or ()), None)
    # With the task's own repeats, the metric is of their vote and of none of them.
    grade = grade_of(record.get(metric)) if metric and len(answers) == 1 else None
    for answer in answers:
        yield Row(
            place,
            label(record["doc_id"]),
            Response(content=text_of(answer), grade=grade),
            prompt=last_turn(prompt),
            # Each filter repeats the very same responses, which would count as agreement.
            conditions={
                "task": task,
                "model": model,
                "filter": record.get("filter"),
            }
            | {name: value for name, value in settings.items() if name != "seed"},
            fields=settings | (record.get("doc") or {}),
        )


def _first_request(arguments: Any) -> tuple[Any, Json]:
    """Return the prompt and the settings of a sample's first request.

    Older versions of the harness write lists where newer ones write objects.
    """

    def items(value: Any) -> list[Any]:
        return list(value.values() if isinstance(value, dict) else value)

    first: Any = next(iter(items(arguments)), [])
    prompt, settings, *_ = [*items(first), None, None]
    return prompt, settings if isinstance(settings, dict) else {}
