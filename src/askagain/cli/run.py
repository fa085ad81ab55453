from pathlib import Path
from typing import Annotated, Any, Literal

from askagain.cli import options as o
from askagain.cli.measuring_options import with_measuring_options

_SECOND = "Second endpoint"


@with_measuring_options
def run(
    *,
    n: Annotated[int, o.option(o.SCHEDULE, "Repeats of each prompt.", "--n")] = 8,
    k: Annotated[
        str,
        o.option(
            o.SCHEDULE,
            "Requests in flight. A list, such as 1,8,64, makes a grid.",
            "--k",
            metavar="K",
        ),
    ] = "8",
    mode: Annotated[
        Literal["sweep", "burst"], o.option(o.SCHEDULE, "A burst sends a prompt's copies together.")
    ] = "sweep",
    control: Annotated[bool, o.option(o.SCHEDULE, "Follow with an arm at K=1.")] = True,
    control_n: Annotated[
        int | None, o.option(o.SCHEDULE, "Repeats in the control; 2 by default.")
    ] = None,
    filler: Annotated[
        bool, o.option(o.SCHEDULE, "Keep idle slots busy with unscored requests.")
    ] = True,
    cache: Annotated[
        Literal["asis", "bypass"],
        o.option(o.SCHEDULE, "Bypass the prompt cache where the engine allows."),
    ] = "asis",
    outcome: o.Outcome = None,
    grader: o.Grader = None,
    out: o.Out = Path("run.json"),
    compare_endpoint: Annotated[
        str | None,
        o.option(
            _SECOND, "Then send the same requests here, into run.compare.json.", metavar="URL"
        ),
    ] = None,
    compare_model: Annotated[str | None, o.option(_SECOND, "Its model.")] = None,
    compare_api: Annotated[
        Literal["chat", "completions", "ollama"] | None,
        o.option(_SECOND, "Its API, if not the same."),
    ] = None,
    compare_api_key_env: Annotated[
        str | None,
        o.option(_SECOND, "The variable with its key. By default none is sent.", metavar="VAR"),
    ] = None,
    **shared: Any,
) -> None:
    """Audit an endpoint: repeat each prompt under load, and count the answers that differ."""
    options = locals() | shared
    from askagain.api import running
    from askagain.cli import arguments, live_run
    from askagain.prompts.builtin import DEFAULT

    endpoint, second = arguments.endpoint_from(options), arguments.second_endpoint_from(options)
    settings, prompts = arguments.settings_from(options), arguments.prompts_from(options, DEFAULT)
    if shared["dry_run"]:
        live_run.show_dry_run(running.plan(endpoint, prompts, **settings), 2 if second else 1)
        return
    how: dict[str, Any] = {**arguments.file_options_from(options), **settings}
    live_run.conclude(
        live_run.drive(
            lambda listen: (
                running.measure_both_async(endpoint, second, prompts, on_event=listen, **how)
                if second
                else running.measure_async(endpoint, prompts, on_event=listen, **how)
            ),
            resume=shared["resume"],
            is_pair=second is not None,
        )
    )
