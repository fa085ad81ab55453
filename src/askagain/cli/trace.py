"""The `trace` command, which runs a program several times and finds where its runs diverge."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

import askagain
from askagain import limits
from askagain.cli import arguments
from askagain.cli.command import CHANGES, Command, switch
from askagain.cli.options import (
    Force,
    Ignore,
    Out,
    Resume,
    Verbose,
    name_for_a_diagnosis,
    option_of,
    reworded,
    takes,
)
from askagain.endpoint.target import Endpoint
from askagain.errors import InputError
from askagain.options import LIMITS, Settings

app = typer.Typer()


@app.command(
    cls=Command,
    rich_help_panel=CHANGES,
    epilog="askagain trace --base-url localhost:8080 --n 10 -- python agent.py",
)
@takes(
    reworded(
        Endpoint,
        "base_url",
        "The server that the program's calls go to. Falls back to the variable that is set.",
    ),
    option_of(Endpoint, "api"),
    option_of(Endpoint, "ca_bundle"),
    reworded(Settings, "n", "How many times to run the program.", default=10),
    reworded(Settings, "k", "How many to run at once.", default=1),
    option_of(Settings, "label"),
    most_used="--base-url --api --n".split(),
)
def trace(
    program: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND ...")] = None,
    timeout: Annotated[
        float,
        typer.Option(
            metavar="SECONDS",
            help="Seconds after which a run of the program counts as hung.",
            rich_help_panel=LIMITS,
        ),
    ] = float(limits.PROGRAM_SECONDS),
    ignore: Ignore = None,
    out: Out = Path("trace.json"),
    resume: Resume = False,
    force: Force = False,
    show_output: Annotated[
        bool, switch("--show-output", "Let the program's own output through.")
    ] = False,
    verbose: Verbose = False,
    **flags: Any,
) -> None:
    """Does my agent flake? Run any program N times, and find where its runs diverge.

    Its side effects happen N times too. It is pointed at a pass-through by the variables that
    clients of its API read, such as OPENAI_BASE_URL, and {url} in the command is that value.
    """
    from askagain.cli import live_run
    from askagain.cli.watcher import Watcher
    from askagain.secrecy.command_lines import without_secrets
    from askagain.wording.commands import Names

    if not program:
        raise InputError(
            "Name the program after --, as in: askagain trace --base-url localhost:8080 -- python"
            " agent.py"
        )
    is_anthropic = flags["api"] == "messages"
    if is_anthropic and not flags["base_url"]:
        flags["base_url"] = os.environ.get("ANTHROPIC_BASE_URL")
        if not flags["base_url"]:
            raise InputError("No server was named. Give --base-url, or set ANTHROPIC_BASE_URL.")
    endpoint = arguments.endpoint_from(flags)
    keywords: dict[str, Any] = {"resume": resume, "force": force, "show_output": show_output}
    keywords |= {"ignore": ignore or ()} | arguments.settings_from(flags)
    if isinstance(keywords.get("k"), list):
        raise InputError("A trace makes no grid. Give --k one number.")
    finished = live_run.drive(
        lambda listen: askagain.trace_async(
            endpoint, program, timeout=timeout, out=out, on_event=listen, **keywords
        ),
        Watcher(verbose, resume=resume, shows_plan=False),
    )
    again = arguments.connection_words({"ca_bundle": flags["ca_bundle"]})
    if is_anthropic and os.environ.get("ANTHROPIC_API_KEY"):
        again.append("--api-key-env ANTHROPIC_API_KEY")
    live_run.conclude(
        finished,
        Names(
            str(out),
            url=endpoint.public_url,
            again=again,
            after=name_for_a_diagnosis(),
            program=without_secrets(program),
        ),
        verbose,
    )
