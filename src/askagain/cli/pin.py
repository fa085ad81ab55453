"""The `pin` command, which records a server's answers as a baseline for `check`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import askagain
from askagain.cli import arguments
from askagain.cli.command import IN_CI, Command, path_option, switch
from askagain.cli.options import (
    TRIES_OPTION,
    Arm,
    OptionalRunFile,
    Verbose,
    options_of,
    setting_options,
    takes,
)
from askagain.endpoint.target import Endpoint
from askagain.errors import InputError
from askagain.options import FILES, PromptOptions

app = typer.Typer()


@app.command(cls=Command, rich_help_panel=IN_CI, epilog="askagain pin --base-url localhost:8080")
@takes(
    *options_of(Endpoint),
    *options_of(PromptOptions),
    *setting_options("record_base_url"),
    TRIES_OPTION,
    most_used="--base-url --model --set --out --add --renew".split(),
)
def pin(
    run: OptionalRunFile = None,
    out: Annotated[
        Path,
        path_option(help="Where the baseline goes. An older one of these prompts is replaced."),
    ] = Path("baseline.json"),
    add: Annotated[
        bool, switch("--add", "Add another restart or day to the baseline at --out.")
    ] = False,
    renew: Annotated[
        bool, switch("--renew", "Pin afresh the prompts and settings of that baseline.")
    ] = False,
    force: Annotated[bool, switch("--force", "Replace any other file.", FILES)] = False,
    arm: Arm = None,
    verbose: Verbose = False,
    **flags: Any,
) -> None:
    """Record a server's answers as a baseline for `check`.

    With --base-url, the baseline holds the prompts, settings and answers as text, and no key or
    URL. From a RUN file, it holds only digests.
    """
    from askagain.cli import live_run, output
    from askagain.cli.watcher import Watcher
    from askagain.gate.pins import summary_of
    from askagain.gate.summary import summary_of_a_pinned_endpoint, summary_of_a_pinned_run
    from askagain.wording.commands import path_word

    arguments.refuse_mixing(flags, run, arm)
    if run:
        if add or renew:
            raise InputError(
                "--add and --renew ask a server. Give --base-url in place of the file."
            )
        baseline = askagain.pin(run, out, arm=arm, force=force)
        output.say_summary(summary_of_a_pinned_run(baseline, str(out), arm))
        return
    endpoint = arguments.endpoint_from(flags, or_else="a run file")
    prompts = arguments.prompts_if_given(flags)
    keywords: dict[str, Any] = {"out": out, "add": add, "renew": renew, "force": force}
    keywords |= arguments.settings_from(flags)
    baseline = live_run.result_of(
        lambda listen: askagain.pin_endpoint_async(endpoint, prompts, on_event=listen, **keywords),
        Watcher(verbose),
    )
    check = [*arguments.command_for("check", endpoint, flags), f"--baseline {path_word(str(out))}"]
    output.say_summary(summary_of_a_pinned_endpoint(summary_of(baseline), str(out), check))
