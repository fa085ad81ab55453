import asyncio
import gc

import pytest

import askagain
from askagain.simulator import Behaviour, Simulator
from tests.support.clock import simulated

PUBLIC = [
    "Arm",
    "ArmReport",
    "AskagainError",
    "Baseline",
    "ChangedAnswer",
    "CheckResult",
    "Checked",
    "Comparison",
    "Confirmed",
    "Cost",
    "Endpoint",
    "EndpointError",
    "Estimated",
    "Event",
    "Finding",
    "Finished",
    "Gate",
    "InputError",
    "Learned",
    "LevelReport",
    "Planned",
    "ProgramFailed",
    "Progress",
    "Prompt",
    "PromptSet",
    "ReplayError",
    "Report",
    "RereadAnswer",
    "Response",
    "Run",
    "RunWarning",
    "Settings",
    "Size",
    "Starting",
    "ToolCall",
    "Verification",
    "__version__",
    "analyse",
    "check",
    "check_endpoint",
    "check_endpoint_async",
    "compare",
    "diagnose",
    "diagnose_async",
    "import_responses",
    "load",
    "load_prompts",
    "measure",
    "measure_alike",
    "measure_alike_async",
    "measure_async",
    "measure_both",
    "measure_both_async",
    "pin",
    "pin_endpoint",
    "pin_endpoint_async",
    "plan",
    "redact",
    "repeat",
    "repeat_async",
    "replay",
    "replay_async",
    "replay_live",
    "replay_live_async",
    "reread",
    "reread_async",
    "save",
    "trace",
    "trace_async",
    "tune",
    "tune_async",
    "verify",
    "write_report",
]


def test_the_public_names():
    assert sorted(askagain.__all__) == PUBLIC
    assert all(getattr(askagain, name) for name in PUBLIC)


def test_both_forms_work_inside_a_running_loop_as_in_a_notebook():
    async def cell(url):
        return askagain.measure(url, ["a"], n=2, k=1), await askagain.measure_async(
            url, ["a"], n=2, k=1
        )

    with Simulator(Behaviour(seconds=0)) as simulator:
        a, b = asyncio.run(cell(simulator.url))
    assert askagain.compare(a, b).contrasts[0].cross_rate == 0


def test_a_cancelled_measurement_leaves_its_partial_run():
    async def impatient(url):
        task = asyncio.ensure_future(
            askagain.measure_async(
                url,
                out="run.json",
                on_event=lambda event: getattr(event, "done", 0) and task.cancel(),
            )
        )
        await task

    with Simulator() as simulator, pytest.raises(asyncio.CancelledError):
        asyncio.run(impatient(simulator.url))
    assert askagain.load("run.json").status == "interrupted" and askagain.load("run.json").responses


def test_a_misspelled_setting_is_refused():
    with pytest.raises(askagain.InputError, match="temprature"):
        askagain.measure("localhost:1", temprature=0)


def test_overlapping_measurements_leave_the_collector_as_they_found_it():
    async def overlapping(url):
        short = askagain.measure_async(url, ["a"], n=2, k=1, control=False)
        await asyncio.gather(short, askagain.measure_async(url, ["b"], n=8, k=1))

    before = gc.get_threshold()
    simulated(Behaviour(), overlapping)
    assert gc.get_threshold() == before
