from pathlib import Path
from typing import Any

import click

from askagain.cli import options
from askagain.cli.command import Flag, command
from askagain.errors import InputError

_COLUMNS = ("prompt_id", "response", "repeat", "family", "prompt", "outcome", "grade", "error")


@command(
    "import",
    click.Argument(["files"], nargs=-1, required=True, metavar="FILE ..."),
    options.out("run.json"),
    options.FORCE,
    Flag(["--model"], "The model that answered, if known.", metavar="MODEL"),
    Flag(
        ["--group-by"],
        "Keep rows apart that differ in these too, such as seed or file. Models and temperatures"
        " always are.",
        multiple=True,
        metavar="COLUMN,...",
    ),
    options.ENCODING,
    options.VERBOSE,
    *(
        Flag(
            [f"--{column.replace('_', '-')}-column", column],
            "Its name in the file.",
            "Other column names",
            metavar="NAME",
        )
        for column in _COLUMNS
    ),
    example="askagain import logs/*.eval",
    first="--group-by --out".split(),
)
def import_(files: tuple[str, ...], out: Path, **flags: Any) -> None:
    """Does my evaluation flake? Say how far its answers and its score move.

    It reads Inspect AI logs, promptfoo output, lm-evaluation-harness samples, batch output,
    rashomon-llm runs, and CSV or JSON Lines with prompt_id and response columns. Several files
    are several repeats, and - is standard input.
    """
    from askagain.api import analysing, importing, storing
    from askagain.cli import results
    from askagain.render.screens.parts import Names

    if out.resolve() in (Path(file).resolve() for file in files):
        raise InputError(f"The run would replace {out}, which is read. Choose another --out.")
    run = importing.import_responses(
        files,
        columns={column: flags[column] for column in _COLUMNS if flags[column]},
        model=flags["model"],
        encoding=flags["encoding"],
        group_by=",".join(flags["group_by"]),
    )
    storing.save(run, out, force=flags["force"])
    results.show(analysing.analyse(run, details=False), Names(str(out)), flags["verbose"])
