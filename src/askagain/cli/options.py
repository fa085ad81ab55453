"""Flags that several commands share, and that are no settings of a run."""

from itertools import count
from pathlib import Path
from typing import Annotated, Any

import typer

from askagain.cli.command import path_option, switch
from askagain.cli.declared import options_of, own_option, reworded
from askagain.evaluations.importing import COLUMNS
from askagain.options import FILES, SCHEDULE, Declared, Settings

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
    typer.Option("--arm", metavar="ARM", help="Use this arm in place of the headline arm."),
]
CompareArm = Annotated[str | None, typer.Option(metavar="ARM", help="The same, in the other runs.")]

TRIES = reworded(
    Settings, "n", "Tries of each prompt: 2 by default, or 10 where answers are sampled."
)


def settings(*but: str) -> list[Declared]:
    """Those of a run that takes its prompts one at a time, in an order of its own."""
    scheduling = ("k", "mode", "control", "control_n", "filler", "cache", "n")
    return options_of(Settings, without=[*scheduling, *but])


def free_name(beside: Path, stem: str = "after") -> str:
    """For the next command's run, so that the command works when it is pasted."""
    names = (f"{stem}.json" if number == 1 else f"{stem}-{number}.json" for number in count(1))
    return next(str(path) for path in map(beside.with_name, names) if not path.exists())


def name_for_a_diagnosis() -> str | None:
    """None where its usual name is free."""
    usual = Path("diagnosis.json")
    return free_name(usual, usual.stem) if usual.exists() else None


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
COLUMN_OPTIONS = [
    own_option(f"{column}_column", "Other column names", "Its name in the file.", "NAME")
    for column in COLUMNS
]


def columns_from(flags: dict[str, Any]) -> dict[str, str]:
    """It takes them out of the flags."""
    return {column: name for column in COLUMNS if (name := flags.pop(f"{column}_column"))}
