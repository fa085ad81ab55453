from pathlib import Path
from typing import Annotated, Any

from askagain.cli import options as o
from askagain.cli.measuring_options import with_measuring_options


@with_measuring_options
def diagnose(
    *,
    k: Annotated[
        int, o.option(o.SCHEDULE, "The load to test, and the top of the ladder.", "--k")
    ] = 8,
    n: Annotated[
        int | None,
        o.option(o.SCHEDULE, "Repeats of each prompt. By default, 24 responses an arm.", "--n"),
    ] = None,
    out: o.Out = Path("diagnosis.json"),
    **shared: Any,
) -> None:
    """Find what the differences go with: load, the prompt cache, streaming, seed or temperature."""
    options = locals() | shared
    from askagain.api import running
    from askagain.cli import arguments, live_run
    from askagain.measuring import diagnosis

    endpoint, settings = arguments.endpoint_from(options), arguments.settings_from(options)
    prompts = arguments.prompts_from(options, diagnosis.default_prompts(), diagnosis.PROMPTS)
    if shared["dry_run"]:
        live_run.show_dry_run(running.plan(endpoint, prompts, diagnosing=True, **settings))
        return
    how: dict[str, Any] = {**arguments.file_options_from(options), **settings}
    live_run.conclude(
        live_run.drive(
            lambda listen: running.diagnose_async(endpoint, prompts, on_event=listen, **how),
            resume=shared["resume"],
        )
    )
