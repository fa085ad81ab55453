"""Every option of a run, declared once for the command line, the Python API and pytest.

This module stays light, because `--help` loads it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from annotated_types import Ge, Gt, Interval
from typing_extensions import TypedDict

from askagain import limits
from askagain.option_names import flag_of

ENDPOINT, PROMPTS, REQUEST, SCHEDULE = "Endpoint", "Prompts", "Request", "Schedule"
OUTCOME, FILES, LIMITS = "Outcome", "Run file", "Limits"
SECTIONS = (ENDPOINT, PROMPTS, REQUEST, SCHEDULE, OUTCOME, FILES, LIMITS)
"""The sections of a command's help, in order."""

DIAGNOSED_PROMPTS = 6
"""How many prompts of a set `askagain diagnose` takes, unless --limit says otherwise."""

Mode = Literal["sweep", "burst"]
CachePolicy = Literal["asis", "bypass"]
Grader = str | Path | Callable[[Any], object]
"""A function of a Response, or a Python file that defines one named `outcome`."""


@dataclass(frozen=True)
class Option:
    """An option's help text, default and handling. It annotates the field that gives its name."""

    section: str
    help: str
    default: Any = None
    flag: str | None = None
    """The command-line flag, if that is not the option's name with hyphens."""
    metavar: str | None = None
    is_sent: bool = False
    """Whether the value is a number that goes into each request under the option's own name."""
    may_drop: bool = False
    """Whether the run goes on without the option, and warns, if the server refuses it."""
    is_api_specific: bool = False
    """Whether the option applies only to API dialects that list it in `own_settings`."""
    is_audit_only: bool = False
    """Whether the option is for `askagain run`, and not for `diagnose`, `tune` or `reread`."""


_Repeats = Annotated[int, Interval(ge=2, le=limits.N)]
_K = Annotated[int, Interval(ge=1, le=limits.K)]
_Temperature = Annotated[float, Ge(0)] | None
_Seed = Annotated[int, Interval(gt=-(2**63), lt=2**63)] | None
_Positive = Annotated[int, Ge(1)]
_Share = Annotated[float, Interval(ge=0, le=1)]

_SAMPLING = Option(REQUEST, "Sent only if given.", is_sent=True, may_drop=True)


class Settings(TypedDict, total=False):
    """The settings of a run, named as the options of `askagain run` are.

    A sequence of values makes a grid. A sampling value that is left out comes from the prompt's
    body, or else from the defaults. `None` leaves it out of the request.
    """

    system: Annotated[str, Option(PROMPTS, "The system message of every prompt.")]
    system_file: Annotated[
        str | Path, Option(PROMPTS, "A file that holds the system message.", metavar="FILE")
    ]

    temperature: Annotated[
        _Temperature | Sequence[_Temperature],
        Option(
            REQUEST,
            "0 unless a body sets it; none omits the field. In run, a list makes a grid.",
            metavar="T",
            is_sent=True,
        ),
    ]
    seed: Annotated[
        _Seed | Sequence[_Seed],
        Option(
            REQUEST,
            "The sampling seed, or none. In run, a list makes a grid.",
            metavar="S",
            is_sent=True,
        ),
    ]
    max_tokens: Annotated[
        _Positive | None,
        Option(
            REQUEST,
            "The token cap; none omits it. By default the body's, the set's, or 256 (32 in"
            " diagnose).",
            is_sent=True,
        ),
    ]
    top_p: Annotated[_Share, _SAMPLING]
    top_k: Annotated[int, Ge(-1), _SAMPLING]
    min_p: Annotated[_Share, _SAMPLING]
    num_ctx: Annotated[
        _Positive,
        Option(
            REQUEST, "The context size, on Ollama's own API.", is_sent=True, is_api_specific=True
        ),
    ]
    stream: Annotated[bool, Option(REQUEST, "On unless a body turns it off.")]
    logprobs: Annotated[
        bool, Option(REQUEST, "Ask for the top two. On, except with whole request bodies.")
    ]
    extra_body: Annotated[
        dict[str, Any],
        Option(REQUEST, "Fields to set in every request; null removes one.", metavar="JSON"),
    ]

    n: Annotated[_Repeats, Option(SCHEDULE, "Repeats of each prompt.", 8)]
    k: Annotated[
        _K | Sequence[_K],
        Option(SCHEDULE, "Requests in flight. A list, such as 1,8,64, makes a grid.", 8),
    ]
    mode: Annotated[
        Mode,
        Option(SCHEDULE, "A burst sends a prompt's copies together.", "sweep", is_audit_only=True),
    ]
    control: Annotated[
        bool,
        Option(
            SCHEDULE, "Also send the prompts one at a time, to compare.", True, is_audit_only=True
        ),
    ]
    control_n: Annotated[
        _Repeats, Option(SCHEDULE, "Repeats in the control; 2 by default.", is_audit_only=True)
    ]
    filler: Annotated[
        bool,
        Option(SCHEDULE, "Keep the load up with background requests.", True, is_audit_only=True),
    ]
    cache: Annotated[
        CachePolicy,
        Option(
            SCHEDULE, "Bypass the prompt cache where the engine allows.", "asis", is_audit_only=True
        ),
    ]
    shuffle_seed: Annotated[
        int, Option(SCHEDULE, "Seeds the order of requests and the --limit sample.", 0)
    ]

    outcome: Annotated[
        str,
        Option(
            OUTCOME,
            "tool_call, tool_calls, tool_names, number, choice, json, json:PATH, regex:PATTERN or"
            " none.",
            metavar="NAME",
            is_audit_only=True,
        ),
    ]
    grader: Annotated[
        Grader,
        Option(
            OUTCOME,
            "A Python file that defines outcome(response).",
            metavar="FILE",
            is_audit_only=True,
        ),
    ]

    label: Annotated[
        str,
        Option(
            FILES,
            "What only you know, such as server flags or hardware. It is stored.",
            metavar="TEXT",
        ),
    ]
    record_base_url: Annotated[
        bool, Option(FILES, "Store the URL, without credentials and query.", False)
    ]
    max_rps: Annotated[
        float,
        Gt(0),
        Option(LIMITS, "Start at most this many requests a second, background requests included."),
    ]
    max_total_tokens: Annotated[
        _Positive, Option(LIMITS, "Stop, resumably, before spending more tokens than this.")
    ]
    max_cost: Annotated[
        float,
        Gt(0),
        Option(LIMITS, "Stop, resumably, before spending more dollars.", metavar="DOLLARS"),
    ]
    price: Annotated[
        str,
        Option(
            LIMITS,
            "Dollars for a million input and output tokens, such as 2.5,10, in place of a listed"
            " price.",
            metavar="IN,OUT",
        ),
    ]


class PromptOptions(TypedDict, total=False):
    """Where the prompts are and how to read them: the arguments of `load_prompts`."""

    source: Annotated[
        str,
        Option(
            PROMPTS,
            "A file of prompts, request bodies or curl commands, a built-in set, or - for standard"
            " input.",
            flag="--set",
            metavar="NAME_OR_FILE",
        ),
    ]
    prompt: Annotated[
        list[str], Option(PROMPTS, "One prompt, in place of a set. Repeatable.", metavar="TEXT")
    ]
    limit: Annotated[int, Option(PROMPTS, "Take a seeded sample of this many prompts.")]
    column: Annotated[
        str, Option(PROMPTS, "The column, key or path, such as turns[0], that holds the prompts.")
    ]
    file_format: Annotated[
        Literal["json", "csv", "text", "curl"],
        Option(PROMPTS, "The file's format, where its content misleads.", flag="--format"),
    ]
    encoding: Annotated[str, Option(PROMPTS, "The file's encoding, where it is not detected.")]


@dataclass(frozen=True)
class DeclaredOption:
    """An option with its name and type."""

    name: str
    annotation: Any
    option: Option

    @property
    def flag(self) -> str:
        """Return the option's command-line flag."""
        return self.option.flag or flag_of(self.name)

    @property
    def kind(self) -> Any:
        """Return the type of one value: int, float, bool, str, a Literal, a list or a dict."""
        return _alternatives(self.annotation)[0]

    @property
    def takes_none(self) -> bool:
        """Tell whether None is a valid value."""
        return NoneType in _alternatives(self.annotation)

    @property
    def makes_grid(self) -> bool:
        """Tell whether the option takes a sequence of values, which makes a grid."""
        return any(get_origin(member) is Sequence for member in _alternatives(self.annotation))


@cache
def declared_in(holder: type) -> dict[str, DeclaredOption]:
    """Return the options among the fields of Settings, PromptOptions or Endpoint, by name."""
    return {
        name: DeclaredOption(name, annotation, option)
        for name, annotation in get_type_hints(holder, include_extras=True).items()
        for option in get_args(annotation)
        if isinstance(option, Option)
    }


def sent_settings() -> dict[str, DeclaredOption]:
    """Return the settings that go into each request under their own names."""
    return {
        name: setting for name, setting in declared_in(Settings).items() if setting.option.is_sent
    }


def _alternatives(annotation: Any) -> list[Any]:
    """Flatten a type annotation into the members of its union, without their metadata."""
    if get_origin(annotation) is Annotated:
        return _alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [
            alternative for member in get_args(annotation) for alternative in _alternatives(member)
        ]
    return [annotation]
