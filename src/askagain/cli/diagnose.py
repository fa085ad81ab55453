from typing import Any

from askagain.cli import arguments, options
from askagain.cli.command import Flag, command, flags_for
from askagain.endpoint.target import Endpoint
from askagain.options import DIAGNOSED_PROMPTS, SCHEDULE, PromptOptions, Settings, declared_in

_AUDIT_ONLY = [name for name, each in declared_in(Settings).items() if each.option.is_audit_only]


@command(
    "diagnose",
    *flags_for(Endpoint),
    *flags_for(PromptOptions),
    *flags_for(Settings, without=[*_AUDIT_ONLY, "k", "n"]),
    Flag(["--k"], "The load to test, and the top of the ladder.", SCHEDULE, 8, metavar="K"),
    Flag(
        ["--n"],
        "Repeats of each prompt. By default, 24 responses an arm.",
        SCHEDULE,
        type=int,
        metavar="N",
    ),
    options.out("diagnosis.json"),
    options.RESUME,
    options.FORCE,
    options.DRY_RUN,
)
def diagnose(**flags: Any) -> None:
    """Find what the differences go with: load, the prompt cache, streaming, seed or temperature."""
    from askagain.api import running
    from askagain.cli import live_run
    from askagain.experiments.diagnosis import default_prompts

    endpoint, settings = arguments.endpoint_from(flags), arguments.settings_from(flags)
    prompts = arguments.prompts_from(flags, default_prompts(), DIAGNOSED_PROMPTS)
    if flags["dry_run"]:
        live_run.show_dry_run(running.plan(endpoint, prompts, diagnosing=True, **settings))
        return
    how: dict[str, Any] = {**arguments.file_options_from(flags), **settings}
    live_run.conclude(
        live_run.drive(
            lambda listen: running.diagnose_async(endpoint, prompts, on_event=listen, **how),
            resume=flags["resume"],
        )
    )
