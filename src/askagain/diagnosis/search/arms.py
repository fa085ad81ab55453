"""The arm that a setup is sent in, and its name."""

from collections.abc import Container

from askagain.options import Settings
from askagain.runner.settings import single_overrides
from askagain.schema.batches import Setup
from askagain.schema.plan import Arm, Role

_NAMED_ROLES: tuple[Role, ...] = ("reference", "load", "warm", "stream")


def arm_for(
    setup: Setup, role: Role | None, settings: Settings, taken: Container[str], *, can_bypass: bool
) -> Arm:
    """With no `role`, it follows from what the setup does to a request."""
    label = role or "+".join(_factors_in(setup, can_bypass)) or "reference"
    role = role or next((each for each in _NAMED_ROLES if each == label), "probe")
    is_plain = role in ("reference", "load") and not (setup.fresh or setup.kept or setup.sampling)
    return Arm(
        name=_name(label, setup, taken),
        role=role,
        setup=setup,
        n=1,
        k=setup.at_once,
        cache=setup.cache,
        filler=setup.k > 1,
        stream=settings.get("stream") if setup.stream is None else setup.stream,
        logprobs=settings.get("logprobs") if setup.logprobs is None else setup.logprobs,
        overrides=single_overrides(settings)
        | dict(setup.sampling)
        | ({"max_tokens": setup.cap} if setup.cap else {}),
        vary_seed=setup.vary_seed,
        one_token=setup.cap == 1,
        series=f"cap={setup.cap}" if is_plain and setup.logprobs is not False else None,
    )


def _factors_in(setup: Setup, can_bypass: bool) -> list[str]:
    is_busy, is_prefix = setup.at_once > 1, "opening" in setup.before
    is_after = "other" in setup.before or bool(setup.twin)
    holds = {
        "load": is_busy and setup.company == ("alike",),
        "holding": is_busy and setup.company == ("holding",),
        "neighbours": is_busy and setup.company not in (("alike",), ("holding",)),
        "rows": bool(setup.rows),
        "in_turn": setup.in_turn,
        "warm": can_bypass and setup.cache == "asis" and not (is_prefix or is_after),
        "cold": not can_bypass and setup.fresh and "itself" not in setup.before and not is_prefix,
        "prefix": is_prefix,
        "long": bool(setup.openings) and not is_prefix,
        "previous": is_after,
        "stream": setup.stream is not None,
    }
    return [name for name, does in holds.items() if does]


def _name(label: str, setup: Setup, taken: Container[str]) -> str:
    """The first of its kind has the bare label."""
    marks = {
        f"k={setup.k}": setup.k > 1,
        f"cap={setup.cap}": setup.cap,
        "no_logprobs": setup.logprobs is False,
        "no_sampling": setup.sampling and label == "reference",
        "fresh": setup.fresh,
        f"kept={setup.kept}": setup.kept,
    }
    full = ",".join([label, *(mark for mark, applies in marks.items() if applies)])
    name, number = label if label not in taken else full, 1
    while name in taken:
        number += 1
        name = f"{full},{number}"
    return name
