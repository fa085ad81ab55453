from pathlib import Path
from typing import Annotated

import typer

from askagain.cli import options as o
from askagain.cli.report import embedder_from


def verify(
    run: o.RunFile,
    report: Annotated[
        Path | None, typer.Option(help="Also check that this report.json follows from the run.")
    ] = None,
    compare: Annotated[
        Path | None,
        typer.Option(help="The second run, if the report compares two.", metavar="RUN_B"),
    ] = None,
    grader: o.Grader = None,
    embedder: o.Embedder = None,
    embedder_model: o.EmbedderModel = None,
    embedder_api_key_env: o.EmbedderApiKeyEnv = None,
) -> None:
    """Check a run file's digest, schedule, outcomes and figures. Exits 1 if anything differs."""
    from askagain.api import analysing
    from askagain.cli import output
    from askagain.render.checks import verification_blocks

    chosen = embedder_from(embedder, embedder_model, embedder_api_key_env)
    result = analysing.verify(run, report, compare_with=compare, grader=grader, embedder=chosen)
    output.say(verification_blocks(result))
    raise typer.Exit(0 if result.ok else 1)
