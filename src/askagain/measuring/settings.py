"""The options of a run, and their checks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from askagain import limits
from askagain.errors import InputError
from askagain.files.records import check_value
from askagain.schema.base import Json
from askagain.schema.plan import CachePolicy, Mode

_Repeats = Annotated[int, Field(ge=2, le=limits.N)]
_K = Annotated[int, Field(ge=1, le=limits.K)]
_Temperature = Annotated[float, Field(ge=0)] | None
_Seed = Annotated[int, Field(gt=-(2**63), lt=2**63)] | None
_Positive = Annotated[int, Field(ge=1)]
_Share = Annotated[float, Field(ge=0, le=1)]


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
class Settings(TypedDict, total=False):
    """Named as the options of `askagain run`. A sequence of values makes a grid.

    A sampling value that is left out comes from the prompt's body, or else from the defaults.
    `None` leaves it out of the request.
    """

    n: _Repeats
    k: _K | Sequence[_K]
    temperature: _Temperature | Sequence[_Temperature]
    seed: _Seed | Sequence[_Seed]
    max_tokens: _Positive | None
    top_p: _Share
    top_k: Annotated[int, Field(ge=-1)]
    min_p: _Share
    num_ctx: _Positive
    mode: Mode
    control: bool
    control_n: _Repeats
    outcome: str
    grader: str | Path
    stream: bool
    logprobs: bool
    filler: bool
    cache: CachePolicy
    system: str
    extra_body: Json
    shuffle_seed: int
    record_base_url: bool
    max_rps: Annotated[float, Field(gt=0)]
    max_total_tokens: _Positive


DEFAULTS: Settings = {
    "n": 8,
    "k": 8,
    "mode": "sweep",
    "control": True,
    "filler": True,
    "cache": "asis",
    "shuffle_seed": 0,
    "record_base_url": False,
}

_SAMPLING = ("max_tokens", "top_p", "top_k", "min_p", "num_ctx")


def checked(given: Settings) -> Settings:
    """The settings with their defaults."""
    try:
        settings = TypeAdapter(Settings).validate_python(DEFAULTS | given)
        check_value([settings.get("extra_body"), settings.get("system")])
    except ValidationError as error:
        problems = error.errors()
        bounds = [p for p in problems if "than" in p["type"] or p["type"] == "finite_number"]
        problem = (bounds or problems)[0]
        option = "--" + str(problem["loc"][0]).replace("_", "-")
        if problem["type"] == "extra_forbidden":
            raise InputError(
                f"There is no setting {problem['loc'][0]}. Check its spelling."
            ) from None
        raise InputError(f"{option}: {problem['msg'].replace('Input', 'the value')}.") from None
    except ValueError as error:
        raise InputError(f"--extra-body or --system: {error}") from None
    extra = settings.get("extra_body", {})
    if reserved := [key for key in ("model", "messages", "prompt", "tools") if key in extra]:
        raise InputError(f"--extra-body cannot set {reserved[0]}. Use --model or the prompt file.")
    if extra.get("n") not in (None, 1):
        raise InputError("--extra-body asks for several choices. Remove n, and repeat with --n.")
    if "control_n" in settings and not settings["control"]:
        raise InputError("--control-n and --no-control contradict each other. Give one.")
    return settings


def values_of(settings: Settings, name: str) -> list[Any]:
    """The distinct values of a setting that can make a grid; none if it was left out."""
    given: Json = dict(settings)
    if name not in given:
        return []
    values = given[name] if isinstance(given[name], Sequence) else [given[name]]
    if not values:
        raise InputError(f"--{name} is an empty list. Give it a value.")
    return list(dict.fromkeys(values))


def common_overrides(settings: Settings) -> Json:
    """The request fields that the options set for every arm."""
    given: Json = dict(settings)
    return settings.get("extra_body", {}) | {
        name: given[name] for name in _SAMPLING if name in given
    }
