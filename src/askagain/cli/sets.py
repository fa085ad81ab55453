"""The `sets` command, which lists the built-in prompt sets."""

import typer

from askagain.cli.command import RUN_FILES, Command

app = typer.Typer()


@app.command(cls=Command, rich_help_panel=RUN_FILES)
def sets() -> None:
    """List the built-in prompt sets."""
    from askagain.cli import output
    from askagain.prompts.builtin import DEFAULT, NAMES, manifest
    from askagain.render.blocks import Paragraph, Table

    rows = [
        [
            name,
            str(len(about["items"])),
            str(len(about["families"])),
            about["outcome"] or "none",
            str(about["max_tokens"]),
            about["description"],
        ]
        for name, about in ((name, manifest(name)) for name in NAMES)
    ]
    table = Table(["Set", "Prompts", "Families", "Outcome", "Token cap", "What it asks"], rows)
    output.say(
        [
            table,
            Paragraph(
                f"{DEFAULT} is the default. All are synthetic and model-written.", tone="quiet"
            ),
        ]
    )
