"""Models that reason unseen and must sample give a true result from the URL alone."""

import pytest

import askagain
from askagain.analysis.traffic import spent_in
from askagain.simulator import Behaviour, Simulator
from tests.support.clock import on_test_clock
from tests.support.commands import codes, failed_checks, finding, found
from tests.support.gating import checked, pinned, server
from tests.support.scripted import Scripted, completion, last_text, refusal
from tests.support.summaries import verdict_of

PROMPTS = ["Why is the sky blue?", "Describe a river.", "Name three fruits."]
HOSTS = [
    ("openai", "chat"),
    ("openai", "responses"),
    ("anthropic", "chat"),
    ("anthropic", "messages"),
]


def on(host, work, api="chat", **behaviour):
    with on_test_clock(Simulator(Behaviour(host=host, **behaviour))) as simulator:
        return work(askagain.Endpoint(simulator.url, api=api)), simulator.log


@pytest.mark.parametrize(("host", "api"), HOSTS)
def test_an_audit_drops_the_temperature_raises_the_cap_and_names_sampling(host, api):
    run, _ = on(host, lambda url: askagain.measure(url, PROMPTS, n=2, k=2), api)
    assert not any(response.empty for response in run.responses)
    assert run.must_sample and run.simulated
    assert verdict_of(askagain.analyse(run)).endswith("takes no temperature, so it samples.")


def test_the_plan_says_what_was_changed(cli):
    told = on("openai", lambda url: cli("run", "--base-url", url.base_url, "--limit", 2))[0].err
    assert "dropped temperature" in told
    assert "the token cap was raised by 4,096" in " ".join(told.split())


def test_a_temperature_of_the_users_is_not_dropped():
    with pytest.raises(askagain.EndpointError, match="refuses the temperature"):
        on("openai", lambda url: askagain.measure(url, PROMPTS, temperature=0))


def test_a_cap_of_the_users_that_leaves_no_answer_stops_before_spending(cli):
    result, log = on(
        "openai", lambda url: cli("run", "--base-url", url.base_url, "--max-tokens", 64, code=3)
    )
    assert "gave no answer" in result.err
    assert len(log) <= 2


def test_a_model_that_never_gets_past_its_reasoning_stops_before_spending():
    def thinks_on(body):
        reply = completion("", finish="length")
        reply["usage"] = {"prompt_tokens": 9, "completion_tokens": body["max_tokens"]}
        return reply

    with Scripted(thinks_on) as mock, pytest.raises(askagain.EndpointError, match="16,640 tokens"):
        askagain.measure(mock.url, PROMPTS)
    assert len(mock.bodies) <= 4


@pytest.mark.parametrize(("host", "api"), HOSTS)
def test_a_diagnosis_names_sampling_at_once_and_still_runs_the_checks(host, api):
    events = []
    run, _ = on(host, lambda url: askagain.diagnose(url, on_event=events.append), api)
    report = askagain.analyse(run)
    news = [event for event in events if isinstance(event, askagain.Learned | askagain.Checked)]
    assert (found(report), report.symptom.kind) == ({"sampling"}, "sampling")
    assert "always samples" in news[1].text
    assert {check.status for check in report.checks} == {"passed"}
    assert spent_in(run).tokens < 20_000
    assert askagain.verify(run).problems == []


def test_a_broken_model_that_must_sample_fails_a_check():
    run, _ = on("openai", askagain.diagnose, plant=["forgetful"])
    assert failed_checks(askagain.analyse(run)) == {"recall"}


@pytest.mark.parametrize("host", ["openai", "anthropic"])
def test_a_model_that_must_sample_is_pinned_on_closed_answers(host):
    baseline = pinned(server(host=host), None)
    assert baseline.conditions["set"] == "closed choices"
    assert checked(server(host=host, seed=1), baseline).status == "pass"
    assert checked(server(host=host, seed=1, weights="b"), baseline).status == "fail"


def test_pin_and_check_say_how_little_that_can_see(cli):
    def both(url):
        pin = cli("pin", "--base-url", url.base_url).out
        return pin, cli("check", "--base-url", url.base_url, "--baseline", "baseline.json").out

    for screen in on("openai", both)[0]:
        assert "favourite answers" in " ".join(screen.split())


def test_a_customer_is_not_told_to_run_the_server():
    run, _ = on("chat", askagain.diagnose, plant=["cache"])
    report = askagain.analyse(run)
    assert "may not be yours to turn off" in finding(report, "cache").advice
    assert "parameter_dropped" in codes(report)
    assert not any("--no-stream" in warning.message for warning in report.warnings)


def test_a_customer_is_not_told_to_read_the_servers_log(cli):
    def failing(url):
        cli("run", "--base-url", url.base_url, "--limit", 10, "--n", 4, "--no-control")
        return cli("report", "run.json", "-v").out

    screen = on("chat", failing, fault="500", fault_every=30)[0]
    assert "status page" in " ".join(screen.split())
    assert "server's log" not in " ".join(screen.split())


def thinks_for(tokens_of):
    """A model that must sample, and thinks unseen for as long as the question needs."""

    def respond(body):
        if "temperature" in body:
            return refusal("`temperature` is deprecated for this model.")
        needed, cap = tokens_of(last_text(body)), body["max_tokens"]
        reply = completion("", "length") if cap <= needed else completion(f"On {last_text(body)}")
        return reply | {"usage": {"prompt_tokens": 9, "completion_tokens": min(cap, needed + 4)}}

    return Scripted(respond)


def test_a_model_that_thinks_only_on_real_questions_gets_room_too():
    with thinks_for(lambda text: 0 if "connection test" in text else 900) as mock:
        run = askagain.measure(mock.url, PROMPTS, n=2, k=1)
    assert not any(response.empty for response in run.responses)


def test_a_run_stops_once_most_responses_are_used_up_on_reasoning():
    prompts = ["Say hello.", *(f"Prove theorem {number}." for number in range(30))]
    with thinks_for(lambda text: 9000 if "Prove" in text else 100) as mock:
        run = askagain.measure(mock.url, prompts, k=2)
    assert run.status == "failed" and "a higher `max_tokens`" in run.status_detail
    assert len(run.responses) < 15


def test_a_budget_for_thinking_is_added_to_the_default_cap():
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 2000}}
    endpoint = askagain.Endpoint("127.0.0.1:9", api="messages")
    assert askagain.plan(endpoint, PROMPTS, extra_body=thinking).run.arms[0].cap == 2256
