from pathlib import Path
from typing import Any

from askagain.cli import arguments, options
from askagain.cli.command import PATH, Flag, command

_PASSED_ON = ("outcome", "grader", "arm", "model_label", "similarity")


@command(
    "report",
    options.RUN_FILE,
    Flag(
        ["--compare"],
        "Set the run against this one. Repeatable.",
        type=PATH,
        multiple=True,
        metavar="RUN_B",
    ),
    Flag(
        ["--out-dir"],
        "Where the files go; run.report/ beside run.json by default.",
        type=PATH,
        metavar="DIR",
    ),
    Flag(["--json", "as_json"], "Print report.json and write nothing.", is_flag=True),
    options.OUTCOME,
    options.GRADER,
    options.ARM,
    options.COMPARE_ARM,
    Flag(["--model-label"], "Show the model under this name.", metavar="LABEL"),
    Flag(["--compare-model-label"], "The same, for the second run.", metavar="LABEL"),
    Flag(["--similarity"], "Measure how alike the answers are.", is_flag=True),
    *options.EMBEDDER,
    options.VERBOSE,
    example="askagain report run.json",
    first="--out-dir --json --verbose".split(),
)
def report(
    run: Path, compare: tuple[Path, ...], out_dir: Path | None, as_json: bool, **flags: Any
) -> None:
    """Recompute a run file's report, and write it as JSON, Markdown, HTML and a PNG card."""
    from contextlib import closing

    from askagain.api import analysing
    from askagain.api.storing import why_outdated
    from askagain.cli import output, results
    from askagain.cli.progress import Meter
    from askagain.render.screens.parts import Names

    with closing(Meter()) as meter:
        how: dict[str, Any] = {name: flags[name] for name in _PASSED_ON} | {
            "embedder": arguments.embedder_from(flags),
            "on_embedded": lambda done, total: meter.update("Embedding", done, total),
            "details": not as_json,
        }
        if not compare:
            result = analysing.analyse(run, **how)
        else:
            result = analysing.compare(
                run,
                *compare,
                compare_arm=flags["compare_arm"],
                compare_model_label=flags["compare_model_label"],
                **how,
            )
    if outdated := why_outdated(run, result.conditions["started_at"]):
        output.complain(outdated, "Warning")
    if as_json:
        results.print_json(result)
        return
    folder = out_dir or default_folder(run)
    results.refuse_replacing([run, *compare], folder)
    analysing.write_report(result, folder)
    before = None if result.against else str(run)
    after = options.free_name(run) if result.symptom else options.name_for_a_diagnosis()
    names = Names(str(run), folder=str(folder), before=before, after=after)
    results.show(result, names, flags["verbose"])


def default_folder(run: Path) -> Path:
    name = run.name.removesuffix(".gz").removesuffix(".journal").removesuffix(".json")
    return run.with_name(f"{'run' if name == '-' else name}.report")
