"""The `simulate` command, which serves a simulated endpoint with planted behaviour."""

from pathlib import Path
from typing import Annotated

import typer

from askagain.cli.command import MOST_USED, RUN_FILES, Command, path_option

app = typer.Typer()


@app.command(
    cls=Command,
    rich_help_panel=RUN_FILES,
    epilog="askagain simulate --port 8080 --plant load,cache",
)
def simulate(
    port: Annotated[
        int, typer.Option(help="On 127.0.0.1; 0 takes a free one.", rich_help_panel=MOST_USED)
    ] = 0,
    plant: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME,...",
            help="alone, load, neighbours, cache, stream, seed_ignored, temperature_ignored,"
            " backends, replayed, queued, empty, jitter, drift, restart, first, prefix, block,"
            " corruption, schema, unseeded, leak, previous, length, logprobs, zero_unset,"
            " generation, late_load, far_cache, far_load, far_generation, far_rubbish,"
            " stock_opening, twin, reuse, woken, sticky, swap, replicas, parser, preempt, rows or"
            " wrong_rows. Repeatable.",
            rich_help_panel=MOST_USED,
        ),
    ] = None,
    rounding: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE",
            help="Round under load, with the cache and on rereading, as a model does that is dense"
            " or a mixture of experts: dense or mixture.",
        ),
    ] = None,
    host: Annotated[
        str | None,
        typer.Option(
            metavar="KIND",
            help="Stand in for a hosted API: openai or anthropic, which reason unseen and must"
            " sample; router, with four providers; or chat, which gives no logprobs.",
        ),
    ] = None,
    snapshot: Annotated[
        str, typer.Option(help="The date that a host adds to the model's name.")
    ] = "2026-01-15",
    flip: Annotated[float, typer.Option(help="The chance of a prompt's second answer.")] = 0.3,
    fragile: Annotated[
        float, typer.Option(help="The share of prompts that have a second answer.")
    ] = 1.0,
    load_from: Annotated[
        int, typer.Option(help="Requests in flight at which load begins to act.")
    ] = 2,
    long_from: Annotated[int, typer.Option(help="Prompt tokens past which length acts.")] = 4096,
    late_from: Annotated[int, typer.Option(help="The token at which a late fault begins.")] = 13,
    state_every: Annotated[
        int, typer.Option(help="Requests for which a drifting state lasts.")
    ] = 20,
    fault: Annotated[
        str | None,
        typer.Option(help="429, 500, reset, stall, error_then_done, no_finish, html or endless."),
    ] = None,
    fault_every: Annotated[int, typer.Option(help="Fail one request in this many.")] = 50,
    seconds: Annotated[float, typer.Option(help="How long a reply takes.")] = 0.05,
    speed: Annotated[
        str | None, typer.Option(help="Add the time that its tokens take on a gpu or a cpu.")
    ] = None,
    tokens: Annotated[int, typer.Option(help="How long a reply is.")] = 24,
    chunks: Annotated[int, typer.Option(help="The events in a streamed reply.")] = 6,
    weights: Annotated[
        str, typer.Option(help="Another value gives other answers under the same name.")
    ] = "a",
    seed: Annotated[int, typer.Option(help="Seeds the planted randomness.")] = 0,
    log: Annotated[
        Path | None, path_option(help="Append each request here, with the number in flight.")
    ] = None,
) -> None:
    """Serve a simulated endpoint with planted behaviour and a known true rate, until Ctrl-C."""
    import json
    import os
    import time
    from dataclasses import asdict

    from askagain.cli import output
    from askagain.schema.formatting import percent
    from askagain.simulator import PLANTS, Behaviour, Simulator

    behaviour = Behaviour(
        plant=[name for names in plant or [] for name in names.split(",")],
        rounding=rounding,
        host=host,
        snapshot=snapshot,
        flip=flip,
        fragile=fragile,
        load_from=load_from,
        long_from=long_from,
        late_from=late_from,
        speed=speed,
        state_every=state_every,
        fault=fault,
        fault_every=fault_every,
        seconds=seconds,
        tokens=tokens,
        chunks=chunks,
        weights=weights,
        seed=seed,
    )
    with (
        (log or Path(os.devnull)).open("a", buffering=1) as file,
        Simulator(
            behaviour, port, lambda arrival: print(json.dumps(asdict(arrival)), file=file)
        ) as simulator,
    ):
        print(simulator.url, flush=True)
        for name in behaviour.plant:
            output.tell(PLANTS[name], name)
        output.tell(
            f"Simulated. The true rate from random plants is {percent(behaviour.true_rate)}. Ctrl-C"
            " stops it."
        )
        while True:
            time.sleep(1)
