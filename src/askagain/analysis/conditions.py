"""The conditions of a run, and how those of two runs differ. A value of None means unknown."""

import shlex

from askagain.dialects import DIALECTS, dialect_named
from askagain.schema.base import Json
from askagain.schema.comparisons import ConditionDifference
from askagain.schema.plan import Arm
from askagain.schema.run import Run

_INCIDENTAL = (
    "started_at",
    "endpoint",
    "tool_version",
    "resumed",
    "shuffle_seed",
    "stream_options",
    "hosted",
)


def run_conditions(run: Run, model_label: str | None = None) -> Json:
    """Return the conditions that hold for the whole run, such as its model, engine and prompts."""
    server, address = run.server, run.endpoint
    prompts = run.prompts_of(run.arm(run.headline_arm))
    if run.is_search:
        prompts = [prompt for prompt in run.prompts if not prompt.own]
    given = run.spec.settings if run.spec else {}
    served = server.model if server.model_listed is False else None
    notable = {name: given.get(name) for name in ("thorough", "label")}
    notable |= {
        "held_to": run.provider,
        "must_sample": run.must_sample,
        "hosted": server.is_hosted,
    }
    return {
        "model": model_label or served or run.model,
        "engine": server.engine,
        "engine_version": server.version,
        "slots": server.slots,
        "context": server.context,
        "quantisation": server.quantisation,
        "weights": server.weights,
        "api": run.api,
        "endpoint": address
        and (address.base_url or f"{address.scheme}, host hash {address.host_hash}"),
        "set": run.set_name,
        "prompts": len(prompts),
        "families": len({prompt.family for prompt in prompts}),
        "outcome": run.outcome and run.outcome.name,
        "shuffle_seed": run.shuffle_seed,
        "started_at": run.started_at,
        "resumed": len(run.breaks),
        "tool_version": run.tool_version,
    } | {name: value for name, value in notable.items() if value}


def prompt_cache_use(run: Run) -> str | None:
    """Say whether a diagnosis's repeats of the user's own requests came from the prompt cache.

    No engine reports that setting, but its counts of cached tokens show it. Return None if there
    are no such counts.
    """
    written = {arm.name for arm in run.arms if arm.role == "written"}
    repeats = (
        response for response in run.responses if response.arm in written and response.repeat
    )
    counts = [response.cached_tokens for response in repeats if response.cached_tokens is not None]
    return None if not counts else "used" if any(counts) else "not used"


def server_settings(run: Run) -> dict[str, str]:
    """Return what is known of how the server was set up, as text by name, for a bug report."""
    server = run.server
    settings = {
        "launch command": shlex.join(run.tuning.command or ()) if run.tuning else None,
        "quantisation": server.quantisation,
        "weights": server.weights,
        "slots": server.slots,
        "context": server.context and f"{server.context:,} tokens",
        "prompt cache": prompt_cache_use(run),
        "speculative decoding": {True: "on", False: "off", None: None}[server.speculates],
        "repeat penalty": server.repeat_penalty,
    }
    return {name: str(value) for name, value in settings.items() if value}


def arm_parameters(arm: Arm) -> Json:
    """Return the arm's request parameters without the model.

    The model is a condition of the run, where it can be relabelled.
    """
    return {key: value for key, value in arm.parameters().items() if key != "model"}


def comparable_conditions(run: Run, arm: Arm, model_label: str | None = None) -> Json:
    """Return the conditions that could affect the answers, which excludes dates and addresses."""
    schedule = {"k": arm.k, "n": arm.n, "mode": arm.mode, "cache": arm.cache}
    parameters = arm_parameters(arm)
    # Baselines hold nested parameters under their own names, so those stay as they are.
    if run.api in DIALECTS and not dialect_named(run.api).nested_in:
        parameters = dialect_named(run.api).common_form(parameters)
    conditions = run_conditions(run, model_label) | parameters | schedule
    return {key: value for key, value in conditions.items() if key not in _INCIDENTAL}


def differences(a: Json, b: Json) -> list[ConditionDifference]:
    """List the conditions that have different values in `a` and `b`."""
    return [
        ConditionDifference(name=key, a=a.get(key), b=b.get(key))
        for key in a | b
        if a.get(key) != b.get(key)
    ]
