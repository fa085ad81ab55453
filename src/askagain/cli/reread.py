"""The `reread` command, which has a server score a given answer token by token."""

from pathlib import Path
from typing import Annotated, Any

import typer

from askagain import limits
from askagain.cli import arguments
from askagain.cli.command import MOST_USED, START_HERE, Command, path_option, switch
from askagain.cli.options import Force, Out, Resume, Verbose, option_of, options_of, reworded, takes
from askagain.endpoint.target import Endpoint
from askagain.options import Settings

app = typer.Typer()

_LIMITS = ("max_rps", "max_total_tokens", "max_cost", "price", "record_base_url")


@app.command(
    cls=Command,
    rich_help_panel=START_HERE,
    epilog="askagain reread run.json --base-url localhost:8080\n"
    "askagain reread request.json --answer answer.txt --base-url localhost:8080",
)
@takes(
    *options_of(Endpoint),
    reworded(Settings, "temperature", "That of the answer, where its request does not say."),
    *(option_of(Settings, name) for name in _LIMITS),
    most_used="--base-url --model".split(),
)
def reread(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A run or a trace; with --answer, a request.")
    ],
    answer: Annotated[
        Path | None,
        path_option(
            help="The answer that the request got: its text, or the server's whole reply.",
            rich_help_panel=MOST_USED,
        ),
    ] = None,
    limit: Annotated[
        int, typer.Option(metavar="N", help="How many of a run's answers, the odd ones first.")
    ] = limits.DEFAULT_REREAD_ANSWERS,
    out: Out = Path("reread.json"),
    as_json: Annotated[bool, switch("--json", "Print report.json.")] = False,
    resume: Resume = False,
    force: Force = False,
    verbose: Verbose = False,
    **flags: Any,
) -> None:
    """Would this server have said that? Have it read an answer again, token by token."""
    from askagain.api.analysing import analyse
    from askagain.api.rereading import reread_async
    from askagain.cli import live_run, results
    from askagain.cli.watcher import Watcher
    from askagain.wording.commands import Names

    endpoint = arguments.endpoint_from(flags)
    keywords: dict[str, Any] = {"answer": answer, "limit": limit, **arguments.settings_from(flags)}
    keywords |= {"out": out, "resume": resume, "force": force}
    finished = live_run.drive(
        lambda listen: reread_async(endpoint, file, on_event=listen, **keywords),
        Watcher(verbose, resume=resume),
    )
    if as_json:
        results.print_json(analyse(finished[0].run, details=False))
        results.exit_if_unusable([finished[0].run])
    else:
        live_run.conclude(finished, Names(str(out), url=endpoint.public_url), verbose)
