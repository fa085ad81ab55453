import os
from pathlib import Path
from typing import Any

import click

from askagain import limits
from askagain.cli import arguments, options
from askagain.cli.command import Flag, command, flag_for
from askagain.endpoint.target import Endpoint
from askagain.errors import InputError
from askagain.options import ENDPOINT, LIMITS, SCHEDULE, Settings, declared_in


@command(
    "trace",
    click.Argument(["program"], nargs=-1, metavar="-- COMMAND ..."),
    Flag(
        ["--base-url"],
        "The server that the program's calls go to. Falls back to the variable that is set.",
        ENDPOINT,
        metavar="URL",
    ),
    *(flag_for(declared_in(Endpoint)[name]) for name in ("api", "ca_bundle")),
    Flag(["--n"], "How many times to run the program.", SCHEDULE, default=10, metavar="N"),
    Flag(["--k"], "How many to run at once.", SCHEDULE, default=1, metavar="K"),
    Flag(
        ["--timeout", "seconds"],
        "Seconds after which a run of the program counts as hung.",
        LIMITS,
        default=float(limits.PROGRAM_SECONDS),
        metavar="SECONDS",
    ),
    options.out("trace.json"),
    options.FORCE,
    flag_for(declared_in(Settings)["label"]),
    Flag(["--show-output"], "Let the program's own output through.", is_flag=True),
    options.VERBOSE,
    example="askagain trace --base-url localhost:8080 --n 10 -- python agent.py",
    first="--base-url --api --n".split(),
)
def trace(program: tuple[str, ...], out: Path, seconds: float, **flags: Any) -> None:
    """Does my agent flake? Run any program N times, and find where its runs part.

    Its side effects happen N times too. It is pointed at a pass-through by OPENAI_BASE_URL, or
    with --api messages by ANTHROPIC_BASE_URL, and {url} in the command is that value.
    """
    from askagain.api.tracing import trace_async
    from askagain.cli import live_run
    from askagain.cli.watcher import Watcher
    from askagain.render.screens.parts import Names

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
    how = {name: flags[name] for name in ("n", "k", "force", "label", "show_output")}
    finished = live_run.drive(
        lambda listen: trace_async(
            endpoint, program, timeout=seconds, out=out, on_event=listen, **how
        ),
        Watcher(flags["verbose"], title="Running the program"),
    )
    again = arguments.options_as_typed({"ca_bundle": flags["ca_bundle"]}, Endpoint)
    if is_anthropic and os.environ.get("ANTHROPIC_API_KEY"):
        again.append("--api-key-env ANTHROPIC_API_KEY")
    live_run.conclude(
        finished,
        Names(str(out), url=endpoint.public_url, again=again, after=options.name_for_a_diagnosis()),
        flags["verbose"],
    )
