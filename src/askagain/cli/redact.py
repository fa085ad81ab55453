from pathlib import Path

from askagain.cli import options
from askagain.cli.command import command
from askagain.errors import InputError


@command(
    "redact",
    options.RUN_FILE,
    options.out(None),
    options.FORCE,
    example="askagain redact run.json --out shared.json",
)
def redact(run: Path, out: Path, force: bool) -> None:
    """Copy a run file without its prompts, responses, tokens and outcome values. Rates stay."""
    from askagain.api import storing
    from askagain.cli import output
    from askagain.render.blocks import Paragraph

    if out.resolve() == run.resolve():
        raise InputError("Redacting a run onto itself would lose its text. Choose another --out.")
    storing.save(storing.redact(run), out, force=force)
    output.say(
        [
            Paragraph(
                f"Wrote {out}. It keeps the model's name, the server's metadata, timings and token"
                " counts."
            )
        ]
    )
