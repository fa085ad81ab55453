"""What goes wrong in a run must neither hide a difference nor pass for one."""

import json
import random
import shutil
from collections import Counter
from pathlib import Path

import pytest

import askagain
from askagain.schema.run import Break
from tests.support.clock import on_test_clock
from tests.support.commands import codes, found
from tests.support.runs import ERROR, make_run, steady
from tests.support.scripted import Reply, Scripted, completion, last_text, streamed
from tests.support.summaries import verdict_of

PROMPTS = [f"question {number}" for number in range(40)]
TIMEOUT = {"error": {"reason": "timeout"}, "finish_reason": None}


def message(report, code):
    return next(warning.message for warning in report.warnings if warning.code == code)


@pytest.mark.parametrize("stream", [True, False])
def test_answers_that_run_long_and_are_cut_pass_no_gate(stream):
    def respond(body):
        text = last_text(body)
        asked[text] += 1
        if runs_long and text in PROMPTS[:3] and asked[text] % 2:
            return streamed(f"{text}, and more", 60) if stream else Reply((60,))
        # An instant reply would let filler go round thousands of times while one request hangs.
        return (
            streamed(text, 0.1) if stream else Reply((0.1, json.dumps(completion(text)).encode()))
        )

    asked, runs_long = Counter(), False
    with on_test_clock(Scripted(respond)) as server:
        endpoint, settings = (
            askagain.Endpoint(server.url, timeout=1),
            {"control": False, "stream": stream},
        )
        baseline = askagain.pin(askagain.measure(endpoint, PROMPTS, **settings))
        runs_long = True
        run = askagain.measure(endpoint, PROMPTS, **settings)
    for each in (run, askagain.redact(run)):
        report = askagain.analyse(each)
        assert "the text rate would be 5.9%" in message(report, "cut_responses")
        assert "failed responses hide differences" in verdict_of(report)
    gates = [
        {"max_rate": 0},
        {"max_rate": 0.03},
        {"baseline": baseline},
        {"baseline": baseline, "exact": True},
    ]
    assert [askagain.check(run, **gate).status for gate in gates] == ["inconclusive"] * 4
    assert askagain.check(run, max_rate=0.2).status == "pass"


def call(arguments):
    return {"tool_calls": [{"name": "f", "arguments": arguments}]}


@pytest.mark.parametrize(
    ("whole", "cut", "has_parted"),
    [
        ({"content": "one two"}, {"content": "one t"}, False),
        ({"content": "one two"}, {}, False),
        ({"content": "one two"}, {"content": "one s"}, True),
        ({"content": "one two"}, {"content": "one two three"}, True),
        ({"content": "one é"}, {"content": "one \ufffd"}, False),
        (call('{"a": 1}'), call('{"a'), False),
        (call('{"a": 1}'), call('{"b'), True),
        ({"content": "yes", "reasoning": "let me see"}, {"content": "let me"}, False),
        ({"content": "yes", "reasoning": "let me see"}, {"reasoning": "let me"}, False),
        ({"content": "yes", "reasoning": "let me see"}, {"reasoning": "well"}, True),
    ],
)
def test_one_cut_response_is_evidence_only_if_it_had_parted(whole, cut, has_parted):
    run = make_run([[whole] * 3 + [cut | TIMEOUT], *steady(20)])
    for each in (run, askagain.redact(run)):
        assert ("cut_responses" in codes(askagain.analyse(each))) == has_parted
        assert askagain.check(each, max_rate=0).status == "inconclusive"


def test_failures_that_fall_at_random_are_rarely_called_clustered():
    chance, warned = random.Random(0), 0
    for _ in range(150):
        answers = steady(40, 8)
        for place in chance.sample(range(320), 12):
            answers[place // 8][place % 8] = ERROR
        run = make_run(answers, sealed=False)
        warned += askagain.check(run, max_rate=0).gates[0].name == "cut_responses"
    assert warned <= 4


def test_most_prompts_failing_is_the_servers_fault_and_withholds_the_rate():
    assert askagain.analyse(make_run([[ERROR] * 4] * 3 + steady(2))).lead.rate is None


def resumed(answers, control=None):
    """Each response is a part and a text."""

    def arm(prompts):
        return [[{"part": part, "content": text} for part, text in each] for each in prompts]

    breaks = [Break(resumed_at="2027", responses=1)]
    return make_run(arm(answers), control and arm(control), breaks=breaks)


@pytest.mark.parametrize(("prompts", "before"), [(40, 1), (40, 3), (40, 7), (1, 4)])
def test_other_answers_after_a_resume_are_a_change(prompts, before):
    run = resumed(
        [[(0, f"old {p}")] * before + [(1, f"new {p}")] * (8 - before) for p in range(prompts)]
    )
    report = askagain.analyse(run)
    assert f"{prompts} of {prompts} prompt" in message(report, "changed_on_resume")
    assert {part.text.rate for part in report.arms["main"].parts} <= {0, None}
    assert askagain.check(run, max_rate=1).status == "inconclusive"
    with pytest.raises(askagain.InputError, match="resumed"):
        askagain.pin(run)


def test_a_change_on_a_few_prompts_of_a_noisy_server_is_seen_with_each_parts_rate():
    noisy = [(part, text) for part in (0, 1) for text in "aabb"]
    changed = [(0, "old")] * 4 + [(1, "new")] * 4
    said = message(askagain.analyse(resumed([noisy] * 4 + [changed] * 4)), "changed_on_resume")
    assert "main, part 1: 33.3%" in said and "main, part 2: 33.3%" in said


def test_a_change_between_two_arms_is_seen():
    run = resumed(
        [[(0, f"old {p}")] * 4 for p in range(5)], [[(1, f"new {p}")] * 2 for p in range(5)]
    )
    assert "changed_on_resume" in codes(askagain.analyse(run))


def test_noise_across_a_resume_is_rarely_called_a_change():
    chance, warned = random.Random(0), 0
    for _ in range(100):
        before = chance.randrange(1, 8)
        answers = [
            [(int(r >= before), chance.choice("aaabc")) for r in range(8)] for _ in range(10)
        ]
        warned += askagain.check(resumed(answers), max_rate=1).status != "pass"
    assert warned <= 3


@pytest.mark.parametrize("limit", [480, 800, 1300])
def test_a_diagnosis_does_not_blame_such_a_change_on_a_factor(limit):
    def respond(body):
        return streamed(f"{weights} {last_text(body)}", 0.1, str(body.get("seed")))

    weights, settings = "old", {"k": 2, "out": "run.json", "resume": True}
    with on_test_clock(Scripted(respond)) as server:
        first = askagain.diagnose(server.url, PROMPTS[:6], max_total_tokens=limit, **settings)
        weights = "new"
        report = askagain.analyse(askagain.diagnose(server.url, PROMPTS[:6], **settings))
    assert first.status == "stopped"
    assert "changed_on_resume" in codes(report)
    assert found(report) == set()


def test_a_content_filter_is_named_and_its_cuts_are_no_answers():
    def cut(text):
        return {"content": text, "finish_reason": "content_filter"}

    run = make_run([[f"whole {p}", cut("w"), f"whole {p}", cut("wh")] for p in range(10)])
    for each in (run, askagain.redact(run)):
        report = askagain.analyse(each)
        assert (report.lead.rate, report.arms["main"].filtered) == (0, 20)
        assert "cut 20 of 40 responses" in message(report, "content_filter")
        assert askagain.check(each, max_rate=0.5).status == "inconclusive"


def test_a_gate_does_not_pass_an_old_run_beside_a_newer_journal(cli):
    def keep_journal(_):
        if Path("run.json.journal").exists():
            shutil.copy("run.json.journal", "kept")

    with Scripted() as server:
        askagain.measure(server.url, ["a"], k=1, out="run.json")
        cli("check", "run.json", "--max-rate", 0)
        askagain.measure(server.url, ["a"], k=1, out="run.json", force=True, on_event=keep_journal)
    shutil.copy("kept", "run.json.journal")
    assert "run.json.journal" in cli("check", "run.json", "--max-rate", 0, code=4).out
    assert "run.json.journal" in cli("pin", "run.json", code=2).err
    assert "run.json.journal" in cli("report", "run.json", "--json").err
    Path("run.json.journal").write_text(
        Path("kept").read_text().replace('"started_at":"2', '"started_at":"1')
    )
    cli("check", "run.json", "--max-rate", 0)
