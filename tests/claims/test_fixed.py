"""What `--against` and repro.py may call fixed, and what a fix is said to cost."""

import subprocess
import sys
from functools import cache

import pytest

import askagain
from askagain.simulator import Behaviour
from tests.support.clock import on_test_clock, simulated
from tests.support.commands import finding
from tests.support.hiding import SECONDS, Hiding
from tests.support.scripted import Reply, last_text, streamed
from tests.support.summaries import verdict_of

PROMPTS = ["Describe a river.", "Describe a hill."]


def diagnosed(hiding, *prompts, **how):
    with on_test_clock(hiding.server()) as server:
        return askagain.diagnose(server.url, *prompts, **how)


@cache
def before(in_text=True):
    return diagnosed(Hiding(under_load=True, in_text=in_text), PROMPTS, k=4)


def rechecked(hiding, in_text=True, **how):
    return askagain.analyse(diagnosed(hiding, against=before(in_text), **how))


def test_a_mended_server_is_fixed_and_the_verdict_states_its_reach():
    report = rechecked(Hiding())
    assert report.against.verdict == "fixed"
    assert "longest answer tested had 12 tokens" in verdict_of(report)


@pytest.mark.parametrize(
    "server",
    [
        Hiding("collapsed"),
        Hiding("empty"),
        Hiding("constant"),
        Hiding(weights="b"),
        Hiding(model="x"),
    ],
    ids=["rubbish", "empty", "an error as an answer", "other weights", "another name"],
)
def test_what_is_no_answer_of_that_model_is_no_fix(server):
    assert rechecked(server).against.verdict == "undecided"


def test_a_server_that_falls_silent_after_the_preflight_is_no_fix():
    class Silent(Hiding):
        def words(self, body, is_faulty):
            return super().words(body, is_faulty) if "connection" in last_text(body) else [" "]

    assert rechecked(Silent()).against.verdict == "undecided"


def test_a_rate_limit_that_keeps_the_load_away_is_no_fix():
    report = rechecked(Hiding(under_load=True), max_rps=10)
    assert report.against.verdict == "undecided"
    assert "in flight together" in report.against.findings[0].evidence


def test_a_finding_in_logprobs_needs_logprobs():
    report = rechecked(Hiding("no logprobs", under_load=True, in_text=False), in_text=False)
    assert report.against.verdict == "undecided"


class Collapsing(Hiding):
    def _failure(self):
        return streamed(SECONDS, "!!!!!!!!", finish=None)


def test_answers_that_collapse_and_are_cut_off_count_as_different():
    report = rechecked(Collapsing("cut", under_load=True, share=0.25))
    assert report.against.verdict in ("not_fixed", "partly")


def test_a_server_that_dies_part_way_is_no_fix():
    class Dying(Hiding):
        def respond(self, body):
            if len(server.bodies) == 60:
                server.die()
            return super().respond(body)

    earlier = before()
    with on_test_clock(Dying().server()) as server:
        run = askagain.diagnose(server.url, against=earlier)
    assert run.status == "failed"
    assert askagain.analyse(run).against.verdict == "undecided"


def test_what_was_unsure_is_still_said_to_be():
    class Unsure(Hiding):
        def respond(self, body):
            is_long = len(str(body["messages"])) > 2500
            return streamed(" amber", finish=None) if is_long else super().respond(body)

    earlier = diagnosed(Unsure(under_load=True), PROMPTS, k=4)
    report = askagain.analyse(diagnosed(Hiding(), against=earlier))
    assert finding(askagain.analyse(earlier), "length").status == "inconclusive"
    assert "Still unsure: prompt length." in verdict_of(report)


@pytest.mark.parametrize(("way", "code"), [("collapsed", 125), ("constant", 125), (None, 0)])
def test_the_script_cannot_test_a_server_whose_answers_are_none(way, code):
    askagain.write_report(askagain.analyse(before()), "out")
    with Hiding(way).server() as server:
        script = [sys.executable, "-I", "out/repro.py", server.url]
        assert subprocess.run(script, capture_output=True).returncode == code


class Caching(Hiding):
    """A prompt that is not in its cache takes ten times as long to begin."""

    keeps = True

    def server(self):
        self._seen = set()
        return super().server()

    def respond(self, body):
        is_warm = self.keeps and last_text(body) in self._seen and body.get("cache_prompt", True)
        self._seen.add(last_text(body))
        words = self.words(body, is_warm)[: body.get("max_tokens")]
        reply = self.reply(body, words, is_warm)
        wait = SECONDS if is_warm else 10 * SECONDS
        if body.get("stream") and not body.get("logprobs"):
            return streamed(wait, *words)
        return Reply((wait, *reply.body[1:]))


def test_turning_the_cache_off_is_costed_on_requests_that_used_it():
    earlier, off = diagnosed(Caching(), PROMPTS, k=2), Caching()
    off.keeps = False
    report = askagain.analyse(diagnosed(off, against=earlier))
    assert report.against.throughput_ratio == pytest.approx(0.1, rel=0.3)
    assert report.against.first_token_ratio == pytest.approx(10, rel=0.3)
    assert "one request alone takes 0.3 s, against 0.03" in verdict_of(report)


def test_timings_within_the_noise_are_no_cost():
    assert "at once, no cost in speed was seen" in verdict_of(rechecked(Hiding()))


def test_a_costly_setting_is_not_urged_where_only_logprobs_moved():
    props = {"/props": {"total_slots": 8}}
    server = Hiding(under_load=True, in_text=False).server()
    server._routes |= props
    with on_test_clock(server):
        load = finding(askagain.analyse(askagain.diagnose(server.url, PROMPTS, k=4)), "load")
    assert (load.status, load.setting) == ("found", None)
    assert "change nothing" in load.advice


def test_a_fault_that_any_restart_clears_is_not_fixed_by_one():
    def diagnosis(plant, *prompts, **how):
        planted = Behaviour(plant, seconds=0.03, chunks=2)
        return simulated(planted, lambda url: askagain.diagnose_async(url, *prompts, **how))[0]

    against = askagain.analyse(diagnosis([], against=diagnosis(["woken"], PROMPTS, k=2))).against
    assert against.verdict == "undecided"
    assert "trigger is unknown" in against.findings[0].evidence
