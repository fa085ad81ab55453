from pathlib import Path

from askagain.cli.command import command

FOLDER = Path("askagain-demo")


@command("demo")
def demo() -> None:
    """Audit a simulated server, and write the run and its report into askagain-demo/."""
    from askagain.api import analysing, running
    from askagain.cli import live_run, output
    from askagain.cli.watcher import Watcher
    from askagain.endpoint.target import Endpoint
    from askagain.render import sections
    from askagain.render.blocks import Paragraph
    from askagain.schema.formatting import percent
    from askagain.simulator import Behaviour, Simulator

    behaviour = Behaviour(plant=["load"], fragile=0.4, chunks=3)
    with Simulator(behaviour) as simulator:
        endpoint = Endpoint(simulator.url, api_key_env=None, use_proxy=False)
        (finished,) = live_run.drive(
            lambda listen: running.measure_async(
                endpoint, out=FOLDER / "run.json", force=True, on_event=listen
            ),
            Watcher(),
        )
    report = analysing.analyse(finished.run)
    analysing.write_report(report, FOLDER / "run.report")
    planted = (
        f"The simulator varies only under load, at a true rate of {percent(behaviour.true_rate)}"
        " over prompts like these."
    )
    output.tell("")
    output.say([*sections.summary(report), Paragraph(""), Paragraph(planted, "Simulated")])
    output.tell(
        f"Open {FOLDER / 'run.report' / 'report.html'}. To audit your own server: askagain run"
        " --base-url localhost:8080"
    )
    if finished.run.status == "interrupted":
        raise KeyboardInterrupt
