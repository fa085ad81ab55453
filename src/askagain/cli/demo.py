"""The `demo` command, which measures, diagnoses and rechecks a simulated server."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

import askagain
from askagain.cli.command import START_HERE, Command

if TYPE_CHECKING:
    from askagain.render.summary import Summary

app = typer.Typer()

FOLDER = Path("askagain-demo")

_REPLY_SECONDS = 0.02


@app.command(cls=Command, rich_help_panel=START_HERE)
def demo() -> None:
    """See it work on a simulated server, in a few seconds. The files go into askagain-demo/."""
    from askagain.cli import output
    from askagain.cli.demo_story import story
    from askagain.simulator.script import SCRIPT

    planted, prompts = ["load", "cache"], list(SCRIPT)
    audit = _run_simulated("run", planted, askagain.measure_async, prompts=prompts)
    diagnosis = _run_simulated(
        "diagnosis", planted, askagain.diagnose_async, prompts=prompts[:2], k=8
    )
    after = _run_simulated("after", [], askagain.diagnose_async, against=FOLDER / "diagnosis.json")
    broken = _run_simulated(
        "broken",
        [*planted, "forgetful"],
        askagain.diagnose_async,
        prompts=prompts[:1],
        k=8,
        only=["load"],
    )
    output.say(
        story(audit, diagnosis, after, broken, str(FOLDER / "diagnosis.report" / "report.html"))
    )


def _run_simulated(name: str, plant: list[str], measure: Any, **keywords: Any) -> "Summary":
    """Measure a simulator with these plants, write the run and report, and return the summary."""
    from askagain.cli import live_run
    from askagain.cli.watcher import Watcher
    from askagain.reporting.summaries import summary_of
    from askagain.simulator import Behaviour, Simulator
    from askagain.simulator.script import SCRIPT

    behaviour = Behaviour(plant, flip=0.5, seconds=_REPLY_SECONDS, chunks=3, script=SCRIPT)
    with Simulator(behaviour) as simulator:
        endpoint = askagain.Endpoint(simulator.url, api_key_env=None, use_proxy=False)
        out = FOLDER / f"{name}.json"
        live_run.result_of(
            lambda listen: measure(endpoint, out=out, force=True, on_event=listen, **keywords),
            Watcher(shows_plan=False, shows_findings=False),
        )
    report = askagain.analyse(out)
    askagain.write_report(report, FOLDER / f"{name}.report")
    if against := report.against:
        # The simulator's speed depends on this machine, so a change in it is no cost of the fix.
        against.throughput_ratio = against.first_token_ratio = against.request_seconds = None
    return summary_of(report)
