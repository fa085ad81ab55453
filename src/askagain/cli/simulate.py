from pathlib import Path
from typing import Any

from askagain.cli.command import PATH, Flag, command


@command(
    "simulate",
    Flag(["--port"], "On 127.0.0.1; 0 takes a free one.", default=0),
    Flag(
        ["--plant"],
        "alone, load, neighbours, cache, stream, seed_ignored, temperature_ignored, backends,"
        " replayed, queued, empty, jitter, drift, restart, first, prefix, block, corruption,"
        " schema, unseeded, leak, previous, length, logprobs, zero_unset or stock_opening."
        " Repeatable.",
        multiple=True,
    ),
    Flag(["--flip"], "The chance of a prompt's second answer.", default=0.3),
    Flag(["--fragile"], "The share of prompts that have a second answer.", default=1.0),
    Flag(["--load-from"], "Requests in flight at which load begins to act.", default=2),
    Flag(["--long-from"], "Prompt tokens past which length acts.", default=4096),
    Flag(["--state-every"], "Requests for which a drifting state lasts.", default=20),
    Flag(["--fault"], "429, 500, reset, stall, error_then_done, no_finish, html or endless."),
    Flag(["--fault-every"], "Fail one request in this many.", default=50),
    Flag(["--seconds"], "How long a reply takes.", default=0.05),
    Flag(["--tokens"], "How long a reply is.", default=24),
    Flag(["--chunks"], "The events in a streamed reply.", default=6),
    Flag(["--weights"], "Another value gives other answers under the same name.", default="a"),
    Flag(["--seed"], "Seeds the planted randomness.", default=0),
    Flag(
        ["--log"], "Append each request here, with the number in flight.", type=PATH, metavar="FILE"
    ),
    example="askagain simulate --port 8080 --plant load,cache",
    first="--port --plant".split(),
)
def simulate(port: int, plant: tuple[str, ...], log: Path | None, **given: Any) -> None:
    """Serve a simulated endpoint with planted behaviour and a known true rate, until Ctrl-C."""
    import json
    import os
    import time
    from dataclasses import asdict

    from askagain.cli import output
    from askagain.schema.formatting import percent
    from askagain.simulator import PLANTS, Behaviour, Simulator

    behaviour = Behaviour(plant=[name for names in plant for name in names.split(",")], **given)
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
