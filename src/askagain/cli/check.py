from pathlib import Path
from typing import Annotated, Literal

import typer

from askagain.cli import options as o
from askagain.errors import InputError


def check(
    run: o.RunFile,
    max_rate: Annotated[
        float | None,
        typer.Option(help="The largest rate allowed, as a fraction: 0.05 is 5%.", metavar="R"),
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(help="Fail if the answers changed from this pin, or vary more.")
    ] = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Fail on any response that is not a pinned variant.")
    ] = False,
    level: Annotated[
        Literal["outcome", "text", "reasoning", "logprobs"] | None,
        typer.Option(help="By default, the headline level."),
    ] = None,
    arm: o.Arm = None,
    junit: Annotated[Path | None, typer.Option(help="Also write JUnit XML here.")] = None,
    markdown: Annotated[
        Path | None, typer.Option(help="Also write a Markdown summary here.")
    ] = None,
) -> None:
    """Gate CI on a run file. Exits 0 to pass, 1 to fail, 3 if unscorable, 4 if inconclusive."""
    from askagain.api import gating
    from askagain.cli import output
    from askagain.files.writing import write_text
    from askagain.render import checks
    from askagain.render.markdown import markdown as as_markdown

    inputs = {path.resolve() for path in (run, baseline) if path}
    if clash := next(
        (path for path in (junit, markdown) if path and path.resolve() in inputs), None
    ):
        raise InputError(f"The summary would replace {clash}. Choose another file for it.")
    result = gating.check(
        run, max_rate=max_rate, baseline=baseline, exact=exact, level=level, arm=arm
    )
    output.say(checks.check_blocks(result))
    if junit:
        write_text(junit, checks.junit_xml(result))
    if markdown:
        write_text(markdown, as_markdown("askagain check", checks.check_blocks(result)))
    raise typer.Exit(result.exit_code)
