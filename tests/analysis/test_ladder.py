import askagain
from askagain.simulator import Behaviour, Simulator
from tests.support.clock import on_test_clock
from tests.support.commands import found


def test_load_that_begins_at_44_in_flight_is_found_with_one_prompt():
    behaviour = Behaviour(["load"], load_from=44, flip=0.6, chunks=1, tokens=12)
    with on_test_clock(Simulator(behaviour)) as simulator:
        run = askagain.diagnose(simulator.url, ["one prompt"], k=64, logprobs=False)
    report = askagain.analyse(run)
    (load,) = [finding for finding in report.findings if finding.code == "load"]
    assert found(report) == {"load"}
    assert load.from_k == 64 and "not seen at K=32" in load.evidence
