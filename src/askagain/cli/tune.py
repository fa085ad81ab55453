"""The `askagain tune` command, which searches for launch settings that make a server repeat."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import askagain
from askagain import limits
from askagain.cli import arguments
from askagain.cli.command import MOST_USED, START_HERE, Command, switch
from askagain.cli.options import Force, Only, Out, Resume, Verbose, options_of, reworded, takes
from askagain.endpoint.target import Endpoint
from askagain.errors import INTERRUPTED, EndpointError
from askagain.options import DIAGNOSED_PROMPTS, LIMITS, PromptOptions, Settings, declared_in

app = typer.Typer()

_AUDIT_ONLY = [
    name for name, declared in declared_in(Settings).items() if declared.option.is_audit_only
]
_OF_A_BILL = ("max_total_tokens", "max_cost", "price")


@app.command(
    cls=Command,
    rich_help_panel=START_HERE,
    epilog="askagain tune -- llama-server -m model.gguf --port {port}\n"
    "askagain tune --set request.json -- OLLAMA_HOST=127.0.0.1:{port} ollama serve",
)
@takes(
    *options_of(Endpoint, without=["base_url", "ca_bundle", "provider"]),
    *options_of(PromptOptions),
    *options_of(Settings, without=[*_AUDIT_ONLY, *_OF_A_BILL, "k", "n", "record_base_url"]),
    reworded(Settings, "k", "The most requests in flight. By default 8, and then 32."),
    most_used="--set --model --json".split(),
)
def tune(
    command: Annotated[list[str] | None, typer.Argument(metavar="-- SERVER COMMAND ...")] = None,
    tries: Annotated[
        list[str] | None,
        typer.Option(
            "--try",
            metavar="FLAGS",
            help="Flags or NAME=value of your own to try, quoted as one argument. Repeatable.",
            rich_help_panel=MOST_USED,
        ),
    ] = None,
    thorough: Annotated[
        bool, switch("--thorough", "Diagnose as `diagnose --thorough` does.")
    ] = False,
    only: Only = None,
    ready_timeout: Annotated[
        float,
        typer.Option(
            metavar="SECONDS", help="Seconds for the server to load.", rich_help_panel=LIMITS
        ),
    ] = float(limits.READY_SECONDS),
    as_json: Annotated[bool, switch("--json", "Print report.json.")] = False,
    out: Out = Path("tune.json"),
    resume: Resume = False,
    force: Force = False,
    verbose: Verbose = False,
    **flags: Any,
) -> None:
    """Which settings make it repeat? Start the server, try them, and name the cheapest.

    {port} in the command stands for a free port of loopback. The command runs with no shell, and
    whatever it starts is ended again.
    """
    from askagain.api.tuning import best_command
    from askagain.cli import live_run, results
    from askagain.cli.watcher import Watcher
    from askagain.diagnosis.experiment import default_prompts
    from askagain.wording.commands import Names

    words, tries = command or [], tries or []
    like = arguments.endpoint_from({**flags, "base_url": "127.0.0.1"})
    prompts = arguments.prompts_from(flags, default_prompts(), DIAGNOSED_PROMPTS)
    api_options: dict[str, Any] = {"tries": tries, "like": like, "ready_timeout": ready_timeout}
    api_options |= {
        "thorough": thorough,
        "only": only or (),
        "out": out,
        "resume": resume,
        "force": force,
    }
    api_options |= arguments.settings_from(flags)
    (finished,) = live_run.drive(
        lambda listen: askagain.tune_async(words, prompts, on_event=listen, **api_options),
        Watcher(verbose, shows_spent=False),
    )
    run = finished.run
    report = askagain.analyse(run, details=False)
    if as_json:
        results.print_json(report)
    else:
        best = best_command(run, words, tries) if run.tuning else []
        results.show(report, Names(str(out), server_command=best), verbose)
    if run.tuning and not run.tuning.is_finished:
        sys.exit(INTERRUPTED)
    results.exit_if_unusable([run], [report], "Repeat the command with --resume to finish it.")
    if run.tuning and any(start.failure and not start.settings for start in run.tuning.starts):
        sys.exit(EndpointError.exit_code)
