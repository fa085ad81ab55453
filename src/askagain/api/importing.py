"""Importing repeated responses that another tool collected."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from askagain.api.storing import with_figures
from askagain.errors import InputError
from askagain.evaluations.importing import COLUMNS
from askagain.evaluations.importing.builder import build_run
from askagain.evaluations.importing.reading import read_paths, read_rows
from askagain.schema.run import Run
from askagain.schema.sealing import seal


def import_responses(
    path: str | Path | Iterable[str | Path] | Iterable[Mapping[str, Any]] | Any,
    *,
    columns: dict[str, str] | None = None,
    model: str | None = None,
    encoding: str | None = None,
    group_by: str | Sequence[str] = (),
) -> Run:
    """Build a run from files, folders, rows or a dataframe.

    `columns` maps askagain's column names to those in the data. Each model, task and setting makes
    an arm of its own, as does each value of a `group_by` column.
    """
    columns = columns or {}
    if unknown := columns.keys() - COLUMNS:
        raise InputError(
            f"There is no column {min(unknown)} to map. Choose from: {', '.join(COLUMNS)}."
        )
    if isinstance(path, Mapping) or not isinstance(path, Iterable | os.PathLike):
        raise InputError("Give a path, a list of paths, a list of rows or a dataframe.")
    is_frame = hasattr(path, "columns")
    given: Any = [path] if isinstance(path, str | os.PathLike) else path if is_frame else list(path)
    files: list[Any] = (
        [] if is_frame else [item for item in given if isinstance(item, str | os.PathLike)]
    )
    if files and len(files) == len(given):
        batches = read_paths(files, columns, encoding)
    else:
        batches = [read_rows(given, columns)]
    names = group_by.split(",") if isinstance(group_by, str) else group_by
    run = with_figures(build_run(batches, model, [name.strip() for name in names if name.strip()]))
    seal(run)
    return run
