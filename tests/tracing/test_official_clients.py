import sys
from pathlib import Path

import pytest

import askagain
from askagain.simulator import Behaviour, Simulator

AGENT = [sys.executable, Path(__file__).with_name("sdk_agent.py")]
KEY = "sk-the-programs-own-0123456789"
LONG = "Order 7 was paid. " * 40

every_client = pytest.mark.parametrize(
    ("api", "how"),
    [(api, how) for api in ("chat", "responses", "messages") for how in ("plain", "stream")],
)


def traced(monkeypatch, behaviour, api, *arguments, n):
    monkeypatch.setenv("ANTHROPIC_API_KEY" if api == "messages" else "OPENAI_API_KEY", KEY)
    with Simulator(behaviour) as simulator:
        endpoint = askagain.Endpoint(simulator.url, api=api)
        run = askagain.trace(endpoint, [*AGENT, api, *arguments], n=n, out="trace.json")
    assert KEY not in Path("trace.json").read_text()
    assert askagain.verify("trace.json").ok
    return askagain.analyse(run).trace


@every_client
def test_another_response_to_the_same_request_is_the_endpoints(monkeypatch, api, how):
    # Only a prompt with the long tool result in it varies, and this seed makes it so at once.
    behaviour = Behaviour(["length"], flip=0.5, long_from=150, seconds=0, seed=4)
    trace = traced(monkeypatch, behaviour, api, how, LONG, n=2)
    assert (trace.split.step, trace.split.cause) == (2, "endpoint")
    # It is the arguments that differ.
    assert [(path.steps, path.count) for path in trace.paths] == [
        (["find_customer", "refund"], 1)
    ] * 2


@every_client
def test_a_changed_tool_result_is_the_programs(monkeypatch, api, how):
    trace = traced(monkeypatch, Behaviour(seconds=0), api, how, "clock", n=2)
    assert (trace.split.step, trace.split.cause) == (2, "request")
    assert [way.text[:9] for way in trace.split.ways] == ["It is now"] * 2


def test_call_ids_do_not_count(monkeypatch):
    trace = traced(monkeypatch, Behaviour(seconds=0), "responses", "plain", "paid", n=2)
    assert (trace.split, trace.calls, trace.path_rate.rate, trace.answer_rate.rate) == (
        None,
        6,
        0,
        0,
    )
