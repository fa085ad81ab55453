"""An outage, a wait that the server names, and a prompt that can never be answered."""

import asyncio
import time
from collections import Counter
from pathlib import Path

import pytest

import askagain
from askagain.engines.replies import retry_after_seconds
from tests.support.clock import on_test_clock
from tests.support.commands import codes
from tests.support.scripted import Reply, Scripted, completion, last_text, refusal, streamed

PROMPTS = [f"question {number}" for number in range(40)]


def answer(body):
    return streamed("about ", 0.1, last_text(body), 0.1)


def measure(server, prompts=PROMPTS, **settings):
    settings = {"n": 4, "k": 32, "control": False, "out": "run.json"} | settings
    run = askagain.measure(server.url, prompts, **settings)
    assert askagain.verify("run.json").problems == []
    return run


def assert_whole_and_steady(run, responses=160):
    arm = askagain.analyse(run).arms["main"]
    assert (run.status, arm.requests, arm.unscorable) == ("complete", responses, 0)
    assert arm.levels["text"].rate == 0
    assert askagain.check(run, max_rate=0).status == "pass"


def dying(at, back_after=None):
    def respond(body):
        if len(server.sent("question")) == at and body in server.sent("question"):
            server.die()
            if back_after:
                loop = asyncio.get_running_loop()
                loop.call_later(
                    back_after, lambda: tasks.append(loop.create_task(server.restart()))
                )
        return answer(body)

    server, tasks = Scripted(respond), []
    return server


@pytest.mark.parametrize("at", [1, 70, 160])
def test_a_resume_resends_what_a_dead_server_took(at):
    with on_test_clock(dying(at)) as server:
        first = measure(server)
        asyncio.run(server.restart())
        run = measure(server, resume=True)
    assert first.status == "failed"
    assert [response for response in first.responses if response.error] == []
    assert_whole_and_steady(run)
    assert "resent" in codes(askagain.analyse(run))


def test_a_server_that_is_back_at_once_needs_no_resume():
    with on_test_clock(dying(70, back_after=1)) as server:
        run = measure(server)
    assert_whole_and_steady(run)
    assert askagain.analyse(run).arms["main"].in_flight_mean > 30


@pytest.mark.parametrize("at", [70, 159])
@pytest.mark.parametrize(
    "down", [refusal("bad gateway", 502), refusal("quota", 429), Reply((1000,))], ids=repr
)
def test_an_outage_behind_a_proxy_is_resent_too(at, down):
    def respond(body):
        return down if is_down and len(server.sent("question")) >= at else answer(body)

    is_down, server = True, Scripted(respond)
    settings = {"n": 4, "k": 8, "control": False, "out": "run.json"}
    with on_test_clock(server):
        endpoint = askagain.Endpoint(server.url, timeout=2)
        assert askagain.measure(endpoint, PROMPTS, **settings).status == "failed"
        is_down = False
        run = askagain.measure(endpoint, PROMPTS, resume=True, **settings)
    assert_whole_and_steady(run)


def test_a_journal_that_ends_in_an_outage_is_resumed_the_same_way():
    def keep_journal(event):
        if isinstance(event, askagain.Progress):
            journals.append(Path("run.json.journal").read_bytes())

    journals, is_down = [], True
    server = Scripted(
        lambda body: refusal("down", 502) if is_down and len(server.bodies) > 70 else answer(body)
    )
    with on_test_clock(server):
        measure(server, on_event=keep_journal)
        Path("run.json").unlink()
        Path("run.json.journal").write_bytes(journals[-1])
        assert any(response.error for response in askagain.load("run.json.journal").responses)
        is_down = False
        assert_whole_and_steady(measure(server, resume=True))


def rationed(at, seconds, headers):
    def respond(body):
        if len(server.bodies) == at:
            window.append(time.monotonic() + seconds)
        if window and time.monotonic() < window[0]:
            server.refused += 1
            return Reply({"error": {"message": "slow down"}}, 429, headers)
        return answer(body)

    server, window = Scripted(respond), []
    server.refused = 0
    return server


@pytest.mark.parametrize("at", [1, 50, 160])
@pytest.mark.parametrize("headers", [{"Retry-After": "2"}, {"retry-after-ms": "2000"}])
def test_a_named_wait_is_kept_said_and_left_out_of_the_load(cli, at, headers):
    Path("prompts.txt").write_text("\n".join(PROMPTS))
    with on_test_clock(rationed(at, 2, headers)) as server:
        options = ["--set", "prompts.txt", "--n", 4, "--k", 8, "--no-control"]
        result = cli("run", "--base-url", server.url, *options)
    assert "Waiting 2 s, as the server asked" in result.err
    assert server.refused <= 8
    assert_whole_and_steady(askagain.load("run.json"))
    arm = askagain.analyse("run.json").arms["main"]
    assert arm.in_flight_mean == pytest.approx(8, abs=0.2)
    assert arm.server_tokens_per_second == pytest.approx(8 * 2 / 0.2, rel=0.05)


@pytest.mark.parametrize(
    ("wait", "said"), [("3600", "the limit is 120 s"), ("1", "10 times in a row")]
)
def test_a_wait_past_the_limits_ends_the_run_and_loses_nothing(wait, said):
    with on_test_clock(rationed(50, 20, {"Retry-After": wait})) as server:
        first = measure(server, k=8)
        asyncio.run(asyncio.sleep(20))
        assert_whole_and_steady(measure(server, k=8, resume=True))
    assert first.status == "failed"
    assert said in first.status_detail


def test_one_prompt_that_is_always_told_to_wait_does_not_hold_the_run_for_ever():
    def respond(body):
        is_large = last_text(body) == "large"
        return Reply({}, 429, {"Retry-After": "0"}) if is_large else completion(last_text(body))

    with on_test_clock(Scripted(respond)) as server:
        measure(server, ["large", "small"], n=2, k=2)
    assert len(server.sent("large")) <= 2 * 21


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "9", "retry-after-ms": "250"}, 0.25),
        (
            {
                "retry-after": "Fri, 01 Jan 2027 00:00:07 GMT",
                "date": "Fri, 01 Jan 2027 00:00:00 GMT",
            },
            7,
        ),
        ({"retry-after": "Fri, 01 Jan 1999 00:00:07 GMT"}, 0),
        ({"retry-after": "soon"}, None),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "-1"}, None),
        ({}, None),
    ],
)
def test_the_ways_to_name_a_wait(headers, seconds):
    assert retry_after_seconds(headers) == seconds


def failing_on(text, reply):
    return Scripted(lambda body: reply if last_text(body) == text else answer(body))


@pytest.mark.parametrize("mode", ["sweep", "burst"])
def test_a_prompt_over_the_context_is_named_dropped_and_left_out(cli, mode):
    Path("prompts.txt").write_text("\n".join(PROMPTS[:5]))
    with on_test_clock(failing_on("question 2", refusal("exceeds the context"))) as server:
        options = ["--set", "prompts.txt", "--k", 2, "--mode", mode]
        said = cli("run", "--base-url", server.url, *options).out
    report = askagain.analyse("run.json")
    assert Counter(r.arm for r in askagain.load("run.json").responses if r.error)["main"] <= 3
    assert (report.lead.rate, report.lead.prompts, report.arms["main"].left_out) == (0, 4, ["p3"])
    assert "p3" in said and "exceeds the context" in said
    cli("verify", "run.json")
    cli("pin", "run.json")
    assert (
        "p3"
        in cli("check", "run.json", "--max-rate", 0, "--baseline", "baseline.json", "--exact").out
    )


def test_a_pinned_prompt_that_is_now_refused_does_not_pass():
    with on_test_clock(Scripted(answer), server := failing_on("question 2", refusal("no"))) as well:
        baseline = askagain.pin(measure(well, PROMPTS[:5], k=2))
        run = measure(server, PROMPTS[:5], k=2, force=True)
    assert askagain.check(run, baseline=baseline, exact=True).status == "inconclusive"


def test_a_prompt_that_always_breaks_the_server_is_left_out_and_blocks_the_gate():
    with on_test_clock(failing_on("question 2", refusal("crashed", 500))) as server:
        run = measure(server, PROMPTS[:5], n=8, k=2)
    assert len(server.sent("question 2")) == 3
    assert askagain.analyse(run).lead.rate == 0
    assert askagain.check(run, max_rate=0).status == "inconclusive"


def test_a_diagnosis_goes_on_without_such_a_prompt():
    with on_test_clock(failing_on("question 2", refusal("too long"))) as server:
        report = askagain.analyse(askagain.diagnose(server.url, PROMPTS[:3], k=2))
    statuses = {finding.code: finding.status for finding in report.findings}
    assert (statuses["alone"], statuses["load"]) == ("not_seen", "not_seen")


def test_thinking_that_only_the_total_counts_is_charged():
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 403}
    with on_test_clock(Scripted(lambda _: completion(usage=usage))) as server:
        run = measure(server, k=8, max_tokens=16, max_total_tokens=10_000)
    assert run.status == "stopped"
    assert 9_000 < 403 * (len(run.responses) + len(run.filler)) <= 10_000
    assert (run.responses[0].completion_tokens, run.responses[0].reasoning_tokens) == (394, 393)
