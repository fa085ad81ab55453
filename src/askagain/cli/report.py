from pathlib import Path
from typing import Any

from askagain.cli import arguments, options
from askagain.cli.command import PATH, Flag, command
from askagain.errors import InputError

_PASSED_ON = ("outcome", "grader", "arm", "model_label", "similarity")


@command(
    "report",
    options.RUN_FILE,
    Flag(["--compare"], "Set the run against this second one.", type=PATH, metavar="RUN_B"),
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
    Flag(["--compare-arm"], "The same, in the second run.", metavar="ARM"),
    Flag(["--model-label"], "Show the model under this name.", metavar="LABEL"),
    Flag(["--compare-model-label"], "The same, for the second run.", metavar="LABEL"),
    Flag(["--similarity"], "Measure how alike the answers are.", is_flag=True),
    *options.EMBEDDER,
    options.VERBOSE,
)
def report(
    run: Path, compare: Path | None, out_dir: Path | None, as_json: bool, **flags: Any
) -> None:
    """Recompute a run file's report, and write it as JSON, Markdown, HTML and a PNG card."""
    from contextlib import closing

    from askagain.api import analysing
    from askagain.api.storing import why_outdated
    from askagain.cli import output
    from askagain.cli.progress import Meter
    from askagain.render import sections
    from askagain.render.diagnosis_screen import Names, screen
    from askagain.render.json import json_report

    with closing(Meter()) as meter:
        how: dict[str, Any] = {name: flags[name] for name in _PASSED_ON} | {
            "embedder": arguments.embedder_from(flags),
            "on_embedded": lambda done, total: meter.update("Embedding", done, total),
            "details": not as_json,
        }
        if compare is None:
            result = analysing.analyse(run, **how)
        else:
            result = analysing.compare(
                run,
                compare,
                compare_arm=flags["compare_arm"],
                compare_model_label=flags["compare_model_label"],
                **how,
            )
    if outdated := why_outdated(run, result.conditions["started_at"]):
        output.complain(outdated, "Warning")
    if as_json:
        print(json_report(result), end="")
        for warning in result.warnings:
            if warning.code == "digest_mismatch":
                output.complain(warning.message, "Warning")
        return
    folder = out_dir or default_folder(run)
    if inputs := [
        p for p in (run, compare) if p and p.resolve() == (folder / "report.json").resolve()
    ]:
        raise InputError(f"The report would replace {inputs[0]}. Choose another --out-dir.")
    written = analysing.write_report(result, folder)
    is_diagnosis = result.symptom is not None and compare is None
    if flags["verbose"] or not is_diagnosis:
        output.say(sections.for_terminal(result))
        output.tell("")
    output.tell(f"Wrote {', '.join(path.name for path in written)} in {folder}")
    if is_diagnosis:
        before = None if result.against else str(run)
        output.say(
            screen(result, Names(str(run), before, options.free_name(run), folder=str(folder)))
        )


def default_folder(run: Path) -> Path:
    name = run.name.removesuffix(".gz").removesuffix(".journal").removesuffix(".json")
    return run.with_name(f"{'run' if name == '-' else name}.report")
