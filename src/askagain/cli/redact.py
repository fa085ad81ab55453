"""The `redact` command, which copies a run file without its text."""

import typer

import askagain
from askagain.cli.command import RUN_FILES, Command
from askagain.cli.options import Force, Out, RunFile
from askagain.errors import InputError

app = typer.Typer()


@app.command(
    cls=Command, rich_help_panel=RUN_FILES, epilog="askagain redact run.json --out shared.json"
)
def redact(run: RunFile, out: Out, force: Force = False) -> None:
    """Copy a run file without its prompts, responses, tokens and outcome values. Rates stay."""
    from askagain.cli import output
    from askagain.render.blocks import Paragraph

    if out.resolve() == run.resolve():
        raise InputError("Redacting a run onto itself would lose its text. Choose another --out.")
    askagain.save(askagain.redact(run), out, force=force)
    output.say(
        [
            Paragraph(
                f"Wrote {out}. It keeps the model's name, the server's metadata, timings and token"
                " counts."
            )
        ]
    )
