"""The one place where a stored document of an earlier version becomes a current one.

A step takes a document of its version and returns one of the next. It spells out what that version
meant, and imports nothing that may change. Take a run's digest before you upgrade it.
"""

from collections.abc import Callable, Iterator
from itertools import groupby

from askagain.schema.base import Json
from askagain.schema.sealing import Place

RUN_FORMAT = "askagain-run"
JOURNAL_FORMAT = "askagain-journal"
BASELINE_FORMAT = "askagain-baseline"

Upgrade = Callable[[Json], Json]

_SAMPLING_ROLES_IN_1 = ("greedy", "one_seed", "many_seeds")


def newest_version(file_format: str) -> int:
    """Return the current version of a file format."""
    return len(_UPGRADES[file_format]) + 1


def is_outdated(document: Json, file_format: str) -> bool:
    """Tell whether a document has an earlier version that can be upgraded."""
    version = document.get("version")
    return type(version) is int and 1 <= version < newest_version(file_format)


def upgraded(document: Json, file_format: str) -> Json:
    """Return a run file or a baseline in the newest version.

    Raise ValueError if it does not have the shape of the version that it states.
    """
    if not is_outdated(document, file_format):
        return document
    current = _apply_upgrades(_UPGRADES[file_format], document, document["version"])
    return current | {"version": newest_version(file_format)}


def upgraded_journal_line(line: Json, version: int) -> Json:
    """Return a journal's line, other than its first, in the newest version.

    The run on the first line has a version of its own.
    """
    return _apply_upgrades(_UPGRADES[JOURNAL_FORMAT], line, version)


def likely_floats(run: Json) -> Iterator[list[Place]]:
    """Yield guesses at the paths of the whole numbers that were floats in a run of version 1.

    That version did not say which of a request's whole numbers were floats. Sampling values from
    options always were, and those in a user's body may have been.
    """
    if run["version"] != 1:
        return
    sampling = ("temperature", "top_p", "min_p")
    in_bodies: list[Place] = [
        ["prompts", index, "body", name]
        for index in range(len(run["prompts"]))
        for name in sampling
    ]
    from_options: list[Place] = []
    for index, arm in enumerate(run["arms"]):
        for name in sampling:
            paths: list[Place] = [["arms", index, "overrides", name]]
            for group in range(len(arm.get("requests", []))):
                sent: Place = ["arms", index, "requests", group, "parameters"]
                paths += [[*sent, name], [*sent, "options", name]]
            is_set_by_askagain = name == "temperature" and arm.get("role") in _SAMPLING_ROLES_IN_1
            if name not in arm.get("overrides", {}):
                in_bodies += paths
            elif not is_set_by_askagain:
                from_options += paths
    yield from_options
    yield from_options + in_bodies


def _apply_upgrades(steps: list[Upgrade], document: Json, version: int) -> Json:
    """Apply each step from `version` on. Raise ValueError if the document has another shape."""
    try:
        for step in steps[version - 1 :]:
            document = step(document)
    except (LookupError, TypeError, AttributeError, StopIteration):
        raise ValueError(f"it does not have the shape of version {version}") from None
    return document


def _run_from_1(run: Json) -> Json:
    """Add the spec and the steps that version 1 lacked, and upgrade its arms and prompts."""
    is_diagnosis = run["kind"] == "diagnosis"
    prompts = [
        _prompt_from_1(prompt) | {"own": is_diagnosis and prompt["id"].startswith("askagain/")}
        for prompt in run["prompts"]
    ]
    stages = groupby(run["arms"], lambda arm: (arm.get("role") == "ladder", arm.get("stage")))
    steps = [{"repeats": {arm["name"]: arm["n"] for arm in arms}} for _, arms in stages]
    return run | {
        "spec": _diagnosis_spec_from_1(run, prompts) if is_diagnosis else None,
        "steps": [] if run["kind"] == "import" else steps,
        "arms": [_arm_from_1(arm) for arm in run["arms"]],
        "prompts": prompts,
    }


def _journal_line_from_1(line: Json) -> Json:
    """Turn a line that held a stage into one that holds a step."""
    if "stage" not in line:
        return line
    arms = [_arm_from_1(arm) for arm in line["stage"]["arms"]]
    return {"step": {"arms": arms, "preflight": line["stage"]["preflight"]}}


def _arm_from_1(arm: Json) -> Json:
    """Add an arm's role and series, which version 1 held in its name."""
    first, *rest = arm["name"].split(",")
    role = arm.get("role") or (first if first in ("main", "control") else "condition")
    labels = [
        part
        for part in [first, *rest]
        if part not in ("main", "reference", "load") and part[:2] != "k="
    ]
    is_in_series = role in ("main", "condition", "reference", "load", "ladder")
    return arm | {
        "role": role,
        "series": ",".join(labels) if is_in_series and arm.get("k") else None,
        "requests": [_request_group_from_1(group) for group in arm.get("requests", [])],
    }


def _diagnosis_spec_from_1(run: Json, prompts: list[Json]) -> Json:
    """Recover as many of a diagnosis's options as its load arm tells.

    The folder of the prompt set was not kept.
    """
    arm = {stored_arm["name"]: stored_arm for stored_arm in run["arms"]}[run["headline_arm"]]
    named = ("temperature", "seed", "max_tokens", "top_p", "top_k", "min_p", "num_ctx")
    overrides = arm.get("overrides", {})
    settings = {name: overrides[name] for name in named if name in overrides}
    settings |= {"k": arm["k"], "n": arm["n"] - 1 if arm.get("cache") == "asis" else arm["n"]}
    settings |= {name: arm[name] for name in ("stream", "logprobs") if arm.get(name) is not None}
    if extra := {key: value for key, value in overrides.items() if key not in named}:
        settings["extra_body"] = extra
    first_messages = [
        (prompt["body"].get("messages") or [{}])[0] for prompt in prompts if not prompt["own"]
    ]
    system = (
        first_messages[0]
        if first_messages and first_messages.count(first_messages[0]) == len(first_messages)
        else {}
    )
    if system.get("role") == "system" and isinstance(system.get("content"), str):
        settings["system"] = system["content"]
    name = run["set_name"]
    is_unknown = run.get("redacted") or name in ("inline", "standard input")
    source = {} if name == "6 of open40" else None if is_unknown else {"source": name}
    return {"settings": settings, "prompts": source}


def _request_group_from_1(group: Json) -> Json:
    """Add a request group's token cap, and the key that its parameters are nested in."""
    parameters = group["parameters"]
    is_nested = isinstance(parameters.get("options"), dict)
    flat = parameters | parameters["options"] if is_nested else parameters
    caps = [flat.get(key) for key in ("max_tokens", "max_completion_tokens", "num_predict")]
    return group | {
        "cap": max((cap for cap in caps if isinstance(cap, int) and cap > 0), default=None),
        "nested_in": "options" if is_nested else None,
    }


def _prompt_from_1(prompt: Json) -> Json:
    """Add the neutral form, as one user message, to the prompt of a legacy completion.

    Such a prompt was stored as sent, so a system message stays joined to its text.
    """
    body = dict(prompt["body"])
    if "messages" in body or "prompt" not in body:
        return prompt
    messages = [{"role": "user", "content": body.pop("prompt")}]
    return prompt | {"neutral": {"messages": messages} | body}


def _run_from_3(run: Json) -> Json:
    return run | {
        "responses": list(map(_response_from_3, run.get("responses", []))),
        "steps": list(map(_step_from_3, run.get("steps", []))),
    }


def _journal_line_from_3(line: Json) -> Json:
    if "step" in line:
        return line | {"step": _step_from_3(line["step"])}
    return line | {"response": _response_from_3(line["response"])} if "response" in line else line


def _step_from_3(step: Json) -> Json:
    """Turn the threshold of a step's probe from one number into a severity and a size."""
    probe = step.get("probe")
    if not probe or "floor" not in probe:
        return step
    return step | {"probe": probe | {"floor": _threshold_from_3(probe["floor"])}}


def _threshold_from_3(floor: float) -> Json:
    """Split the one number that held both a severity and a size, so that the same responses pass.

    Moved logprobs counted as their gap, up to 0.99. Other text was 1 plus its margin, up to 21, and
    a parser's difference 21. A gap beyond rounding was 30 plus that gap, up to 40. A collapse was
    50, and a leak 100.
    """
    # Adding to the start of a band rounded the last digits, which taking it away must not undo.
    slack = 1e-12
    bands: list[tuple[float, str, float | None]] = [
        (100, "leak", None),
        (50, "degenerate", None),
        (40, "beyond_rounding", None),
        (30, "beyond_rounding", floor - 30 + slack),
        (21, "parser", None),
        (1, "text", floor - 1 + slack),
        (0.99, "logprobs", None),
        (0, "logprobs" if floor else "none", floor),
    ]
    return next({"severity": name, "nats": nats} for start, name, nats in bands if floor >= start)


def _response_from_3(response: Json) -> Json:
    """Flag the error of a response whose vector held NaN.

    Version 3 told it from other malformed replies only by its message.
    """
    error = response.get("error")
    if error and error.get("message", "").startswith("NaN in place of a number"):
        return response | {"error": error | {"is_not_finite": True}}
    return response


def _unchanged(document: Json) -> Json:
    """Return the document as it is, where the next version only adds optional fields or lines."""
    return document


# The steps of each format, in order. The first takes version 1.
_UPGRADES: dict[str, list[Upgrade]] = {
    RUN_FORMAT: [_run_from_1, _unchanged, _run_from_3],
    JOURNAL_FORMAT: [_journal_line_from_1, _unchanged, _journal_line_from_3],
    BASELINE_FORMAT: [_unchanged, _unchanged, _unchanged],
}
