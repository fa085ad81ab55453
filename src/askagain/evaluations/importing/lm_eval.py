"""The samples of lm-evaluation-harness, as --log-samples writes them. A file is one repeat."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from askagain.evaluations.importing.rows import Row, RowSet, grade_of, label, last_turn, text_of
from askagain.schema.base import Json
from askagain.schema.response import Response

_DATE = r"\d{4}-\d\d-\d\dT[\d.-]+"
_FILE_NAME = re.compile(rf"samples_(.+)_({_DATE})\.jsonl(\.gz)?")


def recognises(first: Json) -> bool:
    return "doc_id" in first and "resps" in first


def is_summary(name: str) -> bool:
    """The file of totals that the harness writes beside its samples."""
    return bool(re.fullmatch(rf"results_{_DATE}\.json(\.gz)?", Path(name).name))


def read(name: str, records: Sequence[Json]) -> RowSet:
    path = Path(name)
    named = _FILE_NAME.fullmatch(path.name)
    task = named[1] if named else ""
    model = _model(path.with_name(f"results_{named[2]}.json")) if named else None
    rows = [
        row
        for number, record in enumerate(records, 1)
        for row in _rows(f"{name}, sample {number}", record, task, model)
    ]
    metrics = records[0].get("metrics") or []
    notes = [f"The score is {metrics[0]}, the first metric."] if metrics[1:] else []
    return RowSet(name, rows, notes, date=named[2] if named else None)


def _model(results: Path) -> str | None:
    """The samples do not name it, but the results beside them do."""
    return json.loads(results.read_bytes()).get("model_name") if results.is_file() else None


def _rows(place: str, record: Json, task: str, model: str | None) -> Iterator[Row]:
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
    """Its prompt and settings. Older versions write lists where newer ones write objects."""

    def items(value: Any) -> list[Any]:
        return list(value.values() if isinstance(value, dict) else value)

    first: Any = next(iter(items(arguments)), [])
    prompt, settings, *_ = [*items(first), None, None]
    return prompt, settings if isinstance(settings, dict) else {}
