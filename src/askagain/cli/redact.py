from askagain.cli import options as o
from askagain.errors import InputError


def redact(run: o.RunFile, out: o.Out, force: o.Force = False) -> None:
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
