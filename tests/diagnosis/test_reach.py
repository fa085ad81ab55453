"""How far a diagnosis reaches: long prompts and long answers, by the server's speed and owner."""

import itertools
import re
import subprocess
import sys
from functools import cache
from unittest import mock

import pytest

import askagain
from askagain.analysis.traffic import spent_in
from askagain.simulator import Behaviour, Simulator
from tests.support.clock import on_test_clock, simulated
from tests.support.commands import check, codes, failed_checks, finding, found
from tests.support.mechanisms import Mechanism, request
from tests.support.scripted import Reply, refusal
from tests.support.summaries import verdict_of
from tests.support.working_server import working_server

pytestmark = pytest.mark.full_depth

GPU = {"speed": "gpu", "rounding": "dense", "tokens": 40, "long_from": 8192, "late_from": 600}
TEST_OF_LOAD = "load", "confirm"


@cache
def on_a_gpu(plant="", **settings):
    """The run, the simulator's log and the events."""
    events = []
    mechanism = Mechanism("", plant, "", None, behaviour=GPU, settings=settings)
    return *mechanism.diagnose(on_event=events.append), events


@cache
def report_of(plant="", **settings):
    run = on_a_gpu(plant, **settings)[0]
    assert askagain.verify(run).problems == []
    return askagain.analyse(run, details=False)


def on_a_mock(fault=lambda turn: None, prompts=None, settings=None, **server):
    with on_test_clock(working_server(fault, **server)) as served:
        run = askagain.diagnose(served.url, prompts, **{"k": 2} | (settings or {}))
    return run, askagain.analyse(run, details=False)


def test_a_fast_server_of_ones_own_gets_the_far_reach_though_it_rounds():
    run, log, _ = on_a_gpu()
    reach = report_of().symptom.reach
    assert (found(report_of()), report_of().symptom.kind) == ({"load", "cache"}, "rounding")
    assert 15_000 < reach.prompt_tokens < 16_500
    assert reach.answer_tokens == 1000
    assert max(each.in_flight for each in log) == 64
    # These are the simulator's seconds, on the test's clock.
    assert spent_in(run).seconds < 90
    assert "The longest answer tested had 1,000 tokens" in verdict_of(report_of())


def test_a_long_prompt_is_asked_cold_cached_and_under_load():
    run = on_a_gpu()[0]
    long = [each for each in run.responses if each.prompt_tokens > 15_000]
    conditions = {(bool(each.cached_tokens), run.arm(each.arm).k > 1) for each in long}
    assert conditions == {(False, False), (True, False), (False, True), (True, True)}


def test_a_slow_server_gets_fewer_screens_and_still_the_least_reach():
    run, log = Mechanism("", "", "", None, behaviour=GPU | {"speed": "cpu"}).diagnose()
    reach = askagain.analyse(run, details=False).symptom.reach
    assert 2000 <= reach.prompt_tokens < 2500
    assert 256 <= reach.answer_tokens < 320
    assert max(each.in_flight for each in log) == 8
    assert len(run.responses) < len(on_a_gpu()[0].responses) / 2


def test_rounding_under_load_is_confirmed_with_one_token_and_a_small_load():
    run = on_a_gpu()[0]
    tests = [s for s in run.steps if s.probe and (s.probe.factor, s.probe.purpose) == TEST_OF_LOAD]
    setups = {run.arm(b.arm).setup for step in tests for b in step.volleys if b.side == "tried"}
    assert {(setup.k, setup.cap) for setup in setups} == {(4, 1)}


@pytest.mark.parametrize(
    ("plant", "code"),
    [("far_cache", "cache"), ("far_load", "load"), ("far_generation", "generation")],
)
def test_a_fault_that_begins_at_some_length_is_reported_with_it(plant, code):
    bug = finding(report_of(plant), code)
    assert (bug.kind, report_of(plant).symptom.kind) == ("corruption", "corruption")
    assert 8192 < bug.from_tokens < 10_000
    assert f"in prompts of {bug.from_tokens:,} tokens or more" in verdict_of(report_of(plant))
    others = {each.kind for each in report_of(plant).findings if each.kind and each is not bug}
    assert others == {"rounding"}


@pytest.mark.parametrize(("plant", "code"), [("generation", "generation"), ("late_load", "load")])
def test_a_fault_at_the_600th_token_is_reported_with_its_place(plant, code):
    bug = finding(report_of(plant), code)
    assert bug.kind == "corruption"
    assert 580 < bug.size.stretch.begins_at < 640
    assert f"from about token {bug.size.stretch.begins_at}" in verdict_of(report_of(plant))


def test_rubbish_past_some_length_fails_a_check_with_that_length():
    assert failed_checks(report_of("far_rubbish")) == {"nonsense"}
    assert 8192 < check(report_of("far_rubbish"), "nonsense").from_tokens < 8800
    told = [e.text for e in on_a_gpu("far_rubbish")[2] if isinstance(e, askagain.Learned)]
    assert sum("Nothing new" in text for text in told) == 1


def test_without_logprobs_a_lost_long_prompt_fails_recall_with_its_length():
    recall = check(report_of("far_cache", logprobs=False), "recall")
    assert (recall.status, recall.only_when[0]) == ("failed", "when the prompt is cached")
    assert 8192 < recall.from_tokens < 8800


FAULTS_OF_LENGTH = [
    ("far_cache", {}),
    ("far_cache", {"logprobs": False}),
    ("far_generation", {}),
    ("far_rubbish", {}),
    ("late_load", {}),
]


@pytest.mark.parametrize(("plant", "settings"), FAULTS_OF_LENGTH)
def test_the_check_of_a_fix_reaches_as_far_as_the_fault_was(plant, settings):
    def verdict(now):
        behaviour = Behaviour(now, chunks=2, seed=1, **GPU | {"speed": None})
        before = on_a_gpu(plant, **settings)[0]
        run, _ = simulated(behaviour, lambda url: askagain.diagnose_async(url, against=before))
        return askagain.analyse(run, details=False).against.verdict

    assert (verdict([plant]), verdict([])) == ("not_fixed", "fixed")


@pytest.mark.parametrize(("plant", "settings"), FAULTS_OF_LENGTH[:4])
def test_the_script_reproduces_a_fault_of_length(plant, settings):
    askagain.write_report(askagain.analyse(on_a_gpu(plant, **settings)[0]), "out")
    results = []
    for planted in ([plant], []):
        with Simulator(Behaviour(planted, seconds=0, **GPU | {"speed": None})) as simulator:
            results.append(exit_of_the_script(simulator.url))
    assert results == [1, 0]


@pytest.mark.parametrize(
    ("url", "is_near"),
    [
        *((host, True) for host in ("localhost", "10.1.2.3", "[fd00::1]", "100.64.0.9", "gpu1")),
        *((host, True) for host in ("vllm.default.svc", "box.local")),
        *((host, False) for host in ("8.8.8.8", "api.example.com", "local.example.com")),
    ],
)
def test_only_a_private_address_may_be_planned_more_than_100_000_tokens(url, is_near):
    ceiling = askagain.plan(f"http://{url}:1", diagnosing=True).cost.total_tokens
    assert ceiling > 1_000_000 if is_near else ceiling == 100_000


def remotely(prompts=None, **settings):
    with (
        mock.patch.object(askagain.Endpoint, "is_loopback", False),
        mock.patch.object(askagain.Endpoint, "is_private", False),
    ):
        run, log = Mechanism("", "", "", None, prompts, GPU, settings).diagnose()
    return run, log, askagain.analyse(run, details=False)


def test_any_other_endpoint_gets_the_least_reach_within_100_000_tokens():
    run, log, report = remotely()
    assert (run.ending, report.symptom.kind) == ("decided", "rounding")
    assert spent_in(run).tokens <= 100_000
    assert 2000 <= report.symptom.reach.prompt_tokens < 2500
    assert report.symptom.reach.answer_tokens == 256
    assert max(each.in_flight for each in log) == 8


def test_a_request_too_long_for_that_budget_is_cut_short_until_it_is_raised():
    long = request("A log line. " * 800 + "Sum up.")
    run, _, report = remotely(long)
    assert spent_in(run).tokens <= 100_000
    assert report.symptom.cut_short == "tokens"
    assert "cut short by its budget" in verdict_of(report)
    assert remotely(long, max_total_tokens=2_000_000)[0].ending == "decided"


@pytest.mark.parametrize(("model", "is_own"), [("qwen3:8b", True), ("gpt-oss:120b-cloud", False)])
def test_a_model_that_ollama_passes_on_to_its_cloud_is_not_ones_own(model, is_own):
    routes = {"/v1/models": {"data": [{"id": model}]}}
    run, _ = on_a_mock(engine="Ollama", routes=routes, settings={"only": ["length"]})
    assert (max(each.prompt_tokens for each in run.responses) > 10_000) == is_own


@pytest.mark.parametrize("context", [1024, 6000])
def test_the_long_prompt_fills_a_context_and_does_not_pass_it(context):
    run, _ = on_a_mock(engine="vLLM", context=context, settings={"only": ["length"]})
    assert context / 2 < max(each.prompt_tokens for each in run.responses) < context


def test_thorough_goes_to_the_full_context():
    settings = {"only": ["length"], "thorough": True}
    run, _ = on_a_mock(engine="vLLM", context=60_000, settings=settings)
    assert 55_000 < max(each.prompt_tokens for each in run.responses) < 60_000


def test_an_overflow_of_our_own_limits_the_reach_and_is_no_fault():
    def small(turn):
        return refusal("The context length is 900.") if turn.prompt_tokens > 900 else None

    _, report = on_a_mock(small)
    assert (found(report), failed_checks(report), codes(report)) == (set(), set(), set())
    assert report.symptom.blind_spots == []
    assert 800 < report.symptom.reach.prompt_tokens <= 900


@pytest.mark.parametrize("status", [402, 403, 413, 429, 504])
def test_a_limit_on_a_long_prompt_or_answer_only_shortens_the_reach(status):
    def limited(turn):
        is_over = turn.prompt_tokens > 1500 or turn.body["max_tokens"] > 200
        return refusal("No.", status) if is_over else None

    _, report = on_a_mock(limited)
    assert (found(report), failed_checks(report)) == (set(), set())
    assert report.symptom.blind_spots == []
    assert 700 < report.symptom.reach.prompt_tokens < 1500
    assert sum(f"(a longer one got HTTP {status})" in each for each in report.not_tried) == 2


def crashes(status=500, in_flight=1):
    def answer(turn):
        is_hit = turn.prompt_tokens > 1200 and turn.in_flight >= in_flight
        return Reply({"error": {"message": "Wrong tensor size"}}, status) if is_hit else None

    return answer


@pytest.mark.parametrize(("status", "in_flight"), [(500, 1), (500, 2), (400, 2)])
def test_a_failure_on_a_long_prompt_fails_a_check_with_its_length_and_load(status, in_flight):
    _, report = on_a_mock(crashes(status, in_flight))
    errors = check(report, "errors")
    assert failed_checks(report) == {"errors"}
    assert 1200 < errors.from_tokens < 1600
    assert (errors.from_k or 1) == in_flight
    assert ("2 requests at once" in errors.summary) == (in_flight == 2)


def test_a_long_prompt_is_not_blamed_where_requests_fail_at_random():
    numbers = itertools.count()

    def flaky(turn):
        is_hit = next(numbers) % 40 == 39 or (turn.prompt_tokens > 1200 and next(numbers) % 2)
        return Reply({"error": {"message": "Oops"}}, 500) if is_hit else None

    assert check(on_a_mock(flaky)[1], "errors").from_tokens is None


def test_a_server_that_a_long_prompt_brings_down_is_told_so():
    is_down = []

    def dies(turn):
        is_down.extend([True] * (turn.prompt_tokens > 1200))
        return Reply({"error": {"message": "Engine is dead"}}, 500) if is_down else None

    assert "broke on a prompt of about 2,000 tokens" in verdict_of(on_a_mock(dies)[1])


def test_empty_answers_past_some_length_fail_a_check_with_that_length():
    def says_nothing(turn):
        turn.words = [] if turn.prompt_tokens > 1024 else turn.words

    _, report = on_a_mock(says_nothing)
    assert failed_checks(report) == {"nonsense"}
    assert 1024 < check(report, "nonsense").from_tokens < 1100


def test_a_long_prompt_whose_key_words_never_come_back_is_not_passed_in_silence():
    def forgets(turn):
        turn.logprob = None
        turn.words = "The text has none".split() if turn.prompt_tokens > 1024 else turn.words

    _, report = on_a_mock(forgets)
    assert failed_checks(report) == set()
    assert any(each.startswith("why it failed to recall words") for each in report.not_tried)


def story(ending, in_flight=1, length=180):
    def tell(turn):
        if "very long story" in turn.prompt:
            turn.words = [f"word{number}" for number in range(length)]
            turn.words += ending * 100 * (turn.in_flight >= in_flight)
        turn.logprob = None

    return tell


def test_a_late_loop_that_cannot_be_read_again_is_neither_accused_nor_passed():
    _, report = on_a_mock(story("and so the day went on".split()))
    assert (found(report), failed_checks(report)) == (set(), set())
    assert finding(report, "generation").status == "inconclusive"
    assert "repeats itself from about token 180." in finding(report, "generation").summary


def test_a_late_loop_under_load_is_mentioned():
    _, report = on_a_mock(story("and so the day went on".split(), in_flight=2))
    assert "token 180, only under load" in finding(report, "generation").summary


@pytest.mark.parametrize(("length", "verdict"), [(100, "undecided"), (400, "fixed")])
def test_a_late_collapse_is_fixed_only_if_an_answer_gets_that_far(length, verdict):
    askagain.save(on_a_mock(story(["!!!!!!!"]))[0], "before.json")
    _, report = on_a_mock(story([], length=length), settings={"against": "before.json"})
    assert report.against.verdict == verdict
    assert report.symptom.reach.answer_tokens >= min(length, 256)


def exit_of_the_script(url):
    command = [sys.executable, "out/repro.py", url]
    return subprocess.run(command, capture_output=True, check=False).returncode


@pytest.mark.parametrize(("length", "code"), [(100, 125), (400, 0)])
def test_the_script_clears_a_late_collapse_only_if_an_answer_gets_that_far(length, code):
    askagain.write_report(askagain.analyse(on_a_mock(story(["!!!!!!!"]))[0]), "out")
    with working_server(story([], length=length)) as served:
        assert exit_of_the_script(served.url) == code


def test_the_script_cannot_test_a_late_fault_with_answers_that_end_before_it():
    askagain.write_report(askagain.analyse(on_a_gpu("late_load")[0]), "out")
    behaviour = Behaviour(["late_load"], seconds=0, **GPU | {"speed": None})
    with mock.patch("askagain.simulator.model._STORY_TOKENS", 60), Simulator(behaviour) as server:
        assert exit_of_the_script(server.url) == 125


def test_a_late_collapse_fails_a_check_with_its_place():
    _, report = on_a_mock(story(["!!!!!!!"]))
    assert failed_checks(report) == {"nonsense"}
    start = re.search(r"from about token (\d+)", check(report, "nonsense").evidence)
    assert int(start[1]) == pytest.approx(180, abs=10)


def test_a_long_input_goes_without_the_fields_that_bind_the_users_answer():
    bodies = []
    own = [request(stop=["."], top_p=0.5)[0] | {"model": "m"}]
    on_a_mock(lambda turn: bodies.append(turn.body), own)
    long = [body for body in bodies if "key words" in str(body) or "desert" in str(body)]
    assert {(body.get("stop"), body["top_p"]) for body in long} == {(None, 0.5)}
