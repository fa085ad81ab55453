"""Each way in which the simulator can break: its verdict, its script, and the check of its fix."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

import askagain
from askagain.reporting.summaries import summary_of
from askagain.simulator import Behaviour, Simulator
from tests.support.clock import simulated
from tests.support.commands import TEXT_APIS, check, failed_checks, finding, found

PLAN = {"type": "object", "properties": {"goal": {"type": "string"}}}
WITH_TOOLS = {
    "messages": [{"role": "user", "content": "Plan a trip."}],
    "tools": [{"type": "function", "function": {"name": "create_plan", "parameters": PLAN}}],
    "temperature": 1,
}
BROKEN = {
    "no_template": "template",
    "lost_prompt": "template",
    "truncation": "truncation",
    "special_tokens": "special_tokens",
    "call_as_text": "parsing",
    "only_reasoning": "parsing",
    "nonsense": "nonsense",
    "forgetful": "recall",
    "overload": "errors",
}


def behaviour(*plants, seconds=0.03):
    return Behaviour(plants, seconds=seconds, chunks=2, long_from=128, load_from=3)


def diagnosis_of(*plants, prompts=None, api="chat", **options):
    def work(url):
        return askagain.diagnose_async(askagain.Endpoint(url, api=api), prompts, **options)

    return simulated(behaviour(*plants), work)[0]


@cache
def broken(plant):
    """The server rounds under load too, as nearly all do."""
    prompts = [WITH_TOOLS] if plant == "call_as_text" else ["Describe a river.", "Name a hill."]
    return diagnosis_of(plant, "load", prompts=prompts, only=["load"], k=4)


@pytest.mark.parametrize(("plant", "code"), BROKEN.items())
def test_it_fails_its_own_check_and_no_other(plant, code):
    assert failed_checks(askagain.analyse(broken(plant))) == {code}


@pytest.mark.parametrize(("plant", "code"), BROKEN.items())
def test_the_failed_check_leads_every_format(plant, code):
    report = askagain.analyse(broken(plant))
    askagain.write_report(report, "out")
    lead = check(report, code).summary.removesuffix(".").partition("'")[0]
    assert summary_of(report).verdict.startswith(lead)
    assert "rounding" not in summary_of(report).verdict
    for name in ("report.md", "report.html", "issue.md"):
        assert lead in Path("out", name).read_text()


@pytest.mark.parametrize("plant", BROKEN)
def test_the_script_exits_1_where_the_fault_is_and_0_where_it_is_not(plant):
    askagain.write_report(askagain.analyse(broken(plant)), "out")

    def exit_code(*plants):
        with Simulator(behaviour(*plants, seconds=0.2 if plant == "overload" else 0)) as simulator:
            command = [sys.executable, "-I", "-S", "out/repro.py", simulator.url]
            return subprocess.run(command, capture_output=True).returncode

    assert (exit_code(plant), exit_code()) == (1, 0)


@pytest.mark.parametrize("plant", BROKEN)
def test_a_fix_is_confirmed_though_rounding_remains(plant):
    def verdict(*plants):
        return askagain.analyse(diagnosis_of(*plants, against=broken(plant))).against.verdict

    assert (verdict(plant, "load"), verdict("load")) == ("not_fixed", "fixed")


def test_a_fix_that_breaks_the_server_in_another_way_is_not_called_fixed():
    report = askagain.analyse(diagnosis_of("forgetful", against=broken("special_tokens")))
    assert report.against.verdict != "fixed"
    assert "cannot repeat" in summary_of(report).verdict


def test_less_load_than_failed_is_no_proof_of_a_fix():
    report = askagain.analyse(diagnosis_of("overload", against=broken("overload"), k=2))
    assert "the earlier load was not tried" in summary_of(report).verdict


@pytest.mark.parametrize("api", TEXT_APIS)
def test_no_check_fails_on_any_api_of_a_sound_server(api):
    report = askagain.analyse(diagnosis_of("load", "cache", api=api, only=["errors"]))
    assert failed_checks(report) == set()
    assert check(report, "recall").status == "passed"


@pytest.mark.parametrize(
    "prompts",
    [
        None,
        [
            {
                "messages": [
                    {"role": "user", "content": "Pick a name for my dog."},
                    {"role": "assistant", "content": "I would call your dog Zanzibar."},
                    {"role": "user", "content": "What name did you pick?"},
                ]
            }
        ],
    ],
    ids=["built-in prompts", "the user's conversation"],
)
def test_a_stale_turn_is_found_and_its_fix_confirmed(prompts):
    run = diagnosis_of("stale_turn", prompts=prompts, only=["previous"])
    report = askagain.analyse(run)
    assert found(report) == {"previous"}
    assert "turn before" in finding(report, "previous").summary
    assert askagain.analyse(diagnosis_of("stale_turn", against=run)).against.verdict == "not_fixed"
    assert askagain.analyse(diagnosis_of(against=run)).against.verdict == "fixed"
