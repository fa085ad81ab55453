from pathlib import Path
from typing import Annotated

import typer

from askagain.cli import options as o


def pin(
    run: o.RunFile,
    out: Annotated[
        Path, typer.Option(help="Where the baseline goes. An older baseline is replaced.")
    ] = Path("baseline.json"),
    arm: o.Arm = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace a file that is not a baseline.")
    ] = False,
) -> None:
    """Write a run's variants as a small baseline for `check`."""
    from askagain.api import gating
    from askagain.cli import output
    from askagain.render.blocks import Paragraph
    from askagain.schema.formatting import counted

    baseline = gating.pin(run, out, arm=arm, force=force)
    varied = sum(len(prompt.variants["text"]) > 1 for prompt in baseline.prompts)
    said = (
        f"Pinned {counted(len(baseline.prompts), 'prompt')} in {out}; {varied:,} had more than one"
        " text."
    )
    output.say([Paragraph("[Simulated] " * baseline.simulated + said)])
