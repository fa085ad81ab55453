"""What a diagnosis says of its cost and its time, and what it leaves when it is cut short."""

from unittest import mock

import pytest

import askagain
from askagain.analysis.traffic import spent_in
from askagain.diagnosis.conclusions import conclusions_of
from askagain.diagnosis.planner import Planner
from askagain.diagnosis.registry import state_of
from askagain.simulator import Behaviour, Simulator
from tests.diagnosis.test_reach import GPU, on_a_gpu
from tests.support.clock import on_test_clock
from tests.support.commands import found
from tests.support.mechanisms import MECHANISMS, Mechanism
from tests.support.summaries import verdict_of
from tests.support.working_server import working_server

pytestmark = pytest.mark.full_depth


def of_kind(events, kind):
    return [event for event in events if isinstance(event, kind)]


def test_the_ceiling_and_what_was_spent_count_every_request():
    run, log, events = on_a_gpu()
    spent, cost = spent_in(run), events[0].cost
    assert spent.requests + spent.other_requests == len(log)
    assert len(log) <= cost.requests + cost.other_requests
    assert spent.tokens <= cost.total_tokens


def test_no_estimate_is_given_before_the_server_is_timed():
    events = on_a_gpu()[2]
    before = events[: events.index(of_kind(events, askagain.Estimated)[0])]
    assert events[0].cost.likely_tokens is None
    assert {each.seconds_left for each in of_kind(before, askagain.Progress)} == {None}


@pytest.mark.parametrize("speed", ["gpu", "cpu"])
def test_the_likely_cost_and_time_are_near_what_is_spent(speed):
    events = []
    mechanism = Mechanism("", "", "", None, behaviour=GPU | {"speed": speed})
    run, log = mechanism.diagnose(on_event=events.append)
    (likely,), spent = of_kind(events, askagain.Estimated), spent_in(run)
    ratios = (
        likely.requests / len(log),
        likely.tokens / spent.tokens,
        likely.seconds / spent.seconds,
    )
    assert all(1 / 1.5 < ratio < 1.5 for ratio in ratios)


def test_the_time_left_is_within_a_factor_of_two_whenever_it_is_shown():
    run, _, events = on_a_gpu()
    ends, total = sorted(each.end for each in run.responses), spent_in(run).seconds
    shown = {each.done: each.seconds_left for each in reversed(of_kind(events, askagain.Progress))}
    pairs = [(left, total - ends[done - 1]) for done, left in shown.items() if left]
    assert len(pairs) > len(ends) / 2
    assert all(real / 2 - 3 < left < 2 * real + 3 for left, real in pairs)


def tells_rounding(event):
    return isinstance(event, askagain.Learned) and "So far it looks like rounding" in event.text


def test_a_difference_is_told_before_any_cause_and_rounding_before_the_long_inputs():
    events = on_a_gpu()[2]
    first = of_kind(events, askagain.Learned | askagain.Confirmed)[0]
    earlier = of_kind(events[: [*map(tells_rounding, events)].index(True)], askagain.Progress)
    assert first.text.startswith("Identical requests got different")
    assert not any("long" in each.activity for each in earlier)


def interrupted(plant, is_time):
    def stop(event):
        if is_time(event):
            raise KeyboardInterrupt

    with (
        on_test_clock(Simulator(Behaviour(**plant))) as simulator,
        pytest.raises(KeyboardInterrupt),
    ):
        askagain.diagnose(simulator.url, out="d.json", on_event=stop)
    return askagain.analyse("d.json")


def test_an_interrupted_diagnosis_says_what_is_known_and_how_far_it_got():
    report = interrupted(GPU, tells_rounding)
    assert found(report) == {"load", "cache"}
    assert "The longest answer tested had 32 tokens" in verdict_of(report)
    assert "stopped before its end. Something worse may be hidden." in verdict_of(report)


def test_an_interrupted_diagnosis_that_saw_nothing_gets_no_tick(cli):
    report = interrupted({}, lambda event: isinstance(event, askagain.Estimated))
    assert {each.status for each in report.checks} <= {"passed", "untested"}
    assert "The diagnosis was stopped before its end. Until then no" in verdict_of(report)
    assert "? Answers" in cli("report", "d.json").out


def test_a_resume_between_two_long_answers_does_not_hide_a_late_fault():
    stops = mock.patch.object(Planner, "reread", side_effect=KeyboardInterrupt)
    with on_test_clock(Simulator(Behaviour(["late_load"], **GPU))) as simulator:
        with stops, pytest.raises(KeyboardInterrupt):
            askagain.diagnose(simulator.url, out="d.json")
        run = askagain.diagnose(simulator.url, out="d.json", resume=True)
    assert "with load, from about token 600" in verdict_of(askagain.analyse(run, details=False))


def test_a_lower_token_limit_is_planned_for_and_shown(cli):
    with on_test_clock(working_server(engine="vLLM", context=32768)) as server:
        told = cli("diagnose", "--base-url", server.url, "--max-total-tokens", "30000").err
    run = askagain.load("diagnosis.json")
    assert "at most 30,000 tokens" in " ".join(told.split())
    assert run.status == "complete" and spent_in(run).tokens <= 30_000


def test_a_server_that_counts_no_tokens_is_not_cut_short_by_default():
    with on_test_clock(working_server(slow_and_uncounted)) as server:
        assert askagain.diagnose(server.url).ending == "decided"


def stopped_after(steps, mechanism):
    """The report of a diagnosis that got no further than so many steps."""
    run, _ = mechanism.diagnose()
    kept = run.steps[:steps]
    sent = {(b.arm, *request) for step in kept for b in step.volleys for request in b.requests}
    responses = [response for response in run.responses if response.key in sent]
    changes = {"steps": kept, "responses": responses, "status": "interrupted", "ending": None}
    return conclusions_of(state_of(run.model_copy(update=changes)))


@pytest.mark.parametrize("steps", [1, 10, 14])
def test_a_cause_that_was_not_reached_is_not_taken_for_another(steps):
    report = stopped_after(steps, Mechanism("", "cache", "", None))
    assert report.symptom.seen and found(report) <= {"cache"}


@pytest.mark.parametrize(("name", "steps"), [("no temperature", 17), ("nameless replicas", 12)])
def test_idle_noise_that_was_not_yet_looked_into_is_not_called_corruption(name, steps):
    report = stopped_after(steps, MECHANISMS[name])
    assert (found(report), report.symptom.kind) == ({"alone"}, "unknown")


def slow_and_uncounted(turn):
    turn.prompt_tokens = None


@pytest.mark.parametrize("limit", [3, 6])
def test_max_time_is_used_on_a_server_that_counts_no_tokens(limit, cli):
    with on_test_clock(working_server(slow_and_uncounted)) as server:
        run = askagain.diagnose(server.url, max_time=limit, out="d.json")
    assert limit / 2 < spent_in(run).seconds <= limit
    assert ("? Answers" in cli("report", "d.json").out) == (run.ending == "budget")


def test_max_time_shortens_the_long_inputs_and_goes_on_past_them():
    mechanism = Mechanism("", "", "", None, behaviour=GPU | {"speed": "cpu"})
    run, _ = mechanism.diagnose(max_time=120)
    report = askagain.analyse(run, details=False)
    assert 80 < spent_in(run).seconds <= 120
    assert report.symptom.cut_short == "time"
    assert found(report) == {"load", "cache"}
    assert "cut short by --max-time" in verdict_of(report)


def test_an_audit_gives_a_range_and_then_an_estimate_from_its_first_answers(cli):
    with on_test_clock(Simulator(Behaviour(tokens=100))) as simulator:
        options = "--set open40 --n 4 --max-tokens 4000 --no-logprobs".split()
        lines = cli("run", "--base-url", simulator.url, *options).err.splitlines()
    tokens = spent_in(askagain.load("run.json")).tokens

    def figures(label):
        text = next(line for line in lines if line.startswith(label)).partition("about ")[2]
        words = text.partition(" tokens")[0].replace(",", "").split()
        return [int(word) for word in words if word.isdigit()]

    (low, high), (likely,) = figures("Cost"), figures("Likely")
    assert low < tokens < high
    assert likely == pytest.approx(tokens, rel=0.3)
