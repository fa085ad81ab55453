"""The `replay` command, which runs a program against the answers recorded in a trace."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import askagain
from askagain.cli import arguments
from askagain.cli.command import CHANGES, MOST_USED, Command
from askagain.cli.options import Force, Ignore, Out, option_of, reworded, takes
from askagain.endpoint.target import Endpoint
from askagain.errors import InputError
from askagain.option_names import option
from askagain.options import Settings

app = typer.Typer()

# A shell reports a program that a signal killed as 128 plus the signal's number.
_KILLED = 128


@app.command(
    cls=Command,
    rich_help_panel=CHANGES,
    epilog="askagain replay trace.json --run 3 -- python agent.py",
)
@takes(
    reworded(Endpoint, "base_url", "The server that answers from --live-from on."),
    option_of(Endpoint, "ca_bundle"),
    reworded(Settings, "n", "With --live-from, how many times to run the program.", default=10),
)
def replay(
    trace: Annotated[Path, typer.Argument(metavar="TRACE", readable=False)],
    program: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND ...")] = None,
    run: Annotated[
        int, typer.Option(metavar="N", help="Which run, from 1.", rich_help_panel=MOST_USED)
    ] = 1,
    live_from: Annotated[
        int | None,
        typer.Option(
            metavar="STEP",
            help="Ask the real endpoint from this step on, and count how often it ends the same.",
            rich_help_panel=MOST_USED,
        ),
    ] = None,
    ignore: Ignore = None,
    out: Out = Path("replay.json"),
    force: Force = False,
    **flags: Any,
) -> None:
    """See a failure again: run the program against one recorded run's answers.

    It needs no server, and exits as the program does, or with 3 if the program sends something
    else.
    """
    from askagain.cli import live_run
    from askagain.cli.watcher import Watcher
    from askagain.secrecy.command_lines import without_secrets
    from askagain.wording.commands import Names

    keywords: dict[str, Any] = {"run": run, "ignore": ignore or ()}
    if live_from is None:
        if given := next((name for name, value in flags.items() if value), None):
            raise InputError(f"{option(given)} goes only with --live-from. Leave it out.")
        code = live_run.result_of(
            lambda _: askagain.replay_async(trace, program or [], **keywords),
            Watcher(shows_plan=False),
        )
        sys.exit(code if code >= 0 else _KILLED - code)
    if out.resolve() == trace.resolve():
        raise InputError("That would replace the trace. Choose another --out.")
    endpoint = arguments.endpoint_from(flags)
    keywords |= {
        "live_from": live_from,
        "out": out,
        "force": force,
        **arguments.settings_from(flags),
    }
    finished = live_run.drive(
        lambda listen: askagain.replay_live_async(
            trace, program or [], endpoint, on_event=listen, **keywords
        ),
        Watcher(shows_plan=False),
    )
    names = Names(str(out), url=endpoint.public_url, program=without_secrets(program or []))
    live_run.conclude(finished, names, verbose=False)
