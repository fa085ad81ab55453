from pathlib import Path
from typing import Annotated, Any

import typer

from askagain.cli import options
from askagain.cli.command import CHANGES, MOST_USED, Command, path_option
from askagain.cli.declared import option_of, takes
from askagain.errors import InputError
from askagain.options import PromptOptions

app = typer.Typer()

_Column = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="Its name in the file.", rich_help_panel="Other column names"
    ),
]


@app.command("import", cls=Command, rich_help_panel=CHANGES, epilog="askagain import logs/*.eval")
@takes(option_of(PromptOptions, "encoding"))
def import_(
    files: Annotated[list[str], typer.Argument(metavar="FILE ...")],
    out: Annotated[
        Path, path_option(help="Where the run file goes.", rich_help_panel=MOST_USED)
    ] = Path("run.json"),
    force: options.Force = False,
    model: Annotated[
        str | None,
        typer.Option("--model", metavar="MODEL", help="The model that answered, if known."),
    ] = None,
    group_by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN,...",
            help="Keep rows apart that differ in these too, such as seed or file. Models, tasks"
            " and temperatures always are.",
            rich_help_panel=MOST_USED,
        ),
    ] = None,
    verbose: options.Verbose = False,
    prompt_id_column: _Column = None,
    response_column: _Column = None,
    repeat_column: _Column = None,
    family_column: _Column = None,
    prompt_column: _Column = None,
    outcome_column: _Column = None,
    grade_column: _Column = None,
    error_column: _Column = None,
    **flags: Any,
) -> None:
    """Does my evaluation flake? Say how far its answers and its score move.

    It reads Inspect AI logs, promptfoo output, lm-evaluation-harness samples, batch output,
    rashomon-llm runs, and CSV or JSON Lines with prompt_id and response columns. Several files,
    or a folder of them, are several repeats, and - is standard input.
    """
    from askagain.api import analysing, importing, storing
    from askagain.cli import results
    from askagain.wording.commands import Names

    if out.resolve() in (Path(file).resolve() for file in files):
        raise InputError(f"The run would replace {out}, which is read. Choose another --out.")
    columns = {
        "prompt_id": prompt_id_column,
        "response": response_column,
        "repeat": repeat_column,
        "family": family_column,
        "prompt": prompt_column,
        "outcome": outcome_column,
        "grade": grade_column,
        "error": error_column,
    }
    run = importing.import_responses(
        files,
        columns={column: name for column, name in columns.items() if name},
        model=model,
        encoding=flags["encoding"],
        group_by=",".join(group_by or []),
    )
    storing.save(run, out, force=force)
    results.show(analysing.analyse(run, details=False), Names(str(out)), verbose)
