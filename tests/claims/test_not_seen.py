"""What a diagnosis or an audit may say was not seen, and the figures beside that."""

import pytest

import askagain
from askagain.simulator import Behaviour, Simulator
from tests.support.clock import on_test_clock, simulated
from tests.support.commands import codes, finding, found
from tests.support.hiding import SECONDS, Hiding
from tests.support.mechanisms import request
from tests.support.runs import make_run, traced
from tests.support.scripted import refusal, streamed
from tests.support.summaries import verdict_of

PROMPTS = ["Describe a river.", "Describe a hill."]


def report_of(hiding, **how):
    with on_test_clock(hiding.server()) as server:
        return askagain.analyse(askagain.diagnose(server.url, PROMPTS, **{"k": 8} | how))


def test_load_is_not_cleared_when_most_requests_under_it_were_refused():
    report = report_of(Hiding("refused", under_load=True, share=0.9))
    assert finding(report, "load").status == "inconclusive"
    assert verdict_of(report).startswith("Nothing can be told.")


def test_cut_answers_that_had_collapsed_are_corruption():
    class Collapsing(Hiding):
        def _failure(self):
            return streamed(SECONDS, "!!!!!!!!", finish=None)

    report = report_of(Collapsing("cut", under_load=True))
    assert (found(report), report.symptom.kind) == ({"load"}, "corruption")


def test_a_server_that_only_gives_rubbish_clears_nothing_and_fails_a_check(cli):
    with on_test_clock(Hiding("constant", said="@@@@").server()) as server:
        out = cli("diagnose", "--base-url", server.url).out
    assert "None differed" not in out
    assert "collapse into repetition" in out
    statuses = {each.code: each.status for each in askagain.analyse("diagnosis.json").findings}
    assert {code for code, status in statuses.items() if status == "not_seen"} <= {
        "replayed",
        "backends",
    }


def test_neighbours_that_were_all_refused_clear_nothing():
    class Refusing(Hiding):
        def respond(self, body):
            is_ours = "quozzle" in str(body).lower() and len(self._ends) > 0
            return refusal("busy", 503) if is_ours else super().respond(body)

    report = report_of(Refusing())
    assert finding(report, "neighbours").status == "inconclusive"
    assert finding(report, "load").status == "inconclusive"


def paris(variant):
    """The second prompt holds the words of the first one's odd answer."""
    run = make_run([["The capital is Paris."] * 3 + [variant], ["Yes."] * 4], sealed=False)
    fact = "Is it true that Paris is the capital and largest city of France?"
    run.prompts[1].body = {"messages": [{"role": "user", "content": fact}]}
    return askagain.analyse(run)


def test_without_logprobs_words_of_another_prompt_are_no_leak():
    report = paris("Paris is the capital and largest city of France.")
    assert "leak" not in codes(report)
    assert "foreign_words" in codes(report)


def test_with_logprobs_that_speak_against_them_they_are():
    words = [f" {word}" for word in "Paris is the capital and largest city of France".split()]
    run = make_run([[traced("Yes", ".")] * 3 + [traced(*words)], ["Yes."] * 4], sealed=False)
    fact = "Is it true that Paris is the capital and largest city of France?"
    run.prompts[1].body = {"messages": [{"role": "user", "content": fact}]}
    assert "leak" in codes(askagain.analyse(run))


def test_requests_that_are_not_streamed_count_as_generating():
    planted = Behaviour(["load"], seconds=0.2, chunks=20, load_from=24)
    run, _ = simulated(planted, lambda url: askagain.diagnose_async(url, request()))
    assert found(askagain.analyse(run)) == {"load"}


@pytest.mark.parametrize("more", [[], ["--control"]])
def test_an_audit_with_no_load_does_not_ask_about_load(cli, more):
    with on_test_clock(Simulator(Behaviour(["alone"]))) as simulator:
        out = cli("run", "--base-url", simulator.url, "--limit", 6, "--k", 1, *more).out
    labels = [line.strip().split("  ")[0] for line in out.splitlines() if "one at a time" in line]
    assert len(labels) == len(set(labels))
    assert "load" not in out
