from pathlib import Path
from typing import Annotated, Any

import typer

from askagain.cli import arguments, options
from askagain.cli.command import IN_CI, MOST_USED, Command, path_option
from askagain.cli.declared import options_of, takes
from askagain.endpoint.target import Endpoint
from askagain.errors import InputError
from askagain.options import FILES, PromptOptions

app = typer.Typer()


@app.command(cls=Command, rich_help_panel=IN_CI, epilog="askagain pin --base-url localhost:8080")
@takes(
    *options_of(Endpoint),
    *options_of(PromptOptions),
    *options.settings("record_base_url"),
    options.TRIES,
    most_used="--base-url --model --set".split(),
)
def pin(
    run: options.OptionalRunFile = None,
    out: Annotated[
        Path,
        path_option(
            help="Where the baseline goes. An older one of these prompts is replaced.",
            rich_help_panel=MOST_USED,
        ),
    ] = Path("baseline.json"),
    add: Annotated[
        bool,
        typer.Option(
            "--add",
            help="Add another restart or day to the baseline at --out.",
            rich_help_panel=MOST_USED,
        ),
    ] = False,
    renew: Annotated[
        bool,
        typer.Option(
            "--renew",
            help="Pin afresh the prompts and settings of that baseline.",
            rich_help_panel=MOST_USED,
        ),
    ] = False,
    force: Annotated[
        bool,
        typer.Option("--force", help="Replace any other file.", rich_help_panel=FILES),
    ] = False,
    arm: options.Arm = None,
    verbose: options.Verbose = False,
    **flags: Any,
) -> None:
    """Record a server's answers as a baseline for `check`.

    With --base-url, the baseline holds the prompts, settings and answers as text, and no key or
    URL. From a RUN file, it holds only digests.
    """
    from askagain.api import gating
    from askagain.api.live_gating import pin_endpoint_async
    from askagain.cli import live_run, output
    from askagain.cli.watcher import Watcher
    from askagain.gate import pin_summary
    from askagain.gate.pins import summary_of
    from askagain.prompts.builtin import DEFAULT
    from askagain.wording.commands import path_word, url_option

    if run:
        arguments.refuse_live_options(flags, "and a run file was given. Use one or the other.")
        if add or renew:
            raise InputError(
                "--add and --renew ask a server. Give --base-url in place of the file."
            )
        baseline = gating.pin(run, out, arm=arm, force=force)
        output.say_summary(pin_summary.of_a_run(baseline, str(out), arm))
        return
    if arm:
        raise InputError("--arm picks from a run file. Give one, or leave it out.")
    endpoint = arguments.endpoint_from(flags, or_else="a run file")
    prompts, settings = arguments.prompts_if_given(flags, DEFAULT), arguments.settings_from(flags)
    baseline = live_run.result_of(
        lambda listen: pin_endpoint_async(
            endpoint,
            prompts,
            out=out,
            add=add,
            renew=renew,
            force=force,
            on_event=listen,
            **settings,
        ),
        Watcher(verbose),
    )
    check = [
        f"askagain check {url_option(endpoint.public_url)}",
        *arguments.options_as_typed(flags, Endpoint),
        *([f"--grader {path_word(flags['grader'])}"] if flags["grader"] else []),
        f"--baseline {path_word(str(out))}",
    ]
    output.say_summary(pin_summary.of_an_endpoint(summary_of(baseline), str(out), check))
