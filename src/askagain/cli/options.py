"""Flags that several commands share, and that are no settings of a run."""

from itertools import count
from pathlib import Path

import click

from askagain.cli.command import PATH, Flag, flag_for, flags_for
from askagain.options import FILES, SCHEDULE, PromptOptions, Settings, declared_in

RUN_FILE = click.Argument(["run"], type=PATH)
OPTIONAL_RUN_FILE = click.Argument(["run"], type=PATH, required=False)
FORCE = Flag(["--force"], "Replace an existing file.", FILES, is_flag=True)
RESUME = Flag(["--resume"], "Send only what has no recorded result.", FILES, is_flag=True)
DRY_RUN = Flag(
    ["--dry-run"],
    "Print the requests and the most that they can cost. Contacts nothing.",
    FILES,
    is_flag=True,
)
VERBOSE = Flag(["-v", "--verbose"], "Print every figure and table too.", is_flag=True)
TRIES = Flag(
    ["--n"],
    "Tries of each prompt: 2 by default, or 10 where answers are sampled.",
    SCHEDULE,
    type=int,
    metavar="N",
)
ARM = Flag(["--arm"], "Use this arm in place of the headline arm.", metavar="ARM")
COMPARE_ARM = Flag(["--compare-arm"], "The same, in the other runs.", metavar="ARM")
OUTCOME = flag_for(declared_in(Settings)["outcome"])
GRADER = flag_for(declared_in(Settings)["grader"])
ENCODING = flag_for(declared_in(PromptOptions)["encoding"])
EMBEDDER = [
    Flag(
        ["--embedder"],
        "For cosine similarity: a hub name, a folder or an embeddings URL. Alone, it is"
        " Xenova/all-MiniLM-L6-v2.",
        is_flag=False,
        flag_value="default",
        metavar="[EMBEDDER]",
    ),
    Flag(["--embedder-model"], "The model at an embeddings URL.", metavar="MODEL"),
    Flag(
        ["--embedder-api-key-env"],
        "The variable with that URL's key. By default none is sent.",
        metavar="VAR",
    ),
]


def settings(*but: str) -> list[Flag]:
    """Those of a run that takes its prompts one at a time, in an order of its own."""
    scheduling = ("k", "mode", "control", "control_n", "filler", "cache", "n")
    return flags_for(Settings, without=[*scheduling, *but])


def out(default: str | None) -> Flag:
    how = {"default": Path(default)} if default else {"required": True}
    return Flag(["--out"], "Where the run file goes.", FILES, type=PATH, metavar="FILE", **how)


def free_name(beside: Path, stem: str = "after") -> str:
    """For the next command's run, so that the command works when it is pasted."""
    names = (f"{stem}.json" if number == 1 else f"{stem}-{number}.json" for number in count(1))
    return next(str(path) for path in map(beside.with_name, names) if not path.exists())


def name_for_a_diagnosis() -> str | None:
    """None where its usual name is free."""
    usual = Path("diagnosis.json")
    return free_name(usual, usual.stem) if usual.exists() else None
