from pathlib import Path

import click

from askagain.cli import options
from askagain.cli.command import Flag, command

_COLUMNS = ("prompt_id", "response", "repeat", "family", "prompt", "outcome", "error")


@command(
    "import",
    click.Argument(["file"]),
    options.out("run.json"),
    options.FORCE,
    Flag(["--model"], "The model that answered, if known.", metavar="MODEL"),
    options.ENCODING,
    *(
        Flag(
            [f"--{column.replace('_', '-')}-column", column],
            "Its name in the file.",
            "Other column names",
            metavar="NAME",
        )
        for column in _COLUMNS
    ),
)
def import_(
    file: str, out: Path, force: bool, model: str | None, encoding: str | None, **names: str | None
) -> None:
    """Turn repeats collected elsewhere, with prompt_id and response columns, into a run file.

    FILE is CSV or JSON Lines, plain or gzip, or - for standard input.
    """
    from askagain.api import analysing, storing
    from askagain.cli import output
    from askagain.render import sections

    columns = {column: name for column, name in names.items() if name}
    run = storing.import_responses(file, columns=columns, model=model, encoding=encoding)
    storing.save(run, out, force=force)
    output.say(sections.summary(analysing.analyse(run, details=False)))
    output.tell(f"Wrote {out}")
