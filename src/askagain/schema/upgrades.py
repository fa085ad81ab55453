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
    return run | {
        "arms": [_arm_from_1(arm) for arm in run["arms"]],
        "prompts": [_prompt_from_1(prompt) for prompt in run["prompts"]],
    }


def _journal_line_from_1(line: Json) -> Json:
    if "stage" not in line:
        return line
    return {"stage": line["stage"] | {"arms": [_arm_from_1(a) for a in line["stage"]["arms"]]}}


def _arm_from_1(arm: Json) -> Json:
    return arm | {"requests": [_request_group_from_1(group) for group in arm.get("requests", [])]}


def _request_group_from_1(group: Json) -> Json:
    parameters = group["parameters"]
    is_nested = isinstance(parameters.get("options"), dict)
    flat = parameters | parameters["options"] if is_nested else parameters
    caps = [flat.get(key) for key in ("max_tokens", "max_completion_tokens", "num_predict")]
    return group | {
        "cap": max((cap for cap in caps if isinstance(cap, int) and cap > 0), default=None),
        "nested_in": "options" if is_nested else None,
    }


def _prompt_from_1(prompt: Json) -> Json:
    """A legacy completion was stored as sent, so a system message stays joined to its text."""
    body = dict(prompt["body"])
    if "messages" in body or "prompt" not in body:
        return prompt
    messages = [{"role": "user", "content": body.pop("prompt")}]
    return prompt | {"neutral": {"messages": messages} | body}


def _baseline_from_1(baseline: Json) -> Json:
    """Version 2 only adds optional fields."""
    return baseline


_UPGRADES: dict[str, list[Upgrade]] = {
    RUN_FORMAT: [_run_from_1],
    JOURNAL_FORMAT: [_journal_line_from_1],
    BASELINE_FORMAT: [_baseline_from_1],
}
