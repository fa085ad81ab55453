"""One seeded trial of each planted mechanism. The benchmark `mechanisms` runs twenty."""

from functools import cache

import pytest

import askagain
from tests.support.commands import finding, found
from tests.support.mechanisms import MECHANISMS, NULLS

pytestmark = pytest.mark.full_depth


@cache
def report_of(name):
    run, _ = MECHANISMS[name].diagnose()
    assert askagain.verify(run).problems == []
    return askagain.analyse(run, details=False)


@pytest.mark.parametrize("name", MECHANISMS)
def test_a_mechanism_gets_its_right_result_and_no_other(name):
    assert MECHANISMS[name].result(report_of(name)) == MECHANISMS[name].right_result


@pytest.mark.parametrize("name", MECHANISMS)
def test_each_finding_has_advice_and_claims_no_cause(name):
    report = report_of(name)
    assert all(each.advice for each in report.findings if each.status == "found")
    assert "caused by" not in report.model_dump_json()


@pytest.mark.parametrize("name", ["clean", "noisy, 30%", "drifting every 20"])
def test_where_no_factor_acts_none_is_blamed(name):
    run, _ = NULLS[name].diagnose()
    assert found(askagain.analyse(run, details=False)) <= {"alone"}


def test_factors_that_act_only_together_name_each_other():
    report = report_of("one block")
    assert finding(report, "cache").only_with == ["load"]
    assert finding(report, "load").only_with == ["cache"]


def test_rounding_that_strikes_at_random_is_shrunk_to_its_onset_when_luck_allows():
    """Rounding is rehearsed only briefly, so about half of the seeds stop at a higher K."""
    reports = (
        askagain.analyse(MECHANISMS["load"].diagnose(seed)[0], details=False) for seed in range(6)
    )
    assert any(finding(report, "load").from_k == 2 for report in reports)


@pytest.mark.parametrize(("name", "k"), [("leak under load", 16), ("load from 44", 64)])
def test_the_lowest_k_that_shows_it_is_named(name, k):
    assert finding(report_of(name), "load").from_k == k


def test_the_length_from_which_it_shows_is_named():
    assert 4096 < finding(report_of("long prompt"), "length").from_tokens < 5000


def test_the_neighbour_is_named():
    assert "a JSON schema" in finding(report_of("schema neighbour"), "neighbours").summary


def test_jitter_that_grows_under_load_is_given_by_its_size():
    load = finding(report_of("jitter"), "load")
    assert not load.reaches_text
    assert load.size.ci[0] < 0.05 < load.size.ci[1] < 0.1


def test_corruption_is_not_sent_to_batch_invariance():
    load = finding(report_of("rare corruption"), "load")
    assert "bug in the server" in load.advice
    assert load.setting is None


def test_a_missing_temperature_is_told_to_send_one():
    assert "has no temperature" in finding(report_of("no temperature"), "sampling").advice


def test_a_leak_leads_and_no_answer_is_quoted():
    report = report_of("leak under load")
    assert report.symptom.leaked == ["quozzle"]
    assert "redact" in next(w for w in report.warnings if w.code == "leak").remedy
    assert [each.pair for each in report.findings if each.pair] == report.forks == []


@pytest.mark.parametrize("name", ["replayed", "temperature ignored", "leak on one slot"])
def test_what_could_not_be_tried_is_not_cleared(name):
    code = {"replayed": "load", "temperature ignored": "seed_ignored"}.get(name, "neighbours")
    assert finding(report_of(name), code).status == "untested"
