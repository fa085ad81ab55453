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


def likely_floats(run: Json) -> Iterator[list[Place]]:
    """Version 1 did not say which of a request's whole numbers were floats. These are guesses.

    Sampling values from options always were, and those in a user's body may have been.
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
            places: list[Place] = [["arms", index, "overrides", name]]
            for group in range(len(arm.get("requests", []))):
                sent: Place = ["arms", index, "requests", group, "parameters"]
                places += [[*sent, name], [*sent, "options", name]]
            is_askagains = name == "temperature" and arm.get("role") in _SAMPLING_ROLES_IN_1
            if name not in arm.get("overrides", {}):
                in_bodies += places
            elif not is_askagains:
                from_options += places
    yield from_options
    yield from_options + in_bodies


def _through(steps: list[Upgrade], document: Json, version: int) -> Json:
    try:
        for step in steps[version - 1 :]:
            document = step(document)
    except (LookupError, TypeError, AttributeError, StopIteration):
        raise ValueError(f"it does not have the shape of version {version}") from None
    return document


def _run_from_1(run: Json) -> Json:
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
    if "stage" not in line:
        return line
    arms = [_arm_from_1(arm) for arm in line["stage"]["arms"]]
    return {"step": {"arms": arms, "preflight": line["stage"]["preflight"]}}


def _arm_from_1(arm: Json) -> Json:
    """Its name held what its role and its series now say."""
    first, *rest = arm["name"].split(",")
    role = arm.get("role") or (first if first in ("main", "control") else "condition")
    labels = [x for x in [first, *rest] if x not in ("main", "reference", "load") and x[:2] != "k="]
    is_in_series = role in ("main", "condition", "reference", "load", "ladder")
    return arm | {
        "role": role,
        "series": ",".join(labels) if is_in_series and arm.get("k") else None,
        "requests": [_request_group_from_1(group) for group in arm.get("requests", [])],
    }


def _diagnosis_spec_from_1(run: Json, prompts: list[Json]) -> Json:
    """As much as the load arm tells of the options. The set's folder was not kept."""
    arm = {each["name"]: each for each in run["arms"]}[run["headline_arm"]]
    named = ("temperature", "seed", "max_tokens", "top_p", "top_k", "min_p", "num_ctx")
    overrides = arm.get("overrides", {})
    settings = {name: overrides[name] for name in named if name in overrides}
    settings |= {"k": arm["k"], "n": arm["n"] - 1 if arm.get("cache") == "asis" else arm["n"]}
    settings |= {name: arm[name] for name in ("stream", "logprobs") if arm.get(name) is not None}
    if extra := {key: value for key, value in overrides.items() if key not in named}:
        settings["extra_body"] = extra
    openings = [(p["body"].get("messages") or [{}])[0] for p in prompts if not p["own"]]
    system = openings[0] if openings and openings.count(openings[0]) == len(openings) else {}
    if system.get("role") == "system" and isinstance(system.get("content"), str):
        settings["system"] = system["content"]
    name = run["set_name"]
    is_unknown = run.get("redacted") or name in ("inline", "standard input")
    source = {} if name == "6 of open40" else None if is_unknown else {"source": name}
    return {"settings": settings, "prompts": source}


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
    """Version 3 told a vector with NaN from other malformed replies only by its message."""
    error = response.get("error")
    if error and error.get("message", "").startswith("NaN in place of a number"):
        return response | {"error": error | {"is_not_finite": True}}
    return response


def _as_it_is(document: Json) -> Json:
    """The next version only adds optional fields, or kinds of line."""
    return document


_UPGRADES: dict[str, list[Upgrade]] = {
    RUN_FORMAT: [_run_from_1, _as_it_is, _run_from_3],
    JOURNAL_FORMAT: [_journal_line_from_1, _as_it_is, _journal_line_from_3],
    BASELINE_FORMAT: [_as_it_is, _as_it_is, _as_it_is],
}
