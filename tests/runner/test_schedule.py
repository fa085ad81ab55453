"""What the simulator's own log shows."""

import json
from collections import Counter
from pathlib import Path

import pytest

import askagain
from askagain.simulator import FAULTS, Behaviour, Simulator
from tests.support.clock import simulated
from tests.support.commands import codes
from tests.support.scripted import last_text

PROMPTS = [f"question {number}" for number in range(12)]


def simulate(prompts=PROMPTS, endpoint=None, behaviour=None, **settings):
    run, log = simulated(
        Behaviour(**{"seconds": 0.01, "chunks": 2} | (behaviour or {})),
        lambda url: askagain.measure_async(
            askagain.Endpoint(url, **endpoint or {}), prompts, **{"control": False} | settings
        ),
    )
    assert askagain.verify(run).problems == []
    return run, log


def measured(log):
    return [arrival for arrival in log if last_text(arrival.body).startswith("question")]


def test_a_sweep_holds_k_never_doubles_a_prompt_and_sends_each_n_times():
    run, log = simulate(n=5, k=6, control=True, behaviour={"seconds": 0.02})
    assert max(arrival.in_flight for arrival in log) == 6
    assert max(arrival.copies for arrival in log) == 1
    assert (
        Counter(json.dumps(arrival.body) for arrival in measured(log)).most_common()[-1][1] == 5 + 2
    )
    assert Counter(last_text(arrival.body) for arrival in measured(log)) == dict.fromkeys(
        PROMPTS, 5 + 2
    )
    assert [arrival.in_flight for arrival in log[-24:]] == [1] * 24
    assert [arm.name for arm in run.arms] == ["main", "control"]


def test_each_sweep_is_freshly_shuffled_by_the_recorded_seed():
    def sweeps(seed):
        run, log = simulate(n=3, k=1, shuffle_seed=seed, behaviour={"seconds": 0})
        order = [last_text(arrival.body) for arrival in measured(log)]
        assert run.shuffle_seed == seed and not run.filler
        return [order[:12], order[12:24], order[24:]]

    first = sweeps(1)
    assert all(sorted(sweep) == sorted(PROMPTS) for sweep in first)
    assert first[0] != first[1] != first[2]
    assert first == sweeps(1) != sweeps(2)


def test_filler_lets_one_prompt_be_measured_at_k_64():
    run, log = simulate(PROMPTS[:1], n=4, k=64, behaviour={"seconds": 0.5})
    assert max(arrival.in_flight for arrival in log) == 64
    assert min(filler.start for filler in run.filler) <= run.responses[0].start
    assert len({len(last_text(arrival.body)) for arrival in log}) > 10
    assert askagain.analyse(run).arms["main"].requests == 4


def test_without_filler_the_shortfall_is_a_warning():
    run, log = simulate(PROMPTS[:2], n=4, k=8, filler=False)
    assert max(arrival.in_flight for arrival in log) == 2
    assert "low_concurrency" in codes(askagain.analyse(run))


def test_a_server_that_varies_beside_other_prompts_is_caught_by_a_sweep_and_missed_by_a_burst():
    behaviour = {"plant": ["neighbours"], "flip": 0.5}
    sweep, _ = simulate(n=6, k=4, behaviour=behaviour)
    burst, log = simulate(n=6, k=4, mode="burst", behaviour=behaviour)
    assert askagain.analyse(sweep).lead.rate > 0.3
    assert askagain.analyse(burst).lead.rate == 0
    assert max(arrival.copies for arrival in log) == max(arrival.in_flight for arrival in log) == 4


def test_the_interval_holds_the_simulators_true_rate():
    behaviour = {"plant": ["alone"], "flip": 0.2, "seconds": 0}
    low, high = askagain.analyse(
        simulate("open40", n=12, k=1, behaviour=behaviour)[0]
    ).lead.ci_fixed
    assert low < Behaviour(**behaviour).true_rate == pytest.approx(0.32) and high > 0.32


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_unscorable_is_never_retried_and_moves_no_rate(fault):
    limits = {"idle_timeout": 0.5, "max_response_mib": 1}
    run, log = simulate(
        n=6, k=3, filler=False, endpoint=limits, behaviour={"fault": fault, "fault_every": 25}
    )
    arm = askagain.analyse(run).arms["main"]
    reason = {
        "429": "HTTP 429",
        "500": "HTTP 500",
        "reset": "connection_lost",
        "stall": "timeout",
        "error_then_done": "server_error",
        "no_finish": "no_finish_reason",
        "html": "malformed",
        "endless": "too_large",
    }
    assert Counter(last_text(arrival.body) for arrival in measured(log)) == dict.fromkeys(
        PROMPTS, 6
    )
    assert arm.unscorable_reasons == {reason[fault]: 2} and sum(bool(a.fault) for a in log) == 2
    assert (arm.levels["text"].rate, arm.levels["text"].prompts) == (0, 12)


def test_over_five_percent_unscorable_withholds_the_rate_and_exits_3(cli):
    with Simulator(Behaviour(fault="500", fault_every=10, seconds=0)) as simulator:
        result = cli("run", "--base-url", simulator.url, "--n", 2, "--no-control", code=3)
    assert "No rate can be given" in result.out.splitlines()[-2]
    assert cli.report()["arms"]["main"]["levels"]["text"]["rate"] is None


def test_max_rps_paces_filler_too():
    run, _ = simulate(PROMPTS[:2], n=3, k=4, max_rps=25)
    starts = sorted(exchange.start for exchange in [*run.responses, *run.filler])
    assert starts[-1] - starts[0] >= (len(starts) - 2) / 25


def test_max_total_tokens_stops_short_of_the_limit():
    run, _ = simulate(n=8, k=4, max_tokens=24, max_total_tokens=1500)
    spent = askagain.analyse(run).arms["main"].total_tokens
    assert run.status == "stopped" and 1100 < spent <= 1500


def test_a_dry_run_bounds_the_real_cost_filler_included():
    settings = {"n": 3, "k": 8, "max_tokens": 16}
    run, _ = simulate(PROMPTS[:2], **settings)
    cost = askagain.plan("localhost:1", PROMPTS[:2], control=False, **settings).cost
    assert (cost.requests, cost.output_tokens) == (6, 96)
    assert (
        0
        < sum(filler.prompt_tokens + filler.completion_tokens for filler in run.filler)
        <= cost.filler_tokens
    )


def test_each_combination_of_a_grid_is_an_arm():
    run, _ = simulate(
        PROMPTS[:1], n=4, k=[1, 2], temperature=[0, 0.8], seed=[None, 42], behaviour={"seconds": 0}
    )
    report = askagain.analyse(run)
    variants = {name: arm.levels["text"].mean_variants for name, arm in report.arms.items()}
    assert len(variants) == 8 and report.headline.arm == "k=2,temperature=0,seed=none"
    assert {name for name, count in variants.items() if count > 1} == {
        f"k={k},temperature=0.8,seed=none" for k in (1, 2)
    }
    assert any("seed that takes effect" in note for note in report.notes)
    assert "ladder.svg" in [path.name for path in askagain.write_report(report, "out")]


@pytest.mark.parametrize(
    ("plant", "code"),
    [
        ("replayed", "replayed"),
        ("backends", "backends"),
        ("empty", "empty_responses"),
        ("queued", "queued"),
        ("cache", "first_response_differs"),
    ],
)
def test_false_stability_is_a_warning_in_every_format(cli, plant, code):
    simulate(n=4, k=6, max_tokens=99, out="run.json", behaviour={"plant": [plant], "seconds": 0.03})
    (warning,) = [each for each in cli.report()["warnings"] if each["code"] == code]
    assert warning["evidence"] and warning["remedy"]
    assert warning["summary"][:40] in " ".join(cli("report", "run.json").out.split())
    assert code in cli("report", "run.json", "-v").out
    for name in ("report.md", "report.html"):
        assert code in Path("run.report", name).read_text()
