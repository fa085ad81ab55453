"""The command line. A command parses options, calls the API and renders the result.

`--help` must not wait for the library to load. So commands call it as `askagain.name`, which is
loaded on first use, and import any other part of it inside their bodies.
"""

import sys
from importlib import import_module
from typing import Annotated

import typer

from askagain.cli.command import HELP_ALL, Program
from askagain.errors import INTERRUPTED, AskagainError, InputError
from askagain.option_names import on_command_line
from askagain.version import __version__

_MODULES = (
    "demo run diagnose tune reread compare trace replay import_ pin check report verify redact"
    " sets simulate"
).split()
"""The module of each command, in the order of the help."""
# The exit code that tells `git bisect run` to skip a commit.
_CANNOT_TEST = 125

app = typer.Typer(
    cls=Program,
    epilog="askagain run --base-url localhost:8080",
    context_settings={"help_option_names": ["-h", "--help", HELP_ALL]},
    no_args_is_help=True,
    add_completion=False,
    # Brackets in help and in errors are text.
    rich_markup_mode=None,
    # A pretty traceback can show local variables, which hold keys.
    pretty_exceptions_enable=False,
    pretty_exceptions_show_locals=False,
)
for name in _MODULES:
    app.add_typer(import_module(f"askagain.cli.{name}").app)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"askagain {__version__}")
        raise typer.Exit


@app.callback()
def _askagain(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Measure how often an LLM endpoint answers identical requests differently under load."""


def main(arguments: list[str] | None = None) -> None:
    """Run the command line with these arguments, or with the process's own."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        _run(arguments)
    except SystemExit as end:
        # git takes any other code for "bad". That includes a usage error, so it is done here.
        is_bisecting = arguments[:1] == ["check"] and "--bisect" in arguments
        if is_bisecting and end.code not in (None, 0, 1, INTERRUPTED):
            sys.exit(_CANNOT_TEST)
        raise


def _run(arguments: list[str]) -> None:
    """Run the command, and turn an expected error into a message and an exit code."""
    try:
        _refuse_bad_arguments(arguments)
        with on_command_line():
            app(arguments, prog_name="askagain")
    except (AskagainError, OSError) as error:
        from askagain.cli.output import print_error

        print_error(str(error))
        sys.exit(error.exit_code if isinstance(error, AskagainError) else InputError.exit_code)
    except MemoryError:
        print(
            "Error: There is not enough memory for this run; it takes up to three times its file's"
            " size. Nothing is lost. Free some, or use a larger machine.",
            file=sys.stderr,
        )
        sys.exit(InputError.exit_code)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def _refuse_bad_arguments(arguments: list[str]) -> None:
    if arguments[:1] in (["run"], ["diagnose"]) and arguments[1:] and arguments[1][:1] != "-":
        raise InputError("Name the server with an option, as in --base-url localhost:8080.")
    if any("\ud800" <= character <= "\udfff" for character in "".join(arguments)):
        raise InputError("An argument is not valid UTF-8. Check the terminal's encoding.")
