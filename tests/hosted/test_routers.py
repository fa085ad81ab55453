"""A router with four providers, of which Delta has 4-bit weights."""

import json

import pytest

import askagain
from askagain.simulator import Behaviour, Simulator
from tests.support.clock import on_test_clock
from tests.support.commands import finding, found
from tests.support.gating import PROMPTS, checked, pinned, server
from tests.support.scripted import Scripted, completion, last_text
from tests.support.summaries import verdict_of

WITHOUT_DELTA = {"provider": {"ignore": ["Delta"]}}


def routed(work, seed=0):
    with on_test_clock(Simulator(Behaviour(host="router", rounding="dense", seed=seed))) as router:
        return work(router.url)


@pytest.mark.parametrize("logprobs", [True, False])
def test_an_audit_names_the_odd_provider_and_does_not_call_it_rounding(logprobs, cli):
    routed(lambda url: askagain.measure(url, PROMPTS, logprobs=logprobs, out="run.json"))
    screen = " ".join(cli("report", "run.json").out.split())
    assert "One of 4 providers, Delta, is apart from the rest." in screen
    assert f"--extra-body '{json.dumps(WITHOUT_DELTA)}'" in screen
    assert "Like rounding" not in screen
    assert askagain.verify("run.json").problems == []


@pytest.mark.parametrize("seed", range(3))
def test_with_that_setting_none_of_the_others_is_accused(seed):
    run = routed(lambda url: askagain.measure(url, PROMPTS, extra_body=WITHOUT_DELTA), seed)
    providers = askagain.analyse(run, details=False).providers
    assert [each.name for each in providers.each] == ["Alfa", "Bravo", "Charlie"]
    assert providers.odd is None


@pytest.mark.parametrize("prompts", [None, ["Describe a river."]])
def test_a_diagnosis_asks_each_provider_and_names_the_odd_one(prompts):
    run = routed(lambda url: askagain.diagnose(url, prompts, out="d.json"))
    report = askagain.analyse(run)
    assert found(report) == {"backends"} and len(run.responses) < 120
    assert verdict_of(report).endswith("One of 4 providers, Delta, is apart from the rest.")
    assert json.dumps(WITHOUT_DELTA) in finding(report, "backends").advice
    assert askagain.verify(run).problems == []
    assert verdict_of(askagain.analyse(askagain.redact(run))).endswith("apart from the rest.")


def test_one_provider_is_diagnosed_like_any_server():
    run = routed(lambda url: askagain.diagnose(askagain.Endpoint(url, provider="Bravo")))
    assert {response.provider for response in run.responses} == {"Bravo"}
    assert askagain.analyse(run, details=False).symptom.kind == "rounding"


@pytest.mark.parametrize("logprobs", [True, False])
def test_a_pin_holds_each_prompt_to_a_provider_so_that_a_check_decides(logprobs):
    router = {"host": "router", "rounding": "dense"}
    baseline = pinned(server(**router), logprobs=logprobs)
    assert len({response.provider for response in baseline.runs[0].responses}) == 4
    assert checked(server(**router, seed=1), baseline).status == "pass"
    assert checked(server(**router, weights="b"), baseline).status == "fail"


def test_a_check_says_at_which_provider_the_answers_changed():
    baseline = pinned(server(host="router"), logprobs=False)
    # Every fourth prompt is held to the last provider.
    result = checked(server(host="router", changed=10), baseline)
    assert result.status == "fail"
    assert "0 of 5 at Charlie" in result.gates[0].message
    assert "5 of 5 at Delta" in result.gates[0].message


def test_a_baseline_keeps_its_one_provider():
    def both(url):
        baseline = askagain.pin_endpoint(askagain.Endpoint(url, provider="Alfa"), PROMPTS[:8])
        return askagain.check_endpoint(url, baseline=baseline, exact=True)

    assert routed(both).status == "pass"


def test_compare_takes_a_provider_on_each_url(cli):
    report = routed(
        lambda url: cli("compare", f"{url},provider=Alfa", f"{url},provider=Bravo", "--json")
    )
    comparison = json.loads(report.out)["comparison"]
    assert comparison["verdict"] == "rounding"
    assert comparison["confounds"] == [{"name": "provider", "a": "Alfa", "b": "Bravo"}]


def test_a_router_that_keeps_each_prompt_at_one_provider_has_them_named(cli):
    def sticky(body):
        return completion(f"On {last_text(body)}", provider="AB"[len(last_text(body)) % 2])

    with Scripted(sticky) as router:
        askagain.measure(router.url, ["One", "Four"], n=2, k=1, out="run.json")
    assert "A (2), B (2) answered, but never" in " ".join(cli("report", "run.json").out.split())
