"""The `report` command, which recomputes a run file's report and writes it in every format."""

from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

import askagain
from askagain.cli.command import RUN_FILES, path_option, switch
from askagain.cli.embedder import EMBEDDER_OPTIONS, SIMILARITY, CommandWithEmbedder, embedder_from
from askagain.cli.options import (
    Arm,
    CompareArm,
    RunFile,
    Verbose,
    free_name,
    name_for_a_diagnosis,
    option_of,
    takes,
)
from askagain.options import Settings

app = typer.Typer()


@app.command(cls=CommandWithEmbedder, rich_help_panel=RUN_FILES, epilog="askagain report run.json")
@takes(
    option_of(Settings, "outcome"),
    option_of(Settings, "grader"),
    *EMBEDDER_OPTIONS,
    most_used=["--out-dir", "--json"],
)
def report(
    run: RunFile,
    compare: Annotated[
        list[Path] | None, path_option("RUN_B", help="Set the run against this one. Repeatable.")
    ] = None,
    out_dir: Annotated[
        Path | None,
        path_option("DIR", help="Where the files go; run.report/ beside run.json by default."),
    ] = None,
    as_json: Annotated[bool, switch("--json", "Print report.json and write nothing.")] = False,
    arm: Arm = None,
    compare_arm: CompareArm = None,
    model_label: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Show the model under this name.")
    ] = None,
    compare_model_label: Annotated[
        str | None, typer.Option(metavar="LABEL", help="The same, for the second run.")
    ] = None,
    similarity: Annotated[
        bool, switch("--similarity", "Measure how alike the answers are.", SIMILARITY)
    ] = False,
    verbose: Verbose = False,
    **flags: Any,
) -> None:
    """Recompute a run file's report, and write it as JSON, Markdown, HTML and a PNG card."""
    from askagain.api.storing import newer_run_warning
    from askagain.cli import output, results
    from askagain.cli.progress import ProgressDisplay
    from askagain.wording.commands import Names

    with closing(ProgressDisplay()) as meter:
        keywords: dict[str, Any] = {
            "outcome": flags["outcome"],
            "grader": flags["grader"],
            "arm": arm,
            "model_label": model_label,
            "similarity": similarity,
            "embedder": embedder_from(flags),
            "on_embedded": lambda done, total: meter.update("Embedding", done, total),
            "details": not as_json,
        }
        if compare:
            keywords |= {"compare_arm": compare_arm, "compare_model_label": compare_model_label}
        result = (
            askagain.compare(run, *compare, **keywords)
            if compare
            else askagain.analyse(run, **keywords)
        )
    if outdated := newer_run_warning(run, result.conditions["started_at"]):
        output.print_error(outdated, "Warning")
    if as_json:
        results.print_json(result)
        return
    folder = out_dir or default_folder(run)
    results.refuse_replacing([run, *(compare or [])], folder)
    askagain.write_report(result, folder)
    stem = run.stem if result.against else "after"
    after = free_name(run, stem) if result.symptom else name_for_a_diagnosis()
    names = Names(str(run), folder=str(folder), after=after)
    results.show(result, names, verbose)


def default_folder(run: Path) -> Path:
    """Return the report folder beside a run file, such as `run.report` for `run.json`."""
    name = run.name.removesuffix(".gz").removesuffix(".journal").removesuffix(".json")
    return run.with_name(f"{'run' if name == '-' else name}.report")
