"""What a diagnosis sends, and what it will and will not conclude."""

import json
import random
from collections import Counter, deque
from pathlib import Path
from unittest import mock

import pytest

import askagain
from askagain.simulator import Behaviour, Simulator
from askagain.store.journal import parse_journal
from tests.support.clock import on_test_clock, simulated
from tests.support.commands import finding, found
from tests.support.mechanisms import request
from tests.support.scripted import Reply, Scripted, completion, last_text, refusal
from tests.support.summaries import verdict_of

RIVER = ["Name a river."]


def diagnose(plant, prompts=RIVER, behaviour=None, **settings):
    """The report, and the simulator's log."""
    run, log = simulated(
        Behaviour(plant, **{"seconds": 0.03, "chunks": 2, "flip": 0.5} | (behaviour or {})),
        lambda url: askagain.diagnose_async(url, prompts, **settings),
    )
    assert askagain.verify(run).problems == []
    return askagain.analyse(run, details=False), log


def on_script(respond, prompts=("mine",), routes=None, **settings):
    with on_test_clock(Scripted(respond, routes=routes)) as server:
        return askagain.analyse(askagain.diagnose(server.url, list(prompts), **settings))


def sampled(body):
    """What a server that takes the seed and the temperature adds to an answer."""
    return body["temperature"] > 0.001 and body.get("seed", random.random())


def test_the_first_completion_is_the_users_request_as_written():
    body = request(temperature=None, max_tokens=None)
    _, log = diagnose([], body, k=2)
    assert log[0].body == body[0]


def test_a_curl_line_goes_first_to_its_own_route(cli):
    body = {"model": "simulated-model", "prompt": "Once", "stream": False}
    Path("curl.txt").write_text(f"curl localhost:1/api/generate -d '{json.dumps(body)}'")
    with on_test_clock(Simulator(Behaviour(seconds=0.03))) as simulator:
        cli("diagnose", "--base-url", simulator.url, "--set", "curl.txt", "--k", 2)
    assert simulator.log[0].body == body
    assert askagain.load("diagnosis.json").api == "ollama-generate"


def test_a_bare_prompt_gets_temperature_0():
    _, log = diagnose([], k=2)
    assert log[0].body["temperature"] == 0


def test_once_the_fork_is_known_answers_are_capped_just_past_it():
    prompts, how = request(max_tokens=400), {"tokens": 400}
    report, log = diagnose(["load"], prompts, how, k=4, logprobs=False)
    caps = Counter(each.body["max_tokens"] for each in log if each.body.get("temperature") == 0)
    assert found(report) == {"load"}
    assert sum(n for cap, n in caps.items() if cap <= 80) > 3 * caps[400]


@pytest.mark.full_depth
@pytest.mark.parametrize(
    ("is_loopback", "settings", "highest"),
    [(True, {}, 64), (False, {}, 8), (True, {"k": 5}, 5), (False, {"k": 12}, 12)],
)
def test_load_climbs_only_where_the_server_is_ones_own(is_loopback, settings, highest):
    with mock.patch.multiple(askagain.Endpoint, is_loopback=is_loopback, is_private=False):
        report, log = diagnose([], **settings)
    assert max(each.in_flight for each in log) == highest
    is_said = "more than 8 requests at once, since others may share the server" in report.not_tried
    assert is_said == (highest == 8)


def test_load_climbs_no_higher_than_the_servers_slots():
    def slow(body):
        reply = completion(f"{last_text(body)} {sampled(body)}")
        return Reply((0.03, json.dumps(reply).encode()))

    report = on_script(slow, routes={"/props": {"total_slots": 12}})
    assert max(arm.k for arm in report.arms.values()) == 12


def test_a_clean_result_says_what_it_ruled_out_and_what_it_did_not_try():
    report, _ = diagnose([], None)
    assert not report.symptom.seen
    assert {each.status for each in report.findings} == {"not_seen"}
    assert 0 < finding(report, "load").upper_bound < 0.2
    assert any("faults under load in fewer than" in each for each in report.not_tried)
    assert {"reference", "load", "warm", "stream"} <= report.arms.keys()


def test_a_given_n_is_the_least_number_of_repeats():
    report, _ = diagnose(["cache"], ["a", "b"], n=9, k=4)
    for name in ("reference", "warm", "stream", "load"):
        assert report.arms[name].requests >= 18


def test_the_other_requests_copy_the_settings_and_hold_canaries():
    _, log = diagnose([], request(top_p=0.5, seed=3), k=4)
    others = [each.body for each in log if "tides" in json.dumps(each.body)]
    assert all("quozzle" in last_text(body) for body in others)
    assert Counter((body["top_p"], body.get("seed")) for body in others).most_common(1)[0][0] == (
        0.5,
        3,
    )
    assert any("response_format" in body for body in others)


def test_a_difference_that_nothing_explains_still_leads():
    def once(body):
        count[last_text(body)] += 1
        return completion(f"{last_text(body)} {count['mine'] == 9} {sampled(body)}")

    count = Counter()
    report = on_script(once, k=2)
    assert report.symptom.seen
    assert verdict_of(report).startswith("Answers vary")


def test_without_a_switch_fresh_prompts_show_the_cache():
    def cold_at_first(body):
        seen[last_text(body)] += 1
        return completion(f"{last_text(body)[-4:]} {seen[last_text(body)] == 1} {sampled(body)}")

    seen = Counter()
    assert found(on_script(cold_at_first, k=2)) == {"cache"}


@pytest.mark.parametrize("counts", [True, False])
def test_prompts_that_load_evicts_from_the_cache_are_not_blamed_on_load(counts):
    def small_cache(body):
        text = last_text(body)
        is_warm = text in recent
        recent.append(text)
        reply = completion(f"{text[-1]} {is_warm} {sampled(body)}")
        reply["choices"][0]["logprobs"] = {"content": [{"token": "a", "logprob": -1 - is_warm}]}
        if counts:
            reply["usage"]["prompt_tokens_details"] = {"cached_tokens": 4 * is_warm}
        return reply

    recent = deque(maxlen=4)
    assert found(on_script(small_cache, ["a", "b"])) == {"cache"}


def test_a_cache_that_was_never_warm_and_a_refused_seed_are_untested():
    def strict(body):
        usage = {"completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 0}}
        text = f"{last_text(body)} {sampled(body)}"
        return refusal("Unknown name 'seed'") if "seed" in body else completion(text, usage=usage)

    report = on_script(strict, routes={"/props": {"total_slots": 4}}, k=2)
    codes = ("cache", "prefix", "seed_ignored", "temperature_ignored")
    assert [finding(report, code).status for code in codes] == ["untested"] * 3 + ["not_seen"]


@pytest.mark.parametrize("plant", ["", "seed_ignored", "temperature_ignored"])
def test_a_stock_opening_does_not_decide_the_seed_or_the_temperature(plant):
    report, _ = diagnose(["stock_opening", *plant.split()], behaviour={"tokens": 60}, k=2)
    assert found(report) == set(plant.split())


def test_a_loop_that_the_model_also_makes_alone_is_no_corruption():
    def loops(body):
        is_odd = not body["stream"]
        return completion(f"{last_text(body)} {is_odd} {sampled(body)}" + " la" * 12)

    report = on_script(loops, k=2)
    assert found(report) == {"stream"}
    assert report.symptom.kind == "unknown"


def test_an_unknown_server_gets_no_advice_that_needs_its_flags():
    def noisy(body):
        return completion(f"{last_text(body)[-4:]} {chance.random() < 0.3} {sampled(body)}")

    chance = random.Random(1)
    alone = finding(on_script(noisy, k=2), "alone")
    assert alone.status == "found"
    assert "Store the answers" in alone.advice


def test_empty_responses_clear_nothing():
    report, _ = diagnose(["empty"], k=2, logprobs=False, max_tokens=16)
    assert finding(report, "temperature_ignored").status != "found"
    assert "empty_responses" in {warning.code for warning in report.warnings}


def test_what_a_cut_run_did_not_reach_is_untested():
    report, _ = diagnose(["load"], k=4, max_total_tokens=700)
    assert report.status == "stopped"
    assert {finding(report, code).status for code in ("load", "prefix")} == {"untested"}


@pytest.mark.parametrize("limit", [1500, 4000])
def test_a_diagnosis_resumes_to_the_same_findings(limit):
    async def in_two_parts(url):
        how = {"k": 4, "out": "d.json"}
        first = await askagain.diagnose_async(url, RIVER, max_total_tokens=limit, **how)
        assert first.status == "stopped"
        return await askagain.diagnose_async(url, RIVER, resume=True, **how)

    run, _ = simulated(Behaviour(["load"], flip=0.5, chunks=2), in_two_parts)
    assert askagain.verify(run).problems == []
    assert found(askagain.analyse(run)) == {"load"}


def test_each_cause_is_told_as_it_is_confirmed():
    events = []
    diagnose(["load", "cache"], k=4, on_event=events.append)
    told = [
        (at, e.finding.code) for at, e in enumerate(events) if isinstance(e, askagain.Confirmed)
    ]
    assert [code for _, code in told] == ["cache", "load"]
    assert told[0][0] < len(events) / 3
    done = [event.done for event in events if isinstance(event, askagain.Progress)]
    assert done == sorted(done)


@pytest.mark.parametrize("prompt_id", ["askagain/mine", "askagain/sampling-1"])
def test_a_prompt_may_have_an_id_like_those_of_askagains_own(prompt_id):
    report, _ = diagnose(["load"], [{"id": prompt_id, "prompt": "Name a river."}], k=2)
    assert found(report) == {"load"}
    assert [prompt.id for prompt in report.lead.per_prompt] == [prompt_id]


def test_deciding_a_step_reads_no_journal_and_builds_no_report(monkeypatch):
    reads = []
    monkeypatch.setattr("askagain.reporting.building.Report", None)
    monkeypatch.setattr(
        "askagain.store.journal.parse_journal",
        lambda *given: reads.append(1) or parse_journal(*given),
    )
    run, _ = simulated(Behaviour(["load"]), lambda url: askagain.diagnose_async(url, ["a"], k=4))
    assert len(run.steps) > 1
    assert len(reads) == 1
