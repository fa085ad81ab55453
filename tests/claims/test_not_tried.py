"""What was left out, or what the server refused, is neither found nor cleared."""

import pytest

import askagain
from askagain.simulator import Behaviour
from askagain.simulator.server import MODEL
from tests.support.clock import on_test_clock, simulated
from tests.support.commands import finding, found
from tests.support.hiding import Hiding
from tests.support.scripted import Scripted, last_text, refusal


@pytest.mark.parametrize("prompts", [1, 3])
def test_a_cold_cache_is_no_finding_where_the_cache_was_left_out(prompts):
    bodies = [
        {
            "model": MODEL,
            "temperature": 0,
            "messages": [{"role": "user", "content": f"Name river {n}."}],
        }
        for n in range(prompts)
    ]
    cached = Behaviour(["cache"], flip=1, seconds=0.01)
    run, _ = simulated(cached, lambda url: askagain.diagnose_async(url, bodies, only=["load"], k=4))
    report = askagain.analyse(run)
    assert found(report) == set()
    assert finding(report, "first").status == "untested"


def diagnosed(respond):
    with on_test_clock(Scripted(respond)) as server:
        return askagain.diagnose(server.url, ["Name a river."], only=["previous"], k=1)


def test_a_server_that_refuses_a_small_cap_is_sent_a_larger_one():
    sound = Hiding()

    def respond(body):
        is_small = body.get("max_tokens", 99) < 16
        return refusal("max_output_tokens must be >= 16") if is_small else sound.respond(body)

    run = diagnosed(respond)
    assert [exchange.error for exchange in [*run.filler, *run.responses] if exchange.error] == []
    assert finding(askagain.analyse(run), "previous").status == "not_seen"


def test_a_try_whose_preceding_request_was_refused_is_no_try():
    sound = Hiding()

    def respond(body):
        return refusal("flagged") if "quozzle" in last_text(body).lower() else sound.respond(body)

    previous = finding(askagain.analyse(diagnosed(respond)), "previous")
    assert (previous.status, "HTTP 400" in previous.evidence) == ("untested", True)
