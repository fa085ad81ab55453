from pathlib import Path
from typing import Annotated

import typer

from askagain.cli import options as o

Column = Annotated[
    str | None, o.option("Other column names", "Its name in the file.", metavar="NAME")
]


def import_(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE", help="CSV or JSON Lines, plain or gzip; - for standard input."
        ),
    ],
    out: o.Out = Path("run.json"),
    force: o.Force = False,
    model: Annotated[str | None, typer.Option(help="The model that answered, if known.")] = None,
    encoding: o.Encoding = None,
    prompt_id_column: Column = None,
    response_column: Column = None,
    repeat_column: Column = None,
    family_column: Column = None,
    prompt_column: Column = None,
    outcome_column: Column = None,
    error_column: Column = None,
) -> None:
    """Turn repeats collected elsewhere, with prompt_id and response columns, into a run file."""
    columns = {
        name.removesuffix("_column"): value
        for name, value in locals().items()
        if name.endswith("_column") and value
    }
    from askagain.api import analysing, storing
    from askagain.cli import output
    from askagain.render import sections

    run = storing.import_responses(file, columns=columns, model=model, encoding=encoding)
    storing.save(run, out, force=force)
    output.say(sections.summary(analysing.analyse(run, details=False)))
    output.tell(f"Wrote {out}")
