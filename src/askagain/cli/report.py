from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from askagain.cli import options as o
from askagain.errors import InputError

if TYPE_CHECKING:
    from askagain.endpoint.target import Endpoint


def report(
    run: o.RunFile,
    compare: Annotated[
        Path | None, typer.Option(help="Set the run against this second one.", metavar="RUN_B")
    ] = None,
    out_dir: Annotated[
        Path | None,
        typer.Option(help="Where the files go; run.report/ beside run.json by default."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print report.json and write nothing.")
    ] = False,
    outcome: o.Outcome = None,
    grader: o.Grader = None,
    arm: o.Arm = None,
    compare_arm: Annotated[str | None, typer.Option(help="The same, in the second run.")] = None,
    model_label: Annotated[str | None, typer.Option(help="Show the model under this name.")] = None,
    compare_model_label: Annotated[
        str | None, typer.Option(help="The same, for the second run.")
    ] = None,
    similarity: Annotated[
        bool, typer.Option("--similarity", help="Measure how alike the answers are.")
    ] = False,
    embedder: o.Embedder = None,
    embedder_model: o.EmbedderModel = None,
    embedder_api_key_env: o.EmbedderApiKeyEnv = None,
) -> None:
    """Recompute a run file's report, and write it as JSON, Markdown, HTML and a PNG card."""
    from contextlib import closing

    from askagain.api import analysing
    from askagain.cli import output
    from askagain.cli.progress import Meter
    from askagain.render import sections
    from askagain.render.json import json_report

    with closing(Meter()) as meter:
        options: dict[str, Any] = {
            "outcome": outcome,
            "grader": grader,
            "arm": arm,
            "model_label": model_label,
            "similarity": similarity,
            "embedder": embedder_from(embedder, embedder_model, embedder_api_key_env),
            "on_embedded": lambda done, total: meter.update("Embedding", done, total),
            "details": not as_json,
        }
        if compare is None:
            result = analysing.analyse(run, **options)
        else:
            result = analysing.compare(
                run,
                compare,
                compare_arm=compare_arm,
                compare_model_label=compare_model_label,
                **options,
            )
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
    output.say(sections.for_terminal(result))
    output.tell("")
    output.tell(f"Wrote {', '.join(path.name for path in written)} in {folder}")


def default_folder(run: Path) -> Path:
    name = run.name.removesuffix(".gz").removesuffix(".journal").removesuffix(".json")
    return run.with_name(f"{'run' if name == '-' else name}.report")


def embedder_from(
    embedder: str | None, model: str | None, api_key_env: str | None
) -> "str | Endpoint | None":
    if embedder and "://" in embedder:
        from askagain.endpoint.target import Endpoint

        return Endpoint(embedder, model, api_key_env=api_key_env)
    if model or api_key_env:
        raise InputError(
            "--embedder-model and --embedder-api-key-env need an --embedder that starts with"
            " http:// or https://."
        )
    return embedder
