"""The `run` command, which repeats prompts under load and counts the answers that differ."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

import askagain
from askagain.cli import arguments
from askagain.cli.command import START_HERE, Command, choice_option
from askagain.cli.options import (
    DryRun,
    Force,
    Out,
    Resume,
    Verbose,
    name_for_a_diagnosis,
    options_of,
    takes,
)
from askagain.dialects import DIALECTS
from askagain.endpoint.target import Endpoint
from askagain.errors import InputError
from askagain.options import PromptOptions, Settings

app = typer.Typer()

_SECOND_ENDPOINT = "Second endpoint"


@app.command(
    cls=Command,
    rich_help_panel=START_HERE,
    epilog="askagain run --base-url localhost:8080\n"
    "askagain run --base-url localhost:8080 --set request.json",
)
@takes(
    *options_of(Endpoint),
    *options_of(PromptOptions),
    *options_of(Settings),
    most_used="--base-url --model --set --limit --n --k --max-tokens --max-cost".split(),
)
def run(
    out: Out = Path("run.json"),
    resume: Resume = False,
    force: Force = False,
    dry_run: DryRun = False,
    verbose: Verbose = False,
    compare_endpoint: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="Then send the same requests here, into run.compare.json.",
            rich_help_panel=_SECOND_ENDPOINT,
        ),
    ] = None,
    compare_model: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Its model.", rich_help_panel=_SECOND_ENDPOINT),
    ] = None,
    compare_api: Annotated[
        str | None,
        choice_option(
            "--compare-api",
            list(DIALECTS),
            help="Its API, if not the same.",
            rich_help_panel=_SECOND_ENDPOINT,
        ),
    ] = None,
    compare_api_key_env: Annotated[
        str | None,
        typer.Option(
            metavar="VAR",
            help="The variable with its key. By default none is sent.",
            rich_help_panel=_SECOND_ENDPOINT,
        ),
    ] = None,
    **flags: Any,
) -> None:
    """Is it happening? Repeat each prompt under load, and count the answers that differ."""
    from askagain.cli import live_run
    from askagain.cli.watcher import Watcher
    from askagain.wording.commands import Names

    endpoint, second = arguments.endpoint_from(flags, dry_run=dry_run), None
    if compare_endpoint:
        # The second endpoint gets neither the first one's key nor its headers.
        second = replace(
            endpoint,
            base_url=compare_endpoint,
            model=compare_model,
            api=compare_api or endpoint.api,
            api_key_env=compare_api_key_env,
            headers={},
        )
    elif compare_model or compare_api_key_env or compare_api:
        raise InputError("The --compare options need --compare-endpoint. Give its URL.")
    settings, prompts = arguments.settings_from(flags), arguments.prompts_from(flags)
    if dry_run:
        live_run.show_dry_run(askagain.plan(endpoint, prompts, **settings), 2 if second else 1)
        return
    keywords: dict[str, Any] = {"out": out, "resume": resume, "force": force, **settings}

    async def measure(listen: Callable[[askagain.Event], None]) -> None:
        if second:
            await askagain.measure_both_async(
                endpoint, second, prompts, on_event=listen, **keywords
            )
        else:
            await askagain.measure_async(endpoint, prompts, on_event=listen, **keywords)

    watcher = Watcher(verbose, resume=resume, sides="AB" if second else "")
    names = Names(
        str(out),
        url=endpoint.public_url,
        again=arguments.connection_words(flags),
        after=name_for_a_diagnosis(),
    )
    live_run.conclude(live_run.drive(measure, watcher), names, verbose)
