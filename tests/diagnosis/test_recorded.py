"""Diagnoses of a real model with planted bugs, as `tests/engine/flawed` answered them."""

from functools import cache
from pathlib import Path

import pytest

import askagain
from tests.support.summaries import verdict_of

RECORDED = Path(__file__).parent / "recorded"


@cache
def report_of(name):
    return askagain.analyse(RECORDED / f"{name}.json.gz")


def kinds_in(name):
    return {each.code: each.kind for each in report_of(name).findings if each.status == "found"}


@pytest.mark.parametrize(
    ("bug", "code"), [("mask", "load"), ("lossy", "cache"), ("window", "generation")]
)
def test_a_bug_is_beyond_rounding_and_the_other_findings_are_not(bug, code):
    assert kinds_in(bug) == {"load": "rounding", "cache": "rounding", code: "corruption"}
    assert (report_of(bug).symptom.seen, report_of(bug).symptom.kind) == (True, "corruption")
    assert verdict_of(report_of(bug)).startswith("Logprobs move beyond rounding")


def test_a_fault_that_strikes_even_alone_is_not_laid_on_the_factors_that_only_round():
    assert kinds_in("torn") == {"alone": "corruption", "load": "unknown", "cache": "unknown"}


def test_the_sound_server_only_rounds():
    report = report_of("none")
    assert kinds_in("none") == {"load": "rounding", "cache": "rounding"}
    sized = [each for each in report.findings if each.size]
    assert [each.code for each in sized] == ["load", "cache", "generation"]
    assert all(0.03 < each.size.ci[0] < each.size.ci[1] < 0.09 for each in sized)


def test_the_advice_for_a_bug_is_a_way_round_it_and_a_report():
    askagain.write_report(report_of("mask"), "out")
    report, issue = Path("out/report.md").read_text(), Path("out/issue.md").read_text()
    first_screen = report.partition("\n## ")[0]
    assert "--max-num-seqs 1" in first_screen
    assert "INVARIANT" not in first_screen
    assert "times this server's rounding" in issue
    assert "This server rounds by 0.05 nats" in issue
    assert "KL is at least" in issue


def test_the_page_colours_an_answer_by_its_gaps():
    pages = {}
    for name in ("window", "none"):
        askagain.write_report(report_of(name), name)
        pages[name] = Path(name, "report.html").read_text()
    assert pages["window"].count('<span class="depth2"') > 3
    assert '<span class="depth2"' not in pages["none"]


def test_a_redacted_diagnosis_keeps_its_sizes_and_no_token():
    askagain.save(askagain.redact(RECORDED / "window.json.gz"), "shared.json")
    assert '"readings"' not in Path("shared.json").read_text()
    report = askagain.analyse("shared.json")
    shared, whole = (
        [finding.size and finding.size.model_dump() for finding in each.findings]
        for each in (report, report_of("window"))
    )
    assert shared == whole
    assert report.reread == []
