"""`diagnose --against`."""

from functools import cache

import pytest

import askagain
from askagain.simulator import Behaviour
from askagain.simulator.server import MODEL
from tests.support.clock import on_test_clock, simulated
from tests.support.mechanisms import MECHANISMS
from tests.support.runs import make_run, steady
from tests.support.scripted import Scripted, completion
from tests.support.summaries import verdict_of


def behaviour(plant, **changes):
    return Behaviour(plant.split(), **{"seconds": 0.03, "chunks": 2, "flip": 0.9} | changes)


@cache
def before(plant="load cache"):
    return simulated(behaviour(plant), lambda url: askagain.diagnose_async(url, ["A river?"]))[0]


def recheck(earlier, server, **settings):
    run, log = simulated(
        server, lambda url: askagain.diagnose_async(url, against=earlier, **settings)
    )
    assert askagain.verify(run).problems == []
    return askagain.analyse(run), log


@pytest.mark.parametrize(
    ("plant", "verdict"),
    [("load cache", "not_fixed"), ("cache", "partly"), ("", "fixed"), ("replayed", "undecided")],
)
def test_the_verdict(plant, verdict):
    report, _ = recheck(before(), behaviour(plant))
    assert report.against.verdict == verdict
    assert report.against.run_sha256 == before().sha256


def test_one_slot_is_a_fix_with_a_cost_and_no_finding():
    report, _ = recheck(before(), behaviour("queued"))
    assert report.against.verdict == "fixed"
    assert report.against.throughput_ratio == pytest.approx(1 / 8, rel=0.3)
    assert "of throughput" in verdict_of(report)
    assert [each for each in report.findings if each.status == "found" or each.advice] == []
    assert all(0 < each.upper_bound < 0.3 for each in report.against.findings)


def test_only_what_was_found_is_repeated():
    report, log = recheck(before("cache"), behaviour(""))
    assert [each.code for each in report.against.findings] == ["cache"]
    assert not any("response_format" in each.body for each in log)
    assert sum(arm.requests for arm in report.arms.values()) < len(before("cache").responses)


@pytest.mark.parametrize(
    "name",
    ["one block", "schema neighbour", "no temperature", "hosted", "seed ignored", "backends"],
)
def test_each_kind_of_finding_can_be_rechecked(name):
    mechanism = MECHANISMS[name]
    earlier, _ = mechanism.diagnose()
    assert recheck(earlier, mechanism.planted(seed=1))[0].against.verdict == "not_fixed"
    settings = {"temperature": 0} if name == "no temperature" else {}
    assert recheck(earlier, behaviour(""), **settings)[0].against.verdict == "fixed"


def test_a_server_that_now_says_nothing_is_not_fixed_by_that():
    with on_test_clock(Scripted(lambda _: completion(""), models=[MODEL])) as server:
        report = askagain.analyse(askagain.diagnose(server.url, against=before()))
    assert report.against.verdict == "undecided"


@pytest.mark.parametrize(
    ("earlier", "said"),
    [
        (lambda: make_run(steady(2)), "is not a diagnosis"),
        (lambda: askagain.redact(before()), "is redacted"),
        (lambda: before(""), "found nothing"),
    ],
)
def test_a_file_that_cannot_be_repeated_is_refused(cli, earlier, said):
    askagain.save(earlier(), "before.json")
    command = ["diagnose", "--base-url", "localhost:1", "--against", "before.json"]
    assert said in cli(*command, code=2).err


def test_the_earlier_file_is_never_replaced(cli):
    askagain.save(before(), "before.json")
    command = "diagnose --base-url localhost:1 --against before.json --out before.json --force"
    assert "would replace" in cli(*command.split(), code=2).err
