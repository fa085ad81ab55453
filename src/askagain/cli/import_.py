"""The `import` command, which turns another tool's evaluation results into a run file."""

from pathlib import Path
from typing import Annotated, Any

import typer

import askagain
from askagain.cli.command import CHANGES, Command
from askagain.cli.options import COLUMN_OPTIONS, Force, Out, Verbose, columns_from, option_of, takes
from askagain.errors import InputError
from askagain.options import PromptOptions

app = typer.Typer()


@app.command("import", cls=Command, rich_help_panel=CHANGES, epilog="askagain import logs/*.eval")
@takes(option_of(PromptOptions, "encoding"), *COLUMN_OPTIONS, most_used=["--out", "--group-by"])
def import_(
    files: Annotated[list[str], typer.Argument(metavar="FILE ...")],
    out: Out = Path("run.json"),
    force: Force = False,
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
        ),
    ] = None,
    verbose: Verbose = False,
    **flags: Any,
) -> None:
    """Does my evaluation flake? Say how far its answers and its score move.

    It reads Inspect AI logs, promptfoo output, lm-evaluation-harness samples, batch output,
    rashomon-llm runs, and CSV or JSON Lines with a prompt_id, and a response or a grade. Several
    files, or a folder of them, are several repeats, and - is standard input.
    """
    from askagain.cli import results
    from askagain.wording.commands import Names

    if out.resolve() in (Path(file).resolve() for file in files):
        raise InputError(f"The run would replace {out}, which is read. Choose another --out.")
    run = askagain.import_responses(
        files,
        columns=columns_from(flags),
        model=model,
        encoding=flags["encoding"],
        group_by=",".join(group_by or []),
    )
    askagain.save(run, out, force=force)
    results.show(askagain.analyse(run, details=False), Names(str(out)), verbose)
