"""The options that commands share, and how a command's parameters are built from them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import MISSING, fields, is_dataclass, replace
from inspect import Parameter, signature
from itertools import count
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import typer

from askagain.cli.command import choice_option, path_option, switch
from askagain.dialects import DIALECTS
from askagain.evaluations.importing import COLUMNS
from askagain.options import FILES, SCHEDULE, DeclaredOption, Option, Settings, declared_in

Function = TypeVar("Function", bound=Callable[..., None])

RunFile = Annotated[Path, typer.Argument(metavar="RUN", readable=False)]
OptionalRunFile = Annotated[Path | None, typer.Argument(metavar="[RUN]", readable=False)]
Out = Annotated[Path, path_option(help="Where the run file goes.", rich_help_panel=FILES)]
Force = Annotated[bool, switch("--force", "Replace an existing file.", FILES)]
Resume = Annotated[bool, switch("--resume", "Send only what has no recorded result.", FILES)]
DryRun = Annotated[
    bool,
    switch(
        "--dry-run", "Print the requests and the most that they can cost. Contacts nothing.", FILES
    ),
]
Verbose = Annotated[bool, typer.Option("-v", "--verbose", help="Print every figure and table too.")]
Arm = Annotated[
    str | None,
    typer.Option(
        "--arm",
        metavar="ARM",
        help="Use the condition with this name, such as control, in place of the main one.",
    ),
]
CompareArm = Annotated[str | None, typer.Option(metavar="ARM", help="The same, in the other runs.")]

Only = Annotated[
    str | None,
    typer.Option(
        metavar="CODES",
        help="Try only for these findings, such as load,cache.",
        rich_help_panel=SCHEDULE,
    ),
]
Ignore = Annotated[
    list[str] | None,
    typer.Option(
        metavar="REGEX",
        help="Text that is no difference, as timestamps and ids are not. Repeatable.",
    ),
]


def takes(
    *declared: DeclaredOption, most_used: Collection[str] = ()
) -> Callable[[Function], Function]:
    """Return a decorator that adds declared options to a command's signature, for Typer to read.

    The options arrive in the function's `**flags`. One that was not given is None, whatever default
    the help shows, because a request's body or a baseline may set it instead. The flags in
    `most_used`, whether declared or the command's own, come first in its help.
    """

    def extend(function: Function) -> Function:
        written = signature(function)
        parameters = [_parameter(option) for option in declared] + [
            parameter.replace(kind=Parameter.KEYWORD_ONLY)
            for parameter in written.parameters.values()
            if parameter.kind is not Parameter.VAR_KEYWORD
        ]
        function.__signature__ = written.replace(parameters=parameters)  # type: ignore[attr-defined]
        function.__annotations__ = {
            parameter.name: parameter.annotation for parameter in parameters
        }
        function.most_used = most_used  # type: ignore[attr-defined]
        return function

    return extend


def options_of(holder: type, without: Collection[str] = ()) -> list[DeclaredOption]:
    """Return the options of Settings, PromptOptions or Endpoint, except those in `without`."""
    return [option_of(holder, name) for name in declared_in(holder) if name not in without]


def option_of(holder: type, name: str) -> DeclaredOption:
    """Return one option of `holder`, with its field's default if `holder` is a dataclass."""
    declared = declared_in(holder)[name]
    defaults = (
        {field.name: field.default for field in fields(holder)} if is_dataclass(holder) else {}
    )
    if defaults.get(name, MISSING) is MISSING:
        return declared
    return replace(declared, option=replace(declared.option, default=defaults[name]))


def own_option(name: str, section: str, help_text: str, metavar: str) -> DeclaredOption:
    """Declare a text option that only the command line has, to be passed to `takes`."""
    return DeclaredOption(name, str, Option(section, help_text, metavar=metavar))


def reworded(holder: type, name: str, help_text: str, default: int | None = None) -> DeclaredOption:
    """Return an option with one command's own help text and default."""
    declared = declared_in(holder)[name]
    return replace(declared, option=replace(declared.option, help=help_text, default=default))


def _parameter(declared: DeclaredOption) -> Parameter:
    """Build the keyword parameter from which Typer makes a declared option."""
    option, flag = declared.option, declared.flag
    kind = _parsed_as(declared)
    keywords: dict[str, Any] = {"help": option.help, "rich_help_panel": option.section}
    if option.default is not None and option.default is not False:
        # Typer's show_default would put it in parentheses.
        keywords["help"] += f"  [default: {'on' if option.default is True else option.default}]"
    if declared.name == "api":
        info = choice_option(flag, list(DIALECTS), **keywords)
    elif get_origin(declared.kind) is Literal:
        info = choice_option(flag, get_args(declared.kind), **keywords)
    elif kind is bool and option.default is not False:
        info = typer.Option(f"{flag}/--no-{flag.removeprefix('--')}", **keywords)
    else:
        info = typer.Option(
            flag, metavar=option.metavar or flag.rpartition("-")[2].upper(), **keywords
        )
    annotation = Annotated[kind | None, info]  # type: ignore[valid-type]
    return Parameter(declared.name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _parsed_as(declared: DeclaredOption) -> Any:
    """Return the type that Typer should parse an option as.

    A grid, `none` and JSON stay as text, which `arguments.settings_from` reads.
    """
    if get_origin(declared.kind) in (list, Mapping):
        return list[str]
    if declared.kind in (bool, int, float) and not (declared.makes_grid or declared.takes_none):
        return declared.kind
    return str


def setting_options(*without: str) -> list[DeclaredOption]:
    """Return the settings, without those named and without the scheduling options.

    They suit a command that sends its prompts one at a time, in an order of its own.
    """
    scheduling = ("k", "mode", "control", "control_n", "filler", "cache", "n")
    return options_of(Settings, without=[*scheduling, *without])


def free_name(beside: Path, stem: str = "after") -> str:
    """Return an unused path for a run file, in the same folder as `beside`.

    It goes into a suggested next command, so that the command works when it is pasted.
    """
    names = (f"{stem}.json" if number == 1 else f"{stem}-{number}.json" for number in count(1))
    return next(str(path) for path in map(beside.with_name, names) if not path.exists())


def name_for_a_diagnosis() -> str | None:
    """Return an unused name for a diagnosis's run file, or None if the default name is free."""
    default = Path("diagnosis.json")
    return free_name(default, default.stem) if default.exists() else None


TRIES_OPTION = reworded(
    Settings, "n", "Tries of each prompt: 2 by default, or 10 where answers are sampled."
)
COLUMN_OPTIONS = [
    own_option(f"{column}_column", "Other column names", "Its name in the file.", "NAME")
    for column in COLUMNS
]


def columns_from(flags: dict[str, Any]) -> dict[str, str]:
    """Remove the `--*-column` options from the flags, and return the names that were given."""
    return {column: name for column in COLUMNS if (name := flags.pop(f"{column}_column"))}
