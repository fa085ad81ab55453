"""What a server remembers: near twins, lasting changes and replicas."""

import subprocess
import sys
from functools import cache
from itertools import cycle

import pytest

import askagain
from askagain.simulator import Behaviour, Simulator
from tests.support.clock import on_test_clock, simulated
from tests.support.commands import codes, finding, found
from tests.support.hiding import Hiding
from tests.support.mechanisms import MECHANISMS, RULES, request
from tests.support.scripted import Reply, Scripted, completion
from tests.support.summaries import verdict_of
from tests.support.working_server import known_answer, working_server


@cache
def run_of(name):
    return MECHANISMS[name].diagnose()[0]


def report_of(name):
    return askagain.analyse(run_of(name), details=False)


def on(plant, *prompts, behaviour=None, **how):
    planted = Behaviour(plant.split(), **{"seconds": 0.03, "chunks": 2} | (behaviour or {}))
    return simulated(planted, lambda url: askagain.diagnose_async(url, *prompts, **how))


def script_exit(name, plant):
    askagain.write_report(report_of(name), "out")
    with Simulator(Behaviour(plant.split(), seconds=0)) as simulator:
        script = [sys.executable, "-I", "out/repro.py", simulator.url]
        return subprocess.run(script, capture_output=True).returncode


def test_the_twin_that_did_it_is_named():
    previous = finding(report_of("a twin's adapter"), "previous")
    assert previous.twin.startswith("your request")


def test_a_twin_is_derived_where_the_user_has_only_one_request():
    run, _ = on("twin", request(lora=[{"id": 0, "scale": 1.0}]), k=2)
    assert finding(askagain.analyse(run), "previous").twin == "without lora"


def test_text_that_was_reused_after_other_words_is_no_rounding():
    previous = finding(report_of("a twin's text reused"), "previous")
    assert (previous.twin, previous.kind) == ("with one more line near the top", "unknown")
    assert "The server reused" in previous.summary


def test_a_neighbour_lacks_the_settings_of_the_request():
    _, log = on("", request(lora=[{"id": 0}]), k=8, only=["neighbours"])
    assert any(each.in_flight > 1 and "lora" not in each.body for each in log)


class Truncating(Hiding):
    def words(self, body, is_faulty):
        opening = [{"content": body["messages"][-1]["content"][:200]}]
        return super().words(body | {"messages": opening}, is_faulty)


@pytest.fixture(scope="module")
def one_answer_for_two():
    with on_test_clock(Truncating().server()) as server:
        return askagain.diagnose(server.url, [RULES], k=2)


def test_one_answer_to_two_requests_that_should_differ_is_a_finding(one_answer_for_two):
    report = askagain.analyse(one_answer_for_two)
    assert "got this request's own answer" in finding(report, "previous").summary
    assert report.symptom.seen
    assert not report.symptom.in_text


@pytest.mark.parametrize(("kind", "verdict"), [(Truncating, "not_fixed"), (Hiding, "fixed")])
def test_a_shared_answer_is_rechecked_with_its_twins(one_answer_for_two, kind, verdict):
    with on_test_clock(kind().server()) as server:
        run = askagain.diagnose(server.url, against=one_answer_for_two)
    assert askagain.analyse(run).against.verdict == verdict


def test_the_request_that_left_a_setting_behind_is_named_and_the_first_is_not_blamed():
    report = report_of("a setting that stays")
    assert "after your request 2" in finding(report, "lasting").summary
    assert finding(report, "first").status == "not_seen"


@pytest.mark.parametrize(("plant", "verdict"), [("sticky", "not_fixed"), ("", "fixed")])
def test_a_lasting_change_is_rechecked_by_its_trigger(plant, verdict):
    run, _ = on(plant, against=run_of("a setting that stays"))
    assert askagain.analyse(run).against.verdict == verdict


def test_a_lasting_change_with_no_known_trigger_is_never_fixed():
    run, _ = on("", against=run_of("weights swapped"))
    assert askagain.analyse(run).against.verdict == "undecided"


@pytest.mark.parametrize(
    ("name", "plant"),
    [
        ("a setting that stays", "sticky"),
        ("a twin's adapter", "twin"),
        ("a twin's text reused", "reuse"),
        ("nameless replicas", "replicas"),
    ],
)
def test_the_script_carries_what_came_before(name, plant):
    assert (script_exit(name, plant), script_exit(name, "")) == (1, 0)


def test_when_nothing_is_found_restarts_are_named_as_not_tried(cli):
    with on_test_clock(Simulator(Behaviour(seconds=0.03))) as simulator:
        out = cli("diagnose", "--base-url", simulator.url, "--k", 2, "--only", "cache").out
    assert "restarts" in out
    assert "askagain tune" in out


def test_an_audit_tells_a_change_at_one_moment_from_noise():
    def audit(plant):
        planted = Behaviour([plant], seconds=0.01, state_every=35)
        prompts = askagain.load_prompts(limit=10)
        run, _ = simulated(planted, lambda url: askagain.measure_async(url, prompts, k=1))
        return askagain.analyse(run)

    swapped = audit("swap")
    assert "changed at one moment" in verdict_of(swapped)
    assert (
        "before: 0%" in next(w for w in swapped.warnings if w.code == "changed_during_run").message
    )
    assert "changed_during_run" not in codes(audit("alone"))


def test_replicas_are_settled_in_a_few_dozen_requests_with_their_shares():
    run, log = MECHANISMS["nameless replicas"].diagnose()
    for_the_checks = sum(run.arm(response.arm).role == "check" for response in run.responses)
    assert len(log) - for_the_checks < 36
    assert finding(askagain.analyse(run), "backends").shares == [0.5, 0.5]


class Balanced(Hiding):
    """Two backends that round otherwise, in no set order."""

    def server(self):
        self._turns = cycle("aababbbabaabbaa")
        return super().server()

    def respond(self, body):
        backend = next(self._turns)
        reply = self.reply(body, self.words(body, backend == "b"), backend == "b")
        return Reply(reply.body, headers={"X-Upstream": f"10.0.0.{ord(backend)}:8000"})


def test_a_header_that_goes_with_the_groups_is_named_and_its_value_stored_nowhere(tmp_path):
    with on_test_clock(Balanced().server()) as server:
        report = askagain.analyse(askagain.diagnose(server.url, ["A river?"], out="run.json"))
    assert "the header x-upstream" in finding(report, "backends").evidence
    assert "10.0.0" not in (tmp_path / "run.json").read_text() + report.model_dump_json()


def test_a_description_that_changes_when_read_again_shows_replicas():
    class Listing(dict):
        sizes = cycle([100, 200])

        def get(self, path, default):
            entry = {"id": "m", "meta": {"size": next(self.sizes)}}
            return {"data": [entry]} if path == "/v1/models" else default

    server = Hiding().server()
    server._routes = Listing()
    with on_test_clock(server):
        report = askagain.analyse(askagain.diagnose(server.url, ["A river?"], k=1))
    assert "weights" in finding(report, "backends").summary


def test_a_preemption_is_shown_by_the_engines_counter():
    load = finding(report_of("preempted seed"), "load")
    assert load.tokens_held > 4096
    assert "preemption" in load.summary
    assert "sampler" in load.advice


def test_a_fault_of_the_parser_is_told_to_do_without_streaming():
    report = report_of("dropped tool call")
    assert finding(report, "load").only_with == ["stream"]
    assert "do not stream" in finding(report, "stream").advice


def test_only_leaves_the_other_factors_untried():
    run, _ = on("load cache", only=["cache"])
    report = askagain.analyse(run)
    assert found(report) == {"cache"}
    assert "--only" in finding(report, "load").evidence


@pytest.mark.parametrize("wrong", [{"only": ["lode"]}, {"max_time": 0}])
def test_a_wrong_scope_is_refused_before_anything_is_sent(wrong):
    with pytest.raises(askagain.InputError, match=next(iter(wrong))):
        askagain.diagnose("localhost:1", **wrong)


def test_max_time_is_kept_and_said():
    run, _ = on("", behaviour={"seconds": 0.2}, max_time=10)
    assert max(each.end for each in run.responses) <= 10
    assert "whatever the time did not reach" in askagain.analyse(run).not_tried


def test_with_k_1_no_two_requests_are_ever_in_flight():
    run, log = on("cache", k=1)
    assert {each.in_flight for each in log} == {1}
    assert found(askagain.analyse(run)) == {"cache"}


def test_nothing_is_spent_on_load_where_the_server_has_one_slot():
    server = Hiding().server()
    server._routes |= {"/props": {"total_slots": 1}}
    with on_test_clock(server):
        run = askagain.diagnose(server.url, ["A river?"])
    assert {arm.k for arm in run.arms} == {1}
    assert "queued" in found(askagain.analyse(run))


def test_the_time_left_is_within_a_factor_of_two_once_the_causes_are_found():
    events = []
    run, _ = on("cache", behaviour={"seconds": 0.2}, on_event=events.append)
    progress = [each for each in events if isinstance(each, askagain.Progress)]
    middle = progress[len(progress) // 2]
    assert len(run.responses) / 2 < middle.total < 2 * len(run.responses)


@pytest.mark.parametrize("at", [10, 12, 14, 20])
def test_a_change_in_the_first_few_requests_is_lasting_and_no_noise(at):
    how = {"k": 1, "only": ["cache", "lasting", "alone"]}
    run, _ = on("swap", ["Hello there."], behaviour={"state_every": at}, **how)
    assert found(askagain.analyse(run, details=False)) == {"lasting"}


@pytest.mark.parametrize(("moved_to", "status"), [(-0.25, "inconclusive"), (-1.9, "found")])
def test_a_cache_that_keeps_another_rounding_is_no_lasting_fault(moved_to, status):
    seen = []

    def rounds_anew_after_a_while(turn):
        seen.append(turn)
        turn.logprob = moved_to if len(seen) > 45 else -0.2

    no_bypass = {"/v1/models": {"data": [{"id": "m", "owned_by": "me"}]}}
    with on_test_clock(working_server(rounds_anew_after_a_while, routes=no_bypass)) as served:
        run = askagain.diagnose(served.url, k=1)
    assert finding(askagain.analyse(run, details=False), "lasting").status == status


def test_a_queue_can_be_looked_for_alone():
    run, _ = on("queued", only=["queued"])
    assert found(askagain.analyse(run, details=False)) == {"queued"}


def test_a_fix_that_only_sends_fewer_at_once_says_so():
    before, _ = on("load", only=["load"])
    after, _ = on("load", against=before, k=1)
    assert "the earlier load was not tried" in verdict_of(askagain.analyse(after))


def test_a_fast_server_that_gives_every_reply_one_id_is_no_response_cache():
    def respond(body):
        prompt = body["messages"][-1]["content"]
        text = " ".join(known_answer(prompt) or ["An answer to", prompt[:40]])
        return completion(text) | {"id": "req_0", "created": 5}

    with on_test_clock(Scripted(respond)) as server:
        run = askagain.diagnose(server.url, ["Name a river."], only=["cache"], stream=False)
    assert finding(askagain.analyse(run), "replayed").status == "not_seen"
