"""The `verify` command, which checks a run file, and optionally a report, by recomputing them."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import askagain
from askagain.cli.command import RUN_FILES, path_option
from askagain.cli.embedder import EMBEDDER_OPTIONS, CommandWithEmbedder, embedder_from
from askagain.cli.options import RunFile, option_of, takes
from askagain.options import Settings

app = typer.Typer()


@app.command(
    cls=CommandWithEmbedder,
    rich_help_panel=RUN_FILES,
    epilog="askagain verify run.json --report run.report/report.json",
)
@takes(option_of(Settings, "grader"), *EMBEDDER_OPTIONS)
def verify(
    run: RunFile,
    report: Annotated[
        Path | None, path_option(help="Also check that this report.json follows from the run.")
    ] = None,
    compare: Annotated[
        list[Path] | None,
        path_option("RUN_B", help="The other run, if the report compares runs. Repeatable."),
    ] = None,
    **flags: Any,
) -> None:
    """Check a run file's digest, schedule and figures. Exits 1 if any differs, 4 if it cannot."""
    from askagain.cli import output
    from askagain.wording.verification import verification_blocks

    grader, embedder = flags["grader"], embedder_from(flags)
    result = askagain.verify(run, report, compare_with=compare, grader=grader, embedder=embedder)
    output.say(verification_blocks(result))
    sys.exit(result.exit_code)
