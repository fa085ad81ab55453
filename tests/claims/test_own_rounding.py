"""Every command judges by the server's own rounding, on a dense model and on a mixture of experts.

The simulator rounds on every path here, and its bugs are about six times that rounding. So the
mixture's rounding is as large as the dense model's bugs.
"""

import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

import askagain
from askagain.gate.pins import summary_of
from askagain.simulator import Behaviour, Simulator
from askagain.simulator.rounding import ROUNDING_NATS
from askagain.simulator.server import MODEL
from tests.support.clock import on_test_clock, simulated
from tests.support.commands import codes, finding
from tests.support.gating import PROMPTS, checked, pinned
from tests.support.mechanisms import MECHANISMS, TEXTS, Mechanism
from tests.support.summaries import verdict_of

at_both_sizes = pytest.mark.parametrize("rounding", ROUNDING_NATS)


def server(rounding, plant="", **behaviour):
    usual = {"seconds": 0.03, "chunks": 2, "tokens": 40}
    return Behaviour(plant.split(), rounding=rounding, **usual | behaviour)


@cache
def diagnosis(rounding, plant="", **settings):
    behaviour = {"rounding": rounding, "tokens": 40, "flip": 0.9}
    return Mechanism("", plant, "", None, behaviour=behaviour, settings=settings).diagnose()[0]


def kinds_in(report):
    return {each.code: each.kind for each in report.findings if each.status == "found"}


@at_both_sizes
def test_a_sound_server_is_diagnosed_as_rounding_of_its_own_size(rounding):
    report = askagain.analyse(diagnosis(rounding), details=False)
    assert kinds_in(report) == {"load": "rounding", "cache": "rounding"}
    assert "It looks like rounding. The longest answer tested" in verdict_of(report)
    size = finding(report, "load").size
    assert size.floor == pytest.approx(ROUNDING_NATS[rounding], rel=0.35)
    assert "load" not in {path.name for path in size.paths}
    assert size.kl > 0


@at_both_sizes
@pytest.mark.parametrize(("plant", "code"), [("corruption", "load"), ("generation", "generation")])
def test_a_bug_is_found_and_the_other_paths_only_round(rounding, plant, code):
    kinds = kinds_in(askagain.analyse(diagnosis(rounding, plant), details=False))
    assert kinds == {"load": "rounding", "cache": "rounding", code: "corruption"}


@at_both_sizes
@pytest.mark.parametrize(
    "name",
    ["leak under load", "schema neighbour", "rubbish after waking", "a twin's adapter"],
)
def test_a_planted_fault_keeps_its_kind_beside_rounding(rounding, name):
    mechanism = MECHANISMS[name]
    behaviour = mechanism.behaviour | {"rounding": rounding, "load_from": 2, "flip": 0.9}
    report = askagain.analyse(replace(mechanism, behaviour=behaviour).diagnose(1)[0], details=False)
    assert report.symptom.kind == mechanism.kind


def test_the_floor_is_measured_only_on_the_paths_that_were_allowed():
    run = diagnosis("mixture", only="generation,cache")
    assert finding(askagain.analyse(run, details=False), "generation").status == "not_seen"
    probed = {step.probe.factor for step in run.steps if step.probe}
    assert probed & {"cache_rounding", "load_rounding"} == {"cache_rounding"}


@at_both_sizes
@pytest.mark.parametrize(("plant", "code"), [("corruption", "load"), ("generation", "generation")])
def test_a_fix_is_confirmed_on_a_server_that_still_rounds(rounding, plant, code):
    def verdict(now):
        before = diagnosis(rounding, plant)
        run, _ = simulated(now, lambda url: askagain.diagnose_async(url, against=before))
        return askagain.analyse(run, details=False).against.verdict

    assert verdict(server(rounding, seed=1)) == "fixed"
    assert verdict(server(rounding, plant, flip=0.9, seed=1)) == "not_fixed"


@at_both_sizes
@pytest.mark.parametrize("plant", ["corruption", "generation"])
def test_the_script_reproduces_a_bug_and_not_the_rounding(rounding, plant):
    askagain.write_report(askagain.analyse(diagnosis(rounding, plant)), "out")
    results = []
    for planted in (plant, ""):
        with Simulator(server(rounding, planted, flip=0.9, seconds=0.1)) as simulator:
            command = [sys.executable, Path("out/repro.py"), simulator.url]
            results.append(subprocess.run(command, capture_output=True, text=True, check=False))
    assert [result.returncode for result in results] == [1, 0]
    assert "that rounding gave" in results[0].stdout


@cache
def audit(rounding, plant="", **settings):
    def work(url):
        return askagain.measure_async(url, PROMPTS[:12], n=4, k=4, **settings)

    return simulated(server(rounding, plant), work)[0]


@pytest.mark.parametrize(
    ("rounding", "plant", "kinds"),
    [
        ("dense", "", {"rounding"}),
        # The simulator rereads through its cache, and so high a floor needs another path like it.
        ("mixture", "", {"unknown"}),
        ("dense", "corruption", {"unknown", "corruption"}),
        ("mixture", "corruption", {"unknown", "corruption"}),
    ],
)
def test_an_audit_accuses_no_rounding_and_passes_no_bug(rounding, plant, kinds):
    run = audit(rounding, plant)
    report = askagain.analyse(run)
    assert askagain.verify(run).problems == []
    assert report.size.kind in kinds
    assert plant or "corruption" not in codes(report)


def test_an_audit_has_answers_read_again_only_where_a_floor_is_needed():
    assert not audit(None, "load").readings
    assert audit("mixture").readings


def test_the_answer_to_a_long_prompt_is_not_read_again_for_a_floor():
    prompts = [f"{prompt} {'More words. ' * 200}" for prompt in PROMPTS[:6]]
    run, _ = simulated(server("mixture"), lambda url: askagain.measure_async(url, prompts, n=2))
    assert (run.status, run.readings) == ("complete", [])


def test_a_token_limit_that_covers_only_the_pins_still_pins():
    (whole,) = pinned(server(None), PROMPTS[:10]).runs
    own = [each for each in whole.responses if each.arm != "load"]
    limit = sum(each.prompt_tokens + each.completion_tokens for each in own) + 300
    (run,) = pinned(server(None), PROMPTS[:10], max_total_tokens=limit).runs
    assert (run.status, askagain.verify(run).problems) == ("complete", [])
    assert len(own) <= len(run.responses) < len(whole.responses)


def test_an_audit_that_was_stopped_before_its_rereading_goes_on_to_it():
    def stop_at_the_end(event):
        if getattr(event, "arm", None) == "control" and event.done == event.total:
            raise KeyboardInterrupt

    with on_test_clock(Simulator(server("mixture"))) as simulator:
        how = {"n": 4, "k": 4, "out": "run.json"}
        with pytest.raises(KeyboardInterrupt):
            askagain.measure(simulator.url, PROMPTS[:12], on_event=stop_at_the_end, **how)
        run = askagain.measure(simulator.url, PROMPTS[:12], resume=True, **how)
    assert (run.status, len(run.readings)) == ("complete", 6)


@at_both_sizes
@pytest.mark.parametrize("logprobs", [True, False])
def test_a_server_rejects_none_of_its_own_answers(rounding, logprobs):
    source = audit(rounding, logprobs=logprobs)
    run, _ = simulated(server(rounding), lambda url: askagain.reread_async(url, source))
    report = askagain.analyse(run)
    assert askagain.verify(run).problems == []
    kinds = [answer.kind for answer in report.reread]
    assert (len(kinds), kinds.count("corruption")) == (12, 0)
    assert kinds.count("rounding") >= 9
    assert report.symptom.kind != "corruption"


@at_both_sizes
def test_a_server_rejects_the_answers_of_one_with_a_bug(rounding):
    source = audit(rounding, "generation", logprobs=True)
    run, _ = simulated(server(rounding), lambda url: askagain.reread_async(url, source))
    assert askagain.analyse(run).symptom.kind == "corruption"


@cache
def baseline(rounding):
    return pinned(server(rounding), PROMPTS[:20])


@at_both_sizes
def test_a_baseline_keeps_the_floor_by_which_a_check_judges(rounding):
    result = checked(server(rounding, "generation"), baseline(rounding))
    assert result.distance.floor == pytest.approx(ROUNDING_NATS[rounding], rel=0.35)
    assert result.exit_code == 1


def test_a_change_is_judged_by_the_model_that_was_pinned():
    """The dense model's bug moves logprobs about as far as the mixture rounds."""
    changed = server("dense", "generation")
    assert checked(changed, baseline("dense")).exit_code == 1
    assert checked(changed, baseline("mixture")).exit_code == 0
    result = checked(changed, baseline(None))
    assert (result.exit_code, result.distance.floor) == (4, None)


def test_a_server_with_one_slot_is_pinned_by_its_cache_and_its_rereading():
    (run,) = pinned(server("mixture", "queued"), PROMPTS[:20]).runs
    assert run.readings
    assert not baseline("mixture").runs[0].readings


def test_a_server_that_fails_under_load_is_still_pinned():
    broken = server("dense", "overload")
    pins = pinned(broken, PROMPTS[:20])
    assert checked(broken, pins).exit_code == 0
    assert sum(response.arm == "load" for response in pins.runs[0].responses) == 3
    assert summary_of(pins).failed_under_load


def test_a_server_that_fails_under_load_is_still_compared(cli):
    with Simulator(server("dense", "overload", seconds=0.01)) as simulator:
        out = cli("compare", simulator.url, simulator.url, "--prompt", PROMPTS[0]).out
    assert "Identical" in out


def test_a_noisy_side_does_not_excuse_its_own_difference():
    def verdict(a, b):
        return askagain.compare(a, b, details=False).comparison.verdict

    noisy = audit("mixture", logprobs=True)
    assert verdict(baseline("mixture").runs[0], noisy) == "rounding"
    assert verdict(baseline("dense").runs[0], noisy) == "different"
    assert verdict(baseline(None).runs[0], noisy) == "undecided"


@at_both_sizes
@pytest.mark.parametrize(("plant", "kind"), [("", "rounding"), ("wrong_rows", "corruption")])
def test_embeddings_are_judged_by_their_own_rounding(rounding, plant, kind):
    bodies = [{"model": MODEL, "input": TEXTS}]
    run, _ = simulated(server(rounding, plant), lambda url: askagain.diagnose_async(url, bodies))
    assert askagain.analyse(run, details=False).symptom.kind == kind
