"""The command line. A command parses options, calls the API and renders.

Commands import the library inside their bodies, so that `--help` does not wait for it.
"""

import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from askagain.cli import (
    check,
    demo,
    diagnose,
    import_,
    pin,
    redact,
    report,
    run,
    sets,
    simulate,
    verify,
)
from askagain.errors import INTERRUPTED, AskagainError, InputError
from askagain.version import __version__

COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.demo,
    "run": run.run,
    "diagnose": diagnose.diagnose,
    "report": report.report,
    "verify": verify.verify,
    "pin": pin.pin,
    "check": check.check,
    "import": import_.import_,
    "redact": redact.redact,
    "sets": sets.sets,
    "simulate": simulate.simulate,
}


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"askagain {__version__}")
        raise typer.Exit


def _askagain(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Measure how often an LLM endpoint answers identical requests differently under load."""


def _app(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_askagain)
    for name, command in COMMANDS.items():
        # Building every command's options would take longer than showing the help does.
        app.command(name, help=command.__doc__)(command if name in arguments else lambda: None)
    return app


def main(arguments: list[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        arguments = _prepared(sys.argv[1:] if arguments is None else arguments)
        _app(arguments)(arguments, prog_name="askagain")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (AskagainError, OSError) as error:
        from askagain.cli.output import complain

        complain(str(error))
        sys.exit(error.exit_code if isinstance(error, AskagainError) else InputError.exit_code)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def _prepared(arguments: list[str]) -> list[str]:
    if arguments[:1] in (["run"], ["diagnose"]) and arguments[1:] and arguments[1][:1] != "-":
        raise InputError("Name the server with an option, as in --base-url localhost:8080.")
    prepared = []
    for argument, following in zip(arguments, [*arguments[1:], "--"], strict=False):
        if any("\ud800" <= character <= "\udfff" for character in argument):
            raise InputError("An argument is not valid UTF-8. Check the terminal's encoding.")
        if argument == "--header" and not following.partition(":")[2].strip():
            # Otherwise the value would be echoed as an unexpected argument.
            raise InputError("Quote each header as one argument: --header 'Name: value'.")
        prepared.append(argument)
        # Typer has no options whose value may be left out.
        if argument == "--embedder" and following.startswith("--"):
            prepared.append("default")
    return prepared
