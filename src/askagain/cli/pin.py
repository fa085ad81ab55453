from pathlib import Path

from askagain.cli import options
from askagain.cli.command import PATH, Flag, command


@command(
    "pin",
    options.RUN_FILE,
    Flag(
        ["--out"],
        "Where the baseline goes. An older baseline is replaced.",
        type=PATH,
        default=Path("baseline.json"),
        metavar="FILE",
    ),
    options.ARM,
    Flag(["--force"], "Replace a file that is not a baseline.", is_flag=True),
)
def pin(run: Path, out: Path, arm: str | None, force: bool) -> None:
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
    output.say([Paragraph(f"[Simulated] {said}" if baseline.simulated else said)])
