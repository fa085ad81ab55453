"""An experiment in one module: it interleaves, adds repeats and a prompt, and stops early."""

import pytest

import askagain
from askagain.analysis.arm_results import results_by_arm
from askagain.api.conducting import Job, conduct
from askagain.runner.experiment import Done, Experiment
from askagain.runner.sending.endpoint_target import EndpointTarget
from askagain.schema.plan import Arm, Prompt, Step
from askagain.simulator import Behaviour
from tests.support.clock import simulated
from tests.support.scripted import last_text

MOST_REPEATS = 40
SECOND_OPINION = Prompt(
    id="extra", family="extra", body={"messages": [{"role": "user", "content": "One more."}]}
)


class UntilItVaries(Experiment):
    """Alternates idle and busy until the busy arm varies, then tries one other prompt."""

    kind = "audit"

    def next(self, run):
        if not run.steps:
            idle = Arm(name="idle", role="control", n=4, k=1, mode="sweep")
            busy = Arm(name="busy", role="main", n=4, k=4, mode="sweep", filler=True)
            return Step(
                prompts=self.prompts.prompts, arms=[idle, busy], turn=2, headline_arm="busy"
            )
        if run.arms[-1].name == "again":
            return Done("decided")
        counts = results_by_arm(run)["busy"].counts("text")
        if run.arm("busy").n > 4 and any(len(variants) > 1 for variants in counts.values()):
            again = Arm(name="again", n=2, k=1, mode="sweep", prompts=["extra"])
            return Step(prompts=[SECOND_OPINION], arms=[again])
        if run.arm("busy").n < MOST_REPEATS:
            return Step(more={"idle": 4, "busy": 4}, turn=2)
        return Done("budget")


def toy(url, settings=None, **how):
    experiment = UntilItVaries(askagain.load_prompts(["Mine."]), settings or {})
    return conduct(Job(experiment, EndpointTarget(askagain.Endpoint(url)), "run.json"), **how)


VARIES = Behaviour(["load"], flip=0.5)


def test_it_stops_once_decided_and_verifies():
    run, _ = simulated(VARIES, toy)
    assert (run.status, run.ending) == ("complete", "decided")
    assert [(arm.name, arm.n) for arm in run.arms] == [("idle", 8), ("busy", 8), ("again", 2)]
    assert askagain.verify("run.json", askagain.analyse(run)).problems == []


def test_it_runs_to_its_budget_on_a_steady_server():
    run, _ = simulated(Behaviour(), toy)
    assert (run.status, run.ending, len(run.responses)) == ("complete", "budget", 2 * MOST_REPEATS)


def test_the_server_sees_the_arms_take_turns():
    _, log = simulated(VARIES, toy)
    is_busy = [arrival.in_flight > 1 for arrival in log if last_text(arrival.body) == "Mine."]
    assert is_busy == [False, False, True, True, True, True, False, False] * 2


def test_another_arms_turn_does_not_count_as_idle_time():
    run, _ = simulated(VARIES, toy)
    assert askagain.analyse(run).arms["busy"].in_flight_mean == pytest.approx(4, abs=0.1)


def test_an_added_prompt_goes_to_no_earlier_arm():
    run, _ = simulated(VARIES, toy)
    assert {response.arm for response in run.responses if response.prompt_id == "extra"} == {
        "again"
    }
    assert askagain.analyse(run).arms["busy"].planned == 8


def test_it_resumes_from_wherever_it_is_stopped():
    async def in_small_parts(url):
        for tokens in range(400, 20_000, 60):
            limit = {"max_tokens": 24, "max_total_tokens": tokens}
            if (run := await toy(url, limit, resume=True)).status == "complete":
                break
        return run

    run, log = simulated(Behaviour(["alone"], flip=0.5), in_small_parts)
    assert run.ending == "decided"
    assert len(run.breaks) > 5
    assert sum(last_text(a.body) in ("Mine.", "One more.") for a in log) == len(run.responses)
    assert askagain.verify("run.json").problems == []


def test_verify_sees_turns_that_overlap():
    run, _ = simulated(VARIES, toy)
    next(response for response in run.responses if response.arm == "idle").end += 0.1
    assert any("had drained" in problem for problem in askagain.verify(run).problems)
