"""No figure is shown that was not measured."""

import json
from pathlib import Path

import pytest

import askagain
from askagain.simulator import Behaviour
from askagain.wording import tables
from tests.support.clock import simulated
from tests.support.commands import codes
from tests.support.runs import make_run, steady, traced
from tests.support.summaries import verdict_of


@pytest.mark.parametrize(
    ("cap", "positions"), [(32, [16, 32]), (16, [16]), (1, [1]), (70, [16, 64, 70])]
)
def test_the_curve_ends_where_the_answers_do(cap, positions):
    answers = [traced(*["a"] * (cap - 1), last, finish_reason="length") for last in "bc"]
    report = askagain.analyse(make_run([answers]))
    for level in report.arms["main"].levels.values():
        assert level.curve.points == [(at, 1 if at == cap else 0) for at in positions]
    assert askagain.write_report(report, "out")


def test_the_bound_at_zero_counts_families():
    report = askagain.analyse(make_run(steady(40), families=[f"f{p // 2}" for p in range(40)]))
    assert "up to 16.8% of the time" in verdict_of(report)
    askagain.write_report(report, "out")
    assert "0% (at most 16.8%, from 20 families)" in Path("out/report.md").read_text()


def test_the_throughput_shown_is_the_servers():
    run, _ = simulated(
        Behaviour(seconds=1, tokens=8),
        lambda url: askagain.measure_async(url, ["a"], n=4, k=8, control=False),
    )
    shown = next(tables.load(askagain.analyse(run)))["Tokens/s, in all"]
    assert float(shown) == pytest.approx(8 * 8, rel=0.02)


def test_a_saturated_client_does_not_say_what_was_in_flight():
    run = make_run([[{"content": str(p), "start": 0, "end": 4, "lag": 3.6}] * 2 for p in range(4)])
    run.arms[0].k = 8
    report = askagain.analyse(run)
    assert report.arms["main"].in_flight_mean is None
    assert next(tables.load(report))["In flight"] == "unknown"
    assert "low_concurrency" not in codes(report)
    assert "load on the server is unknown" in report.model_dump_json()
    assert askagain.write_report(report, "out")


@pytest.mark.parametrize("flip", [0, 0.03, 0.1, 0.5])
def test_a_diagnosis_stays_within_its_dry_run(flip):
    events, settings = [], {"k": 4, "n": 4}
    run, log = simulated(
        Behaviour(["load"], flip=flip, chunks=1),
        lambda url: askagain.diagnose_async(url, ["a", "b"], on_event=events.append, **settings),
    )
    # The simulator's own count, since a cancelled request reports no usage.
    spent = sum(
        len(json.dumps(each.body["messages"])) // 4 + each.body["max_tokens"] for each in log
    )
    for cost in (
        askagain.plan("localhost:1", ["a", "b"], diagnosing=True, **settings).cost,
        events[0].cost,
    ):
        assert len(run.responses) <= cost.requests
        assert spent <= cost.total_tokens


def test_a_run_of_only_empty_responses_has_no_rate(cli):
    askagain.save(make_run([[""] * 4] * 6, [[""] * 2] * 6), "run.json")
    assert "No rate can be given: all 24 responses were empty." in cli("report", "run.json").out
    assert cli.report()["contrasts"] == []
    cli("check", "run.json", "--max-rate", 0, code=4)
    cli("verify", "run.json", "--report", "run.report/report.json")


def test_it_is_said_when_only_the_reasoning_differs():
    run = make_run([[{"content": "4", "reasoning": str(each)} for each in range(4)]])
    assert "Only the reasoning differed." in verdict_of(askagain.analyse(run))
