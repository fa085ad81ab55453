"""What `pin`, `check` and `compare` may accept."""

import json

import pytest

import askagain
from askagain.simulator import Behaviour, Simulator
from tests.support.clock import on_test_clock
from tests.support.gating import PROMPTS, checked, pinned, pinned_over_restarts, server
from tests.support.hiding import Hiding
from tests.support.runs import make_run, steady, traced
from tests.support.scripted import Scripted, completion, last_text, refusal

FOUR = ("<3>", "<13>", "<23>", "<33>")


def on(hiding, work):
    with on_test_clock(hiding if isinstance(hiding, Scripted) else hiding.server()) as served:
        return work(served.url)


def gate(old, new, prompts=PROMPTS, exact=False, **how):
    baseline = on(old, lambda url: askagain.pin_endpoint(url, prompts, **how))
    return on(new, lambda url: askagain.check_endpoint(url, baseline=baseline, exact=exact))


class Collapsing(Hiding):
    kept = 4

    def words(self, body, is_faulty):
        words = super().words(body, is_faulty)
        return [*words[: self.kept], *["!"] * 12] if is_faulty else words


def test_a_near_tie_does_not_excuse_a_collapse_after_it():
    assert gate(Hiding(), Collapsing(changed=("Question",))).exit_code == 1


def test_a_few_collapsed_answers_fail_without_logprobs():
    collapsing = Collapsing("no logprobs", changed=FOUR)
    collapsing.kept = 0
    result = gate(Hiding("no logprobs"), collapsing)
    assert result.exit_code == 1
    assert "collapses into repetition" in result.gates[0].message


@pytest.mark.parametrize("changed", [FOUR, FOUR[:1]])
def test_changed_tool_arguments_fail_where_no_noise_was_seen(changed):
    def calling(changed):
        def respond(body):
            usd = 3500 if any(each in last_text(body) for each in changed) else 35
            arguments = json.dumps({"usd": usd, "for": last_text(body)})
            call = {"function": {"name": "refund", "arguments": arguments}}
            return {"choices": [{"message": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]}

        return Scripted(respond)

    result = gate(calling(()), calling(changed))
    assert result.exit_code == 1
    assert "never varied" in result.gates[0].message


def test_a_shift_that_restarts_were_seen_to_make_still_passes():
    restarts = [server("restart", flip=0.06, seed=seed) for seed in range(3)]
    baseline = pinned_over_restarts(restarts, "baseline.json", logprobs=False)
    assert checked(server("restart", flip=0.06, seed=7), baseline).exit_code == 0


def test_a_limit_is_not_passed_without_the_load():
    limits = {"max_rate": 0, "max_rps": 10, "n": 2}
    result = on(Hiding(), lambda url: askagain.check_endpoint(url, PROMPTS[:10], **limits))
    assert (result.exit_code, result.gates[0].name) == (4, "no_load")


def test_a_limit_is_not_passed_beside_corruption():
    usual = [[traced("Answer", f" {number}")] * 8 for number in range(40)]
    usual[0] = [*usual[0][:7], {"content": "!" * 20}]
    result = askagain.check(make_run(usual), max_rate=0.1)
    assert (result.exit_code, result.gates[-1].name) == (1, "corruption")


def test_a_lost_response_counts_as_if_it_had_differed():
    run = make_run([["a", "a", "a", {"error": {"reason": "timeout"}}], *steady(39)])
    assert askagain.check(run, max_rate=0).exit_code == 4
    assert askagain.check(run, max_rate=0.2).exit_code == 0


class Late(Hiding):
    """Its answers are long, and collapse from the 17th token if it is `under_load`."""

    def respond(self, body):
        words = [f"{word}{at}" for at in range(9) for word in self.words(body, False)]
        return self.reply(body, [*words[:16], *["!"] * 90] if self.under_load else words)


def test_a_default_pin_sees_a_collapse_after_the_short_answers_end():
    assert gate(Late(), Late(under_load=True), None, exact=True).exit_code == 1


def test_a_default_comparison_sees_it_too():
    with on_test_clock(a := Late().server(), b := Late(under_load=True).server()):
        runs = askagain.measure_alike([a.url, b.url])
    assert askagain.compare(*runs).comparison.verdict == "different"


def test_a_default_pin_has_a_long_prompt_and_a_tool_call_and_a_pass_says_so(cli):
    with on_test_clock(Simulator(Behaviour(seconds=0, tokens=200))) as simulator:
        cli("pin", "--base-url", simulator.url)
        out = cli("check", "--base-url", simulator.url, "--baseline", "baseline.json").out
    assert "tested had 96 tokens, and the longest prompt 3" in out
    assert "A tool call was tested too." in out


def test_a_server_that_refuses_tools_is_pinned_without_one():
    sound = Hiding()
    refusing = Scripted(
        lambda body: refusal("no tools") if "tools" in body else sound.respond(body)
    )
    baseline = on(refusing, askagain.pin_endpoint)
    assert "askagain/tool-call" not in {prompt.id for prompt in baseline.prompts}


@pytest.mark.parametrize("prompts", [None, ["Name a river."]])
def test_a_server_that_says_one_thing_to_everything_is_not_pinned(prompts):
    unavailable = Scripted(lambda _: completion("Service unavailable"))
    with pytest.raises(askagain.EndpointError, match="one and the same answer"):
        on(unavailable, lambda url: askagain.pin_endpoint(url, prompts))


def test_a_pin_sends_the_system_message_and_speaks_the_api():
    def work(url):
        endpoint = askagain.Endpoint(url, api="responses")
        return askagain.pin_endpoint(endpoint, PROMPTS[:3], system="Be brief.")

    with on_test_clock(Simulator(server())) as simulator:
        work(simulator.url)
    assert "Be brief." in json.dumps(simulator.log[-1].body)
    assert "input" in simulator.log[-1].body


@pytest.mark.parametrize(
    ("behaviour", "more", "code"),
    [
        (server(), [], 0),
        (server(weights="b"), [], 1),
        (server(fault="500", fault_every=3), [], 125),
        (server(), ["--no-such-flag"], 125),
    ],
)
def test_bisect_has_three_exits(cli, behaviour, more, code):
    pinned(server(), PROMPTS[:8], out="baseline.json")
    with on_test_clock(Simulator(behaviour)) as simulator:
        gate = ["--baseline", "baseline.json", "--bisect", *more]
        cli("check", "--base-url", simulator.url, *gate, code=code)
