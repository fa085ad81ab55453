from typing import Any

from askagain.cli import arguments, options
from askagain.cli.command import Flag, OneOf, command, flags_for
from askagain.dialects import MODULES
from askagain.endpoint.target import Endpoint
from askagain.options import PromptOptions, Settings

_SECOND = "Second endpoint"


@command(
    "run",
    *flags_for(Endpoint),
    *flags_for(PromptOptions),
    *flags_for(Settings),
    options.out("run.json"),
    options.RESUME,
    options.FORCE,
    options.DRY_RUN,
    options.VERBOSE,
    Flag(
        ["--compare-endpoint"],
        "Then send the same requests here, into run.compare.json.",
        _SECOND,
        metavar="URL",
    ),
    Flag(["--compare-model"], "Its model.", _SECOND, metavar="MODEL"),
    Flag(["--compare-api"], "Its API, if not the same.", _SECOND, type=OneOf(list(MODULES))),
    Flag(
        ["--compare-api-key-env"],
        "The variable with its key. By default none is sent.",
        _SECOND,
        metavar="VAR",
    ),
    example="askagain run --base-url localhost:8080\n"
    "askagain run --base-url localhost:8080 --set request.json",
    first="--base-url --model --set --prompt --limit --n --k --max-tokens".split(),
)
def run(verbose: bool, **flags: Any) -> None:
    """Is it happening? Repeat each prompt under load, and count the answers that differ."""
    from askagain.api import running
    from askagain.cli import live_run
    from askagain.cli.watcher import Watcher
    from askagain.measuring.events import Listener
    from askagain.prompts.builtin import DEFAULT
    from askagain.render.screens.parts import Names

    endpoint = arguments.endpoint_from(flags)
    second = arguments.second_endpoint_from(flags, endpoint)
    settings, prompts = arguments.settings_from(flags), arguments.prompts_from(flags, DEFAULT)
    if flags["dry_run"]:
        live_run.show_dry_run(running.plan(endpoint, prompts, **settings), 2 if second else 1)
        return
    how: dict[str, Any] = {**arguments.file_options_from(flags), **settings}

    async def measure(listen: Listener) -> None:
        if second:
            await running.measure_both_async(endpoint, second, prompts, on_event=listen, **how)
        else:
            await running.measure_async(endpoint, prompts, on_event=listen, **how)

    watcher = Watcher(verbose, resume=flags["resume"], sides="AB" if second else "")
    names = Names(
        str(flags["out"]),
        url=endpoint.public_url,
        again=arguments.options_as_typed(flags, Endpoint),
        after=options.name_for_a_diagnosis(),
    )
    live_run.conclude(live_run.drive(measure, watcher), names, verbose)
