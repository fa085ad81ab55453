"""The `askagain diagnose` command, which finds why answers differ and checks a fix."""

from pathlib import Path
from typing import Annotated, Any

import typer

from askagain.cli import arguments
from askagain.cli.command import MOST_USED, START_HERE, Command, path_option
from askagain.cli.options import (
    DryRun,
    Force,
    Only,
    Resume,
    Verbose,
    free_name,
    options_of,
    reworded,
    takes,
)
from askagain.endpoint.target import Endpoint
from askagain.options import (
    DIAGNOSED_PROMPTS,
    FILES,
    LIMITS,
    PromptOptions,
    Settings,
    declared_in,
)

app = typer.Typer()

_AUDIT_ONLY = [
    name for name, declared in declared_in(Settings).items() if declared.option.is_audit_only
]


@app.command(
    cls=Command,
    rich_help_panel=START_HERE,
    epilog="askagain diagnose --base-url localhost:8080 --set request.json\n"
    "askagain diagnose --base-url localhost:8080 --against diagnosis.json",
)
@takes(
    *options_of(Endpoint),
    *options_of(PromptOptions),
    *options_of(Settings, without=[*_AUDIT_ONLY, "k", "n"]),
    reworded(
        Settings,
        "k",
        "The most requests in flight. By default 8, and up to 64 on a fast server of your own.",
    ),
    reworded(
        Settings, "n", "The least number of repeats of each prompt. By default, as few as decide."
    ),
    most_used="--base-url --model --set --prompt".split(),
)
def diagnose(
    thorough: Annotated[
        bool,
        typer.Option(
            "--thorough",
            help="Go on to the full context, and to faults as rare as 1%.",
            rich_help_panel=MOST_USED,
        ),
    ] = False,
    against: Annotated[
        Path | None,
        path_option(
            help="Repeat only what this earlier diagnosis found, and say whether it is fixed.",
            rich_help_panel=MOST_USED,
        ),
    ] = None,
    only: Only = None,
    max_time: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="Fit the search into this time, after its first repeats.",
            rich_help_panel=LIMITS,
        ),
    ] = None,
    out: Annotated[
        Path | None,
        path_option(
            help="Where the run file goes: diagnosis.json, or after.json with --against.",
            rich_help_panel=FILES,
        ),
    ] = None,
    resume: Resume = False,
    force: Force = False,
    dry_run: DryRun = False,
    verbose: Verbose = False,
    **flags: Any,
) -> None:
    """Why, and is it fixed? Reproduce it, name what it goes with, and confirm a fix."""
    from askagain.api import running
    from askagain.cli import live_run
    from askagain.cli.watcher import Watcher
    from askagain.diagnosis.experiment import default_prompts
    from askagain.wording.commands import Names

    out = out or Path("after.json" if against else "diagnosis.json")
    endpoint, prompts = arguments.endpoint_from(flags, dry_run=dry_run), None
    if not against or any(flags[name] is not None for name in declared_in(PromptOptions)):
        prompts = arguments.prompts_from(flags, default_prompts(), DIAGNOSED_PROMPTS)
    api_options: dict[str, Any] = {
        "thorough": thorough,
        "against": against,
        "only": only or (),
        "max_time": max_time,
        **arguments.settings_from(flags),
    }
    if dry_run:
        live_run.show_dry_run(running.plan(endpoint, prompts, diagnosing=True, **api_options))
        return
    api_options |= {"out": out, "resume": resume, "force": force}
    finished = live_run.drive(
        lambda listen: running.diagnose_async(endpoint, prompts, on_event=listen, **api_options),
        Watcher(verbose, resume=resume),
    )
    names = Names(
        str(out), url=endpoint.public_url, before=str(against or out), after=free_name(out)
    )
    live_run.conclude(finished, names, verbose)
