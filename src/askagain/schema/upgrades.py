"""The one place where a stored document of an earlier version becomes a current one.

A step takes a document of its version and returns one of the next. It spells out what that version
meant, and imports nothing that may change. Take a run's digest before you upgrade it.
"""

from collections.abc import Callable

from askagain.schema.base import Json

RUN_FORMAT = "askagain-run"
JOURNAL_FORMAT = "askagain-journal"
BASELINE_FORMAT = "askagain-baseline"

Upgrade = Callable[[Json], Json]


def newest_version(file_format: str) -> int:
    return len(_UPGRADES[file_format]) + 1


def is_outdated(document: Json, file_format: str) -> bool:
    version = document.get("version")
    return type(version) is int and 1 <= version < newest_version(file_format)


def upgraded(document: Json, file_format: str) -> Json:
    """A run file or a baseline. Raises ValueError if it is not what its version says."""
    if not is_outdated(document, file_format):
        return document
    current = _through(_UPGRADES[file_format], document, document["version"])
    return current | {"version": newest_version(file_format)}


def upgraded_journal_line(line: Json, version: int) -> Json:
    """A line after the first. The run on the first line has a version of its own."""
    return _through(_UPGRADES[JOURNAL_FORMAT], line, version)


def _through(steps: list[Upgrade], document: Json, version: int) -> Json:
    try:
        for step in steps[version - 1 :]:
            document = step(document)
    except (LookupError, TypeError, AttributeError):
        raise ValueError(f"it does not have the shape of version {version}") from None
    return document


def _run_from_1(run: Json) -> Json:
    return run


def _journal_line_from_1(line: Json) -> Json:
    return line


def _baseline_from_1(baseline: Json) -> Json:
    """Version 2 only adds optional fields."""
    return baseline


_UPGRADES: dict[str, list[Upgrade]] = {
    RUN_FORMAT: [_run_from_1],
    JOURNAL_FORMAT: [_journal_line_from_1],
    BASELINE_FORMAT: [_baseline_from_1],
}
