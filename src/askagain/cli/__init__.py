"""The command line. A command parses options, calls the API and renders.

Commands import the library inside their bodies, so that `--help` does not wait for it.
"""

import os
import sys

import click

from askagain.cli import (
    check,
    compare,
    demo,
    diagnose,
    import_,
    pin,
    redact,
    report,
    run,
    sets,
    simulate,
    trace,
    verify,
)
from askagain.errors import INTERRUPTED, AskagainError, InputError
from askagain.option_names import on_command_line
from askagain.version import __version__

_BY_JOB = {
    "Start here": [demo.demo, run.run, diagnose.diagnose],
    "Changes, agents and evaluations": [compare.compare, trace.trace, import_.import_],
    "In CI": [pin.pin, check.check],
    "Run files and more": [
        report.report,
        verify.verify,
        redact.redact,
        sets.sets,
        simulate.simulate,
    ],
}
COMMANDS = [each for commands in _BY_JOB.values() for each in commands]


class _Group(click.Group):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """The commands come first, by job, each with its whole first paragraph."""
        with formatter.section("Example"):
            formatter.write_text("askagain run --base-url localhost:8080")
        for job, commands in _BY_JOB.items():
            with formatter.section(job):
                formatter.write_dl(
                    [(f"{each.name:8}", (each.help or "").split("\n\n")[0]) for each in commands]
                )
        click.Command.format_options(self, ctx, formatter)


@click.group(
    cls=_Group, commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, message="askagain %(version)s", help="Show the version.")
def _askagain() -> None:
    """Measure how often an LLM endpoint answers identical requests differently under load."""


def main(arguments: list[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        _check(arguments)
        with on_command_line():
            sys.exit(_askagain.main(arguments, "askagain", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(InputError.exit_code)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (AskagainError, OSError) as error:
        from askagain.cli.output import complain

        complain(str(error))
        sys.exit(error.exit_code if isinstance(error, AskagainError) else InputError.exit_code)
    except MemoryError:
        print(
            "Error: There is not enough memory for this run; it takes up to three times its file's"
            " size. Nothing is lost. Free some, or use a larger machine.",
            file=sys.stderr,
        )
        sys.exit(InputError.exit_code)
    except (KeyboardInterrupt, click.Abort):
        sys.exit(INTERRUPTED)


def _check(arguments: list[str]) -> None:
    if arguments[:1] in (["run"], ["diagnose"]) and arguments[1:] and arguments[1][:1] != "-":
        raise InputError("Name the server with an option, as in --base-url localhost:8080.")
    if any("\ud800" <= character <= "\udfff" for character in "".join(arguments)):
        raise InputError("An argument is not valid UTF-8. Check the terminal's encoding.")
