from pathlib import Path
from typing import Any

from askagain.cli import arguments, options
from askagain.cli.command import PATH, Flag, command, flags_for
from askagain.endpoint.target import Endpoint
from askagain.options import (
    DIAGNOSED_PROMPTS,
    FILES,
    SCHEDULE,
    PromptOptions,
    Settings,
    declared_in,
)

_AUDIT_ONLY = [name for name, each in declared_in(Settings).items() if each.option.is_audit_only]


@command(
    "diagnose",
    *flags_for(Endpoint),
    *flags_for(PromptOptions),
    *flags_for(Settings, without=[*_AUDIT_ONLY, "k", "n"]),
    Flag(
        ["--k"],
        "The most requests in flight. By default 8, and then 32 on loopback or with --thorough.",
        SCHEDULE,
        metavar="K",
    ),
    Flag(
        ["--n"],
        "The least number of repeats of each prompt. By default, as few as decide.",
        SCHEDULE,
        type=int,
        metavar="N",
    ),
    Flag(
        ["--thorough"],
        "Go on to long prompts, long answers and faults as rare as 1%.",
        SCHEDULE,
        is_flag=True,
    ),
    Flag(
        ["--against"],
        "Repeat only what this earlier diagnosis found, and say whether it is fixed.",
        SCHEDULE,
        type=PATH,
        metavar="FILE",
    ),
    Flag(
        ["--out"],
        "Where the run file goes; after.json with --against.",
        FILES,
        "diagnosis.json",
        type=PATH,
        metavar="FILE",
    ),
    options.RESUME,
    options.FORCE,
    options.DRY_RUN,
    options.VERBOSE,
    example="askagain diagnose --base-url localhost:8080 --set request.json\n"
    "askagain diagnose --base-url localhost:8080 --against diagnosis.json",
    first="--base-url --model --set --prompt --against --thorough".split(),
)
def diagnose(against: Path | None, thorough: bool, verbose: bool, **flags: Any) -> None:
    """Why, and is it fixed? Reproduce it, name what it goes with, and confirm a fix."""
    from askagain.api import running
    from askagain.cli import live_run
    from askagain.cli.watcher import Watcher
    from askagain.experiments.diagnosis.diagnosis import default_prompts
    from askagain.render.screens.parts import Names

    flags["out"] = out = flags["out"] or Path("after.json" if against else "diagnosis.json")
    endpoint, prompts = arguments.endpoint_from(flags), None
    if not against or any(flags[name] not in (None, ()) for name in declared_in(PromptOptions)):
        prompts = arguments.prompts_from(flags, default_prompts(), DIAGNOSED_PROMPTS)
    how: dict[str, Any] = {
        "thorough": thorough,
        "against": against,
        **arguments.settings_from(flags),
    }
    if flags["dry_run"]:
        live_run.show_dry_run(running.plan(endpoint, prompts, diagnosing=True, **how))
        return
    how |= arguments.file_options_from(flags)
    finished = live_run.drive(
        lambda listen: running.diagnose_async(endpoint, prompts, on_event=listen, **how),
        Watcher(verbose, resume=flags["resume"]),
    )
    names = Names(
        str(out), url=endpoint.public_url, before=str(against or out), after=options.free_name(out)
    )
    live_run.conclude(finished, names, verbose)
